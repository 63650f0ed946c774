"""Tell which states accept the same texts, though reading made them apart, and which bytes they treat alike.

Reading never needs more than `State.key`, so the states do not pay for this. A walk over all of them does: tokens
stop inside characters in thousands of ways, and most languages treat all those characters alike.

Invariant: states with equal keys accept the same texts.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import lru_cache

from constrain import automata
from constrain.automata import NOTHING, CharSet, Term
from constrain.engine.protocol import State
from constrain.engine.states.either import Either
from constrain.engine.states.excerpt import ExcerptState
from constrain.engine.states.text import TextState
from tokenizer_index.codec import CLOSE, UTF8, Codec, Partial


def singly(data: Iterable[int]) -> list[bytes]:
    return [bytes([byte]) for byte in sorted(set(data))]


_EVERY_BYTE = singly(range(256))


class Futures:
    """Knows the engine's own states. A front end extends it."""

    def key(self, state: State) -> Hashable:
        if type(state) is TextState:
            return place_in_language(state.node.terms, UTF8, state.partial), state.then
        if isinstance(state, Either):
            return frozenset(map(self.key, state.parts))
        return state.key

    def alike_bytes(self, state: State) -> list[bytes]:
        """Sets of bytes after which the state has one key. They hold every byte that it can read."""
        if type(state) is TextState and (state.then is None or not state.can_end):
            return alike_in_language(state.node.terms, UTF8, state.partial)
        if type(state) is ExcerptState:
            own, then = state.onward()
            return singly(own) if then is None else _alike_in_all([singly(own), self.alike_bytes(then)])
        if isinstance(state, Either) and any(type(part) is ExcerptState for part in state.parts):
            return _alike_in_all(map(self.alike_bytes, state.parts))
        return _EVERY_BYTE

    def is_endless(self, state: State) -> bool:
        """Whether it is plain to see that too many keys lie beyond a state to walk them all."""
        return isinstance(state, Either) and any(map(self.is_endless, state.parts))


def _alike_in_all(readers: Iterable[list[bytes]]) -> list[bytes]:
    """For states that read side by side, from the sets of each."""
    holders: dict[int, list[tuple[int, int]]] = {}
    for reader, sets in enumerate(readers):
        for number, alike in enumerate(sets):
            for byte in alike:
                holders.setdefault(byte, []).append((reader, number))
    by_holders: dict[Hashable, bytearray] = {}
    for byte, held in holders.items():
        by_holders.setdefault(tuple(held), bytearray()).append(byte)
    return [bytes(each) for each in by_holders.values()]


@lru_cache(maxsize=16384)
def place_in_language(terms: tuple[Term, ...], codec: Codec, partial: Partial) -> Hashable:
    """Equal for places from which the same bytes lead to the same derivatives."""
    if not partial[0]:
        return terms
    candidates = CharSet.of(codec.candidates(partial))
    for term in terms:
        if any(candidates & charset and candidates - charset for charset, _ in automata.moves(term)):
            return terms, partial
    return partial[0], _derived(terms, candidates.example)


@lru_cache(maxsize=16384)
def alike_in_language(terms: tuple[Term, ...], codec: Codec, partial: Partial) -> list[bytes]:
    by_outcome: dict[Hashable, bytearray] = {}
    for byte, (codec_state, amount) in codec.edges[partial[0]].items():
        total = partial[1] + amount
        if codec_state:
            outcome = place_in_language(terms, codec, (codec_state, total))
        else:
            outcome = None if total == CLOSE else _derived(terms, total)
        by_outcome.setdefault(outcome, bytearray()).append(byte)
    return [bytes(each) for each in by_outcome.values()]


def _derived(terms: tuple[Term, ...], code_point: int) -> tuple[Term, ...]:
    derived = tuple([automata.derive(term, code_point) for term in terms])
    return (NOTHING,) if derived[0] is NOTHING else derived
