"""Read labelled rows: a text, and its record in a column `value` or in a column for each field.

The second is the form that `constrain extract` writes, so its output can be corrected and given back.
"""

import json
from typing import Any

from constrain.cli.tables.reading import read_table
from constrain.cli.tables.table import FORMULA, Row, Table
from constrain.constraints import JsonSchema
from constrain.errors import InvalidError
from constrain.extraction.document import Conventions, SourceText
from constrain.extraction.examples import checked_value, option_text
from constrain.extraction.shape import Leaf, Path, RecordShape, Series, Shape, as_json, shape_of
from constrain.extraction.slot import ValueSlot
from constrain.extraction.tables import columns_of
from constrain.limits import Limits

_WHOLE = "value"
_UNSTATED: Any = object()


def read_labelled(
    file: str, option: str, column: str, encoding: str | None, schema: JsonSchema, conventions: Conventions
) -> list[tuple[str, Any, Any]]:
    """The place, the text and the value of each row."""
    table = read_table(file, option, column, encoding)
    reader, text = _Reader(table, schema, conventions), table.index_of(column) or 0
    labelled = []
    for row in table.rows:
        if row.fault:
            raise row.fault
        labelled.append((row.where, reader.cell(row, text), checked_value(reader.record(row), schema, row.where)))
    return labelled


class _Reader:
    def __init__(self, table: Table, schema: JsonSchema, conventions: Conventions) -> None:
        self._table, self._conventions = table, conventions
        self._shape, self._slot = shape_of(schema), ValueSlot.start(schema, Limits())
        self._places: dict[Path, int] = {}
        missing = []
        for name, path, _ in columns_of(self._shape):
            outer = [(".".join(map(str, path[:end])), path[:end]) for end in range(1, len(path))]
            named = [(f"extracted.{name}", path), (name, path), *outer, (_WHOLE, ())]
            found = [(at, index) for each, at in named if (index := table.index_of(each)) is not None]
            self._places.update(found[:1])
            missing += [name] * (not found)
        # In JSON Lines a field that no text states has no key.
        if missing and (table.format != "jsonl" or not self._places):
            remedy = f"Add a column for each field, or one named {_WHOLE} with each record as JSON"
            raise InvalidError(table.name, f"it has no labels for {', '.join(missing):.200}", remedy)

    def record(self, row: Row) -> Any:
        return self._needed(self._shape, self._value(row, self._shape, ()), ())

    def cell(self, row: Row, index: int) -> Any:
        """Without the apostrophe that keeps a spreadsheet from running it."""
        cell = row.cells[index]
        is_guarded = self._table.format in ("csv", "tsv") and cell.startswith("'") and FORMULA.match(cell, 1)
        return cell[1:] if is_guarded else cell

    def _value(self, row: Row, node: Shape, path: Path) -> Any:
        if path in self._places:
            cell, where = self.cell(row, self._places[path]), f"{row.where}, {self._table.columns[self._places[path]]}"
            if isinstance(cell, str) and cell.strip():
                return self._read(cell.strip(), node, path, where)
            return _UNSTATED if cell is None or isinstance(cell, str) or cell != cell else self._plain(cell, path)
        members = node.members.items() if isinstance(node, RecordShape) else ()
        values = {key: self._value(row, member, (*path, key)) for key, member in members}
        if all(value is _UNSTATED for value in values.values()):
            return _UNSTATED
        assert isinstance(node, RecordShape)
        return self._joined(node, values, path)

    def _joined(self, record: RecordShape, values: dict[Any, Any], path: Path) -> Any:
        kept = {
            key: self._needed(member, values.get(key, _UNSTATED), (*path, key))
            for key, member in record.members.items()
            if member.is_required or values.get(key, _UNSTATED) is not _UNSTATED
        }
        return list(kept.values()) if record.is_tuple else kept

    def _needed(self, node: Shape, value: Any, path: Path) -> Any:
        if value is not _UNSTATED:
            return value
        if isinstance(node, Leaf) or self._takes(path, "null"):
            return None
        return self._joined(node, {}, path) if isinstance(node, RecordShape) else [] if self._takes(path, "[]") else {}

    def _plain(self, cell: Any, path: Path) -> Any:
        """Parquet gives each object of a column the keys of all the others."""
        if self._table.format == "parquet" and isinstance(cell, dict):
            kept = {key: each for key, each in cell.items() if each is not None or self._takes((*path, key), "null")}
            return {key: self._plain(each, (*path, key)) for key, each in kept.items()}
        return [self._plain(each, (*path, 0)) for each in cell] if isinstance(cell, list) else cell

    def _read(self, cell: str, node: Shape, path: Path, where: str) -> Any:
        """A spreadsheet spells booleans, numbers and dates in its own way."""
        if isinstance(node, RecordShape | Series):
            try:
                return json.loads(cell)
            except (ValueError, RecursionError):
                raise InvalidError(where, f"{cell!r:.60} is not JSON", 'Write it as in ["a", "b"]') from None
        assert isinstance(node, Leaf)
        listed = [each for each in node.options if cell.casefold() in (each.casefold(), option_text(each).casefold())]
        if as_json(cell) in node.options or (not listed and self._takes(path, as_json(cell))):
            return cell
        if listed:
            return json.loads(listed[0])
        document = SourceText(cell, self._conventions)
        for mention in (each for kind in node.kinds for each in document.mentions(kind)):
            is_whole = not any(map(str.isalnum, cell[: mention.span[0]] + cell[mention.span[1] :]))
            if is_whole and (readings := [each for each in mention.readings if self._takes(path, each)]):
                if len(readings) > 1:
                    problem = f"{cell!r:.60} may mean {' or '.join(readings)}"
                    raise InvalidError(where, problem, "Pass --locale, such as en_US or de_DE")
                return json.loads(readings[0])
        return cell

    def _takes(self, path: Path, value: str) -> bool:
        slot = self._slot.inside(path)
        return slot is not None and slot.takes(value)
