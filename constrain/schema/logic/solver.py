"""Find a value that satisfies a formula. The one search decides what is live, and gives the endings.

Scalars are solved as sets. For an array or object, a depth-first search picks one way through each `or`
until the conjunction has a witness. A formula that needs itself has no finite value that way, so one that
is still being solved counts as unsatisfiable meanwhile.

Invariant: whether there is a witness depends on the question alone. For a repeatable solver so does the
witness, which costs it time on recursive schemas.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from constrain.errors import LimitError
from constrain.guard import tick
from constrain.schema.logic import scalars
from constrain.schema.logic.algebra import Algebra
from constrain.schema.logic.arrays import ArrayCase
from constrain.schema.logic.case import Case, Part
from constrain.schema.logic.formula import FALSE, TRUE, AllOf, AnyOf, Formula, conjuncts
from constrain.schema.logic.numerals import DigitLimits, shortest_number
from constrain.schema.logic.objects import ObjectCase
from constrain.schema.logic.sets import NOTHING_SEEN, Seen
from constrain.schema.logic.values import ARRAY, CONTAINERS, KINDS, NUMBER, OBJECT, STRING, WORDS, quoted

_CLAUSES_FOR_A_SPLIT = 4
_STEPS_TO_REFUTE = 500
_STEPS_TO_IMPROVE = 100
"""How much further a search for a short witness goes once it has one."""
_CLAUSES_A_STEP = 16  # Each step looks at every clause, so a long formula gets fewer.


class Witness(NamedTuple):
    """A witness for the rest of an array or object, and the conjunction of atoms that it satisfies."""

    parts: list[Part]
    case: Case
    text: str
    """The parts, with commas between them and no brackets."""


class Style(NamedTuple):
    """How witnesses are written."""

    comma: str
    colon: str
    digits: DigitLimits | None


_Question = tuple[Formula, int, Seen[Any], str | None]
_NO_ASSUMPTION = 1 << 62


def shortest_of(texts: Iterable[str | None]) -> str | None:
    """Of one witness for each kind, in order. Null wins outright, as the placeholder that claims least."""
    best = None
    for text in filter(None, texts):
        best = text if best is None or len(text) < len(best) else best
        if best == "null" or len(best) <= 2:
            break
    return best


class Solver:
    def __init__(self, algebra: Algebra, style: Style, *, is_repeatable: bool, decider: Solver | None = None) -> None:
        """Given a `decider` to tell it what is satisfiable, it spends its own effort on short witnesses."""
        self.algebra, self.style, self.seeks_shortest = algebra, style, decider is not None
        self._is_repeatable, self._decider = is_repeatable, decider
        table = algebra.workspace.table
        self._values: dict[Formula, str | None] = table()
        self._scalars: dict[tuple[Formula, int], str | None] = table() if decider is None else decider._scalars
        self._witnesses: dict[_Question, Witness | None] = table()
        # A witness that met a cycle depends on where the search began. It is reused only from that same beginning.
        self._outermost_witnesses: dict[_Question, Witness | None] = table()
        self._passing_witnesses: dict[_Question, Witness | None] = {}
        # Questions that are open, or that failed on the assumption that an open one fails; by the order of asking.
        self._assumed: dict[_Question, int] = {}
        self._earliest_assumption = _NO_ASSUMPTION
        self._cycles = self._asked = self._steps = 0
        self._most_steps = algebra.limits.search_steps

    def spend(self, steps: int = 1) -> None:
        tick()
        self._steps += steps
        if self._steps > self._most_steps:
            raise LimitError.exceeded("search_steps", self._most_steps, "finding a valid value")

    def is_soon_refuted(self, formula: Formula, kind: int, seen: Seen[Any]) -> bool:
        """Whether a short search shows that the formula has no value."""
        most_steps, self._most_steps = self._most_steps, _STEPS_TO_REFUTE
        try:
            return self.of_kind(formula, kind, seen) is None
        except LimitError:
            return False
        finally:
            self._most_steps = most_steps

    def value(self, formula: Formula) -> str | None:
        """JSON text."""
        if formula in self._values:
            return self._values[formula]
        cycles = self._cycles
        texts = (self.of_kind(self.algebra.of_kind(formula, kind), kind) for kind in KINDS if formula.kinds & kind)
        best = shortest_of(texts) if self.seeks_shortest else next(filter(None, texts), None)
        if cycles == self._cycles:
            self._values[formula] = best
        return best

    def of_kind(self, formula: Formula, kind: int, seen: Seen[Any] = NOTHING_SEEN) -> str | None:
        """JSON text, for a formula that is restricted to one kind."""
        if formula is FALSE:
            return None
        if kind & CONTAINERS:
            witness = self.witness(formula, kind, seen)
            return None if witness is None else f"[{witness.text}]" if kind == ARRAY else f"{{{witness.text}}}"
        if kind in WORDS:
            return WORDS[kind]
        if formula is TRUE:
            return "0" if kind == NUMBER else '""'
        if (formula, kind) not in self._scalars:
            tick()
            if kind == NUMBER:
                text = shortest_number(scalars.pieces(formula, self.algebra.limits), self.style.digits)
            elif (text := scalars.strings(self.algebra, formula).shortest(self.algebra.limits)) is not None:
                text = quoted(text)
            self._scalars[formula, kind] = text
        return self._scalars[formula, kind]

    def strings_met(self) -> list[Formula]:
        return [formula for formula, kind in self._scalars if kind == STRING]

    def witness(self, formula: Formula, kind: int, seen: Seen[Any], first: str | None = None) -> Witness | None:
        """The rest of an array or object that already has the `seen` items or keys. Its next key is `first`."""
        question = formula, kind, seen, first
        if question in self._witnesses:
            return self._witnesses[question]
        if self._decider is not None and self._decider.witness(*question) is None:
            return None
        if self._assumed:
            return self._inner_witness(question)
        if question in self._outermost_witnesses:
            self._cycles += 1
            return self._outermost_witnesses[question]
        try:
            self._steps, self._earliest_assumption = 0, _NO_ASSUMPTION
            witness = self._inner_witness(question)
            if question not in self._witnesses:
                self._outermost_witnesses[question] = witness
            return witness
        finally:
            self._assumed.clear()
            self._passing_witnesses.clear()

    def _inner_witness(self, question: _Question) -> Witness | None:
        if question in self._passing_witnesses or question in self._assumed:
            self._cycles += 1
            self._earliest_assumption = min(self._earliest_assumption, self._assumed.get(question, _NO_ASSUMPTION))
            return self._passing_witnesses.get(question)
        self._asked += 1
        number, cycles, outer_assumption, older = (
            self._asked,
            self._cycles,
            self._earliest_assumption,
            len(self._assumed),
        )
        self._assumed[question], self._earliest_assumption = number, _NO_ASSUMPTION
        witness: Witness | None = self.algebra.depth.call(self._search, *question)
        if witness is None and self._earliest_assumption < number:
            self._earliest_assumption = min(self._earliest_assumption, outer_assumption)
            return None
        # Failures since this question began either assumed that it fails, rightly, or have to be asked again.
        if not self._is_repeatable:
            self._cycles = cycles
        witnesses = self._witnesses if cycles == self._cycles else self._passing_witnesses
        for assumed in list(islice(self._assumed, older, None)):
            del self._assumed[assumed]
            if witness is None:
                witnesses[assumed] = None
        self._earliest_assumption = outer_assumption
        witnesses[question] = witness
        return witness

    def _search(self, formula: Formula, kind: int, seen: Seen[Any], first: str | None) -> Witness | None:
        def attempt(atoms: Collection[Formula]) -> Witness | None:
            self.spend(1 + len(atoms) // 4)
            case = ObjectCase(self, atoms, seen, first) if kind == OBJECT else ArrayCase(self, atoms, seen)
            parts = case.solve()
            return None if parts is None else Witness(parts, case, self._text(parts))

        parts = conjuncts(formula)
        if not any(type(part) is AnyOf for part in parts):
            return attempt(parts)
        best, steps_left = None, _STEPS_TO_IMPROVE // (1 + len(parts) // _CLAUSES_A_STEP) + 1
        for witness in _Choices(attempt, self.spend).witnesses(formula):
            if witness is not None and (best is None or len(witness.text) < len(best.text)):
                best = witness
            steps_left -= best is not None
            if best is not None and not (self.seeks_shortest and best.text and steps_left):
                break
        return best

    def _text(self, parts: list[Part]) -> str:
        limit, colon = self.algebra.limits.instance_length, self.style.colon
        if sum([len(part.text) for part in parts]) > limit:
            raise LimitError.exceeded("instance_length", limit, "the shortest valid value")
        return self.style.comma.join([text if key is None else quoted(key) + colon + text for key, _, text in parts])


class _Choices:
    """The search through the `or`s of one formula."""

    def __init__(self, attempt: Callable[[Collection[Formula]], Witness | None], spend: Callable[[int], None]) -> None:
        self._attempt, self._spend = attempt, spend
        # Deciding the troublesome clauses first keeps the search from trying every mix of the harmless ones.
        self._failures: Counter[Formula] = Counter()

    def witnesses(self, formula: Formula) -> Iterator[Witness | None]:
        """One result for each step: a witness for the whole formula, or None."""
        stack: list[tuple[dict[Formula, None], list[AnyOf], Formula, Formula]] = [({}, [], formula, formula)]
        has_guessed = False
        while stack:
            atoms, clauses, choice, source = stack.pop()
            atoms = atoms | dict.fromkeys(part for part in conjuncts(choice) if type(part) is not AnyOf)
            clauses = clauses + [part for part in conjuncts(choice) if type(part) is AnyOf]
            witness = self._attempt(atoms)
            undecided = None if witness is None else self._undecided(clauses, witness.case, atoms)
            if undecided is None:
                self._failures[source] += 1
            if not undecided:
                yield None if undecided is None else witness
                continue
            if len(undecided) > 2 and not has_guessed:
                has_guessed = True
                yield self._attempt(atoms | {atom: None for ways in undecided.values() for atom in _first_way(ways[0])})
            if len(undecided) > _CLAUSES_FOR_A_SPLIT and witness and (ways := witness.case.tag_split(undecided)):
                stack += [(atoms, list(undecided), way, TRUE) for way in reversed(ways)]
                continue
            clause = min(
                undecided, key=lambda each: (len(undecided[each]) > 1, -self._failures[each], len(undecided[each]))
            )
            ways = undecided.pop(clause)
            stack += [(atoms, list(undecided), way, clause) for way in reversed(ways)]

    def _undecided(
        self, clauses: list[AnyOf], case: Case, atoms: Collection[Formula]
    ) -> dict[AnyOf, list[Formula]] | None:
        """The ways left for each clause that the case does not settle. None if it refutes one."""
        verdicts: dict[Formula, bool | None] = dict.fromkeys(atoms, True)
        undecided = {}
        for clause in clauses:
            if (verdict := _verdict(clause, case, verdicts)) is False:
                self._failures[clause] += 1
                return None
            if verdict is None:
                undecided[clause] = [way for way in clause.parts if verdicts[way] is None]
        self._spend(len(verdicts) // 4)
        return undecided


def _verdict(formula: Formula, case: Case, known: dict[Formula, bool | None]) -> bool | None:
    if formula not in known:
        if type(formula) is AllOf or type(formula) is AnyOf:
            decisive = type(formula) is AnyOf
            verdict: bool | None = not decisive
            for part in formula.parts:
                is_nested = part not in known and (type(part) is AllOf or type(part) is AnyOf)
                found = case.algebra.walk(_verdict, part, case, known) if is_nested else _verdict(part, case, known)
                if found is not (not decisive):
                    verdict = found
                    if found is decisive:
                        break
            known[formula] = verdict
        else:
            known[formula] = case.judge(formula)
    return known[formula]


def _first_way(formula: Formula) -> Iterator[Formula]:
    pending = [formula]
    while pending:
        if type(part := pending.pop()) is AnyOf:
            pending += part.parts[:1]
        elif type(part) is AllOf:
            pending += part.parts[::-1]
        else:
            yield part
