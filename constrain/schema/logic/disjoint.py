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
    Derived,
    Formula,
    Members,
    Numbers,
    Reference,
    Required,
    Words,
    conjuncts,
)
from constrain.schema.logic.values import ANY_KIND

Possible = tuple[int, frozenset[Hashable] | None]
"""The kinds that a value can have and, if they are few, the values."""
ANY_VALUE: Possible = ANY_KIND, None


class _Outline:
    """What is certain of the values of one branch."""

    def __init__(self, branch: Formula) -> None:
        atoms = conjuncts(branch)
        self.members = [atom for atom in atoms if type(atom) is Members]
        self.required = {key: self.at(key) for atom in atoms if type(atom) is Required for key in atom.keys}
        self.values = next(filter(None, map(_scalars, atoms)), None)

    def at(self, key: str) -> Possible:
        formulas = [atom.named[key] for atom in self.members if key in atom.named]
        formulas += [value for atom in self.members for keys, value in atom.rules if keys.has(key, surely=True)]
        return common([possible(formula) for formula in formulas])

    def refutes(self, other: _Outline) -> bool:
        if self.values is not None and other.values is not None:
            return self.values.isdisjoint(other.values)
        return any(
            is_impossible(common([mine, other.required.get(key) or other.at(key)]))
            for key, mine in self.required.items()
        )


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


def possible(formula: Formula, depth: int = 4) -> Possible:
    if type(formula) is Among:
        return formula.kinds, formula.values if isinstance(formula.values, frozenset) else None
    if depth and type(formula) is Derived and formula.implies_source:
        return possible(formula.source, depth)
    if depth and type(formula) is Reference:
        return possible(formula.target, depth - 1)
    if depth and type(formula) is AnyOf and formula is not FALSE:
        sets = [possible(part, depth - 1)[1] for part in formula.parts]
        return formula.kinds, None if None in sets else frozenset().union(*filter(None, sets))
    if depth and len(parts := conjuncts(formula)) > 1:
        return common([possible(part, depth - 1) for part in parts])
    return formula.kinds, None


def is_impossible(values: Possible) -> bool:
    return not values[0] or (values[1] is not None and not values[1])


def common(options: list[Possible]) -> Possible:
    kinds, values = ANY_KIND, None
    for more_kinds, more_values in options:
        kinds &= more_kinds
        if more_values is not None:
            values = more_values if values is None else values & more_values
    return kinds, values
