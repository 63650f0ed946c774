"""Work out where each row stands in its constraint from its token ids alone.

A host such as `model.generate` never says that it has started, finished, reordered its beams or taken
back a draft. It does ask about every prefix before it extends it, so a tree of the prefixes that it has
asked about tells a continuation from a new prompt.

Invariants: a row's position is a function of its prompt and the tokens after it, never of its place in the batch. A
row that takes a forbidden token in the middle of a call is broken, and never starts again as a new prompt.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from constrain.engine import Cursor

# Each draft in another tokenizer's ids looks like a new prompt. The run that they interrupt has to outlive them.
_RUNS_KEPT = 64


class _Prefix:
    """An output so far. `cursor` is None if it breaks the constraint."""

    __slots__ = ("children", "cursor", "visited")

    def __init__(self, cursor: Cursor | None) -> None:
        self.cursor = cursor
        self.children: dict[int, _Prefix] = {}
        self.visited = False

    @property
    def is_open(self) -> bool:
        return self.cursor is not None and not self.cursor.is_finished

    def extended(self, token: int) -> _Prefix:
        if token not in self.children:
            # Padding follows the end of a row, and changes nothing.
            following = self.cursor.after(token) if self.cursor is not None and self.is_open else self.cursor
            self.children[token] = _Prefix(following)
        return self.children[token]


class _Run:
    """The prefixes that grew from one batch of prompts."""

    def __init__(self, prompts: NDArray[np.int64], starts: Sequence[Cursor], call: object) -> None:
        self._prompt_length, self._call = prompts.shape[1], call
        keys = [(start, prompt.tobytes()) for start, prompt in zip(starts, prompts, strict=True)]
        self._roots = {key: _Prefix(key[0]) for key in keys}
        self.latest = [self._roots[key] for key in keys]
        self._shortcuts: dict[tuple[Cursor, bytes], _Prefix] = {}
        """The latest rows. Most calls add one token to them, and need not walk down from the root."""

    def follow(self, rows: NDArray[np.int64], starts: Sequence[Cursor], call: object) -> bool:
        """Move `latest` to `rows`, if they continue this run."""
        if rows.shape[1] <= self._prompt_length:
            return False
        roots, paths = set(), []
        for start, row in zip(starts, rows, strict=True):
            root = self._roots.get((start, row[: self._prompt_length].tobytes()))
            if root is None:
                return False
            parent = self._shortcuts.get((start, row[:-1].tobytes()))
            unread = row[-1:] if parent else row[self._prompt_length :]
            if (path := self._path(parent or root, unread.tolist())) is None:
                return False
            roots.add(root)
            paths.append(path)
        found = [path[-1] for path in paths]
        # With no open row, this is an old output given as a prompt, unless the host has just added a token itself.
        if call is None:
            is_step = all(len(path) == 2 and path[0] in self.latest for path in paths)
            is_going_on = is_step and any(path[0].is_open and path[1].cursor is None for path in paths)
        else:
            is_going_on = call is self._call
        is_search = len(set(found)) > len(roots) and all(len(path) <= 2 for path in paths)
        if not (is_going_on or is_search or any(prefix.is_open for prefix in found)):
            return False
        self.latest, self._call = found, call
        self._shortcuts = {(start, row.tobytes()): end for start, row, end in zip(starts, rows, found, strict=True)}
        for prefix in chain.from_iterable(paths):
            prefix.visited = True
        return True

    def _path(self, origin: _Prefix, output: list[int]) -> list[_Prefix] | None:
        """The prefixes from the last visited one to `output`, or None if no continuation would go that way."""
        path = [origin]
        for token in output:
            prefix = path[-1].extended(token)
            if prefix.visited:
                path = [prefix]
                continue
            path.append(prefix)
            # A host adds one token at a time. More than one is the caller, adding to the last output.
            if len(path) > 2 and (prefix.cursor is None or path[0] not in self.latest):
                return None
        return path


class PrefixTracker:
    """Follows one host, one generation at a time. `call` is one object all through a generation, or else None."""

    def __init__(self) -> None:
        self._runs: deque[_Run] = deque(maxlen=_RUNS_KEPT)  # The most recently used comes first.

    def reset(self) -> None:
        self._runs.clear()

    def resume(self, rows: NDArray[np.int64], starts: Sequence[Cursor], call: object) -> list[Cursor | None] | None:
        """Each row's position (None if it breaks its constraint), or None if the rows are new prompts."""
        for run in self._runs:
            if run.follow(rows, starts, call):
                self._runs.remove(run)
                self._runs.appendleft(run)
                return [prefix.cursor for prefix in run.latest]
        return None

    def begin(self, prompts: NDArray[np.int64], starts: Sequence[Cursor], call: object) -> None:
        self._runs.appendleft(_Run(prompts, starts, call))
