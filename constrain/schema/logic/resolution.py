"""Simplify the formula of a member or an item by what each alternative itself asks of the value.

A `oneOf` whose branches may overlap is "this branch and none of the others". For a tag, one alternative then reads

    is "a"  and  (is not "b" or Later(x))  and  (is not "c" or Later(y))  and  Later(z)

which is just `is "a" and Later(z)`. For a member that all branches declare alike as `v`, it reads

    v  and  (not v or Later(x))  and  Later(z)

which is `v and Later(x and z)`. Left as they are, such clauses would be carried through the whole of the value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from constrain.schema.logic.disjoint import ANY_VALUE, Possible, common, is_impossible, possible
from constrain.schema.logic.formula import FALSE, TRUE, AllOf, AnyOf, Derived, Formula, Later, Not, Reference
from constrain.stack import descend

_Join = Callable[[Iterable[Formula]], Formula]
_DEEPEST_LOOK = 4


class Connectives(Protocol):
    """What this needs of the `Algebra`, which calls it."""

    def all_of(self, formulas: Iterable[Formula]) -> Formula: ...

    def any_of(self, formulas: Iterable[Formula]) -> Formula: ...

    def later(self, rest: Formula) -> Formula: ...


class _Known(NamedTuple):
    """Of the value, within one alternative."""

    facts: frozenset[Formula]
    values: Possible
    done: dict[Formula, Formula]


class Resolution:
    def __init__(self, algebra: Connectives) -> None:
        self._algebra = algebra
        self._possible: dict[Formula, Possible] = {}

    def resolved(self, formula: Formula) -> Formula:
        return self._under(formula, _Known(frozenset(), ANY_VALUE, {}))

    def _under(self, formula: Formula, known: _Known) -> Formula:
        if (result := known.done.get(formula)) is None:
            if not formula.is_mixed:
                result = self._decided(formula, known) if known.facts else formula
            elif type(formula) is AllOf:
                result = descend(self._conjunction, formula, known)
            elif type(formula) is AnyOf:
                parts = descend(list, (self._under(part, known) for part in formula.parts))
                result = self._merged(AnyOf, self._algebra.any_of(parts))
            else:
                result = formula
            known.done[formula] = result
        return result

    def _conjunction(self, formula: AllOf, known: _Known) -> Formula:
        own = [self._under(part, known) for part in formula.parts if not part.is_mixed]
        if own:
            values = common([known.values, *map(self._values_of, own)])
            known = _Known(known.facts.union(_consequences(own)), values, {})
            if is_impossible(values) or any(type(part) is Not and _follows(part.part, known.facts) for part in own):
                return FALSE
        clauses = [self._under(part, known) for part in formula.parts if part.is_mixed]
        return self._merged(AllOf, self._algebra.all_of(own + clauses))

    def _decided(self, condition: Formula, known: _Known) -> Formula:
        """True or false, if that is plain to see."""
        if condition in known.facts:
            return TRUE
        inner, holds, fails = (condition.part, FALSE, TRUE) if type(condition) is Not else (condition, TRUE, FALSE)
        if _follows(inner, known.facts):
            return holds
        return fails if is_impossible(common([known.values, self._values_of(inner)])) else condition

    def _values_of(self, formula: Formula) -> Possible:
        if (values := self._possible.get(formula)) is None:
            values = self._possible[formula] = possible(formula)
        return values

    def _merged(self, node: type[AllOf | AnyOf], formula: Formula) -> Formula:
        """Parts that differ only in their `Later` become one: `(v or Later(x)) and (v or Later(y))`, and its dual."""
        if not isinstance(formula, node) or not formula.is_mixed:
            return formula
        algebra = self._algebra
        outer: _Join
        inner: _Join
        outer, inner = (algebra.all_of, algebra.any_of) if node is AllOf else (algebra.any_of, algebra.all_of)
        others, rests = [], dict[tuple[Formula, ...], list[Formula]]()
        for part in formula.parts:
            pieces = part.parts if type(part) is AllOf or type(part) is AnyOf else (part,)
            mixed = [piece for piece in pieces if piece.is_mixed]
            if len(mixed) == 1 and type(later := mixed[0]) is Later:
                rests.setdefault(tuple([piece for piece in pieces if piece is not later]), []).append(later.rest)
            else:
                others.append(part)
        if len(others) + len(rests) == len(formula.parts):
            return formula
        return outer([*others, *(inner([*own, algebra.later(outer(each))]) for own, each in rests.items())])


def _consequences(formulas: list[Formula]) -> set[Formula]:
    found, pending = set(), list(formulas)
    while pending:
        if (formula := pending.pop()) not in found:
            found.add(formula)
            if type(formula) is AllOf:
                pending += formula.parts
            elif type(formula) is Reference:
                pending.append(formula.target)
            elif type(formula) is Derived and formula.implies_source:
                pending.append(formula.source)
    return found


def _follows(formula: Formula, facts: frozenset[Formula], depth: int = _DEEPEST_LOOK) -> bool:
    if formula in facts:
        return True
    if depth and type(formula) is Reference:
        return _follows(formula.target, facts, depth - 1)
    return depth > 0 and type(formula) is AllOf and all(_follows(part, facts, depth - 1) for part in formula.parts)
