"""Locks that a forked child can use, and a cached property that takes none.

A child process has only the thread that forked. A lock that another thread held would stay held for ever, over tables
that are half written. So a fork first waits for each of these locks, which is one step of work at most.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from itertools import count
from threading import Lock, RLock
from typing import Any, Generic, Self, TypeVar, overload
from weakref import WeakValueDictionary

_Value = TypeVar("_Value")

_locks: WeakValueDictionary[int, RLock] = WeakValueDictionary()
_serials = count()
_registering = Lock()
_taken_for_fork: list[RLock] = []


def new_lock() -> RLock:
    """Call it with no lock held. Whoever holds the result may take older locks, and no newer one."""
    with _registering:
        lock = _locks[next(_serials)] = RLock()
    return lock


def _take_all() -> None:
    _registering.acquire()
    for lock in reversed(list(_locks.values())):
        lock.acquire()
        _taken_for_fork.append(lock)


def _release_all() -> None:
    while _taken_for_fork:
        _taken_for_fork.pop().release()
    _registering.release()


if sys.platform != "win32":
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)


class cached_property(Generic[_Value]):  # noqa: N801 - it stands in for that of functools.
    """In Python 3.11, that of functools has one lock for all instances, so unrelated constraints would queue for it."""

    def __init__(self, function: Callable[[Any], _Value]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type | None = None) -> _Value: ...

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self._function.__name__, self._function(instance))
