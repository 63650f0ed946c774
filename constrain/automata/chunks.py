"""The runs of whole chunks in a list of them: of `ab`, `c` and `de`, the text `cde` is one and `bc` is not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate

from constrain.automata.algebra import EMPTY, deferred, join, literal, union
from constrain.automata.charset import singles
from constrain.automata.terms import Term, stable_hash


class _Chunks:
    def __init__(self, texts: tuple[str, ...]) -> None:
        self.texts, self._name = texts, f"chunks {stable_hash(texts):x}"
        self.left = [*accumulate(map(len, reversed(texts)), initial=0)][::-1]
        """The characters from each chunk on."""
        self.sets = singles("".join(texts))

    def __repr__(self) -> str:
        return self._name


def runs_of(chunks: Iterable[str]) -> Term:
    """The empty run too."""
    known = _known(tuple(filter(None, chunks)))
    return _runs_from(known, tuple(range(len(known.texts))))


_known = lru_cache(maxsize=64)(_Chunks)


def _runs_from(chunks: _Chunks, starts: tuple[int, ...]) -> Term:
    return deferred(_built, chunks, starts, lengths=(0, chunks.left[starts[0]]), sets=chunks.sets) if starts else EMPTY


def _built(chunks: _Chunks, starts: tuple[int, ...]) -> Term:
    following = defaultdict[str, list[int]](list)
    for start in starts:
        following[chunks.texts[start]] += [start + 1] * (start + 1 < len(chunks.texts))
    return union(EMPTY, *[join(literal(text), _runs_from(chunks, tuple(rest))) for text, rest in following.items()])
