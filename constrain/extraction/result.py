"""What `extract` and `extract_batch` return."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from constrain.extraction import review, tables
from constrain.extraction.findings import Findings

T = TypeVar("T")
_ROWS_IN_A_NOTEBOOK = 50


@dataclass(frozen=True, kw_only=True)
class Extraction(Findings, Generic[T]):
    """A valid record, and what is known of each of its values."""

    value: T
    """As `generate_json` gives it."""

    def _repr_html_(self) -> str:
        return review.fragment([("", self)])


class Extractions(list[Extraction[T] | Exception]):
    """A result for each text. A row that failed holds its exception."""

    def __init__(
        self, results: Iterable[Extraction[T] | Exception] = (), columns: Iterable[tables.Column] = ()
    ) -> None:
        super().__init__(results)
        self._columns = list(columns)

    def table(self) -> dict[str, list[Any]]:
        """Columns, as `pandas.DataFrame`, `polars.DataFrame` and `pyarrow.table` take them."""
        return tables.table(self._columns, self)

    def _repr_html_(self) -> str:
        return review.fragment([(f"Row {index}", each) for index, each in enumerate(self)], _ROWS_IN_A_NOTEBOOK)
