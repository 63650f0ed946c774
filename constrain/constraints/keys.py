"""A constraint's key holds all its text, in nested tuples. It says which constraints are equal, and how large."""

import pickle
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import replace
from decimal import Decimal
from typing import Any

from constrain.errors import LimitError
from constrain.limits import Limits
from constrain.schema.sources.hints import Hinted

_LARGEST_SNAPSHOT = 16 << 20
_MEBIBYTE = 1 << 20


def snapshot(data: object) -> Hashable:
    """Equal only for data with the same values, types and order. Later changes to the data do not reach it."""
    chunks = _Chunks()
    pickler = _Pickler(chunks, pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # Without the memo, the bytes do not depend on which parts are the same object.
    try:
        pickler.dump(data)
    except Exception:  # Whatever the flaw, it is for the compiler to report, if it matters.
        return _Unlike(data)
    return b"".join(chunks)


class _Unlike:
    """Stands for data that has no snapshot, and equals nothing else."""

    def __init__(self, data: object) -> None:
        self.size, pending, seen = 0, [data], set()
        while pending:
            part = pending.pop()
            self.size += 2 + (len(part) if isinstance(part, str) else 0)
            if isinstance(part, dict | list | tuple) and id(part) not in seen:
                seen.add(id(part))
                pending += [*part, *part.values()] if isinstance(part, dict) else part


def size_of_key(key: Hashable) -> int:
    """About the bytes of the constraint's text."""
    size, pending = 0, [key]
    for part in pending:
        if type(part) is tuple:
            pending += part
        elif isinstance(part, str | bytes):
            size += len(part)
        elif type(part) is _Unlike:
            size += part.size
    return size


def limits_for(key: Hashable, limits: Limits) -> Limits:
    """Refuse a constraint that is too large. A large one gets more time, and room for the work of its first mask."""
    if (size := size_of_key(key)) > limits.size:
        problem = f"the constraint takes about {size:,} bytes, and {limits.size:,} are allowed"
        raise LimitError("Limits.size", problem, "Leave out what is not needed, or pass a larger Limits(size=...)")
    if not (more := size // _MEBIBYTE):
        return limits
    return replace(limits, seconds=limits.seconds * (1 + more // 2), cache_entries=limits.cache_entries * (1 + more))


class _Pickler(pickle.Pickler):
    def reducer_override(self, part: Any) -> Any:
        """Anything else may be written by a name that can come to mean another value, as an Enum's member is."""
        if (part if isinstance(part, type) else type(part)) in (Decimal, OrderedDict, Hinted):
            return NotImplemented
        raise TypeError


class _Chunks(list[bytes]):
    """Parts that are shared are written out each time, so small data can have an endless snapshot."""

    def write(self, chunk: bytes) -> None:
        self.append(chunk)
        if sum(map(len, self)) > _LARGEST_SNAPSHOT:
            raise OverflowError
