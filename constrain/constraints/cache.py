"""The constraints that were last compiled for a vocabulary, so that an equal one need not be compiled again.

Many constraints are used once, and their states would slow the cycle collector. So a new one is held as a blueprint,
and its masks go with their last user. It earns room for them by being asked for again, even if dropped in between.
"""

from __future__ import annotations

import pickle
from collections import OrderedDict
from collections.abc import Callable, Hashable
from decimal import Decimal
from typing import Any

from constrain.engine.compiled import Blueprint, CompiledConstraint, machine_of
from constrain.errors import LimitError
from constrain.limits import Limits
from constrain.schema.translation.hints import Hinted
from tokenizer_index import Vocabulary

_NEW_CONSTRAINTS = 8
_ENTRIES_OF_KEPT, _LEAST_ENTRIES = 500_000, 500
_DROPPED_KEYS = 4096
_LARGEST_SNAPSHOT = 16 << 20


class CompileCache:
    """Its methods need the engine's lock. In each table, the most recent comes last."""

    def __init__(self) -> None:
        self._new: dict[Hashable, Blueprint] = {}
        self._kept: dict[Hashable, CompiledConstraint] = {}
        self._dropped: dict[int, None] = {}

    @staticmethod
    def of(vocabulary: Vocabulary) -> CompileCache:
        # Kept with the vocabulary's scans, it is dropped with them, and keeps no vocabulary alive.
        root = vocabulary.trie.root
        cache: CompileCache = root.memo.get(CompileCache) or root.remember(CompileCache, CompileCache())
        return cache

    def get(self, key: Hashable, make: Callable[[], Blueprint], keeps_masks: bool) -> CompiledConstraint:
        if (compiled := self._kept.pop(key, None)) is None:
            known = self._new.pop(key, None)
            blueprint = known or make()
            compiled = blueprint.compiled()
            if not (keeps_masks or known or hash(key) in self._dropped):
                self._new[key] = blueprint
                if len(self._new) > _NEW_CONSTRAINTS:
                    self._drop(self._new, next(iter(self._new)))
                return compiled
            self._make_room()
        self._kept[key] = compiled
        return compiled

    def _make_room(self) -> None:
        room = _ENTRIES_OF_KEPT
        for key, compiled in reversed(list(self._kept.items())):
            if room >= 0:
                room -= max(_LEAST_ENTRIES, machine_of(compiled).entries)
            if room < 0:
                self._drop(self._kept, key)

    def _drop(self, table: dict[Hashable, Any], key: Hashable) -> None:
        del table[key]
        self._dropped[hash(key)] = None
        if len(self._dropped) > _DROPPED_KEYS:
            del self._dropped[next(iter(self._dropped))]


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


def check_size(key: Hashable, limits: Limits) -> None:
    """A key holds all the text of its constraint."""
    size, pending = 0, [key]
    for part in pending:
        if type(part) is tuple:
            pending += part
        elif isinstance(part, str | bytes):
            size += len(part)
        elif type(part) is _Unlike:
            size += part.size
    if size > limits.size:
        problem = f"the constraint takes about {size:,} bytes, and {limits.size:,} are allowed"
        raise LimitError("Limits.size", problem, "Leave out what is not needed, or pass a larger Limits(size=...)")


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
