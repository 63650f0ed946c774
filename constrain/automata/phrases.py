"""The texts that have all of some phrases in them, by the automaton of Aho and Corasick.

A state is the set of phrases that are *missing*, and a *prefix*: the longest end of the text that begins one of them.
With `abc` and `bd` to find, the text `xab` is at the prefix `ab`. That has no step for `d`, so it falls back to its own
end `b`, which has.

Invariant: a phrase that lies inside another is never missing, so one character finishes at most one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache

from constrain.automata.algebra import ANYTHING
from constrain.automata.charset import CharSet, one_of, single, singles
from constrain.automata.stops import containing_any
from constrain.automata.terms import NEEDS_SEARCH, UNBOUNDED, Indexed, Term, node, stable_hash
from constrain.guard import tick


def containing_all(phrases: Iterable[str]) -> Term:
    """The phrases are not empty, and have no surrogates."""
    texts = tuple(sorted(set(phrases)))
    if len(texts) < 2:
        return containing_any(texts) if texts else ANYTHING
    trie = _trie(texts)
    return trie.term(trie.needed, 0)


class _Trie:
    """Prefixes are numbered from 0 for the empty one. A set of phrases has a bit for each, in their sorted order."""

    def __init__(self, texts: tuple[str, ...]) -> None:
        self.texts, self.fingerprint = texts, stable_hash(texts)
        self.sets = singles("".join(texts))
        self.children: list[dict[str, int]] = [{}]
        self.lengths, self._first, self._count = [0], [0], [len(texts)]
        self.whole = [self._add(number, text) for number, text in enumerate(texts)]
        self._fallbacks = self._find_fallbacks()
        inner = set(self._fallbacks)
        self.needed = sum(1 << at for at, end in enumerate(self.whole) if end not in inner and not self.children[end])
        ends = {prefix for whole in self.whole for prefix in self.ends(self._fallbacks[whole])}
        self.least_added = [len(text) - self._overlap(text, ends) for text in texts]
        """For each phrase, the fewest characters that it adds to a text which ends with another."""

    def _add(self, number: int, text: str) -> int:
        tick()
        prefix = 0
        for length, character in enumerate(text, 1):
            prefix = self.children[prefix].setdefault(character, len(self.children))
            if prefix == len(self.children):
                self.children.append({})
                self.lengths.append(length)
                self._first.append(number)
                self._count.append(0)
            self._count[prefix] += 1
        return prefix

    def _find_fallbacks(self) -> list[int]:
        """For each prefix, its longest shorter end that is a prefix too."""
        fallbacks, queue = [0] * len(self.children), list(self.children[0].values())
        for prefix in queue:
            tick()
            for character, child in self.children[prefix].items():
                end = fallbacks[prefix]
                while end and character not in self.children[end]:
                    end = fallbacks[end]
                fallbacks[child] = self.children[end].get(character, 0)
                queue.append(child)
        return fallbacks

    def _overlap(self, text: str, ends: set[int]) -> int:
        prefix = overlap = 0
        for character in text[:-1]:
            if (prefix := self.children[prefix][character]) in ends:
                overlap = self.lengths[prefix]
        return overlap

    def ends(self, prefix: int) -> Iterator[int]:
        """A prefix and its fallbacks, down to the empty one."""
        while prefix:
            yield prefix
            prefix = self._fallbacks[prefix]
        yield 0

    def begun_by(self, prefix: int, phrases: int) -> int:
        first = self._first[prefix]
        return phrases & ((1 << self._count[prefix]) - 1) << first

    def useful_end(self, prefix: int, missing: int) -> int:
        while prefix and not self.begun_by(prefix, missing):
            prefix = self._fallbacks[prefix]
        return prefix

    def term(self, missing: int, prefix: int) -> Term:
        if not self.children[prefix]:
            missing ^= self.begun_by(prefix, missing)
        return node(Phrases, self, missing, self.useful_end(prefix, missing)) if missing else ANYTHING


_trie = lru_cache(maxsize=64)(_Trie)


class Phrases(Indexed):
    """It always has a member, but to find a shortest one is NP-hard."""

    __slots__ = ("_missing", "_prefix", "_trie", "characters_left")

    def __init__(self, trie: _Trie, missing: int, prefix: int) -> None:
        self._trie, self._missing, self._prefix = trie, missing, prefix
        least, total = _lengths(trie, missing)
        self.characters_left = total - trie.lengths[prefix]
        """Of the missing phrases, laid end to end."""
        least = max(least - trie.lengths[prefix], missing.bit_count())
        # Python hashes a number modulo 2 ** 61 - 1, which would make the 1st phrase and the 62nd alike.
        self._summarise(False, least, UNBOUNDED, NEEDS_SEARCH, 13, trie.fingerprint, stable_hash(hex(missing)), prefix)

    def __repr__(self) -> str:
        return f"phrases {self._trie.fingerprint:x}({self._missing:x}, {self._prefix})"

    @property
    def sets(self) -> tuple[CharSet, ...]:
        return self._trie.sets

    @property
    def missing(self) -> list[str]:
        return [self._trie.texts[number] for number in _numbers(self._missing)]

    def each_alone(self) -> list[Term]:
        """The terms that this is the intersection of."""
        return [self._trie.term(1 << number, self._prefix) for number in _numbers(self._missing)]

    def first_two(self) -> Term:
        """The term for which only two of them are missing."""
        return self._trie.term(sum([1 << number for number in _numbers(self._missing)[:2]]), self._prefix)

    def edges(self) -> list[tuple[CharSet, Term]]:
        trie, missing = self._trie, self._missing
        targets = dict(_beginnings(trie, missing, 0))
        for prefix in reversed(list(trie.ends(self._prefix))[:-1]):
            targets.update(_beginnings(trie, missing, prefix))
        others = ~one_of("".join(targets))
        found = [(single(ord(character)), target) for character, target in targets.items()]
        return [*found, (others, trie.term(missing, 0))] if others else found

    def witness(self) -> str:
        """An end of each missing phrase. The next is always one that the text has begun most of."""
        trie, missing, prefix, parts = self._trie, self._missing, self._prefix, []
        while missing:
            begun = trie.begun_by(prefix, missing)
            number = (begun & -begun).bit_length() - 1
            parts.append(trie.texts[number][trie.lengths[prefix] :])
            missing ^= 1 << number
            prefix = trie.useful_end(trie.whole[number], missing)
        return "".join(parts)


@lru_cache(maxsize=1024)
def _beginnings(trie: _Trie, missing: int, prefix: int) -> dict[str, Term]:
    """The characters that take a prefix further into a missing phrase."""
    steps = trie.children[prefix].items()
    return {character: trie.term(missing, child) for character, child in steps if trie.begun_by(child, missing)}


@lru_cache(maxsize=1024)
def _lengths(trie: _Trie, missing: int) -> tuple[int, int]:
    """The fewest characters that the phrases can take, and their sum."""
    numbers = _numbers(missing)
    return sum([trie.least_added[each] for each in numbers]), sum([len(trie.texts[each]) for each in numbers])


def _numbers(phrases: int) -> list[int]:
    return [number for number, digit in enumerate(reversed(bin(phrases))) if digit == "1"]
