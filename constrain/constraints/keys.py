"""A constraint's key holds all its text, in nested tuples. It says which constraints are equal, and how large."""

import pickle
import sys
from collections import OrderedDict
from collections.abc import Hashable
from decimal import Decimal
from typing import Any

from constrain.limits import Limits
from constrain.schema.sources.hints import Hinted
from constrain.schema.sources.size import limits_for_size

_LARGEST_SNAPSHOT = 16 << 20
_LONG_LIST = 64


def snapshot(data: object) -> Hashable:
    """Equal only for data with the same values, types and order. Later changes to the data do not reach it."""
    chunks = _Chunks(_LARGEST_SNAPSHOT)
    pickler = _Pickler(chunks, pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # Without the memo, the bytes do not depend on which parts are the same object.
    try:
        pickler.dump(data)
    except Exception:  # Whatever the flaw, it is for the compiler to report, if it matters.
        return _Unlike(data)
    return b"".join(chunks)


class Oversized:
    """Stands for a constraint that has too many parts to be listed, and equals nothing else."""

    def __init__(self, size: int) -> None:
        self._size = size

    def size(self, most: int) -> int:
        return self._size


class _Unlike(Oversized):
    """Stands for data that has no snapshot. It is measured once, and no further than need be."""

    def __init__(self, data: object) -> None:
        self._data, self._size = data, 0

    def size(self, most: int) -> int:
        if not self._size:
            chunks = _Chunks(most)
            try:
                _Pickler(chunks, pickle.HIGHEST_PROTOCOL).dump(self._data)
            except Exception:
                if chunks.size > most:
                    return chunks.size
                self._size = _size_of_any(self._data)
            else:
                self._size = chunks.size
        return self._size


def _size_of_any(data: object) -> int:
    size, pending, seen = 0, [data], set()
    while pending:
        part = pending.pop()
        size += 2 + (len(part) if isinstance(part, str) else 0)
        if isinstance(part, dict | list | tuple) and id(part) not in seen:
            seen.add(id(part))
            pending += [*part, *part.values()] if isinstance(part, dict) else part
    return size


def size_of_key(key: Hashable, most: int = sys.maxsize) -> int:
    """About the bytes of the constraint's text, or any number above `most` if it has more."""
    size, pending = 0, [key]
    for part in pending:
        if type(part) is tuple:
            if len(part) > _LONG_LIST and set(map(type, part)) == {str}:
                size += sum(map(len, part))
            else:
                pending += part
        elif isinstance(part, str | bytes):
            size += len(part)
        elif isinstance(part, Oversized):
            size += part.size(most)
    return size


def limits_for(key: Hashable, limits: Limits) -> Limits:
    return limits_for_size(size_of_key(key, limits.size), limits)


class _Pickler(pickle.Pickler):
    def reducer_override(self, part: Any) -> Any:
        """Anything else may be written by a name that can come to mean another value, as an Enum's member is."""
        if (part if isinstance(part, type) else type(part)) in (Decimal, OrderedDict, Hinted):
            return NotImplemented
        raise TypeError


class _Chunks(list[bytes]):
    """Parts that are shared are written out each time, so small data can have an endless snapshot."""

    def __init__(self, most: int) -> None:
        self.size, self._most = 0, most

    def write(self, chunk: bytes) -> None:
        self.append(chunk)
        self.size += len(chunk)
        if self.size > self._most:
            raise OverflowError
