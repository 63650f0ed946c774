"""The tokens that can be read from a scanner and its place, across as many terminals as a token holds.

Most of that does not depend on the stack below the place. So each exit is first followed from a *stub* of the place,
which has its items and not their origins, and which all places like it share. Only the exits that come to need what
the stub lacks are followed again for each real place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from constrain.cfg.lexer.scanner import Ending, Scanner
from constrain.cfg.parser.places import Place, Places
from constrain.engine.protocol import State
from constrain.engine.scan.masks import SparseMask, listed_or_dense, united
from constrain.engine.workspace import Workspace
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import Packed, View, unpack

# How far to follow terminals inside one token. What lies further is tried byte by byte, where stacks merge.
ALLOWANCE = 100
COST_WITH_STACK = 10  # Ambiguous stacks can multiply at each such step. Any other step costs 1, for its Python frames.

_Exit = tuple[tuple[Ending, ...], View, Packed]
Outside = Callable[[Place], Iterable[State]]
"""The states of other kinds that can read on from a place."""


class Masks:
    def __init__(self, places: Places, workspace: Workspace) -> None:
        self.places, self._workspace = places, workspace
        self._shared: dict[tuple[Scanner, Place, View], tuple[SparseMask, list[_Exit]]] = workspace.table()
        self._whole: dict[tuple[Scanner, Place, View, Outside | None], SparseMask | None] = workspace.table()

    def of(
        self, scanner: Scanner, place: Place, view: View, outside: Outside | None, allowance: int = ALLOWANCE
    ) -> SparseMask | None:
        """None if the place stands on a stub, and the answer depends on more."""
        key = scanner, place, view, outside
        if key in self._whole:
            return self._whole[key]
        stub = place.stub
        mask, exits = self._shared.get((scanner, stub, view)) or self._share(scanner, stub, view, allowance)
        parts = [mask]
        for exit_ in exits:
            if not self._follow(place, exit_, outside, allowance - COST_WITH_STACK, parts):
                self._whole[key] = None
                return None
        if outside is not None and scanner.is_fresh:
            parts += [state.mask(view) for state in outside(place)]
        mask = self._whole[key] = self._joined(view, parts)
        return mask

    def _share(self, scanner: Scanner, stub: Place, view: View, allowance: int) -> tuple[SparseMask, list[_Exit]]:
        listed, dense, exits = self.places.scanners.survey(scanner, view)
        parts: list[SparseMask] = [(listed, dense, b"")]
        needing_stack = [exit_ for exit_ in exits if not self._follow(stub, exit_, None, allowance - 1, parts)]
        shared = self._shared[scanner, stub, view] = self._joined(view, parts), needing_stack
        return shared

    def _follow(
        self, place: Place, exit_: _Exit, outside: Outside | None, allowance: int, parts: list[SparseMask]
    ) -> bool:
        """Add what lies past an exit to `parts`. False if that needs what a stub lacks."""
        endings, view, undecided = exit_
        if allowance < 0:
            parts.append((b"", (), undecided))
            return True
        for after in self.places.landings.get((place, endings)) or self.places.land(place, endings):
            if after.needs_stack or (more := self.of(after.scanner, after, view, outside, allowance)) is None:
                return False
            parts.append(more)
        return True

    def _joined(self, view: View, parts: list[SparseMask]) -> SparseMask:
        """Their union, without the repeats that pile up where readings overlap."""
        if len(parts) == 1:
            return parts[0]
        listed, dense, dependent = united(parts)
        listed, more = listed_or_dense(view.trie, listed)
        if len(dependent) > 4:
            dependent = np.unique(unpack(dependent)).tobytes()
        self._workspace.counted((listed, more, dependent))
        return listed, distinct(dense + more), dependent


def distinct(rows: tuple[Ints, ...]) -> tuple[Ints, ...]:
    return rows if len(rows) < 2 else tuple({id(row): row for row in rows}.values())
