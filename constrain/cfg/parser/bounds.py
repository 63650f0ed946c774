"""The most bytes that a completion takes after any token, for a scanner and its place.

A state's own completion is its shortest reading's, so one reading of each token gives a bound: the rest of the terminal
that the token ends in, and then the planned length of the way out from there.

The walk is that of `masks`, and is shared by stubs in the same way. A length from a stub counts up to where one of the
stub's own items is finished. After `SELECT (`, the token `CASE` is owed ` WHEN 0 THEN 0 END)`, whatever stands round
the bracket. What a real place owes *below* that is added once.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from constrain.cfg.lexer.scanner import SKIPPED, Ending, Scanner
from constrain.cfg.lexer.scans import scan_terminal
from constrain.cfg.parser.masks import ALLOWANCE, COST_WITH_STACK, Outside
from constrain.cfg.parser.places import Place, Places
from constrain.engine.protocol import UNKNOWN, Pricer
from constrain.engine.scan.masks import Dense
from constrain.engine.workspace import Workspace
from tokenizer_index.codec import SEALED
from tokenizer_index.trie import Packed, View, unpack

_ROUGH_ENOUGH = 16  # Bytes for the rest of a terminal. A longer estimate is worth a scan to tighten.


class _Part(NamedTuple):
    """Tokens that stay inside one terminal, with at most `rest` of it left; or that go on below `exit`."""

    listed: Packed
    dense: Dense
    endings: tuple[Ending, ...]
    rest: int = 0
    exit: View | None = None


class Bounds:
    def __init__(self, places: Places, workspace: Workspace) -> None:
        self._places, self._workspace = places, workspace
        self._parts: dict[tuple[Scanner, View], list[_Part]] = workspace.table()
        self._shared: dict[tuple[Scanner, Place, View], tuple[int | None, list[_Part]]] = workspace.table()
        self._whole: dict[tuple[Scanner, Place, View, Outside | None], int | None] = workspace.table()

    def note(
        self, scanner: Scanner, place: Place, view: View, outside: Outside | None, pricer: Pricer, after: int
    ) -> int:
        """As `State.bound`, for a real place. `after` is for what follows the grammar."""
        walk = _Walk(outside, pricer, ALLOWANCE)
        if (bound := self._of(scanner, place, view, walk)) is not None and bound + after <= pricer.room:
            return bound + after
        bounds = [state.bound(view, pricer) for state in outside(place)] if outside and scanner.is_fresh else []
        for part in self._parts_of(scanner, view):
            bound = self._past(place, part, walk)
            bounds.append(pricer.note(UNKNOWN if bound is None else bound + after, part.listed, part.dense))
        return max(bounds, default=0)

    def _of(self, scanner: Scanner, place: Place, view: View, walk: _Walk) -> int | None:
        """None if the place stands on a stub, and the answer depends on more."""
        if (key := (scanner, place, view, walk.outside)) not in self._whole:
            shared, left = self._shared.get((scanner, place.stub, view)) or self._share(scanner, place.stub, view, walk)
            deeper = walk._replace(allowance=walk.allowance - COST_WITH_STACK)
            bounds = [self._past(place, part, deeper) for part in left]
            if shared is not None:
                below = self._places.completions.length_below(place.earley_set)
                bounds.append(None if below is None else shared + below)
            if walk.outside is not None and scanner.is_fresh:
                bounds += [state.bound(view, walk.pricer) for state in walk.outside(place)]
            self._whole[key] = None if None in bounds else max(filter(None, bounds), default=0)
        return self._whole[key]

    def _share(self, scanner: Scanner, stub: Place, view: View, walk: _Walk) -> tuple[int | None, list[_Part]]:
        """The bound of the parts that a stub can tell, if there are any, and the other parts."""
        deeper = _Walk(None, walk.pricer, walk.allowance - 1)
        bounds = [(part, self._past(stub, part, deeper)) for part in self._parts_of(scanner, view)]
        most = max([bound for _, bound in bounds if bound is not None], default=None)
        shared = self._shared[scanner, stub, view] = most, [part for part, bound in bounds if bound is None]
        return shared

    def _past(self, place: Place, part: _Part, walk: _Walk) -> int | None:
        places = self._places
        if part.exit is None:
            terminal, lookaround = part.endings[0]
            after = place.earley_set if terminal == SKIPPED else places.recogniser.after(place.earley_set, terminal)
            length = places.completions.length(after, terminal, lookaround)
            return None if length is None else part.rest + length
        if walk.allowance < 0:
            self._workspace.unbounded.update(unpack(part.listed).tolist())
            return 0
        most = 0
        for landed in places.landings.get((place, part.endings)) or places.land(place, part.endings):
            if landed.needs_stack or (bound := self._of(landed.scanner, landed, part.exit, walk)) is None:
                return None
            most = max(most, bound)
        return most

    def _parts_of(self, scanner: Scanner, view: View) -> list[_Part]:
        if (parts := self._parts.get((scanner, view))) is None:
            parts = self._parts[scanner, view] = list(self._find_parts(scanner, view))
        return parts

    def _find_parts(self, scanner: Scanner, view: View) -> Iterator[_Part]:
        scanners = self._places.scanners
        for node, ending, outline in scanners.starting(scanner, view):
            scan = scan_terminal(node, scanner.partial, view, outline)
            if scan.listed or scan.dense:
                rest = node.bound(view, SEALED, scanner.partial, str.encode, _ROUGH_ENOUGH, in_bytes=True)
                yield _Part(scan.listed, scan.dense, (ending,), rest)
        for endings, exit_view, undecided in scanners.survey(scanner, view).exits:
            yield _Part(undecided, (), endings, exit=exit_view)


class _Walk(NamedTuple):
    outside: Outside | None
    pricer: Pricer
    allowance: int
