"""The texts that run to the first of some phrases, by an automaton of Aho and Corasick that is built as it is walked.

A derivative of `.*(aaaa…a)` lists every match that is under way, which can be one for each character of the phrase.
Here a state is the longest of them, and the others are its fallbacks.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

from constrain.automata.algebra import ANYTHING, EMPTY, any_text, concat
from constrain.automata.charset import CharSet, one_of, single, singles
from constrain.automata.terms import UNBOUNDED, Concat, Indexed, Term, node, stable_hash
from constrain.guard import tick

_LONGEST_LISTED = 64  # Ordinary terms serve up to here, and simplify beside others.


def has_long(phrases: Iterable[str]) -> bool:
    return max(map(len, phrases), default=0) > _LONGEST_LISTED


def containing_any(phrases: Iterable[str]) -> Term:
    """The phrases are not empty, and have no surrogates."""
    texts = tuple(phrases)
    return concat(up_to_any(texts), ANYTHING) if has_long(texts) else concat(ANYTHING, any_text(texts), ANYTHING)


def up_to_any(phrases: Iterable[str]) -> Term:
    """The texts that end with one of the phrases, and have none that ends earlier."""
    return _start(tuple(sorted(set(phrases)))).term()


def takes_any_start(term: Term) -> bool:
    """Whether it is plain to see that a member stays one, whatever is put before it."""
    if type(term) is not Concat:
        return False
    return term.head is ANYTHING or (type(term.head) is UpTo and term.tail is ANYTHING and not term.head.prefix.length)


class _Prefix:
    """The first `length` characters of `texts`. Its `fallback` is its longest shorter end that is a prefix too."""

    __slots__ = ("_steps", "distance", "fallback", "fingerprint", "length", "nearest", "sets", "start", "texts")

    def __init__(self, texts: tuple[str, ...], length: int, fallback: _Prefix | None, fingerprint: int) -> None:
        self.texts, self.length, self.fallback, self.fingerprint = texts, length, fallback, fingerprint
        self.start: _Prefix = fallback.start if fallback else self
        self.sets: tuple[CharSet, ...] = fallback.sets if fallback else singles("".join(texts))
        self.nearest: str = min(texts, key=len)
        """The phrase that can be finished soonest, in `distance` more characters."""
        self.distance: int = len(self.nearest) - length
        if fallback and fallback.distance < self.distance:
            self.nearest, self.distance = fallback.nearest, fallback.distance
        self._steps: dict[str, _Prefix] | None = None

    def term(self) -> Term:
        return node(UpTo, self) if self.distance else EMPTY

    def steps(self) -> dict[str, _Prefix]:
        """Any other character leads back to the start."""
        unbuilt: list[_Prefix] = []
        prefix: _Prefix | None = self
        while prefix and prefix._steps is None:
            unbuilt.append(prefix)
            prefix = prefix.fallback
        steps = (prefix and prefix._steps) or {}
        for prefix in reversed(unbuilt):
            tick()
            steps = prefix._steps = steps | prefix._children(steps)
        return steps

    def _children(self, fallbacks: dict[str, _Prefix]) -> dict[str, _Prefix]:
        return {
            letter: _Prefix(
                tuple(texts), self.length + 1, fallbacks.get(letter, self.start), hash((self.fingerprint, ord(letter)))
            )
            for letter, texts in groupby(self.texts, itemgetter(self.length))
        }


@lru_cache(maxsize=64)
def _start(texts: tuple[str, ...]) -> _Prefix:
    return _Prefix(texts, 0, None, stable_hash(texts))


class UpTo(Indexed):
    __slots__ = ("prefix",)

    def __init__(self, prefix: _Prefix) -> None:
        self.prefix = prefix
        self._summarise(False, prefix.distance, UNBOUNDED, 0, 15, prefix.fingerprint)

    def __repr__(self) -> str:
        return f"up to phrases {self.prefix.fingerprint:x}"

    @property
    def sets(self) -> tuple[CharSet, ...]:
        return self.prefix.sets

    def edges(self) -> list[tuple[CharSet, Term]]:
        steps = self.prefix.steps()
        found = [(single(ord(character)), prefix.term()) for character, prefix in steps.items()]
        return [*found, (others, self.prefix.start.term())] if (others := ~one_of("".join(steps))) else found

    def witness(self) -> str:
        return self.prefix.nearest[-self.prefix.distance :]

    @property
    def longest_witness(self) -> int:
        return self.prefix.start.distance
