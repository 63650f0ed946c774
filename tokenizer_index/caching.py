"""Results that are kept on a view of the trie, and count towards its limit on memory.

Nothing here takes a lock. Two threads may work out the same result, and either one serves.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import wraps
from sys import getsizeof
from typing import Any, Generic, Protocol, TypeVar, TypeVarTuple

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")
_Arguments = TypeVarTuple("_Arguments")
_ENTRY_BYTES = 150  # A dictionary's entry, with its spare room and a small key.


class Holder(Protocol):
    tables: defaultdict[object, dict[Any, Any]]

    def hold(self, size: int) -> None: ...


_Holder = TypeVar("_Holder", bound=Holder)


def size_of(value: object) -> int:
    """The bytes of a result. An object of another kind counts if it has `nbytes`, and is otherwise someone else's."""
    if isinstance(value, bytes | str | int):
        return getsizeof(value)
    if isinstance(value, dict):
        return getsizeof(value) + sum(map(size_of, value)) + sum(map(size_of, value.values()))
    if isinstance(value, tuple | list | frozenset):
        return getsizeof(value) + sum(map(size_of, value))
    return getattr(value, "nbytes", -100) + 100


class ViewTable(Generic[_Key, _Value]):
    """One kind of result. Each view holds its own entries, so they go when its trie forgets it.

    Where a call is too dear, `view.tables[table].get(key)` does what `get` does.
    """

    __slots__ = ()

    def get(self, view: Holder, key: _Key) -> _Value | None:
        return view.tables[self].get(key)

    def put(self, view: Holder, key: _Key, value: _Value) -> _Value:
        view.tables[self][key] = value
        view.hold(_ENTRY_BYTES + size_of(value))
        return value

    def drop(self, view: Holder) -> None:
        view.hold(-sum([_ENTRY_BYTES + size_of(value) for value in list(view.tables.pop(self, {}).values())]))


def per_view(function: Callable[[_Holder, *_Arguments], _Value]) -> Callable[[_Holder, *_Arguments], _Value]:
    """Keep the results of a function whose first argument is a view. It never returns None."""
    table: ViewTable[tuple[*_Arguments], _Value] = ViewTable()

    @wraps(function)
    def cached(view: _Holder, *arguments: *_Arguments) -> _Value:
        value: _Value | None = view.tables[table].get(arguments)
        return table.put(view, arguments, function(view, *arguments)) if value is None else value

    return cached
