"""The limits and the tables that all the states of one compiled constraint share."""

from __future__ import annotations

from typing import Any

from constrain.engine.alphabet import Alphabet
from constrain.engine.scan.masks import SparseMask
from constrain.limits import Limits
from constrain.untracked import UntrackedTable

_SLOW_TO_FREE = 5_000  # Entries of a table, which take about a millisecond.


class Workspace:
    """States point at what follows them, and only these tables point back.

    So emptying the tables frees the states without the cycle collector. It changes no answer.
    """

    __slots__ = (
        "_discarded",
        "_lasting",
        "_pinned",
        "_tables",
        "alphabet",
        "counts_tokens",
        "extra_bytes",
        "intersects",
        "is_searching",
        "lasting_bytes",
        "limits",
        "size",
    )

    def __init__(self, limits: Limits, alphabet: Alphabet | None = None, size: int = 0) -> None:
        self.limits = limits
        self.size = size
        """About the bytes of the constraint's text."""
        self.alphabet = alphabet
        """None where only text is read, as in validation."""
        self.counts_tokens = self.intersects = False
        """Set by the constraints that do so: the states of either need `after_token`."""
        self.is_searching = False
        """Whether a search for a joint completion is under way."""
        self.extra_bytes = 0
        """What the tables hold beyond their entries: lists of tokens, bitmasks and long texts."""
        self.lasting_bytes = 0
        """The same for the lasting tables."""
        self._tables: list[dict[Any, Any]] = []
        self._lasting: set[int] = set()
        self._discarded: list[dict[Any, Any]] = []
        """Forgotten, and not yet freed."""
        self._pinned: dict[int, int] = {}
        """By a table's id: how many of its entries, which are its oldest, `forget` leaves."""

    def table(self) -> dict[Any, Any]:
        self._tables.append({})
        return self._tables[-1]

    def untracked_table(self) -> dict[Any, Any]:
        """For entries that hold no state: see `untracked`."""
        self._tables.append(UntrackedTable())
        return self._tables[-1]

    def lasting_table(self) -> dict[Any, Any]:
        """An untracked one, for what holds wherever an output goes, such as what a lexer makes of the vocabulary."""
        self._lasting.add(id(table := self.untracked_table()))
        return table

    def counted(self, mask: SparseMask) -> SparseMask:
        """For a mask that a table is about to keep. Its last bitmask is taken to be its own."""
        self.extra_bytes += len(mask[0]) + len(mask[2]) + sum([row.nbytes for row in mask[1][-1:]])
        return mask

    @property
    def entries(self) -> int:
        """Those that can be forgotten."""
        return sum(map(len, self._tables)) - sum(self._pinned.values())

    @property
    def unfreed(self) -> int:
        """The entries that `make_room` has left to `free_some`."""
        return sum(map(len, self._discarded))

    def pin(self, tables: list[dict[Any, Any]] | None = None) -> None:
        """Keep what these tables now hold, or what all do."""
        self._pinned = {id(table): len(table) for table in tables or self._tables}

    def make_room(self) -> None:
        """Forget without holding up one token for long. The lasting tables stay, unless they fill half the limit."""
        tables = [table for table in self._tables if id(table) not in self._lasting]
        lasting = self.entries - sum([len(table) - self._pinned.get(id(table), 0) for table in tables])
        if lasting > self.limits.cache_entries // 2:
            tables, self.lasting_bytes = self._tables, 0
        # To copy a table is several times quicker than to free what it holds.
        self._discarded = [table.copy() for table in tables if len(table) > _SLOW_TO_FREE]
        self._empty(tables)

    def free_some(self) -> None:
        del self._discarded[-1:]

    def forget(self) -> None:
        self._discarded, self.lasting_bytes = [], 0
        self._empty(self._tables)

    def _empty(self, tables: list[dict[Any, Any]]) -> None:
        self.extra_bytes = 0
        for table in tables:
            if not (pinned := self._pinned.get(id(table))):
                table.clear()
            for _ in range(len(table) - (pinned or 0)):
                table.popitem()

    def clear(self) -> None:
        self._pinned = {}
        self.forget()
