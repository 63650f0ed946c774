"""Find a value that satisfies a formula. The one search decides what is live, and gives the endings.

Scalars are solved as sets. For an array or object, a depth-first search picks one way through each `or`
until the conjunction has a witness. A formula that needs itself has no finite value that way, so one that
is still being solved counts as unsatisfiable meanwhile.

Invariant: whether there is a witness depends on the question alone. For a repeatable solver so does the
witness, which costs it time on recursive schemas.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Hashable, Iterable
from typing import Any, NamedTuple

from constrain.errors import LimitError
from constrain.guard import tick
from constrain.schema.logic import scalars
from constrain.schema.logic.algebra import Algebra
from constrain.schema.logic.arrays import ArrayCase
from constrain.schema.logic.case import Case, Witness, WitnessPart
from constrain.schema.logic.choices import Choices
from constrain.schema.logic.float_numerals import FLOAT_DIGITS, DigitLimits, shortest_number
from constrain.schema.logic.formula import BARE_INTEGERS, FALSE, INTEGERS, KIND_SETS, TRUE, AnyOf, Formula, conjuncts
from constrain.schema.logic.novelty import Novelty
from constrain.schema.logic.objects import ObjectCase
from constrain.schema.logic.pieces import BARE
from constrain.schema.logic.sets import NOTHING_SEEN, Seen
from constrain.schema.logic.steps import allows_closing
from constrain.schema.logic.values import (
    ARRAY,
    CONTAINERS,
    FALSE_KIND,
    KINDS_IN,
    NUMBER,
    OBJECT,
    STRING,
    TRUE_KIND,
    WORDS,
    quoted,
)

__all__ = ["Solver", "Style", "Witness", "shortest_of"]

_STEPS_TO_REFUTE = 500
_KIND_BY_FIRST = {'"': STRING, "[": ARRAY, "{": OBJECT} | {word[0]: kind for kind, word in WORDS.items()}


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


_PLAIN_VALUES = {
    KIND_SETS[kind]: text for kind, text in (WORDS | {NUMBER: "0", STRING: '""', ARRAY: "[]", OBJECT: "{}"}).items()
} | {KIND_SETS[TRUE_KIND | FALSE_KIND]: "true", INTEGERS: "0", BARE_INTEGERS: "0", TRUE: "null"}
"""Of the types by themselves."""


class Solver:
    def __init__(self, algebra: Algebra, style: Style, *, is_repeatable: bool, decider: Solver | None = None) -> None:
        """Given a `decider` to tell it what is satisfiable, it spends its own effort on short witnesses."""
        self.algebra, self.style, self.seeks_shortest = algebra, style, decider is not None
        self._is_repeatable, self._decider = is_repeatable, decider
        table = algebra.workspace.table
        self._values: dict[Formula, str | None] = table()
        self._scalars: dict[tuple[Formula, int], str | None] = table() if decider is None else decider._scalars
        self._verdicts: dict[tuple[Formula, str], bool] = table() if decider is None else decider._verdicts
        self.novelty: Novelty = Novelty(algebra) if decider is None else decider.novelty
        self.projections: dict[Hashable, Formula] = table()
        """For `Projection`, of which there is one for each question."""
        self._outlines: dict[Formula, ObjectCase] = table()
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
            self.check_steps(self._steps)

    def check_steps(self, steps: int) -> None:
        if steps > self._most_steps:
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
        if (best := _PLAIN_VALUES.get(formula)) is not None:
            return best
        if formula in self._values:
            return self._values[formula]
        cycles = self._cycles
        if self.seeks_shortest:
            best = shortest_of(
                self.of_kind(self.algebra.of_kind(formula, kind), kind) for kind in KINDS_IN[formula.kinds]
            )
        else:
            for kind in KINDS_IN[formula.kinds]:
                if best := self.of_kind(self.algebra.of_kind(formula, kind), kind):
                    break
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
                text = shortest_number(scalars.number_pieces(formula, self.algebra.limits), self.style.digits)
            elif (text := scalars.strings(self.algebra, formula).shortest(self.algebra.limits)) is not None:
                text = quoted(text)
            self._scalars[formula, kind] = text
        return self._scalars[formula, kind]

    def is_value(self, text: str, formula: Formula) -> bool:
        """Whether some JSON text plainly satisfies the formula. It looks into no container, and at no fraction."""
        if (verdict := self._verdicts.get((formula, text))) is None:
            kind = _KIND_BY_FIRST.get(text[0], NUMBER)
            rest = self.algebra.of_kind(formula, kind)
            if rest is TRUE or rest is FALSE:
                return rest is TRUE
            if kind == STRING:
                rest = TRUE if scalars.has_string(json.loads(text), rest) else FALSE
            elif kind == NUMBER and len(text) <= FLOAT_DIGITS and text.lstrip("-").isdigit():
                rest = self.algebra.settle(
                    rest, lambda atom: atom.piece.spellings & BARE and atom.piece.holds(int(text))
                )
            elif text in ("[]", "{}"):
                rest = self.algebra.settle(rest, allows_closing)
            verdict = self._verdicts[formula, text] = rest is TRUE
        return verdict

    def strings_met(self) -> list[Formula]:
        return [formula for formula, kind in self._scalars if kind == STRING]

    def witness(self, formula: Formula, kind: int, seen: Seen[Any], first: str | None = None) -> Witness | None:
        """The rest of an array or object that already has the `seen` items or keys. Its next key is `first`."""
        if first is not None and not self._outline(formula).can_start(first):
            return None
        if seen and kind == OBJECT:
            # Earlier keys seldom matter, so one search serves all the ways to get here.
            witness = self.witness(formula, kind, NOTHING_SEEN, first)
            if witness is None or not any(part.key in seen for part in witness.parts):
                return witness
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

    def _outline(self, formula: Formula) -> ObjectCase:
        """An object's formula without its choices."""
        if (case := self._outlines.get(formula)) is None:
            atoms = [part for part in conjuncts(formula) if type(part) is not AnyOf]
            case = self._outlines[formula] = ObjectCase(self, atoms, NOTHING_SEEN, None)
        return case

    def _inner_witness(self, question: _Question) -> Witness | None:
        if question in self._passing_witnesses or question in self._assumed:
            self._cycles += 1
            self._earliest_assumption = min(self._earliest_assumption, self._assumed.get(question, _NO_ASSUMPTION))
            return self._passing_witnesses.get(question)
        self._asked += 1
        number, cycles = self._asked, self._cycles
        outer_assumption, older = self._earliest_assumption, len(self._assumed)
        self._assumed[question], self._earliest_assumption = number, _NO_ASSUMPTION
        witness: Witness | None = self.algebra.depth.call(self._search, *question)
        if witness is None and self._earliest_assumption < number:
            self._earliest_assumption = min(self._earliest_assumption, outer_assumption)
            return None
        # Failures since this question began either assumed that it fails, rightly, or have to be asked again.
        if not self._is_repeatable:
            self._cycles = cycles
        witnesses = self._witnesses if cycles == self._cycles else self._passing_witnesses
        while len(self._assumed) > older:
            assumed, _ = self._assumed.popitem()
            if witness is None:
                witnesses[assumed] = None
        self._earliest_assumption = outer_assumption
        witnesses[question] = witness
        return witness

    def _search(self, formula: Formula, kind: int, seen: Seen[Any], first: str | None) -> Witness | None:
        def case_of(atoms: Collection[Formula]) -> Case:
            return ObjectCase(self, atoms, seen, first) if kind == OBJECT else ArrayCase(self, atoms, seen)

        if AnyOf in map(type, parts := conjuncts(formula)):
            return Choices(self, case_of).witness(formula)
        return self.attempt(case_of(parts))

    def attempt(self, case: Case) -> Witness | None:
        self.spend(1 + len(case.atoms) // 4)
        parts = case.solve()
        return None if parts is None else Witness(parts, case, self._text(parts))

    def _text(self, parts: list[WitnessPart]) -> str:
        if not parts:
            return ""
        limit, colon = self.algebra.limits.instance_length, self.style.colon
        if sum([len(part.text) for part in parts]) > limit:
            raise LimitError.exceeded("instance_length", limit, "the shortest valid value")
        return self.style.comma.join([text if key is None else quoted(key) + colon + text for key, _, text in parts])
