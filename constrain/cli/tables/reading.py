"""Read a table as people save one: with any separator, a title above the header, or empty rows.

Invariant: a faulty row is still a row, so that it fails alone and the others keep their numbers.
"""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from constrain.cli.streams import input_name, read_input
from constrain.cli.tables.table import Row, Table, format_of, is_named
from constrain.errors import InvalidError
from constrain.schema.sources.json_text import decode, read_bytes, split_lines

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_ROWS_SEARCHED, _LONGEST_CELL = 100, 2**31 - 1


def read_table(file: str, option: str, column: str, encoding: str | None = None, data: bytes | None = None) -> Table:
    """The header is the row that has `column`. Standard input holds JSON Lines or CSV. `data` stands for the file's."""
    name, kind = input_name(file), None if file == "-" else format_of(file, option)
    if encoding is not None and kind in (None, "parquet"):
        raise InvalidError("--encoding", f"it does not apply to {name}", "Leave it out")
    data = data or (b"" if file == "-" else read_bytes(Path(file)))
    if kind == "parquet":
        table = _parquet(name, data)
    else:
        text = read_input(file) if file == "-" else decode(data, encoding and _codec(encoding))
        text = text.removeprefix("\ufeff")
        if undecoded := re.search(r"[\ud800-\udfff]", text):
            where = f"{name}, line {len(split_lines(text[: undecoded.end()]))}"
            remedy = "Save the file as UTF-8, or name its encoding, as in --encoding cp1252"
            raise InvalidError(where, f"this is not {encoding or 'UTF-8'}", remedy)
        is_json = kind == "jsonl" or (kind is None and text.lstrip().startswith("{"))
        table = _json_lines(name, text) if is_json else _separated(name, text, column, kind or "csv")
    if not table.rows and (not table.columns or table.index_of(column) is not None):
        raise InvalidError(name, "it has no rows", f"Put a text in each row, under the heading {column!r:.60}")
    if table.index_of(column) is None:
        remedy = f"Name the one with the texts with --column. It has {table.columns!r:.300}"
        raise InvalidError(name, f"it has no column {column!r:.60}", remedy)
    return table


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise InvalidError("--encoding", f"{encoding!r:.60} is not known", "Pass one such as cp1252") from None
    return codecs.lookup(encoding).name


def _parquet(name: str, data: bytes) -> Table:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        arrow = parquet.ParquetFile(pa.BufferReader(data)).read()
        cells = zip(*(column.to_pylist() for column in arrow.columns), strict=True)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InvalidError(name, f"it cannot be read as Parquet ({error})", "Save it again") from None
    rows = [Row(f"{name}, row {number}", list(row)) for number, row in enumerate(cells, 1)]
    return Table(name, "parquet", arrow.column_names, rows, arrow)


def _json_lines(name: str, text: str) -> Table:
    records: list[tuple[str, dict[str, Any], InvalidError | None]] = []
    remedy = 'Write one object on each line, such as {"text": "..."}'
    for number, line in enumerate(split_lines(text), 1):
        if line := line.removeprefix("\ufeff").strip():
            where = f"{name}, line {number}"
            try:
                record = json.loads(line, parse_float=_without_loss)
            except (ValueError, RecursionError) as error:
                problem = f"this is not JSON ({getattr(error, 'msg', error)})"
                records.append((where, {}, InvalidError(where, problem, remedy)))
            else:
                fault = None if isinstance(record, dict) else InvalidError(where, "this is not an object", remedy)
                records.append((where, {} if fault else record, fault))
    if (faults := [fault for _, _, fault in records if fault]) and len(faults) == len(records):
        raise faults[0]
    columns = list(dict.fromkeys(key for _, record, _ in records for key in record))
    return Table(name, "jsonl", columns, [Row(at, [*map(record.get, columns)], fault) for at, record, fault in records])


def _without_loss(numeral: str) -> float | Decimal:
    return float(numeral) if Decimal(repr(float(numeral))) == Decimal(numeral) else Decimal(numeral)


def _separated(name: str, text: str, column: str, kind: str) -> Table:
    separator, skipped = _layout(text, column)
    records = list(islice(_records(name, text, separator, is_strict=True), skipped, None))
    if not records:
        return Table(name, kind, [], [])
    (_, header), *body = records
    kept = [at for at, heading in enumerate(header) if heading.strip() or any("".join(row[at:][:1]) for _, row in body)]
    rows = []
    for where, cells in body:
        problem = f"it has {len(cells)} cells, and the header {len(header)}"
        fault = InvalidError(where, problem, f"Put a text that has {separator!r} in double quotes")
        padded = cells + [""] * len(header)
        rows.append(Row(where, [padded[at] for at in kept], fault if "".join(cells[len(header) :]).strip() else None))
    return Table(name, kind, [header[at].strip() for at in kept], rows)


def _layout(text: str, column: str) -> tuple[str, int]:
    """The separator, and how many rows stand above the header. A header that most rows fit beats a wider one."""
    layouts = []
    for separator in _NO_SEPARATOR + _SEPARATORS:
        rows: list[list[str]] = []
        with suppress(InvalidError):
            rows += (cells for _, cells in islice(_records("", text, separator, is_strict=False), _ROWS_SEARCHED))
        for index, header in enumerate(rows):
            has_column, below = any(is_named(cell, column) for cell in header), rows[index + 1 :]
            fits = 2 * sum(len(row) == len(header) for row in below) >= max(len(below), index > 0)
            if (has_column or not index) and (len(header) > 1 or separator == _NO_SEPARATOR):
                layouts.append(((has_column, fits, sum(map(bool, header)), -index), separator, index))
    return max(layouts)[1:] if layouts else (",", 0)


def _records(name: str, text: str, separator: str, *, is_strict: bool) -> Iterator[tuple[str, list[str]]]:
    csv.field_size_limit(_LONGEST_CELL)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=is_strict)
    line = 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield f"{name}, line {line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        remedy = 'Close each quoted cell, and write a quote inside one twice: ""'
        raise InvalidError(f"{name}, line {line}", f"the quotes of this row do not pair up ({error})", remedy) from None
