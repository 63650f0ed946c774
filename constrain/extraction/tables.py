"""Lay results out as a table, with a column for each field of the record and one for its probability."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from constrain.extraction.examples import value_at
from constrain.extraction.findings import Findings, field_name
from constrain.extraction.shape import Leaf, Path, Series, Shape, parts_of
from constrain.pointers import json_pointer


class Column(NamedTuple):
    name: str
    """`vendor.name` for a nested field."""

    path: Path
    part: Leaf | Series


def columns_of(shape: Shape) -> list[Column]:
    parts = list(parts_of(shape))
    names = [".".join(map(str, path)) or "value" for path, _, _ in parts]
    return [
        Column(name if names.count(name) == 1 else json_pointer(path), path, part)
        for name, (path, _, part) in zip(names, parts, strict=True)
    ]


def headings(columns: Sequence[Column]) -> list[str]:
    """Those that are added give way to a field of the same name."""
    names = [column.name for column in columns]
    added = [unused(name, names) for name in [*(f"{name}.probability" for name in names), "flags", "error"]]
    return [*(name for pair in zip(names, added, strict=False) for name in pair), *added[-2:]]


def unused(name: str, taken: Iterable[str]) -> str:
    taken = set(taken)
    while name in taken:
        name = f"extracted.{name}"
    return name


def table(columns: Sequence[Column], results: Iterable[Findings | Exception]) -> dict[str, list[Any]]:
    rows = [_cells(columns, result) for result in results]
    return {name: [row[index] for row in rows] for index, name in enumerate(headings(columns))}


def _cells(columns: Sequence[Column], result: Findings | Exception) -> list[Any]:
    """A list has one cell, and the probability of its least sure value."""
    if isinstance(result, Exception):
        return [*[None] * (2 * len(columns) + 1), str(result)]
    record, cells = json.loads(result.json), []
    for _, path, _ in columns:
        own = json_pointer(path)
        below = [field for at, field in result.fields.items() if at == own or at.startswith(f"{own}/")]
        chances = [field.probability for field in below if field.value is not None]
        cells += [value_at(record, path), round(min(chances), 4) if chances else None]
    flags = [f"{field_name(at)}: {flag}" for at, field in result.fields.items() for flag in field.flags]
    return [*cells, "; ".join(flags) or None, None]
