"""Remove the `Later`s from a formula: keep the values after which the enclosing container can be finished."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from constrain.automata import NOTHING
from constrain.errors import LimitError
from constrain.schema.logic import scalars
from constrain.schema.logic.formula import FALSE, TRUE, AllOf, AnyOf, Formula, Later, Numbers, Words, leaves
from constrain.schema.logic.pieces import BARE, POINTED, Piece
from constrain.schema.logic.sets import OrderedSet, Seen
from constrain.schema.logic.solver import Solver
from constrain.schema.logic.values import NUMBER, STRING


class Projection:
    """For formulas of one kind. `allows` says whether the container can satisfy a formula for its rest."""

    def __init__(self, solver: Solver, kind: int, seen: Seen[Any], allows: Callable[[Formula], bool]) -> None:
        self._solver, self._algebra, self._kind, self._seen, self._allows = solver, solver.algebra, kind, seen, allows
        self._splits = 0
        self._goals: dict[tuple[Formula, Formula, Formula], Formula] = {}

    def goal(self, formula: Formula, promised: Formula = TRUE, known: Formula = TRUE) -> Formula:
        """`promised` is already asked of the rest. The answer need only be complete for values in `known`."""
        if not formula.is_mixed:
            return formula
        if (key := (formula, promised, known)) not in self._goals:
            self._goals[key] = self._algebra.walk(self._project, *key)
        return self._goals[key]

    def _project(self, formula: Formula, promised: Formula, known: Formula) -> Formula:
        algebra = self._algebra
        if type(formula) is Later:
            return TRUE if self._allows(algebra.both(promised, formula.rest)) else FALSE
        if type(formula) is AnyOf:
            return algebra.any_of(self.goal(part, promised, known) for part in formula.parts)
        assert type(formula) is AllOf
        own = algebra.all_of([part for part in formula.parts if not part.is_mixed])
        promised = algebra.all_of([promised, *[part.rest for part in formula.parts if type(part) is Later]])
        if not self._allows(promised):
            return FALSE
        clauses = algebra.all_of([part for part in formula.parts if part.is_mixed and type(part) is not Later])
        solve = self._entangled if type(clauses) is AllOf and clauses.is_mixed else self.goal
        return algebra.both(own, solve(clauses, promised, algebra.both(known, own)))

    def _entangled(self, clauses: Formula, promised: Formula, known: Formula) -> Formula:
        """Several clauses, whose demands on the rest may conflict."""
        algebra = self._algebra
        if self._allows(algebra.all_of([promised, *[leaf.rest for leaf in leaves(clauses) if type(leaf) is Later]])):
            return algebra.replace(clauses, lambda part: TRUE if type(part) is Later else None)
        if (condition := _first_condition(clauses)) is None:
            return TRUE if self._allows(algebra.both(promised, algebra.settle(clauses, bool))) else FALSE
        if self._kind == STRING and (strings := scalars.strings(algebra, known)).term is NOTHING:
            words = [w for w in strings.words if self._suits(clauses, promised, partial(scalars.has_string, w))]
            return algebra.make(Words, OrderedSet.of(words), False)
        if self._kind == NUMBER and (points := _points(scalars.pieces(known, algebra.limits))) is not None:
            points = [each for each in points if self._suits(clauses, promised, partial(_has_point, each))]
            return algebra.any_of(algebra.make(Numbers, each) for each in points)

        self._splits += 1
        if self._splits > (most := algebra.limits.search_steps) // 50:
            raise LimitError.exceeded("search_steps", most, "weighing conditions that depend on one value")
        holds = self._assuming(clauses, promised, known, condition, TRUE)
        return algebra.any_of(
            [algebra.both(condition, holds), self._assuming(clauses, promised, known, condition, FALSE)]
        )

    def _assuming(
        self, clauses: Formula, promised: Formula, known: Formula, condition: Formula, truth: Formula
    ) -> Formula:
        algebra = self._algebra
        known = algebra.both(known, condition if truth is TRUE else algebra.negate(condition))
        if self._solver.is_soon_refuted(known, self._kind, self._seen):
            return FALSE
        simpler = algebra.replace(clauses, lambda part: truth if part is condition else None if part.is_mixed else part)
        return algebra.depth.call(self.goal, simpler, promised, known)

    def _suits(self, clauses: Formula, promised: Formula, holds: Callable[[Any], bool]) -> bool:
        """Whether the one value whose atoms hold like this leaves a rest that can be satisfied."""
        return self._allows(self._algebra.both(promised, self._algebra.settle(clauses, holds)))


def _points(pieces: tuple[Piece, ...]) -> list[Piece] | None:
    """Each number in each of its spellings; None unless they are listed one by one."""
    if not all(piece.is_point for piece in pieces):
        return None
    return [piece._replace(spellings=each) for piece in pieces for each in (BARE, POINTED) if piece.spellings & each]


def _has_point(point: Piece, atom: Numbers) -> bool:
    return bool(atom.piece.spellings & point.spellings) and atom.piece.holds(point.low or 0)


def _first_condition(formula: Formula) -> Formula | None:
    """A largest part that speaks of the value alone."""
    pending, seen = [formula], set()
    while pending:
        if not (part := pending.pop()).is_mixed:
            return part
        if part not in seen and (type(part) is AllOf or type(part) is AnyOf):
            seen.add(part)
            pending += part.parts[::-1]
    return None
