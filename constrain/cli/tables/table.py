"""A table in memory, and the names of its formats."""

import re
from pathlib import PurePath
from typing import Any, NamedTuple

from constrain.errors import InvalidError

FORMATS = {".csv": "csv", ".tsv": "tsv", ".txt": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}

FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
"""How a cell begins that a spreadsheet would run."""


class Row(NamedTuple):
    where: str
    cells: list[Any]
    fault: InvalidError | None = None


class Table(NamedTuple):
    name: str
    format: str
    columns: list[str]
    rows: list[Row]
    arrow: Any = None
    """A Parquet file as it was read, so that its columns keep their types."""

    def index_of(self, column: str) -> int | None:
        """Letter case and outer spaces count only where they tell two columns apart."""
        found = [at for at, name in enumerate(self.columns) if name == column]
        found = found or [at for at, name in enumerate(self.columns) if is_named(name, column)]
        if len(found) > 1:
            raise InvalidError(self.name, f"it has {len(found)} columns named {column!r:.60}", "Rename all but one")
        return found[0] if found else None


def is_named(heading: str, column: str) -> bool:
    return heading.strip().casefold() == column.strip().casefold()


def format_of(file: str, option: str) -> str:
    if (suffix := PurePath(file).suffix.lower()) not in FORMATS:
        remedy = "Use a name that ends in .csv, .tsv, .jsonl or .parquet. A spreadsheet can save its sheet as CSV"
        raise InvalidError(option, f"the format of {file} is not known", remedy)
    return FORMATS[suffix]
