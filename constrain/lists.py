"""Read an argument that stands for a list."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeGuard

from constrain.errors import InvalidError


def is_data_frame(given: object) -> bool:
    """One of pandas, Polars, Arrow or the like. Going through it gives its columns or their names, never its cells."""
    return hasattr(type(given), "columns") or hasattr(type(given), "column_names")


def has_items(given: object) -> TypeGuard[Iterable[Any]]:
    return isinstance(given, Iterable) or is_data_frame(given)


def column_names(frame: Any) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def items_of(given: Iterable[Any], where: str) -> list[Any]:
    """A data frame stands for its only column, as does `{"label": [...]}`. One with several is refused."""
    column: Any = given
    if is_data_frame(given):
        names = column_names(given)
        if len(names) != 1:
            problem = f"this {type(given).__name__} has the columns {names!r:.200}, and is not one list"
            raise InvalidError(where, problem, "Pass one of them, as frame[name]")
        column = column[names[0]]
    elif isinstance(given, Mapping) and len(given) == 1 and isinstance(next(iter(given.values())), list):
        (column,) = given.values()
    return list(column.to_pylist() if hasattr(column, "to_pylist") else column)
