"""The constraints that were last compiled for a vocabulary, so that an equal one need not be compiled again.

Many constraints are used once, and their states would slow the cycle collector. So a new one is held as a blueprint,
and its masks go with their last user. It earns room for them by being asked for again, even if dropped in between.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from constrain.constraints.keys import size_of_key
from constrain.engine.compiled import Blueprint, CompiledConstraint, dfa_of
from constrain.locks import new_lock

_NEW_CONSTRAINTS = 8
_DROPPED_KEYS = 4096
_LEAST_BYTES, _BYTES_A_BYTE = 50_000, 25  # Of a translated constraint, and for each byte of its text.

_changing = new_lock()  # It is held for a few dictionary operations, and never while compiling.


class CompileCache:
    """In each table, the most recent comes last. Masks are counted by the `Meter`, and here only what outlives them."""

    def __init__(self) -> None:
        self._new: dict[Hashable, Blueprint] = {}
        self._kept: dict[Hashable, tuple[CompiledConstraint, int]] = {}
        self._dropped: dict[int, None] = {}

    def get(self, key: Hashable, make: Callable[[], Blueprint], keeps_masks: bool) -> CompiledConstraint:
        with _changing:
            if (kept := self._kept.pop(key, None)) is not None:
                self._kept[key] = kept
                return kept[0]
            known = self._new.get(key)
        blueprint = known or make()
        compiled = blueprint.compiled()
        with _changing:
            if (kept := self._kept.get(key)) is not None:  # Another thread was quicker.
                return kept[0]
            if keeps_masks or known or hash(key) in self._dropped:
                self._new.pop(key, None)
                self._make_room(dfa_of(compiled).limits.cache_bytes // 4)
                self._kept[key] = compiled, _LEAST_BYTES + _BYTES_A_BYTE * size_of_key(key)
            else:
                self._new[key] = blueprint
                if len(self._new) > _NEW_CONSTRAINTS:
                    self._drop(self._new, next(iter(self._new)))
        return compiled

    def _make_room(self, room: int) -> None:
        for key, (compiled, size) in reversed(list(self._kept.items())):
            room -= size + dfa_of(compiled).fixed_bytes
            if room < 0:
                self._drop(self._kept, key)

    def _drop(self, table: dict[Hashable, Any], key: Hashable) -> None:
        del table[key]
        self._dropped[hash(key)] = None
        if len(self._dropped) > _DROPPED_KEYS:
            del self._dropped[next(iter(self._dropped))]
