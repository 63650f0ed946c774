"""Lark rules that limit the bundled SQL grammar to the tables and columns of one database."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from constrain.errors import InvalidError
from constrain.lists import column_names, has_items, is_data_frame, items_of

if TYPE_CHECKING:
    import sqlite3

_BARE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_TABLES = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"
_COLUMNS = "SELECT name FROM pragma_table_xinfo(?) WHERE hidden != 1"


def name_rules(database: sqlite3.Connection | Mapping[str, Iterable[str]]) -> str:
    pairs = _tables_and_columns(database)
    for name in (name for pair in pairs for name in pair):
        if not isinstance(name, str) or not name:
            raise InvalidError("database", f"{name!r} is not a name", "Give tables and columns as strings")
    if not pairs:
        raise InvalidError("database", "it has no table with a column", "Check that it is the right database")
    # A common table expression would bring in a table of any name.
    return f"""
%override select: compound
%override table_name: TABLE
%override column_name: COLUMN
%override table_alias: SHORT_NAME
%override function_name: FUNCTION
TABLE: {_spellings({table for table, _ in pairs})}
COLUMN: {_spellings({column for _, column in pairs})}
"""


def _tables_and_columns(database: sqlite3.Connection | Mapping[str, Iterable[str]]) -> list[tuple[str, str]]:
    if isinstance(database, Mapping):
        for table, columns in database.items():
            if isinstance(columns, str) or not has_items(columns):
                problem = f"the columns are {'one string' if isinstance(columns, str) else 'not a list'}"
                raise InvalidError(f"database[{table!r}]", problem, "Pass a list of strings")
        return [(table, column) for table, columns in database.items() for column in _names(columns)]
    if not hasattr(database, "cursor"):
        remedy = "Pass sqlite3.connect(path), or a dict of tables and their columns"
        raise InvalidError("database", f"{database!r:.60} is not a database", remedy)
    return _read_names(database)


def _names(columns: Iterable[str]) -> list[str]:
    """Here a data frame is the table, and does stand for the names of its columns."""
    return column_names(columns) if is_data_frame(columns) else items_of(columns, "database")


def _read_names(connection: sqlite3.Connection) -> list[tuple[str, str]]:
    import sqlite3

    pairs = []
    try:
        cursor = connection.cursor()
        cursor.row_factory = None
        for (table,) in cursor.execute(_TABLES).fetchall():
            try:
                pairs += [(table, column) for (column,) in cursor.execute(_COLUMNS, [table])]
            except sqlite3.OperationalError as error:
                # No query can use a view of a dropped table, or a virtual table without its module.
                if not str(error).startswith("no such"):
                    raise
    except sqlite3.Error as error:
        problem = f"its tables cannot be listed ({str(error).rstrip('.')})"
        raise InvalidError("database", problem, "Pass an open connection to an SQLite database") from None
    return pairs


def _spellings(names: set[str]) -> str:
    """A terminal for the names in either case: bare where SQLite allows that, and in double quotes."""
    bare = "|".join(sorted(filter(_BARE.fullmatch, names)))
    quoted = "|".join("".join(map(_escaped, name.replace('"', '""'))) for name in sorted(names))
    in_quotes = f'/(?ai:"(?:{quoted})")(?!")/'
    return f"NOT_RESERVED /(?ai:{bare})/ WORD_END | {in_quotes}" if bare else in_quotes


def _escaped(character: str) -> str:
    """An octal escape is the one kind that Lark passes on to `re` untouched."""
    if character.isascii() and not character.isalnum():
        return f"\\{ord(character):03o}"
    return character
