"""`a + b`, `a | b`, `a & b` and `a.repeat(low, high)`.

Operands that are regular fold into one language, which is read by one automaton. The engine joins the others.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Container, Hashable, Iterable
from itertools import chain, groupby
from typing import Any, ClassVar

from constrain import automata
from constrain.automata import Term
from constrain.constraints import spans
from constrain.constraints.base import OPERATORS, Constraint
from constrain.constraints.check import Check, refusal_of_check
from constrain.constraints.regular import Substring, Verbatim, control_names, live_node, open_term
from constrain.constraints.text import Text
from constrain.engine.protocol import Fragment
from constrain.engine.states import combinators
from constrain.engine.workspace import Workspace
from constrain.errors import InvalidError, UnsatisfiableError, UnsupportedError
from constrain.stack import descend


class Combination(Constraint):
    operator: ClassVar[str]

    def __init__(self, *operands: object) -> None:
        parts = [self._operand(operand) for operand in operands]
        self._set_parts(tuple(chain(*[part._parts if self._absorbs(part) else [part] for part in parts])))

    def _set_parts(self, parts: tuple[Constraint, ...]) -> None:
        super()._set_parts(parts)
        self._parts_have_value = any(part._has_value for part in parts)
        self._parts_may_be_regular = all(part._may_be_regular for part in parts)
        self._parts_have_passage: bool = any(map(_has_passage, parts))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._set_parts(self._parts)  # A stored pickle may lack what follows from the parts.

    def __repr__(self) -> str:
        return f"({f' {self.operator} '.join([descend(part.__repr__) for part in self._parts])})"

    def _fields(self) -> Hashable:
        return ()

    def _absorbs(self, part: Constraint) -> bool:
        return type(part) is type(self)

    def _operand(self, operand: object) -> Constraint:
        if isinstance(operand, str):
            return Verbatim(operand)
        if not isinstance(operand, Constraint):
            raise TypeError(
                f"{self.operator} takes constraints and strings, not {operand!r:.60}: "
                "wrap it in JsonSchema(...), Regex(...) or Choice(...)"
            )
        if not isinstance(self, Intersection) and split_checks(operand)[1]:
            raise UnsupportedError(
                "Check",
                f"it judges the whole output, so it cannot be an operand of {self.operator}",
                "Join it last, as in (a + b) & Check(...)",
            )
        return operand

    def _fold(self, terms: list[Term]) -> Term:
        """The combination of parts that are all regular."""
        raise NotImplementedError

    def _as_term(self, control: Container[str]) -> Term | None:
        if not self._may_be_regular:
            return None
        terms = []
        for part in self._parts:
            if (term := descend(part._as_term, control)) is None:
                return None
            terms.append(term)
        return self._fold(terms)

    def _at_least(self, of_parts: list[float], most: int) -> float:
        return max(of_parts)

    def _with_parts(self, change: Callable[[Constraint], Constraint]) -> Constraint:
        changed = copy.copy(self)
        changed._parts = descend(tuple, map(change, self._parts))
        return changed

    @property
    def _may_be_regular(self) -> bool:
        return self._parts_may_be_regular

    @property
    def _has_value(self) -> bool:
        return self._parts_have_value

    def _terms(self, workspace: Workspace) -> list[tuple[Constraint, Term | None]]:
        """None for a part that is opened by itself."""
        control = control_names(workspace)
        return [(part, None if _has_passage(part) else part._as_term(control)) for part in self._parts]


class Concatenation(Combination):
    operator = "+"

    def _fold(self, terms: list[Term]) -> Term:
        return automata.concat(*terms)

    def _at_least(self, of_parts: list[float], most: int) -> float:
        """The limit holds for each part by itself, unless they fold into one pattern."""
        return sum(of_parts) if self._may_be_regular else max(of_parts)

    def _open(self, workspace: Workspace) -> Fragment:
        parts = []
        for is_regular, run in groupby(self._terms(workspace), lambda pair: pair[1] is not None):
            if is_regular:
                parts.append(open_term(self._fold(_known(run)), self, workspace))
            else:
                parts += [descend(part._open, workspace) for part, _ in run]
        return combinators.in_sequence(parts)

    def parse(self, text: str) -> Any:
        """The value of the one part that has one, or a tuple of them if several do."""
        if not self._has_value:
            return text
        pieces = zip(self._parts, spans.of_sequence(self._parts, text), strict=True)
        values = tuple(descend(part.parse, piece) for part, piece in pieces if part._has_value)
        return values[0] if len(values) == 1 else values


class Alternation(Combination):
    operator = "|"

    def _fold(self, terms: list[Term]) -> Term:
        return automata.union(*terms)

    def _at_least(self, of_parts: list[float], most: int) -> float:
        return min(of_parts)

    def _open(self, workspace: Workspace) -> Fragment:
        terms, ways, errors = self._terms(workspace), [], []
        for part in [*(part for part, term in terms if term is None), None]:
            try:
                if part is None:
                    ways.append(open_term(self._fold(_known(terms)), self, workspace))
                else:
                    ways.append(descend(part._open, workspace))
            except UnsatisfiableError as error:
                errors.append(error)
        if not ways:
            raise errors[0]
        return combinators.any_of(ways, workspace)

    def parse(self, text: str) -> Any:
        """The value by the first alternative that takes the text."""
        return spans.first_match(self._parts, text).parse(text) if self._has_value else text


class Intersection(Combination):
    operator = "&"

    def __init__(self, *operands: object) -> None:
        super().__init__(*operands)
        others = [part for part in self._parts if not isinstance(part, Check) and not part._may_be_regular]
        if len(others) > 1:
            raise UnsupportedError(
                f"{others[0]!r:.60} & {others[1]!r:.60}",
                "neither side is a regular language, so whether they can end together cannot be decided",
                "Write one side as a Regex, join schemas with allOf, or test one side with Check(complete=...)",
            )

    def _fold(self, terms: list[Term]) -> Term:
        return automata.intersection(*terms)

    def _open(self, workspace: Workspace) -> Fragment:
        if split_checks(self)[1]:
            raise refusal_of_check()
        terms = [(part, part._as_term(control_names(workspace))) for part in self._parts]
        if not (others := [part for part, term in terms if term is None]):
            return open_term(self._fold(_known(terms)), self, workspace)
        # A part that is only kept from folding by its control tokens is regular in their names.
        inner = next((part for part in others if not part._may_be_regular), others[0])
        regular = self._fold(_known((part, part._as_term(())) for part in self._parts if part is not inner))
        if (
            fragment := combinators.both(inner._open(workspace), live_node(regular, self, workspace), workspace)
        ) is None:
            raise UnsatisfiableError(f"{self!r:.200}", "the sides have no text in common", "Loosen one of them")
        return fragment

    def parse(self, text: str) -> Any:
        return next((part for part in self._parts if part._has_value), self._parts[0]).parse(text)


class Repeated(Combination):
    operator = "repeat"

    def __init__(self, body: Constraint, low: int, high: int | None) -> None:
        super().__init__(body)
        if type(low) is not int or low < 0 or (high is not None and (type(high) is not int or high < low)):
            raise InvalidError(
                "repeat", f"({low!r}, {high!r}) is not a range of counts", "Pass 0 <= low <= high, or None for high"
            )
        self._low, self._high = low, high

    def __repr__(self) -> str:
        return f"{self._parts[0]!r}.repeat({self._low}, {self._high})"

    def _fields(self) -> Hashable:
        return self._low, self._high

    def _absorbs(self, part: Constraint) -> bool:
        return False

    def _fold(self, terms: list[Term]) -> Term:
        return automata.repeat(terms[0], self._low, self._high)

    def _at_least(self, of_parts: list[float], most: int) -> float:
        return min(self._low, most + 1) * min(of_parts[0], most + 1)

    def _open(self, workspace: Workspace) -> Fragment:
        if (term := self._as_term(control_names(workspace))) is not None:
            return open_term(term, self, workspace)
        try:
            body = descend(self._parts[0]._open, workspace)
        except UnsatisfiableError:
            if self._low:
                raise
            return combinators.EMPTY_TEXT
        return combinators.repeated(body, self._low, self._high, workspace)

    def parse(self, text: str) -> Any:
        """A list with the value of each round that is not empty."""
        if not self._has_value:
            return text
        return [self._parts[0].parse(piece) for piece in spans.of_rounds(self._parts[0], self._low, self._high, text)]


OPERATORS.update({kind.operator: kind for kind in (Concatenation, Alternation, Intersection)}, repeat=Repeated)


def split_checks(constraint: Constraint) -> tuple[Constraint, list[Check]]:
    """What masks can enforce, and the checks that are joined to it."""
    parts = constraint._parts if isinstance(constraint, Intersection) else (constraint,)
    if not (checks := [part for part in parts if isinstance(part, Check)]):
        return constraint, []
    rest = [part for part in parts if not isinstance(part, Check)] or [Text()]
    return rest[0] if len(rest) == 1 else Intersection(*rest), checks


def _has_passage(part: Constraint) -> bool:
    """A `Substring` has far quicker masks by itself than as part of an automaton."""
    return part._parts_have_passage if isinstance(part, Combination) else isinstance(part, Substring)


def _known(terms: Iterable[tuple[Constraint, Term | None]]) -> list[Term]:
    return [term for _, term in terms if term is not None]
