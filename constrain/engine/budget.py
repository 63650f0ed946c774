"""Which of a state's tokens leave a completion that fits a budget.

First the state is asked for a *bound*, which costs about what its mask did. Take the key that starts after
`{"id": 1, "`, where `note` and `address` may come, and an address needs five fields. The bound is some 40 tokens: the
dearer member, then `}`. While more than that remain, the budget takes nothing from the mask. With 30 left, the state
names the tokens whose bound is too high, which are the few that begin `address`. Only those are *priced*: read, and
their completions counted.

Invariant: a token is left in only if a completion is known to fit after it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from constrain.engine.completion import Completion, Completions
from constrain.engine.protocol import UNKNOWN, Pricer, State
from constrain.engine.scan.masks import Dense, flags, listed_or_dense
from constrain.engine.tokens import TokenReader
from constrain.engine.workspace import Workspace
from constrain.errors import LimitError
from constrain.guard import tick
from tokenizer_index.caching import per_view
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import Packed, View, pack, unpack

_PRICED_SINGLY = 256  # Tokens. For more, it pays to sort the vocabulary into classes.
_FEW_BYTES, _LONGEST_REMEMBERED = 8, 256  # A text of a few bytes is counted as a token for each.
_COUNTED_IN_PIECES = 1024  # Bytes. The pieces of a long completion come again in the next one.
_FEW_STRETCHES = 8  # Most completions take fewer, and need not start the clock.
_BACKSLASH = ord("\\")


class Prices(NamedTuple):
    """For one state, and any room from `least_room` up."""

    least_room: int
    dear: list[tuple[int, Packed, Ints]]
    """A length of completion that is more than `least_room`, and the tokens that have it: listed, and as a bitmask."""
    shared: list[tuple[Completion, Packed, Ints]]
    """A completion that was found for one token of a class, and the tokens that it stands for."""

    def shared_by(self, token: int) -> Completion | None:
        for completion, listed, dense in self.shared:
            if int(dense[token >> 5]) >> (token & 31) & 1 if len(dense) else token in unpack(listed):
                return completion
        return None


class Budgeting(Pricer):
    """Its methods need the DFA's lock."""

    def __init__(self, reader: TokenReader, completions: Completions, workspace: Workspace) -> None:
        self._reader, self._completions, self._workspace = reader, completions, workspace
        self._counts: dict[bytes, int] = workspace.table()
        self._costs: dict[State, int] = workspace.table()
        self._bounds: dict[View, dict[State, int]] = workspace.table()
        self._root, self.room = reader.trie.root, 0
        self._listed: list[Packed] = []
        self._dense: Dense = ()
        self._walked: dict[tuple[State, View], int] = {}

    def assess(self, state: State, dependent: Packed, room: int) -> tuple[int, Prices | None]:
        """The state's bound and, if that is more than `room`, its prices. `dependent` is from its mask."""
        self.room = room
        if self._listed or self._walked:
            self._listed, self._dense, self._walked = [], (), {}
        root = self._root
        try:
            bound = State.bound(state, root, self) if self._completions.may_fail else state.bound(root, self)
            for token in memoryview(dependent).cast("i") if dependent else ():
                if after := self._reader.read(state, token):
                    bound = max(bound, self.note(self.completion(after), pack([token])))
        except (LimitError, RecursionError):  # A bound looks further than any one token need.
            bound = State.bound(state, root, self)
        return bound, None if bound <= room else self._prices(state, room)

    def forget(self) -> None:
        for table in self._counts, self._costs, self._bounds:
            table.clear()

    def tokens(self, text: bytes) -> int:
        if (count := len(text)) > _FEW_BYTES and (count := self._counts.get(text, 0)) == 0:
            if commas := len(text) > _COUNTED_IN_PIECES and text.count(b","):
                pieces, known = text.split(b","), self._counts.get
                return commas + sum([known(piece) or self.tokens(piece) for piece in pieces])
            count = self._reader.alphabet.most_tokens(text)
            if len(text) <= _LONGEST_REMEMBERED:
                self._counts[text] = count
        return count

    def completion(self, state: State) -> int:
        """Stretches are counted apart, which can only add tokens, so each state on the way has its own sum."""
        costs = self._costs
        if (cost := costs.get(state)) is not None:
            return cost
        stretches: list[tuple[State, int]] = []
        while (cost := costs.get(state)) is None and not state.accepting:
            if len(stretches) > _FEW_STRETCHES:
                tick()
            text, after = state.completion_step()
            stretches.append((state, self.tokens(text) if len(text) > _FEW_BYTES else len(text)))
            state = after
        cost = cost or 0
        for state, count in reversed(stretches):
            cost = costs[state] = cost + count
        return cost

    def note(self, bound: int, listed: Packed, dense: Dense = ()) -> int:
        if not listed and not dense:
            return 0
        if bound > self.room:
            self._listed.append(listed)
            self._dense += dense
        return bound

    def once(self, state: State, view: View, bound: Callable[[View, Pricer], int]) -> int:
        if (bounds := self._bounds.get(view)) is None:
            bounds = self._bounds[view] = {}
        known = bounds.get(state)
        if known is None or (known > self.room and self._walked.get((state, view)) != self.room):
            known = bounds[state] = bound(view, self)
            if known > self.room:
                self._walked[state, view] = self.room
        return known

    def _prices(self, state: State, room: int) -> Prices:
        trie, listed = self._reader.trie, b"".join(self._listed)
        if not self._dense and len(tokens := set(memoryview(listed).cast("i"))) <= _PRICED_SINGLY:
            priced = self._singly(state, sorted(tokens))
        else:
            priced = self._by_class(state, self._reader.classes(state, flags(trie, (listed, self._dense, b""))))
        by_length, shared = defaultdict(list), defaultdict(list)
        for members, completion in priced:
            by_length[UNKNOWN if completion is None else len(completion)].append(members)
            if completion is not None and len(members) > len(pack([0])):
                shared[completion].append(members)
        return Prices(
            room,
            [(length, *self._stored(members)) for length, members in by_length.items() if length > room],
            [(completion, *self._stored(members)) for completion, members in shared.items()],
        )

    def _stored(self, classes: list[Packed]) -> tuple[Packed, Ints]:
        """Listed, or else as a bitmask. The other is empty."""
        trie = self._reader.trie
        listed, dense, _ = self._workspace.counted((*listed_or_dense(trie, b"".join(classes)), b""))
        return listed, dense[0] if dense else trie.no_tokens[:0]

    def _singly(self, state: State, tokens: list[int]) -> Iterator[tuple[Packed, Completion | None]]:
        for token in tokens:
            if after := self._reader.read(state, token):
                yield pack([token]), self._completions.of(after)

    def _by_class(self, state: State, classes: Iterator[Ints]) -> Iterator[tuple[Packed, Completion | None]]:
        root = self._reader.trie.root
        for members in classes:
            example = int(members[_lengths(root)[members].argmax() if len(members) > 1 else 0])
            if (after := self._reader.read(state, example)) is None:
                continue
            if after.remembers_text and len(members) > 1:
                is_quoted = np.isin(members, _quoted_in(self._completions.text(after), root))
                if example in members[is_quoted]:  # The completion may be made from its text, to repeat it.
                    is_quoted[:] = True
                yield from self._singly(state, members[is_quoted].tolist())
                members = members[~is_quoted]
            yield members.tobytes(), self._completions.of(after)


def _quoted_in(text: bytes, root: View) -> Ints:
    """The tokens that may spell part of a completion's text. What follows a backslash has several spellings.

    Where text is remembered, it is to be compared. In an array that needs two unique strings, `","red"]` completes
    `["blue` and nearly every other first string. It cannot complete `["red`, whose tokens are all in its text.
    """
    views = {root}
    for start in range(len(text)):
        tick()
        views.update(root.along(text[start : start + root.trie.height]))
    escapes = [escape for view in views if (escape := view.child(_BACKSLASH))]
    return unpack(b"".join([view.tokens for view in [*views, *escapes]] + [view.tokens_below() for view in escapes]))


@per_view
def _lengths(root: View) -> NDArray[np.int32]:
    """The bytes of each token."""
    trie, lengths = root.trie, np.zeros(32 * len(root.trie.no_tokens), np.int32)
    lengths[trie.nodes.tokens] = np.repeat(trie.nodes.depth, np.diff(trie.nodes.first_token))
    return lengths
