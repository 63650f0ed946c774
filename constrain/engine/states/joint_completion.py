"""Search for a text that ends any state and a regular language together.

The state is a black box, so the search is guided by the two completions that are known: it follows the state's own
completion, tries the language's at each place on the way, and only then tries other bytes. Places where both
completions are as at an earlier place are probably alike, and come last, which keeps loops from using up the budget.

Invariant: the answer depends on the two states, the earlier completion and the limits alone.
`NO_COMPLETION` is a proof, and None is not.
"""

from __future__ import annotations

import heapq
from collections.abc import Hashable
from itertools import count
from typing import Final, Literal, NamedTuple

from constrain.engine.alphabet import CLOSE_CONTROL, OPEN_CONTROL, as_text
from constrain.engine.protocol import State, completion_text
from constrain.engine.workspace import Workspace
from constrain.errors import LimitError
from constrain.guard import tick

NO_COMPLETION: Final = False
JointCompletion = bytes | Literal[False] | None

# `Limits.search_steps` is divided by these.
_SHARE_OF_STEPS = 4  # One mask can take several searches that fail.
_SHARE_WHEN_NESTED = 32  # Each step of one search can start a search in an intersection inside it.
_SHARE_FOR_ALIKE = 16  # For places that look like one already tried.
_BORROWING_REACH = 3  # Bytes: enough to finish a character.
_STEPS_PER_COMPLETION = 10
_STEPS_PER_DETOUR = 400  # A grammar has no end of new kinds of place, and a search in vain would meet them all.

_ASCII = bytes([*range(0x61, 0x7B), *range(0x30, 0x61), *range(0x20, 0x30), *range(0x7B, 0x80), *range(0x20)])
_BEYOND_ASCII = bytes(range(0x80, 0x100))
_GUIDED, _BRANCHING, _UNLIKELY = range(3)


class UnknownCompletionError(LimitError):
    """A state has no witness. Only an intersection that holds another can meet one: it steps inside tokens."""


class _Place(NamedTuple):
    path: bytes
    inner: State
    regular: State
    own: bytes  # Ends `inner`.


def step_regular(regular: State, byte: int) -> State | None:
    """To the regular side, a control token is the text of its name."""
    return regular if byte in (OPEN_CONTROL, CLOSE_CONTROL) else regular.step(byte)


