"""What `extract` returns."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from constrain.extraction.candidates import Flag
from constrain.extraction.mentions.mention import Span

T = TypeVar("T")


@dataclass(frozen=True)
class Field:
    """One leaf of a record."""

    value: Any
    """As in JSON, so a date is its ISO text. None if the text does not state it."""

    probability: float
    """It ranks values from sure to unsure, and is not calibrated."""

    span: Span | None = None
    """Character offsets into the text. For a quote, `text[start:end]` is the value."""

    alternatives: list[tuple[Any, float]] = field(default_factory=list)
    """The most probable values and their probabilities, this one included. None stands for "not stated"."""

    flags: tuple[Flag, ...] = ()
    """"guessed": the schema needs a value, and the text seems to have none. "ambiguous": its words have other meanings,
    or lack a year or a time zone. "cut": a freely written value ran out of tokens."""


@dataclass(frozen=True, kw_only=True)
class Extraction(Generic[T]):
    """A valid record, and what is known of each of its values."""

    value: T
    """As `generate_json` gives it."""

    fields: dict[str, Field]
    """By JSON Pointer, for each leaf of the value."""

    left_out: dict[str, Field]
    """The same for the fields that the value lacks. One that fell under the threshold has its value here."""

    text: str = field(repr=False)
    json: str = field(repr=False)
    """The value as JSON text."""

    def _repr_html_(self) -> str:
        from constrain.extraction.review import fragment

        return fragment([("", self)])


class Extractions(list[Extraction[T] | Exception]):
    """A result for each text. A row that failed holds its exception."""

    def __init__(self, results: Iterable[Extraction[T] | Exception] = (), columns: Iterable[Any] = ()) -> None:
        super().__init__(results)
        self._columns = list(columns)

    def table(self) -> dict[str, list[Any]]:
        """Columns, as `pandas.DataFrame`, `polars.DataFrame` and `pyarrow.table` take them."""
        from constrain.extraction.tables import table

        return table(self._columns, self)

    def _repr_html_(self) -> str:
        from constrain.extraction.review import fragment

        return fragment([(f"Row {index}", each) for index, each in enumerate(self)], most=50)
