"""The tokens that can be read from a scanner and its place, across as many terminals as a token holds.

Most of that does not depend on the stack below the place. So each exit is first followed from a *stub* of the place,
which has its items and not their origins. The result is a *summary*, which all places with those items share. Only the
exits that it leaves *open* are followed again for each real place.

After `f(a + `, the tokens `b`, `-b` and `[]` are in the summary of "an operand is wanted". The token `[])` is not: its
`[]` finishes the operand, and only the stack knows whether `)` may follow. So the exit after `[` is open.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from typing import Any, Protocol

from constrain.cfg.lexer.scanner import SKIPPED, Exit, Scanner, next_bytes
from constrain.cfg.lexer.scans import are_set
from constrain.cfg.parser.places import NEEDS_STACK, Place, Places
from constrain.cfg.productions import bits
from constrain.engine.protocol import State
from constrain.engine.scan.masks import Dense, SparseMask, listed_or_dense, united
from constrain.engine.workspace import Workspace
from constrain.guard import tick
from constrain.untracked import untracked
from tokenizer_index.trie import Packed, View, pack, unpack

_DEEPEST = 60  # Summaries within summaries, each of which takes Python frames. Past this, every exit is left open.
_BYTES_A_VISIT = 16
_FEW_BYTES = 1000  # Of tokens. Python's sets are quicker than numpy for these.
_FEW_ROWS = 2  # More bitmasks than this are made into one.


class Outside(Protocol):
    number: int

    def outside(self, place: Place) -> Iterable[State]:
        """The states of other kinds that can read on from a place."""


class Summary:
    __slots__ = ("dense", "listed", "open", "scanner", "stub", "view", "visits")

    def __init__(self, scanner: Scanner, stub: Place, view: View, listed: Packed, dense: Dense) -> None:
        self.scanner, self.stub, self.view, self.listed, self.dense = scanner, stub, view, listed, dense
        self.open: tuple[Exit, ...] = ()
        """Each with just the tokens that the stack has to decide."""
        self.visits: Visits = ()


Visits = tuple[Any, ...]
"""The places that tokens pass, each followed by the summary of what can be read from there. See `visited`."""


def visited(visits: Visits) -> Iterator[tuple[Place, Summary]]:
    """They are not kept as pairs, which would take four times the memory."""
    return zip(visits[::2], visits[1::2])  # noqa: B905


class Masks:
    def __init__(self, places: Places, workspace: Workspace) -> None:
        self.places, self._workspace = places, workspace
        self._summaries: dict[tuple[int, int, int], Summary] = workspace.lasting_table()
        self._joined: dict[tuple[Summary, ...], tuple[Packed, Dense]] = workspace.untracked_table()
        """Stacks that differ only where no token reaches pass the same summaries."""
        self._whole: dict[tuple[int, int, int, int], tuple[Any, ...]] = workspace.untracked_table()
        """A sparse mask, and then its visits."""

    def of(self, scanner: Scanner, place: Place, view: View, beside: Outside | None) -> tuple[SparseMask, Visits]:
        """For a real place."""
        key = scanner.number, place.number, view.rank, -1 if beside is None else beside.number
        if (known := self._whole.get(key)) is None:
            top = self._summaries.get((scanner.number, place.stub.number, view.rank))
            top = top or self._summarise(scanner, place.stub, view, 0)
            visits: Visits = (place, top, *self._follow(place, top.open, 0)[0])
            if (joined := self._joined.get(summaries := visits[1::2])) is None:
                joined = self._joined[summaries] = self._compact(view, *_tokens_of(summaries))
            mask: SparseMask = (*joined, b"")
            if beside is not None:
                parts = [
                    state.mask(summary.view)
                    for passed, summary in visited(visits)
                    if passed.has_outside and summary.scanner.is_fresh
                    for state in beside.outside(passed)
                ]
                if parts:
                    listed, dense, dependent = united([mask, *parts])
                    mask = (*self._compact(view, listed, dense), dependent)
            known = self._whole[key] = (*mask, *visits)
            self._workspace.extra_bytes += len(mask[2]) + _BYTES_A_VISIT * len(summaries)
        return known[:3], known[3:]

    def _summarise(self, scanner: Scanner, stub: Place, view: View, depth: int) -> Summary:
        listed, dense, exits = self.places.scanners.survey(scanner, view)
        summary = Summary(scanner, stub, view, listed, dense)
        if len(view.nodes) > 1:
            exits = tuple([each for each in exits if not self._comes_back(summary, each)])
        if depth > _DEEPEST:
            summary.open = exits
        elif exits:
            visits, blocked = self._follow(stub, exits, depth + 1)
            if visits:
                more_listed, more_dense = _tokens_of(visits[1::2])
                summary.listed, summary.dense = self._compact(
                    view, listed + more_listed, dense + more_dense, lasts=True
                )
                summary.visits = untracked(visits)
                self._workspace.lasting_bytes += _BYTES_A_VISIT * len(visits) // 2
            if blocked:
                summary.open = untracked(_left_open(exits, blocked, summary))
                self._workspace.lasting_bytes += sum([len(tokens) for _, _, tokens in summary.open])
        self._summaries[scanner.number, stub.number, view.rank] = summary
        return summary

    def _comes_back(self, summary: Summary, exit_: Exit) -> bool:
        """Whether it leads to nothing new. The view after a run of blanks has the ends of all longer runs already."""
        endings, view, _ = exit_
        if len(endings.each) > 1 or endings.each[0][0] != SKIPPED or not set(summary.view.nodes).issuperset(view.nodes):
            return False
        landed = self.places.land(summary.stub, endings)
        return landed is not NEEDS_STACK and landed[0].scanner is summary.scanner

    def _follow(
        self, start: Place, first_exits: tuple[Exit, ...], depth: int
    ) -> tuple[Visits, dict[int, list[Packed]]]:
        """The visits past some exits, and the tokens that need more than a stub, by the first exits that they take.

        Views are taken in the trie's order, so all the ways to one have met before it is left. Otherwise the stacks
        for `--------`, as `-` and `--`, would multiply at each step.
        """
        places, summary_of, landing = self.places, self._summaries.get, self.places.landings.get
        visits: list[Place | Summary] = []
        blocked: dict[int, list[Packed]] = {}
        arrivals: dict[int, tuple[View, tuple[Place, ...], int]] = {}  # By the view's rank.
        wanted: dict[int, set[int] | None] = {}  # A summary on the way may leave open what the first has settled.
        queue: list[int] = []
        taking = [(start, exit_, 1 << number) for number, exit_ in enumerate(first_exits)]
        while True:
            for place, (endings, view, undecided), sources in taking:  # `sources` has a bit for each first exit.
                if (landed := landing(place.number + endings.key) or places.land(place, endings)) is NEEDS_STACK:
                    blocked.setdefault(sources, []).append(undecided)
                elif (earlier := arrivals.get(rank := view.rank)) is None:
                    arrivals[rank] = view, landed, sources
                    heappush(queue, rank)
                else:
                    arrivals[rank] = view, places.merge(earlier[1] + landed), earlier[2] | sources
            if not queue:
                return tuple(visits), blocked
            view, landed, sources = arrivals.pop(rank := heappop(queue))
            taking = []
            for place in landed:
                if (summary := summary_of((place.scanner.number, place.stub.number, rank))) is None:
                    if not (place.has_outside or place.scanner.first_bytes & next_bytes(view)):
                        continue
                    tick()
                    summary = self._summarise(place.scanner, place.stub, view, depth)
                if summary.listed or summary.dense or place.has_outside:
                    visits += place, summary
                if summary.open and start.is_real and sources not in wanted:
                    wanted[sources] = _few_tokens([first_exits[number][2] for number in bits(sources)])
                among = wanted.get(sources)
                for exit_ in summary.open:
                    if among is None or not among.isdisjoint(memoryview(exit_[2]).cast("i")):
                        taking.append((place, exit_, sources))

    def _compact(self, view: View, listed: Packed, dense: Dense, lasts: bool = False) -> tuple[Packed, Dense]:
        """The same tokens, in a form that is quick to fill a row from."""
        listed, own = listed_or_dense(view.trie, listed)
        dense, size = distinct(dense), len(listed)
        if own or len(dense) > _FEW_ROWS:
            row = own[0] if own else view.trie.no_tokens.copy()
            for other in dense:
                row |= other
            dense, size = (row,), size + row.nbytes
        if lasts:
            self._workspace.lasting_bytes += size
        else:
            self._workspace.extra_bytes += size
        return listed, dense


def _tokens_of(summaries: tuple[Summary, ...]) -> tuple[Packed, Dense]:
    return b"".join([each.listed for each in summaries]), tuple([row for each in summaries for row in each.dense])


def _few_tokens(parts: list[Packed]) -> set[int] | None:
    """None if they are many."""
    return set(memoryview(b"".join(parts)).cast("i")) if sum(map(len, parts)) < _FEW_BYTES else None


def _left_open(exits: tuple[Exit, ...], blocked: dict[int, list[Packed]], summary: Summary) -> tuple[Exit, ...]:
    """A token that one reading takes needs no other: after `x`, `----` is a difference, whatever `x--` may lead to."""
    left: dict[int, list[Packed]] = {}
    for sources, tokens in zip(blocked, _not_taken([*map(b"".join, blocked.values())], summary), strict=True):
        for number in bits(sources) if tokens else ():
            left.setdefault(number, []).append(tokens)
    return tuple([(*exits[number][:2], _joined(parts)) for number, parts in left.items()])


def _not_taken(groups: list[Packed], summary: Summary) -> list[Packed]:
    if not summary.dense and len(summary.listed) + sum(map(len, groups)) < _FEW_BYTES:
        taken = set(memoryview(summary.listed).cast("i"))
        return [pack(set(memoryview(group).cast("i")) - taken) for group in groups]
    row = summary.view.trie.bitmask(summary.listed)
    for more in summary.dense:
        row |= more
    is_left = ~are_set(row, tokens := unpack(b"".join(groups)))
    kept, flags, start, end = tokens[is_left].tobytes(), is_left.tobytes(), 0, 0
    found = []
    for group in groups:
        size = tokens.itemsize * flags.count(1, start, start := start + len(group) // tokens.itemsize)
        found.append(kept[end : (end := end + size)])
    return found


def _joined(parts: list[Packed]) -> Packed:
    """Without the repeats that would pile up where readings overlap."""
    return parts[0] if len(parts) == 1 else pack(set(memoryview(b"".join(parts)).cast("i")))


def distinct(rows: Dense) -> Dense:
    return rows if len(rows) < 2 else tuple({id(row): row for row in rows}.values())
