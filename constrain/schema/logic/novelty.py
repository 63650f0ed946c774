"""Tell a new array or object from many earlier ones by one scalar, as a database tells rows apart by a key.

To differ from `{"id": 1, "tag": "a"}` and `{"id": 2, "tag": "a"}` takes a clause for each of them. It is enough that
`id` is neither 1 nor 2, which is one atom however many there are.

Invariant: the formulas here imply that a value is new. They do not take every new value.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from functools import reduce
from typing import NamedTuple

from constrain.guard import tick
from constrain.schema.logic.algebra import Algebra
from constrain.schema.logic.formula import (
    TRUE,
    AnyOf,
    Derived,
    DerivedMembers,
    Formula,
    ItemCount,
    Items,
    Members,
    SomeMember,
    conjuncts,
)
from constrain.schema.logic.sets import NOTHING_SEEN, OrderedSet, Seen
from constrain.schema.logic.values import ARRAY, CONTAINERS, OBJECT, Constant

FEW_ITEMS = 2
"""For no more than these, a clause for each is as quick."""
_DEEPEST_PATH, _FIRST_ITEMS = 3, 8
_NOTHING: Constant = ARRAY, ()

ValuePath = tuple[str | int, ...]


class ScalarColumn(NamedTuple):
    """The scalars that some arrays, or some objects, have at one path. The few `strays` among them have none there."""

    path: ValuePath
    scalars: Seen[Constant]
    strays: Seen[Constant]

    def avoided(self, algebra: Algebra) -> Formula:
        """The value is no stray, and has none of the scalars at the path."""
        formula = algebra.none_among(self.scalars)
        for step in reversed(self.path):
            is_key = isinstance(step, str)
            formula = (
                algebra.member(str(step), formula) if is_key else algebra.items((*[TRUE] * int(step), formula), TRUE)
            )
        return algebra.both(formula, algebra.none_among(self.strays))

    def stands_alone(self, algebra: Algebra, formula: Formula) -> bool:
        """Whether its scalar has no say in the rest of a value. The tag of a union has."""
        for step in self.path:
            atoms = conjuncts(algebra.of_kind(formula, OBJECT if isinstance(step, str) else ARRAY))
            if any(type(atom) in (AnyOf, ItemCount, SomeMember) for atom in atoms):
                return False
            if isinstance(step, str):
                formula = algebra.value_in_all(
                    [atom for atom in atoms if isinstance(atom, Members | DerivedMembers)], step
                )
            else:
                formula = algebra.all_of([atom.at(step) for atom in atoms if type(atom) is Items])
        return True

    def sources(self, values: Seen[Constant]) -> OrderedSet[Constant]:
        """Those of the values that it stands for."""
        if len(self.path) == 1 and isinstance(key := self.path[0], str):  # The usual case, without a call for each.
            members = {(key, scalar) for scalar in self.scalars}
            found = [each for each in values.ordered if each[0] == OBJECT and not members.isdisjoint(each[1])]
        else:
            found = [each for each in values.ordered if at_path(each, self.path) in self.scalars]
        return OrderedSet.of([*found, *self.strays.ordered])


class _Table(NamedTuple):
    """Of the values of one kind."""

    columns: dict[ValuePath, ScalarColumn]
    rows: Seen[Constant] | None
    """None once they are too many to be strays."""


_Tables = dict[int, _Table]
_EMPTY_TABLE = _Table({}, NOTHING_SEEN)


class Novelty:
    def __init__(self, algebra: Algebra) -> None:
        self._algebra = algebra
        self._tables: dict[Seen[Constant], _Tables] = algebra.workspace.table()

    def plus(self, seen: Seen[Constant], item: Constant) -> Seen[Constant]:
        """`seen.plus(item)`, whose columns are then known without a look at the earlier items."""
        more = seen.plus(item)
        if more not in self._tables:
            self._tables[more] = _with_item(self._tables_of(seen), item)
        return more

    def column(self, seen: Seen[Constant], kind: int, used: Container[ValuePath] = ()) -> ScalarColumn | None:
        """The one that tells the values of a kind apart best. None if there is none, or little to gain."""
        columns = self._tables_of(seen).get(kind, _EMPTY_TABLE).columns.values() if len(seen) > FEW_ITEMS else ()
        useful = [column for column in columns if len(column.scalars) > 1 and column.path not in used]
        return min(useful, key=lambda each: (len(each.strays), -len(each.scalars), repr(each.path)), default=None)

    def plainly_new(self, seen: Seen[Constant]) -> Formula:
        """Exact for scalars, and where no column is of use."""
        algebra, new = self._algebra, self._algebra.none_among(seen)
        if len(seen) <= FEW_ITEMS or not self._tables_of(seen):
            return new

        def of_kind(_: Formula, kind: int) -> Formula:
            column = self.column(seen, kind)
            return algebra.of_kind(new if column is None else column.avoided(algebra), kind)

        return Derived(new, of_kind, new.kinds)

    def _tables_of(self, seen: Seen[Constant]) -> _Tables:
        if (tables := self._tables.get(seen)) is None:
            tables = self._tables[seen] = reduce(_with_item, seen.ordered, _Tables())
        return tables


def _with_item(tables: _Tables, item: Constant) -> _Tables:
    if not (kind := item[0]) & CONTAINERS:
        return tables
    tick()
    (before, rows), scalars, columns = tables.get(kind, _EMPTY_TABLE), dict(_scalars(item, ())), {}
    if rows is not None:
        before = {path: ScalarColumn(path, NOTHING_SEEN, rows) for path in scalars} | before
    for path, known, strays in before.values():
        if path in scalars:
            columns[path] = ScalarColumn(path, known.plus(scalars[path]), strays)
        elif len(strays) < FEW_ITEMS:
            columns[path] = ScalarColumn(path, known, strays.plus(item))
    return tables | {kind: _Table(columns, None if rows is None or len(rows) == FEW_ITEMS else rows.plus(item))}


def _children(value: Constant) -> Iterable[tuple[str | int, Constant]]:
    kind, payload = value
    return payload.ordered if kind == OBJECT else enumerate(payload[:_FIRST_ITEMS]) if kind == ARRAY else ()


def _scalars(value: Constant, path: ValuePath) -> Iterator[tuple[ValuePath, Constant]]:
    for step, child in _children(value):
        if not child[0] & CONTAINERS:
            yield (*path, step), child
        elif len(path) + 1 < _DEEPEST_PATH:
            yield from _scalars(child, (*path, step))


def at_path(value: Constant, path: ValuePath) -> Constant:
    """An empty array if there is nothing at the path, since no column has that."""
    for step in path:
        kind, payload = value
        if isinstance(step, str):
            value = dict(payload).get(step, _NOTHING) if kind == OBJECT else _NOTHING
        else:
            value = payload[step] if kind == ARRAY and step < len(payload) else _NOTHING
    return value
