"""Hold a vocabulary's scans, and the tables of every constraint that is compiled for it, to `Limits.cache_bytes`.

The scans may fill a quarter, and the tables half. The last quarter is for the compile cache's translated constraints.
Forgetting changes no answer.
"""

from __future__ import annotations

from typing import Protocol
from weakref import ref

from constrain.engine.scan.language import forget_token_classes
from tokenizer_index.trie import Trie


class Forgetful(Protocol):
    last_used: int

    def forget(self) -> None:
        """Empty its tables, unless another thread is at work in them."""


class Meter:
    """One for each trie. It takes no lock: a count that a race has spoilt is put right by the next report."""

    def __init__(self) -> None:
        self._bytes: dict[int, int] = {}
        self._owners: dict[int, ref[Forgetful]] = {}

    def report(self, owner: Forgetful, size: int, trie: Trie, most_bytes: int) -> None:
        self._owners[id(owner)], self._bytes[id(owner)] = ref(owner), size
        if trie.bytes_held > most_bytes // 4:
            forget_token_classes(trie.root)
        if trie.bytes_held > most_bytes // 4:
            trie.forget()
            self._free_down_to(0)  # Masks are made of scans, and would keep the old ones alive.
        elif sum(self._bytes.values()) > most_bytes // 2:
            self._free_down_to(most_bytes * 7 // 16)

    def leave(self, owner_id: int) -> None:
        self._bytes.pop(owner_id, None)
        self._owners.pop(owner_id, None)

    def _free_down_to(self, most_bytes: int) -> None:
        owners = [owner for reference in list(self._owners.values()) if (owner := reference())]
        total = sum(self._bytes.values())
        for owner in sorted(owners, key=lambda owner: owner.last_used):
            if total <= most_bytes:
                break
            total -= self._bytes.get(id(owner), 0)
            owner.forget()
