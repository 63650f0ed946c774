"""The search through the `or`s of an array's or object's formula.

It starts from a witness of the atoms alone, and branches only on a clause which that witness breaks. Take
"has a, and (lacks b or has c), and (has d or has e)". The witness `{"a": null}` lacks `b`, so it keeps the first
clause as it is. It breaks the second, which gives one branch for `d` and one for `e`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from constrain.schema.logic.algebra import Algebra
from constrain.schema.logic.case import Case, Values, Witness
from constrain.schema.logic.formula import (
    FALSE,
    TRUE,
    AllOf,
    Among,
    AnyOf,
    Formula,
    Kinds,
    Members,
    Required,
    conjuncts,
)

_CLAUSES_FOR_A_SPLIT = 4
_STEPS_TO_IMPROVE = 100
"""How much further a search for a short witness goes once it has one."""
_CLAUSES_A_STEP = 16  # Each step looks at every clause, so a long formula gets fewer.

_Verdicts = dict[Formula, bool | None]


class _Branch(NamedTuple):
    atoms: dict[Formula, None]
    clauses: list[AnyOf]
    choice: Formula
    """What it adds to those."""
    source: Formula
    """The clause that is to blame if it fails."""
    length: int
    """Of the witness without the choice. More conditions seldom make a shorter one."""


class Choices:
    def __init__(self, solver: Values, case_of: Callable[[Collection[Formula]], Case]) -> None:
        self._solver, self._case_of = solver, case_of
        # Deciding the troublesome clauses first keeps the search from trying every mix of the harmless ones.
        self._failures: Counter[Formula] = Counter()
        self._has_guessed = False

    def witness(self, formula: Formula) -> Witness | None:
        best: Witness | None = None
        steps_left = _STEPS_TO_IMPROVE // (1 + len(conjuncts(formula)) // _CLAUSES_A_STEP)
        stack = [_Branch({}, [], formula, formula, 0)]
        while stack and (best is None or (self._solver.seeks_shortest and steps_left)):
            atoms, clauses, choice, source, length = stack.pop()
            if best is not None and length >= len(best.text):
                continue
            steps_left -= best is not None
            atoms = atoms | {part: None for part in conjuncts(choice) if type(part) is not AnyOf}
            if (witness := self._solver.attempt(self._case_of(atoms))) is None:
                self._failures[source] += 1
            elif best is None or len(witness.text) < len(best.text):
                clauses = clauses + [part for part in conjuncts(choice) if type(part) is AnyOf]
                best = self._finish(witness, atoms, clauses, stack) or best
        return best

    def _finish(
        self, witness: Witness, atoms: dict[Formula, None], clauses: list[AnyOf], stack: list[_Branch]
    ) -> Witness | None:
        """The witness, if it satisfies the clauses too. Otherwise the ways to mend it go onto the stack."""
        case = witness.case
        holds: _Verdicts = dict.fromkeys(atoms, True)
        keeps = partial(case.keeps, witness.parts)
        kept = [clause for clause in clauses if self._verdict(clause, keeps, holds)]
        self._solver.spend(len(holds) // 8)
        broken = {clause: list(clause.parts) for clause in clauses if not holds[clause]}
        if len(broken) > 1 and not self._rule_out_ways(broken, case, atoms):
            return None
        if not broken:
            case = self._case_of(atoms | dict.fromkeys(_ways(kept, holds))) if kept else case
            return Witness(case.tightened(witness.parts), case, witness.text)

        length = len(witness.text)
        guess = [atom for ways in broken.values() for atom in _ways(ways[:1], {})] if self._may_guess(broken) else None
        if len(broken) > _CLAUSES_FOR_A_SPLIT and (ways := case.tag_split(broken)):
            clause = TRUE
        else:
            clause = min(broken, key=lambda each: (len(broken[each]) > 1, -self._failures[each], len(broken[each])))
            ways = broken.pop(clause)
        rest = [*broken, *kept]
        branches = []
        for way in ways:
            branches.append(_Branch(atoms, rest, way, clause, length))
            # A later way is tried for the values that this one lacks, so that none is refuted twice.
            if clause is not TRUE and (opposite := _plain_opposite(self._solver.algebra, way)) is not TRUE:
                atoms = atoms | {opposite: None}
        stack += reversed(branches)
        if guess:
            stack.append(_Branch(branches[0].atoms | dict.fromkeys(guess), kept, TRUE, TRUE, length))
        return None

    def _may_guess(self, broken: Collection[Formula]) -> bool:
        """Once in a search, it tries the first way through every clause at a stroke."""
        may_guess = len(broken) > 2 and not self._has_guessed
        self._has_guessed |= may_guess
        return may_guess

    def _rule_out_ways(self, broken: dict[AnyOf, list[Formula]], case: Case, atoms: Collection[Formula]) -> bool:
        """Drop the ways that the case refutes, and the clauses that it implies. False if it refutes a clause."""
        verdicts: _Verdicts = dict.fromkeys(atoms, True)
        for clause in list(broken):
            if (verdict := self._verdict(clause, case.judge, verdicts)) is False:
                self._failures[clause] += 1
                return False
            if verdict:
                del broken[clause]
            else:
                broken[clause] = [way for way in clause.parts if verdicts[way] is None]
        self._solver.spend(len(verdicts) // 4)
        return True

    def _verdict(self, formula: Formula, judge: Callable[[Formula], bool | None], known: _Verdicts) -> bool | None:
        """Of an and or an or, in three-valued logic."""
        if formula in known:
            return known[formula]
        assert type(formula) is AllOf or type(formula) is AnyOf
        decisive = type(formula) is AnyOf
        verdict: bool | None = not decisive
        for part in formula.parts:
            if part in known:
                found = known[part]
            elif type(part) is AllOf or type(part) is AnyOf:
                found = self._solver.algebra.walk(self._verdict, part, judge, known)
            else:
                found = known[part] = judge(part)
            if found is not (not decisive):
                verdict = found
                if found is decisive:
                    break
        known[formula] = verdict
        return verdict


def _plain_opposite(algebra: Algebra, way: Formula) -> Formula:
    """The negation of a condition on one key, if that is exact and a single atom. Otherwise true."""
    match conjuncts(way):
        case (Required((key,)),):
            return algebra.member(key, FALSE)
        case (Members(named, ()),) if list(named.values()) == [FALSE]:
            return algebra.required(tuple(named))
        case (Required((key,)), Members(named, ())) if list(named) == [key]:
            if type(value := algebra.opposite(named[key])) is Among or type(value) is Kinds:
                return algebra.member(key, value)
    return TRUE


def _ways(formulas: Iterable[Formula], holds: _Verdicts) -> Iterator[Formula]:
    """Atoms that imply the formulas. Through each or, it takes the first way that is not known to fail."""
    pending, seen = list(formulas)[::-1], set()
    while pending:
        if (part := pending.pop()) in seen:
            continue
        seen.add(part)
        if type(part) is AnyOf:
            pending.append(next(way for way in part.parts if holds.get(way, True)))
        elif type(part) is AllOf:
            pending += part.parts[::-1]
        else:
            yield part
