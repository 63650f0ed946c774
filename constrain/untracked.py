"""Keep cached objects out of the way of Python's cycle collector.

The collector walks every container of the process each time that a quarter more have been made, in the middle of
whichever mask is running. A grammar caches hundreds of thousands, which are never part of a cycle. CPython stops
tracking a tuple of numbers for that reason, and this does the same for what CPython cannot tell. The collector's
settings, and everybody else's objects, stay as they are.

An untracked object is still freed with its last reference, but the collector takes all that it refers to as alive.
So nothing that it leads to may lead back to it: it must not hold a state, a workspace or a vocabulary.
"""

import ctypes
from gc import get_referents, is_tracked
from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

_untrack = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))
_assign = dict.__setitem__
_CONTAINERS = tuple, list, frozenset, dict


def untracked(value: _Value) -> _Value:
    """The same object. Of a container, the containers inside are untracked too."""
    if is_tracked(value):
        _untrack(value)
        if isinstance(value, _CONTAINERS):
            for part in filter(is_tracked, get_referents(value) if type(value) is dict else value):
                if isinstance(part, _CONTAINERS):
                    untracked(part)
    return value


class UntrackedTable(dict[_Key, _Value]):
    """What is assigned to it is untracked, and so is the table."""

    __slots__ = ()

    def __setitem__(self, key: _Key, value: _Value) -> None:
        _assign(self, key if type(key) is int else untracked(key), untracked(value))
        if is_tracked(self):  # CPython tracks a dictionary again whenever an instance is put in it.
            _untrack(self)
