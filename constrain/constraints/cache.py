"""The constraints that were last compiled for a vocabulary, so that an equal one need not be compiled again.

Many constraints are used once, and their states would slow the cycle collector. So a new one is held as a blueprint,
and its masks go with their last user. It earns room for them by being asked for again, even if dropped in between.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from itertools import count

from constrain.engine.compiled import Blueprint, CompiledConstraint, dfa_of
from constrain.locks import new_lock
from constrain.schema.sources.keys import size_of_key

_NEW_CONSTRAINTS = 8
_COUNTED_KEYS = 4096
_LEAST_BYTES, _BYTES_A_BYTE = 50_000, 25  # Of a translated constraint, and for each byte of its text.

_changing = new_lock()  # It is held for a few dictionary operations, and never while compiling.


class CompileCache:
    """Masks are counted by the `Meter`, and here only what outlives them."""

    def __init__(self) -> None:
        self._blueprints: Callable[[Hashable], list[Blueprint]] = lru_cache(_NEW_CONSTRAINTS)(lambda key: [])
        self._requests: Callable[[int], Iterator[int]] = lru_cache(_COUNTED_KEYS)(lambda key_hash: count())
        self._kept: dict[Hashable, tuple[CompiledConstraint, int]] = {}
        """The most recent comes last. No library's cache would do, as an entry grows when it is precomputed."""

    def get(self, key: Hashable, make: Callable[[], Blueprint], keeps_masks: bool) -> CompiledConstraint:
        with _changing:
            if (kept := self._kept.pop(key, None)) is not None:
                return self._kept.setdefault(key, kept)[0]
        if not (made := self._blueprints(key)):
            made.append(make())
        compiled = made[0].compiled()  # Of threads that made one side by side, all take the first.
        if not next(self._requests(hash(key))) and not keeps_masks:
            return compiled
        with _changing:
            self._make_room(dfa_of(compiled).limits.cache_bytes // 4)
            return self._kept.setdefault(key, (compiled, _LEAST_BYTES + _BYTES_A_BYTE * size_of_key(key)))[0]

    def _make_room(self, room: int) -> None:
        for key, (compiled, size) in reversed(list(self._kept.items())):
            room -= size + dfa_of(compiled).fixed_bytes
            if room < 0:
                del self._kept[key]
