"""A constraint's key holds all its text, in nested tuples. It says which constraints are equal, and how large."""

import pickle
import sys
from collections import OrderedDict
from collections.abc import Hashable
from decimal import Decimal
from itertools import chain
from operator import length_hint
from typing import Any

from constrain.limits import DEFAULT_LIMITS, Limits
from constrain.schema.sources.hints import BareNumber, Hinted, Language, Refusal
from constrain.schema.sources.size import limits_for_size

_LONG_LIST = 64


def snapshot(data: object) -> Hashable:
    """Equal only for data with the same values, types and order. Later changes to the data do not reach it.

    A part that is used twice is written once. So equal data may differ here, which costs one more compile.
    """
    chunks = _Chunks()
    pickler = _Pickler(chunks, pickle.HIGHEST_PROTOCOL)
    try:
        pickler.dump(data)
    except Exception:  # Whatever the flaw, it is for the compiler to report, if it matters.
        return _Unlike(data, chunks.size)
    return (b"".join(chunks), *pickler.hints) if pickler.hints else b"".join(chunks)


class Oversized:
    """Stands for a constraint that is too large to be listed, and equals nothing else."""

    def __init__(self, size: int) -> None:
        self._size = size

    def size(self, most: int) -> int:
        return self._size


class _Unlike(Oversized):
    """Stands for data that has no snapshot, and takes at least `least` bytes."""

    def __init__(self, data: object, least: int) -> None:
        self._data, self._size = data, least

    def size(self, most: int) -> int:
        """It is measured no further than need be."""
        size, levels, seen = 0, [iter([self._data])], set()
        for part in chain.from_iterable(levels):
            if max(size, self._size) > most:
                break
            if isinstance(part, str):
                size += len(part)
            elif isinstance(part, dict | list | tuple) and id(part) not in seen:
                seen.add(id(part))
                size += 5 * len(part) + sum(map(length_hint, part)) if isinstance(part, dict) else len(part)
                levels.append(iter(part.values() if isinstance(part, dict) else part))
        return max(size, self._size)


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
    """A file that stops the pickler at the default limit on size, so that larger data is refused quickly."""

    size = 0

    def write(self, chunk: bytes) -> None:
        self.append(chunk)
        self.size += len(chunk)
        if self.size > DEFAULT_LIMITS.size:
            raise OverflowError
