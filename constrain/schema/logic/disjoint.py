"""Prove, cheaply, that branches of a `oneOf` exclude each other, so that they need not be negated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from itertools import combinations

from constrain.guard import tick
from constrain.schema.logic.formula import (
    FALSE,
    Among,
    AnyOf,
    Formula,
    Members,
    Numbers,
    Reference,
    Required,
    Words,
    conjuncts,
)
from constrain.schema.logic.values import ANY_KIND

_Possible = tuple[int, frozenset[Hashable] | None]
"""The kinds that a value can have and, if they are few, the values."""


class _Outline:
    """What is certain of the values of one branch."""

    def __init__(self, branch: Formula) -> None:
        atoms = conjuncts(branch)
        self.members = [atom for atom in atoms if type(atom) is Members]
        self.required = {key: self.at(key) for atom in atoms if type(atom) is Required for key in atom.keys}
        self.values = next(filter(None, map(_scalars, atoms)), None)

    def at(self, key: str) -> _Possible:
        formulas = [atom.named[key] for atom in self.members if key in atom.named]
        formulas += [value for atom in self.members for keys, value in atom.rules if keys.has(key, surely=True)]
        return _common([_possible(formula) for formula in formulas])

    def refutes(self, other: _Outline) -> bool:
        if self.values is not None and other.values is not None:
            return self.values.isdisjoint(other.values)
        for key, mine in self.required.items():
            kinds, values = _common([mine, other.required.get(key) or other.at(key)])
            if not kinds or values == frozenset():
                return True
        return False


def overlaps(branches: list[Formula]) -> list[list[int]]:
    """For each branch, all of one kind, the others that a value of it might also satisfy."""
    others: list[list[int]] = [[] for _ in branches]
    if len(branches) > 1:
        outlines = [_Outline(branch) for branch in branches]
        if not _are_tagged(outlines):
            for (i, first), (j, second) in combinations(enumerate(outlines), 2):
                tick()
                if not first.refutes(second) and not second.refutes(first):
                    others[i].append(j)
                    others[j].append(i)
    return others


def _are_tagged(outlines: list[_Outline]) -> bool:
    """The common case, in linear time: every branch has its own values, or its own values of one key."""
    tags = [[outline.values for outline in outlines]]
    tags += [[outline.required.get(key, (0, None))[1] for outline in outlines] for key in outlines[0].required]
    return any(
        None not in sets and max(Counter(value for values in sets for value in values or ()).values(), default=1) == 1
        for sets in tags
    )


def _scalars(atom: Formula) -> frozenset[Hashable] | None:
    if type(atom) is Words and not atom.negated:
        return frozenset(atom.words)
    if type(atom) is Numbers and atom.piece.is_point:
        return frozenset([atom.piece.low])
    return None


def _possible(formula: Formula, depth: int = 4) -> _Possible:
    if type(formula) is Among:
        return formula.kinds, frozenset(formula.values)
    if depth and type(formula) is Reference:
        return _possible(formula.target, depth - 1)
    if depth and type(formula) is AnyOf and formula is not FALSE:
        sets = [_possible(part, depth - 1)[1] for part in formula.parts]
        return formula.kinds, None if None in sets else frozenset().union(*filter(None, sets))
    if depth and len(parts := conjuncts(formula)) > 1:
        return _common([_possible(part, depth - 1) for part in parts])
    return formula.kinds, None


def _common(options: list[_Possible]) -> _Possible:
    kinds, values = ANY_KIND, None
    for more_kinds, more_values in options:
        kinds &= more_kinds
        if more_values is not None:
            values = more_values if values is None else values & more_values
    return kinds, values
