"""What all the states of one compiled schema share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

from constrain.engine.protocol import State
from constrain.errors import LimitError
from constrain.schema.logic.formula import Formula
from constrain.schema.logic.projection import Projection
from constrain.schema.logic.sets import NOTHING_SEEN, Seen
from constrain.schema.logic.solver import Solver, Witness, shortest_of
from constrain.schema.logic.values import KINDS
from constrain.schema.reader.whitespace import Spacing
from tokenizer_index.codec import Codec


class Place(ABC):
    """Where a value stands: all that a value's states know of what comes after it."""

    __slots__ = ()

    is_outermost = False
    is_compared = False
    """Whether the value is, or is within, an item that is compared with others."""

    @abstractmethod
    def allows(self, rest: Formula) -> bool:
        """Whether what follows can satisfy this too."""

    def short_text(self) -> bytes | None:
        """The value that a completion puts here, if the place has a say in that."""
        return None

    @abstractmethod
    def resume(self, rest: Formula) -> State:
        """The state after a value that leaves this to be satisfied."""


Opener = Callable[["Context", int, Formula, Place], State]


class Context:
    def __init__(self, solver: Solver, layout: Spacing, codec: Codec, open_container: Opener) -> None:
        self.solver, self.algebra, self.layout = solver, solver.algebra, layout
        self.codec = codec
        """Of the strings whose text the schema has a say in. Any other takes every spelling."""
        self.open_container = open_container
        """Values hold containers, and containers hold values. This is where the circle closes."""
        self.limits = self.algebra.limits
        self._short_solver = Solver(self.algebra, solver.style, is_repeatable=True, decider=solver)
        table = self.algebra.workspace.table
        self.links: dict[tuple[Hashable, ...], Any] = table()
        """Transitions, by the object that they leave and what labels them."""
        self.after_mark: dict[int, dict[object, State]] = {mark: table() for mark in b',"]}[{-ntf'}
        """The commonest transitions have tables of their own, whose keys need no tuples."""
        self.after_value: dict[object, State] = table()
        self.facts: dict[tuple[Hashable, ...], Any] = table()
        """What follows from formulas alone, wherever they stand."""
        self.marks: dict[Formula, bytes] = table()
        self._short_texts: dict[Formula, str | None] = table()
        self.plain_objects: dict[Formula, Any] = table()
        self.can_close: dict[Formula, bool] = table()

    def goal(self, formula: Formula, kind: int, place: Place, seen: Seen[Any] = NOTHING_SEEN) -> Formula:
        """The values of a one-kind formula after which the output can still be finished."""
        return Projection(self.solver, kind, seen, place.allows).goal(formula) if formula.is_mixed else formula

    def short_text(self, formula: Formula) -> str | None:
        """For a formula that is not mixed."""
        if formula not in self._short_texts:
            goals = ((self.algebra.of_kind(formula, kind), kind) for kind in KINDS if formula.kinds & kind)
            self._short_texts[formula] = shortest_of(self.short_value(*goal) for goal in goals)
        return self._short_texts[formula]

    def short_value(self, goal: Formula, kind: int) -> str | None:
        try:
            return self._short_solver.of_kind(goal, kind)
        except LimitError:
            return self.solver.of_kind(goal, kind)

    def short_witness(self, goal: Formula, kind: int, seen: Seen[Any]) -> Witness:
        """For a goal that is known to be satisfiable."""
        try:
            witness = self._short_solver.witness(goal, kind, seen)
        except LimitError:
            witness = self.solver.witness(goal, kind, seen)
        assert witness is not None
        return witness
