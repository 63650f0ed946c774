"""A constraint's key holds all its text, in nested tuples. It says which constraints are equal, and how large."""

import pickle
import sys
from collections import OrderedDict
from collections.abc import Hashable
from decimal import Decimal
from itertools import chain, islice
from operator import length_hint
from typing import Any

from constrain.limits import Limits
from constrain.schema.sources.hints import BareNumber, Hinted, Language, Refusal
from constrain.schema.sources.size import limits_for_size

_LARGEST_SNAPSHOT = 16 << 20
_LONG_LIST, _FIRST_PARTS = 64, 2000


def snapshot(data: object) -> Hashable:
    """Equal only for data with the same values, types and order. Later changes to the data do not reach it."""
    chunks = _Chunks(_LARGEST_SNAPSHOT)
    pickler = _Pickler(chunks, pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # Without the memo, the bytes do not depend on which parts are the same object.
    try:
        pickler.dump(data)
    except Exception:  # Whatever the flaw, it is for the compiler to report, if it matters.
        return _Unlike(data)
    return (b"".join(chunks), *pickler.hints) if pickler.hints else b"".join(chunks)


class Oversized:
    """Stands for a constraint that is too large to be listed, and equals nothing else."""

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
            if (size := _size_of_any(self._data, most, _FIRST_PARTS)) > most:
                return size
            chunks = _Chunks(most)
            try:
                _Pickler(chunks, pickle.HIGHEST_PROTOCOL).dump(self._data)
            except Exception:
                size = chunks.size if chunks.size > most else _size_of_any(self._data, most)
            else:
                size = chunks.size
            if size > most:
                return size
            self._size = size
        return self._size


def _size_of_any(data: object, most: int, most_parts: int = sys.maxsize) -> int:
    """Breadth first, until it is past `most`. A dict's keys count at once, so a few parts can show that it is."""
    size, levels, seen = 0, [iter([data])], set()
    for part in islice(chain.from_iterable(levels), most_parts):
        if isinstance(part, str):
            size += len(part)
        elif isinstance(part, dict | list | tuple) and id(part) not in seen:
            seen.add(id(part))
            size += 5 * len(part) + sum(map(length_hint, part)) if isinstance(part, dict) else len(part)
            levels.append(iter(part.values() if isinstance(part, dict) else part))
        if size > most:
            break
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
    hints: tuple[Hashable, ...] = ()
    """What stands for the hints, in order. A language may hold a whole document, which is then not copied."""

    def reducer_override(self, part: Any) -> Any:
        """Anything else may be written by a name that can come to mean another value, as an Enum's member is."""
        if (part if isinstance(part, type) else type(part)) in (Decimal, OrderedDict, Hinted):
            return NotImplemented
        if type(part) in (Language, Refusal, BareNumber):
            self.hints += (part.key if type(part) is Language else part,)
            return Decimal, (len(self.hints),)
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
