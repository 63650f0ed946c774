"""The classes of keys that some patterns tell apart. `^a` and `b$` make four: those of `ab`, `a`, `b` and `c`."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import chain

from constrain import automata
from constrain.automata import ANYTHING, NOTHING, Term
from constrain.automata.overlaps import overlaps_exceed
from constrain.errors import LimitError
from constrain.limits import Limits
from constrain.schema.logic.scalars import others
from tokenizer_index.kernels import UNLIMITED

_MOST_KEY_CLASSES = 4096
_MANY_CLASSES = 64
_FEW_PATTERNS = 8
_EMPTY_KEY = frozenset([""])


@lru_cache(maxsize=1024)
def key_classes(terms: tuple[Term, ...], limits: Limits) -> dict[tuple[bool, ...], Term]:
    """The non-empty classes of keys, by which of the terms they are in."""
    if len(terms) > _FEW_PATTERNS and (apart := _classes_if_apart(terms, limits)) is not None:
        return apart
    classes: dict[tuple[bool, ...], Term] = {(): ANYTHING}
    for at, term in enumerate(terms):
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
        # A few of very many patterns are quicker to try, and often enough.
        samples = dict.fromkeys([terms[: at + 2 * _FEW_PATTERNS], terms] if grows_large else [])
        is_plainly_past = any(overlaps_exceed(some, _MOST_KEY_CLASSES, limits) for some in samples)
        if len(classes := refined) > _MOST_KEY_CLASSES or is_plainly_past:
            problem = f"the patterns overlap in more than {_MOST_KEY_CLASSES:,} ways"
            raise LimitError("patternProperties", problem, "Anchor them with ^ and $")
    return classes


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
