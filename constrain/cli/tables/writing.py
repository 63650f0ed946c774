"""Write a table with more columns beside its own.

Invariant: no cell of a CSV file is one that a spreadsheet would run.
"""

import csv
import io
import json
import math
import re
from decimal import Decimal
from typing import Any

from pydantic_core import to_jsonable_python

from constrain.cli.tables.table import FORMULA, Table
from constrain.extraction.tables import unused

_NUMBER = re.compile(r"\s*[-+]?(?:[0-9]+(?:[.,][0-9]+)*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?%?\s*")


def rendered(table: Table, added: dict[str, list[Any]], kind: str) -> bytes:
    """A new column whose name is taken gets `extracted.` before it."""
    names = list(table.columns)
    for name in added:
        names.append(unused(name, names))
    columns = [*([row.cells[at] for row in table.rows] for at in range(len(table.columns))), *added.values()]
    if kind in ("csv", "tsv"):
        file = io.StringIO()
        rows = [names, *zip(*columns, strict=True)]
        csv.writer(file, "excel" if kind == "csv" else "excel-tab").writerows(map(_cell, row) for row in rows)
        # Without the mark, Excel reads UTF-8 in a code page of its own.
        return file.getvalue().encode("utf-8" if file.getvalue().isascii() else "utf-8-sig", "backslashreplace")
    for at, name in enumerate(names):  # These formats have one column of a name.
        while names[at] in names[:at]:
            names[at] += f".{names[:at].count(name)}"
    if kind == "parquet":
        return _parquet(table, names, columns)
    lines = (_json(dict(zip(names, row, strict=True))) + "\n" for row in zip(*columns, strict=True))
    return "".join(lines).encode(errors="backslashreplace")


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        text = _json(value)
        value = "" if text == "null" else json.loads(text) if text.startswith('"') else text
    return f"'{value}" if FORMULA.match(value) and not _NUMBER.fullmatch(value) else str(value)


def _json(value: Any) -> str:
    """`json.dumps` would write NaN, which is not JSON, and cannot write all the digits of a `Decimal`."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_json(str(key))}: {_json(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_json, value))}]"
    if isinstance(value, float | Decimal):
        return str(value) if isinstance(value, Decimal) or math.isfinite(value) else "null"
    return json.dumps(value, ensure_ascii=False, default=lambda each: to_jsonable_python(each, bytes_mode="base64"))


def _parquet(table: Table, names: list[str], columns: list[list[Any]]) -> bytes:
    import pyarrow as pa
    from pyarrow import parquet

    def typed(values: list[Any]) -> Any:
        """Values that have no type in common become JSON."""
        try:
            array = pa.array(values)
            parquet.write_table(pa.table([array.slice(0, 0)], [""]), pa.BufferOutputStream())
        except (pa.ArrowException, OverflowError, UnicodeError):
            texts = [None if each is None else _json(each).encode(errors="backslashreplace") for each in values]
            return pa.array(texts, pa.string())
        return array

    own = [] if table.arrow is None else table.arrow.columns
    file = io.BytesIO()
    parquet.write_table(pa.table([*own, *map(typed, columns[len(own) :])], names), file)
    return file.getvalue()
