"""The constraints that were last compiled for a vocabulary, so that an equal one need not be compiled again.

Many constraints are used once, and their states would slow the cycle collector. So a new one is held as a blueprint,
and its masks go with their last user. It earns room for them by being asked for again, even if dropped in between.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from constrain.engine.compiled import Blueprint, CompiledConstraint, dfa_of
from tokenizer_index import Vocabulary

_NEW_CONSTRAINTS = 8
_ENTRIES_OF_KEPT, _LEAST_ENTRIES = 500_000, 500
_DROPPED_KEYS = 4096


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
                room -= max(_LEAST_ENTRIES, dfa_of(compiled).entries)
            if room < 0:
                self._drop(self._kept, key)

    def _drop(self, table: dict[Hashable, Any], key: Hashable) -> None:
        del table[key]
        self._dropped[hash(key)] = None
        if len(self._dropped) > _DROPPED_KEYS:
            del self._dropped[next(iter(self._dropped))]
