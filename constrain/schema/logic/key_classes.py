"""The classes of keys that some patterns tell apart. `^a` and `b$` make four: those of `ab`, `a`, `b` and `c`."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import lru_cache, reduce
from itertools import chain
from operator import attrgetter

from constrain import automata
from constrain.automata import ANYTHING, NOTHING, Term
from constrain.errors import LimitError
from constrain.guard import tick
from constrain.limits import Limits
from constrain.schema.logic.scalars import others
from tokenizer_index.kernels import UNLIMITED

_MOST_KEY_CLASSES = 4096
_MANY_CLASSES, _MOST_SAMPLED_STEPS = 64, 60_000
_FEW_PATTERNS = 8
_EMPTY_KEY = frozenset([""])
_accepts = attrgetter("accepts_empty")


@lru_cache(maxsize=1024)
def key_classes(terms: tuple[Term, ...], limits: Limits) -> dict[tuple[bool, ...], Term]:
    """The non-empty classes of keys, by which of the terms they are in."""
    if len(terms) > _FEW_PATTERNS and (apart := _classes_if_apart(terms, limits)) is not None:
        return apart
    classes: dict[tuple[bool, ...], Term] = {(): ANYTHING}
    for term in terms:
        refined = {}
        for verdicts, keys in classes.items():
            inside, outside = automata.intersection(keys, term), automata.intersection(keys, automata.complement(term))
            if not automata.is_live(inside, limits):
                refined[*verdicts, False] = keys
            elif not automata.is_live(outside, limits):
                refined[*verdicts, True] = keys
            else:
                refined[*verdicts, False], refined[*verdicts, True] = outside, inside
        grows_large = len(classes) <= _MANY_CLASSES < len(refined) and 1 << len(terms) > _MOST_KEY_CLASSES
        if len(classes := refined) > _MOST_KEY_CLASSES or (grows_large and _has_too_many_classes(terms, limits)):
            problem = f"the patterns overlap in more than {_MOST_KEY_CLASSES:,} ways"
            raise LimitError("patternProperties", problem, "Anchor them with ^ and $")
    return classes


def _has_too_many_classes(terms: tuple[Term, ...], limits: Limits) -> bool:
    """It tries keys that are put together from the patterns' witnesses or characters, which takes no search."""
    witnesses = [text for term in terms if (text := automata.witness(term, limits))]
    characters = [chr(charset.example) for charset in automata.partition(set().union(*map(automata.char_sets, terms)))]
    return any(_count_verdicts(terms, texts) > _MOST_KEY_CLASSES for texts in (witnesses, characters))


def _count_verdicts(terms: tuple[Term, ...], texts: list[str]) -> int:
    states, steps, tables = {terms: None}, 0, [_Derivatives(text) for text in texts]
    while steps < _MOST_SAMPLED_STEPS:
        before = len(states)
        for table in tables:
            tick()
            if (steps := steps + len(states)) < _MOST_SAMPLED_STEPS:
                states |= {tuple(map(table.__getitem__, state)): None for state in states}
        if len(states) == before:
            break
    return len({tuple(map(_accepts, state)) for state in states})


class _Derivatives(dict[Term, Term]):
    """By one text."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __missing__(self, term: Term) -> Term:
        derivative = self[term] = reduce(automata.derive, map(ord, self._text), term)
        return derivative


def _classes_if_apart(terms: tuple[Term, ...], limits: Limits) -> dict[tuple[bool, ...], Term] | None:
    """Patterns that have no key in common are their own classes."""
    covered = NOTHING
    for term in terms:
        if automata.is_live(automata.intersection(covered, term), limits):
            return None
        covered = automata.union(covered, term)
    parts = [automata.complement(covered), *terms]
    return {tuple([term is part for term in terms]): part for part in parts if automata.is_live(part, limits)}


def new_keys(keys: Term, limits: Limits, *taken: Collection[str]) -> Iterator[str]:
    """Keys of a class that are not taken. The empty key, which would look odd, comes last."""
    for key in chain(others(keys, UNLIMITED, _EMPTY_KEY, limits), [""] if keys.accepts_empty else []):
        if not any(key in each for each in taken):
            yield key