class JointCompletions:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._own: dict[State, bytes] = workspace.table()
        self._wishes: dict[Hashable, bytes] = workspace.table()
        self._guesses: dict[Hashable, bytes | None] = workspace.table()
        self._outcomes: dict[Hashable, JointCompletion] = workspace.table()

    def first(self, inner: State, regular: State, *, is_needed: bool = True) -> JointCompletion:
        """Where no completion is needed, a short search may still prove that there is none."""
        return self._find(
            inner, regular, b"", self._workspace.limits.search_steps // (1 if is_needed else _SHARE_WHEN_NESTED)
        )

    def find(self, inner: State, regular: State, earlier: bytes) -> JointCompletion:
        """`earlier` ended the two sides a token ago."""
        share = _SHARE_WHEN_NESTED if self._workspace.is_searching else _SHARE_OF_STEPS
        return self._find(inner, regular, earlier, self._workspace.limits.search_steps // share)

    def _find(self, inner: State, regular: State, earlier: bytes, steps: int) -> JointCompletion:
        key, workspace = (inner.key, regular.key), self._workspace
        was_searching, workspace.is_searching = workspace.is_searching, True
        try:
            if key not in self._guesses:
                self._guesses[key] = self._obvious(inner, regular)
            if (completion := self._guesses[key]) is None and (
                completion := self._borrowed(inner, regular, earlier)
            ) is None:
                if (key, steps) not in self._outcomes:
                    self._outcomes[key, steps] = _Search(self, steps).run(inner, regular)
                return self._outcomes[key, steps]
            return completion
        finally:
            workspace.is_searching = was_searching

    def own(self, inner: State) -> bytes | None:
        try:
            return completion_text(inner, self._own)
        except UnknownCompletionError:
            return None

    def wish(self, regular: State) -> bytes:
        """The regular side's own completion."""
        if (wish := self._wishes.get(regular.key)) is None:
            wish = self._wishes[regular.key] = completion_text(regular, {})
        return wish

    def _obvious(self, inner: State, regular: State) -> bytes | None:
        for start in b"", self.wish(regular):
            after = inner.read(start) if start else inner
            if after is not None and (own := self.own(after)) is not None and _ends(regular, start + own):
                return start + own
        return None

    def _borrowed(self, inner: State, regular: State, earlier: bytes) -> bytes | None:
        """Most tokens only lengthen a string or a number, and the last completion still serves after a byte or two."""
        own = self.own(inner) or b""
        for start in range(min(len(own), _BORROWING_REACH) + 1):
            for rest in reversed(range(min(len(earlier), _BORROWING_REACH + 1))):
                after = inner.read(text := own[:start] + earlier[rest:])
                if after is not None and after.accepting and _ends(regular, text):
                    return text
        return None


def _ends(regular: State, data: bytes) -> bool:
    after = regular.read(as_text(data))
    return after is not None and after.accepting


class _Search:
    def __init__(self, completions: JointCompletions, steps: int) -> None:
        self._completions, self._steps = completions, steps
        self._cost_of_unknown = steps // _SHARE_FOR_ALIKE
        self._queue: list[tuple[int, int, int, _Place, bytes | None]] = []
        self._order = count()
        self._seen: set[Hashable] = set()
        self._kinds: set[Hashable] = set()
        self._found: bytes | None = None

    def run(self, inner: State, regular: State) -> JointCompletion:
        self._visit(b"", inner, regular)
        spare = self._steps // _SHARE_FOR_ALIKE
        while self._found is None and self._queue and self._steps > 0 and spare > 0:
            tier, effort, _, place, choices = heapq.heappop(self._queue)
            before = self._steps
            if choices is None:
                self._follow_completions(place)
                self._push(max(tier, _BRANCHING), effort, place, _ASCII)
                self._push(_UNLIKELY, effort, place, _BEYOND_ASCII)
            else:
                self._branch(place, choices)
            spare -= before - self._steps if tier == _UNLIKELY else 0
        if self._found is not None:
            return self._found
        return None if self._queue else NO_COMPLETION

    def _visit(self, path: bytes, inner: State, regular: State, own: bytes | None = None) -> bool:
        """Queue a place. True if it is of a new kind."""
        if inner.accepting and regular.accepting and (self._found is None or len(path) < len(self._found)):
            self._found = path
        if (key := (inner.key, regular.key)) in self._seen or path in self._seen:
            return False
        self._seen.update([key, path])  # States that are made anew at each step are known only by their path.
        if own is None:
            own = self._completions.own(inner)
            self._steps -= _STEPS_PER_COMPLETION if own is not None else self._cost_of_unknown
            own = own or b""
        is_new = (own, key[1]) not in self._kinds
        self._kinds.add((own, key[1]))
        effort = len(own) + 2 * len(self._completions.wish(regular))
        self._push(_GUIDED if is_new else _UNLIKELY, effort, _Place(path, inner, regular, own), None)
        return is_new

    def _push(self, tier: int, effort: int, place: _Place, choices: bytes | None) -> None:
        # Among unlikely places the nearest come first, so that a small language is searched to its end.
        rank = len(place.path) if tier == _UNLIKELY else effort
        heapq.heappush(self._queue, (tier, rank, next(self._order), place, choices))

    def _follow_completions(self, place: _Place) -> None:
        path, inner, regular, own = place
        for at, byte in enumerate(own, 1):
            if (pair := self._step(inner, regular, byte)) is None or not self._visit(path + own[:at], *pair, own[at:]):
                break
            inner, regular = pair
        _, inner, regular, _ = place
        for byte in self._completions.wish(regular):
            if (pair := self._step(inner, regular, byte)) is None:
                break
            path, (inner, regular) = path + bytes([byte]), pair
        self._visit(path, inner, regular)

    def _branch(self, place: _Place, choices: bytes) -> None:
        for byte in choices:
            if self._steps <= 0:
                self._push(_UNLIKELY, 0, place, choices)  # What is left untried must not pass for a proof.
                return
            pair = self._step(place.inner, place.regular, byte)
            if pair is not None and self._visit(place.path + bytes([byte]), *pair):
                self._steps -= _STEPS_PER_DETOUR

    def _step(self, inner: State, regular: State, byte: int) -> tuple[State, State] | None:
        tick()
        self._steps -= 1
        if (next_inner := inner.step(byte)) is None or (next_regular := step_regular(regular, byte)) is None:
            return None
        return next_inner, next_regular
