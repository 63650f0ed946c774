"""Put the front end together: a document and a reading give the engine its first state."""

from __future__ import annotations

import string
from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

from constrain.automata.large_patterns import scannable
from constrain.engine.protocol import Fragment
from constrain.engine.spelling import completion_characters
from constrain.engine.workspace import Workspace
from constrain.errors import ConstraintError, UnsupportedError
from constrain.schema.document import Document
from constrain.schema.logic import scalars
from constrain.schema.logic.algebra import Algebra
from constrain.schema.logic.float_numerals import DigitLimits
from constrain.schema.logic.formula import Formula
from constrain.schema.logic.narrowing import Narrower
from constrain.schema.logic.solver import Solver, Style
from constrain.schema.logic.values import RoundedFloat, quoted
from constrain.schema.reader import frames
from constrain.schema.reader.context import Context
from constrain.schema.reader.escapes import CUSTOMARY_SPELLING, EVERY_SPELLING
from constrain.schema.reader.other_syntax import OtherSyntax
from constrain.schema.reader.whitespace import Spacing
from constrain.schema.syntax import Syntax
from constrain.schema.translation.conflicts import unsatisfiable
from constrain.schema.translation.overlong import refuse_overlong
from constrain.schema.translation.scopes import pointer
from constrain.schema.translation.site import Mentions
from constrain.schema.translation.translator import Translator
from tokenizer_index.kernels import UNLIMITED

_SLOW_TO_TRANSLATE = 100_000  # Bytes. A smaller schema is refused soon enough by the solver.
_STRUCTURAL = frozenset(
    ["$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$defs", "definitions"]
)


class Reading(NamedTuple):
    """How a schema is read. `JsonSchema` explains the fields."""

    is_exact: bool
    formats: bool
    nullable: bool
    key_order: str
    extra_keys: bool
    whitespace: str
    max_whitespace: int

    def exactly(self, whitespace: str) -> Reading:
        return Reading(True, self.formats, self.nullable, "any", True, whitespace, self.max_whitespace)


class Translation:
    def __init__(self, document: Document, reading: Reading, workspace: Workspace) -> None:
        self._document, self._reading, self._algebra = document, reading, Algebra(workspace)
        self._translator = Translator(
            document,
            self._algebra,
            formats=reading.formats,
            nullable=reading.nullable,
            needs_agreement=not reading.is_exact,
        )
        if workspace.size > _SLOW_TO_TRANSLATE:
            refuse_overlong(self._translator)
        self._formula = self._translator.formula(self._translator.scopes.root)

    def fragment(self, syntax: Syntax | None = None) -> Fragment:
        """With `syntax`, the value is an object that is written in that, without its braces."""
        reading = self._reading
        separators = (", ", ": ") if reading.whitespace == "spaced" else (",", ":")
        style = Style(*separators, None if reading.is_exact else self._digit_limits())
        solver = Solver(self._algebra, style, is_repeatable=False)
        candidates = [self._formula] if reading.is_exact else self._narrowed(style)
        if (formula := next(filter(solver.value, candidates), None)) is None:
            raise unsatisfiable(self._translator, solver) if reading.is_exact else self._too_narrow()
        if self._translator.mentions.patterns:
            self._check_pattern_sizes(solver)
        layout = Spacing.named(reading.whitespace, reading.max_whitespace)
        context = Context(
            solver, layout, EVERY_SPELLING if reading.is_exact else CUSTOMARY_SPELLING, frames.open_container
        )
        as_json = partial(frames.open_document, context)
        enter = partial(as_json, formula) if syntax is None else OtherSyntax(solver, syntax, as_json, formula).enter
        return Fragment(enter, partial(_completion_bytes, self._translator.mentions))

    def annotations(self) -> list[tuple[str, str]]:
        """The JSON pointer and name of each keyword, or format, that has no say in what is valid."""
        idle = _STRUCTURAL | ({"nullable"} if self._reading.nullable else set())
        found = [(pointer(path), str(name)) for path, name in self._translator.annotations if name not in idle]
        return list(dict.fromkeys(found))

    def _check_pattern_sizes(self, solver: Solver) -> None:
        """Now, and not in the middle of an output: each pattern, and the combinations that a valid value needs."""
        for pattern, path in self._translator.mentions.patterns.items():
            if not pattern.surely.is_plain:
                scannable(pattern.surely, UNLIMITED, self._algebra.limits, pointer(path))
        for formula in solver.strings_met():
            strings = scalars.strings(self._algebra, formula)
            scannable(strings.term, strings.room, self._algebra.limits)

    def _narrowed(self, style: Style) -> Iterator[Formula]:
        solver = Solver(self._algebra, style, is_repeatable=True)
        key_order, closes_objects = self._reading.key_order, not self._reading.extra_keys
        # Implied types can take away the only end of a recursion.
        for implies_types in True, False:
            narrower = Narrower(solver, implies_types=implies_types, key_order=key_order, closes_objects=closes_objects)
            yield narrower.narrowed(self._formula)

    def _digit_limits(self) -> DigitLimits:
        mentions = self._translator.mentions
        numbers = [each for each in mentions.scalars() if not isinstance(each, str)]
        floats = frozenset([each for each in numbers + mentions.loose_bounds if type(each) is RoundedFloat])
        return reduce(DigitLimits.widened, numbers, DigitLimits(floats=floats))

    def _too_narrow(self) -> ConstraintError:
        """Raises the exact reading's own error, if it has no value either."""
        reading, limits = self._reading, self._algebra.limits
        Translation(self._document, reading.exactly(reading.whitespace), Workspace(limits)).fragment()
        if not reading.extra_keys:
            try:
                Translation(self._document, reading._replace(extra_keys=True), Workspace(limits)).fragment()
            except UnsupportedError:
                pass
            else:
                return UnsupportedError(
                    "#", "every valid value needs keys that are not declared", "Pass extra_keys=True"
                )
        problem = "no valid value has strings that Python and ECMA-262 read alike, and numbers that a float keeps"
        return UnsupportedError("#", problem, "Use JsonSchema.exact")


def _completion_bytes(mentions: Mentions) -> bytes:
    words = "".join([*mentions.names, *(each for each in mentions.scalars() if isinstance(each, str))])
    patterns = completion_characters(term for pattern in mentions.patterns for term in pattern)
    return quoted(string.printable + words + patterns).encode(errors="ignore")
