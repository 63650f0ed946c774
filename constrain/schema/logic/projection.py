"""Remove the `Later`s from a formula: keep the values after which the enclosing container can be finished.

Take `(is "cat" and Later(has "lives")) or (is "dog" and Later(has "tricks"))`, in an object that bars "tricks".
The object can satisfy the first `Later` and not the second, so the goal is `is "cat"`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from constrain.automata import NOTHING
from constrain.errors import LimitError
from constrain.schema.logic import scalars
from constrain.schema.logic.algebra import Algebra
from constrain.schema.logic.formula import (
    FALSE,
    TRUE,
    AllOf,
    AnyOf,
    Formula,
    Later,
    Numbers,
    Words,
    conjuncts,
    disjuncts,
    leaves,
)
from constrain.schema.logic.pieces import ANY_SPELLING, BARE, POINTED, Piece, point
from constrain.schema.logic.sets import OrderedSet, Seen
from constrain.schema.logic.solver import Solver
from constrain.schema.logic.values import NUMBER, STRING

_FEW_CLAUSES = 3


class Projection:
    """For formulas of one kind. `allows` says whether the container can satisfy a formula for its rest."""

    def __init__(self, solver: Solver, kind: int, seen: Seen[Any], allows: Callable[[Formula], bool]) -> None:
        self._solver, self._algebra, self._kind, self._seen, self._allows = solver, solver.algebra, kind, seen, allows
        self._splits = 0
        self._goals: dict[tuple[Formula, Formula, Formula], Formula] = {}

    def goal(self, formula: Formula) -> Formula:
        known, key = self._solver.projections, (formula, self._kind, self._seen, self._allows)
        if (goal := known.get(key)) is None:
            goal = known[key] = self._goal(formula, TRUE, TRUE)
        return goal

    def _goal(self, formula: Formula, promised: Formula, known: Formula) -> Formula:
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
            return algebra.any_of(self._goal(part, promised, known) for part in formula.parts)
        assert type(formula) is AllOf
        own = algebra.all_of([part for part in formula.parts if not part.is_mixed])
        promised = algebra.all_of([promised, *[part.rest for part in formula.parts if type(part) is Later]])
        if not self._allows(promised):
            return FALSE
        clauses = algebra.all_of([part for part in formula.parts if part.is_mixed and type(part) is not Later])
        known = algebra.both(known, own)
        if type(clauses) is not AllOf or not clauses.is_mixed:
            return algebra.both(own, self._goal(clauses, promised, known))
        if self._allows(algebra.all_of([promised, *[leaf.rest for leaf in leaves(clauses) if type(leaf) is Later]])):
            return algebra.both(own, algebra.replace(clauses, lambda part: TRUE if type(part) is Later else None))
        if own is not TRUE and (simpler := self._pruned(clauses, known)) is not clauses:
            return algebra.both(own, self._goal(simpler, promised, known))
        return algebra.both(own, self._entangled(clauses, promised, known))

    def _pruned(self, clauses: AllOf, known: Formula) -> Formula:
        """Without the clauses that every value in `known` satisfies by itself."""
        algebra, kept = self._algebra, []
        for clause in clauses.parts:
            condition = algebra.any_of([way for way in disjuncts(clause) if not way.is_mixed])
            if condition is FALSE or not self._is_refuted(algebra.both(known, algebra.negate(condition))):
                kept.append(clause)
        return clauses if len(kept) == len(clauses.parts) else algebra.all_of(kept)

    def _is_refuted(self, formula: Formula) -> bool:
        return self._solver.is_soon_refuted(formula, self._kind, self._seen)

    def _entangled(self, clauses: Formula, promised: Formula, known: Formula) -> Formula:
        """Several clauses, whose demands on the rest conflict."""
        algebra = self._algebra
        if (condition := _first_condition(algebra, clauses)) is None:
            return TRUE if self._allows(algebra.both(promised, algebra.settle(clauses, bool))) else FALSE
        if self._kind == STRING and (strings := scalars.strings(algebra, known)).term is NOTHING:
            words = [w for w in strings.words if self._suits(clauses, promised, partial(scalars.has_string, w))]
            return algebra.make(Words, OrderedSet.of(words), False)
        if (
            self._kind == NUMBER
            and (points := _points(scalars.number_pieces(known, algebra.limits), clauses)) is not None
        ):
            points = [each for each in points if self._suits(clauses, promised, partial(_has_point, each))]
            return algebra.any_of(algebra.make(Numbers, each) for each in points)
        if len(conjuncts(clauses)) > _FEW_CLAUSES and (goal := self._by_listed_values(clauses, promised)) is not None:
            return goal

        self._splits += 1
        if self._splits > (most := algebra.limits.search_steps) // 50:
            raise LimitError.exceeded("search_steps", most, "weighing conditions that depend on one value")
        holds = self._assuming(clauses, promised, known, condition, TRUE)
        return algebra.any_of(
            [algebra.both(condition, holds), self._assuming(clauses, promised, known, condition, FALSE)]
        )

    def _by_listed_values(self, clauses: Formula, promised: Formula) -> Formula | None:
        """For clauses that only ask whether the value is a listed one, as those of unique objects do. Else None."""
        algebra = self._algebra
        asking: dict[object, dict[Formula, None]] = {}
        for clause in conjuncts(clauses):
            for atom in leaves(clause):
                if (listed := _listed(atom)) is None:
                    return None
                for value in listed:
                    asking.setdefault(value, {})[clause] = None
        usual = {clause: algebra.settle(clause, _holds_if_unlisted) for clause in conjuncts(clauses)}
        demands = {clause: rest for clause, rest in usual.items() if rest is not TRUE}

        def suits(value: Any, own: dict[Formula, None]) -> bool:
            holds = partial(scalars.has_string, value) if self._kind == STRING else lambda atom: atom.piece.holds(value)
            rests = demands | {clause: algebra.settle(clause, holds) for clause in own}
            return self._allows(algebra.all_of([promised, *rests.values()]))

        others_suit = suits(None, {})
        unlike = OrderedSet.of((self._kind, value) for value, own in asking.items() if suits(value, own) != others_suit)
        exceptions = algebra.of_kind(algebra.among(unlike), self._kind)
        return algebra.negate(exceptions) if others_suit else exceptions

    def _assuming(
        self, clauses: Formula, promised: Formula, known: Formula, condition: Formula, truth: Formula
    ) -> Formula:
        algebra = self._algebra
        known = algebra.both(known, condition if truth is TRUE else algebra.negate(condition))
        if self._is_refuted(known):
            return FALSE
        return algebra.depth.call(self._goal, self._given(clauses, condition, truth, {}), promised, known)

    def _given(self, formula: Formula, condition: Formula, truth: Formula, done: dict[Formula, Formula]) -> Formula:
        """With `truth` for the condition, also where its parts have been joined with others."""
        if formula is condition:
            return truth
        if not formula.is_mixed or (type(formula) is not AllOf and type(formula) is not AnyOf):
            return formula
        if formula not in done:
            algebra, parts = self._algebra, formula.parts
            if type(condition) is type(formula) and (own := frozenset(condition.parts)).issubset(parts):
                parts = (truth, *[part for part in parts if part not in own])
            join = algebra.all_of if type(formula) is AllOf else algebra.any_of
            done[formula] = algebra.walk(join, (self._given(part, condition, truth, done) for part in parts))
        return done[formula]

    def _suits(self, clauses: Formula, promised: Formula, holds: Callable[[Any], bool]) -> bool:
        """Whether the one value whose atoms hold like this leaves a rest that can be satisfied."""
        return self._allows(self._algebra.both(promised, self._algebra.settle(clauses, holds)))


def _listed(atom: Formula) -> Sequence[object] | None:
    """The values for which an atom differs from what it is for all others. None if they are not few."""
    if type(atom) is Numbers:
        if (piece := atom.piece) == point(piece.low or 0):
            return [piece.low]
        return sorted(piece.excluded) if piece == Piece(excluded=piece.excluded) else None
    return atom.words.ordered if type(atom) is Words else () if type(atom) is Later else None


def _holds_if_unlisted(atom: Words | Numbers) -> bool:
    return atom.negated if isinstance(atom, Words) else not atom.piece.is_point


def _points(pieces: tuple[Piece, ...], clauses: Formula) -> list[Piece] | None:
    """Each number, in each spelling that the clauses tell apart; None unless they are listed one by one."""
    if not all(piece.is_point for piece in pieces):
        return None
    if all(atom.piece.spellings == ANY_SPELLING for atom in leaves(clauses) if type(atom) is Numbers):
        return list(pieces)
    return [piece._replace(spellings=each) for piece in pieces for each in (BARE, POINTED) if piece.spellings & each]


def _has_point(point: Piece, atom: Numbers) -> bool:
    return bool(atom.piece.spellings & point.spellings) and atom.piece.holds(point.low or 0)


def _first_condition(algebra: Algebra, formula: Formula) -> Formula | None:
    """A largest part that speaks of the value alone."""
    pending, seen = [formula], set()
    while pending:
        if not (part := pending.pop()).is_mixed:
            return part
        if part not in seen and (type(part) is AllOf or type(part) is AnyOf):
            seen.add(part)
            if own := [each for each in part.parts if not each.is_mixed]:
                return algebra.all_of(own) if type(part) is AllOf else algebra.any_of(own)
            pending += part.parts[::-1]
    return None
