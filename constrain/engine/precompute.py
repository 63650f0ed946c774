"""Work out masks and transitions ahead of use, for a constraint that will serve many outputs.

Most constraints have too many states to take them all: values nest, and counters and digits multiply. So states are
taken in the order of their detour, the number of tokens on the way to them that brought the end no nearer.

Invariant: this changes no answer. What is left out is worked out on first use, as ever.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Hashable
from hashlib import blake2b
from typing import Protocol, runtime_checkable

import numpy as np

from constrain.engine.dfa import FINISHED, NUMBER_BITS, StandIns, TokenDfa
from constrain.engine.protocol import State
from constrain.errors import LimitError
from tokenizer_index.kernels import Ints

_VARIANTS_OF_A_SITE, _VARIANTS_OF_A_DETOUR = 48, 4
_ESCAPE_LETTERS = b"u0123456789abcdefABCDEF"
_LISTED_TOKENS = 256  # Past this many, a shared table with a byte for each token takes less room than a dictionary.
_MOST_LABELS = 255


@runtime_checkable
class HasSite(Protocol):
    """A state can say which others are mere variants of it, so that they leave room for the rest of the constraint."""

    @property
    def site(self) -> Hashable:
        """Equal for the states within one lexeme, and None for one that an output has made up, such as a new key."""


def precompute_masks(dfa: TokenDfa) -> None:
    """A DFA is precomputed once."""
    with dfa.lock:
        if not dfa.is_precomputed:
            with dfa.pinning():
                _Walk(dfa).run(dfa.limits.precomputed_bytes)
            dfa.is_precomputed = True


def _site(state: State) -> Hashable:
    return state.site if isinstance(state, HasSite) else state.key


class _Walk:
    def __init__(self, dfa: TokenDfa) -> None:
        self._dfa = dfa
        self._states: dict[Hashable, State] = {dfa.start.key: dfa.start}
        self._queue = [(0, 0, dfa.start)]
        self._variants: Counter[Hashable] = Counter()
        self._label_tables: dict[bytes, bytes] = {}

    def run(self, budget: int) -> None:
        dfa, budget, rows = self._dfa, budget + self._dfa.nbytes, set[int]()
        dfa.mask(FINISHED, dfa.states[FINISHED])
        while self._queue and dfa.nbytes < budget:
            detour, _, state = heapq.heappop(self._queue)
            try:
                if id(base := dfa.mask(number := dfa.number(state), state)[0]) not in rows:
                    rows.add(id(base))
                    dfa.workspace.extra_bytes += base.nbytes  # It is kept, even once its scan is forgotten.
                transitions, stand_ins = dfa.locked(self._transitions, state, detour)
                dfa.transitions.update({token << NUMBER_BITS | number: dfa.number(to) for token, to in transitions})
                if stand_ins is not None:
                    dfa.stand_ins[number] = stand_ins
                dfa.find_bound(number, state)
            except LimitError as error:  # An output that gets here will meet it again.
                if error.where == "Limits.seconds":
                    break

    def _transitions(self, state: State, detour: int) -> tuple[list[tuple[int, State]], StandIns | None]:
        completions, classes = self._dfa.completions, []
        left_out: tuple[int, State] | None = None
        for tokens, after in self._dfa.reader.successors(state):
            is_one_state = len(tokens) == 1 or not after.remembers_text
            if is_one_state and (not completions.may_fail or completions.of(after) is not None):
                if after.key not in self._states and self._is_wanted(int(tokens[0]), after):
                    self._add(after, detour + (len(completions.text(after)) >= len(completions.text(state))))
                if (known := self._states.get(after.key)) is not None:
                    classes.append((tokens, known))
                elif left_out is None or len(tokens) > left_out[0]:
                    left_out = len(tokens), after
        if left_out is not None:
            self._add_way_back(left_out[1], detour)
        classes.sort(key=lambda each: -len(each[0]))
        labelled = classes[:_MOST_LABELS] if sum(len(tokens) for tokens, _ in classes) > _LISTED_TOKENS else []
        firsts = [(int(tokens[0]), after) for tokens, after in labelled]
        listed = [(token, after) for tokens, after in classes[len(labelled) :] for token in tokens.tolist()]
        if not labelled:
            return listed, None
        return firsts + listed, (self._labels([tokens for tokens, _ in labelled]), tuple(dict(firsts)))

    def _is_wanted(self, token: int, after: State) -> bool:
        piece = self._dfa.vocabulary.tokens[token] or b""
        # Tokens stop inside characters and escapes in thousands of ways, and outputs seldom take them.
        if piece.rstrip(_ESCAPE_LETTERS).endswith(b"\\") or "\ufffd" in piece.decode(errors="replace"):
            return False
        return self._has_room_for(after)

    def _has_room_for(self, state: State) -> bool:
        return (site := _site(state)) is not None and self._variants[site] < _VARIANTS_OF_A_SITE

    def _add_way_back(self, state: State, detour: int) -> None:
        """What follows a part that is left out, such as an object of any keys, may be reached by no other way."""
        while not state.accepting and (state := state.completion_step()[1]).key not in self._states:
            if self._has_room_for(state):
                self._add(state, detour)
                return

    def _add(self, state: State, detour: int) -> None:
        variants = self._variants[site := _site(state)]
        self._variants[site] += 1
        self._states[state.key] = state
        heapq.heappush(self._queue, (detour + variants // _VARIANTS_OF_A_DETOUR, len(self._states), state))

    def _labels(self, classes: list[Ints]) -> bytes:
        """For each token the number of its class, from 1. States that have the same classes share the table."""
        labels = np.zeros(len(self._dfa.vocabulary), np.uint8)
        for number, tokens in enumerate(classes, 1):
            labels[tokens] = number
        if (digest := blake2b(labels.data).digest()) not in self._label_tables:
            self._label_tables[digest] = labels.tobytes()
            self._dfa.workspace.extra_bytes += len(labels)
        return self._label_tables[digest]
