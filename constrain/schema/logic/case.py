"""What the solver and its theories of arrays and objects share. A case is a conjunction of atoms."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple, Protocol

from constrain.errors import LimitError
from constrain.schema.logic.algebra import Algebra
from constrain.schema.logic.formula import Formula, Size
from constrain.schema.logic.novelty import Novelty
from constrain.schema.logic.steps import allows_closing

_MANY_PARTS = 300


class WitnessPart(NamedTuple):
    """An item or member of a witness. Any value of `goal` would do as well as `text`, uniqueness aside."""

    key: str | None
    goal: Formula
    text: str


class Witness(NamedTuple):
    """A witness for the rest of an array or object, and the conjunction of atoms that it satisfies."""

    parts: list[WitnessPart]
    case: Case
    text: str
    """The parts, with commas between them and no brackets."""


class Values(Protocol):
    """The solver, as a theory sees it."""

    algebra: Algebra
    novelty: Novelty
    seeks_shortest: bool

    def value(self, formula: Formula) -> str | None: ...

    def is_value(self, text: str, formula: Formula) -> bool: ...

    def attempt(self, case: Case) -> Witness | None: ...

    def spend(self, steps: int = 1) -> None: ...

    def check_steps(self, steps: int) -> None: ...


class Case(ABC):
    def __init__(self, solver: Values, atoms: Collection[Formula]) -> None:
        self.solver, self.algebra, self.atoms = solver, solver.algebra, atoms
        self.low = 0
        self.high: int | None = None
        for atom in atoms:
            if type(atom) is Size:
                self.low = max(self.low, atom.low)
                if atom.high is not None and (self.high is None or atom.high < self.high):
                    self.high = atom.high

    def has_room(self, count: int) -> bool:
        return self.high is None or count <= self.high

    def foresee(self, found: int, needed: int, steps: int) -> None:
        """Refuse now a witness whose `needed` parts are bound to exceed a limit, as they take at least `steps`.

        It waits until a good many are `found`: a case whose parts soon run out is just unsatisfiable.
        """
        if found >= _MANY_PARTS:
            if needed > (longest := self.algebra.limits.instance_length):
                raise LimitError.exceeded("instance_length", longest, "the shortest valid value")
            self.solver.check_steps(steps)

    @abstractmethod
    def solve(self) -> list[WitnessPart] | None:
        """The items or members of a witness; None if there is none."""

    def keeps(self, parts: list[WitnessPart], atom: Formula) -> bool:
        """Whether a witness of the case plainly satisfies another atom too."""
        if type(atom) is Size:
            return atom.low <= len(parts) and (atom.high is None or len(parts) <= atom.high)
        return not parts and allows_closing(atom)

    def tightened(self, parts: list[WitnessPart]) -> list[WitnessPart]:
        """Parts that were found for some of the atoms and keep the others, with the goals that all of them set."""
        return parts

    def tag_split(self, clauses: Collection[Formula]) -> list[Formula]:
        """Ways that cover the case, each of which settles many of the clauses. Empty if none is known."""
        return []

    def judge(self, atom: Formula) -> bool | None:
        """True if the case plainly implies the atom, False if it plainly refutes it."""
        if type(atom) is Size:
            if not self.has_room(atom.low) or (atom.high is not None and atom.high < self.low):
                return False
            if atom.low <= self.low and (atom.high is None or (self.high is not None and self.high <= atom.high)):
                return True
        return None
