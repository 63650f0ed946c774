"""Additive infilling (Mündler et al., 2025): whether insertions at some offsets can make a text one of a grammar's.

The text is an automaton whose states are its offsets, with a loop on every character where there is a hole. A terminal
is an edge between any two offsets that one of its texts leads between, so a lexeme may span holes. The chart derives
triples (point, item, point) as Earley's algorithm does, the cheapest first, so the witness has the least weight.

Invariant: the chart takes every text that the grammar does, so False is a proof. It can take more, as it does not ask
which of two expected terminals wins: the caller checks the witness.
"""

from __future__ import annotations

import heapq
from collections.abc import Mapping
from functools import lru_cache
from itertools import count
from typing import Literal, TypeAlias, TypeVar

from constrain import automata
from constrain.automata import NOTHING, Term
from constrain.cfg.analysis import Analysis
from constrain.cfg.lexer.lexicon import Lexicon, Lookaround, Readings
from constrain.cfg.productions import DONE
from constrain.errors import LimitError
from constrain.limits import Limits

_Key = TypeVar("_Key")
_Point: TypeAlias = tuple[int, Lookaround]
_Way: TypeAlias = tuple[float, tuple[tuple[int, str], ...]]
"""A weight, and the insertions that add up to it, each with its offset."""

_FREE: _Way = (0.0, ())


class HoleChart:
    """For a grammar that has no indentation and embeds nothing. `holes` has the weight of a character at each offset.

    With `has_lookarounds` false, terminals ignore their neighbours, which is far quicker and takes more texts.
    """

    def __init__(self, analysis: Analysis, text: str, holes: Mapping[int, float], *, has_lookarounds: bool) -> None:
        self._analysis, self._text, self._holes, self._has_lookarounds = analysis, text, holes, has_lookarounds
        self._spans: dict[tuple[int, Term], dict[int, _Way]] = {}
        self._skips: dict[_Point, dict[_Point, _Way]] = {}
        self._lexemes: dict[tuple[_Point, int], dict[_Point, _Way]] = {}
        self._steps = 0

    def solve(self, steps: int) -> dict[int, str] | Literal[False] | None:
        """The text to insert at each offset; False if there is none; None if the steps ran out."""
        productions, self._steps = self._analysis.productions, steps
        order, start = count(), (0, self._analysis.lexicon.start)
        # An entry: the weight from the start of the text, then a triple, then the way from the triple's first point.
        queue: list[tuple[float, int, int, _Point, int, _Point, _Way]] = []
        offered: dict[tuple[_Point, int, _Point], float] = {}
        before: dict[tuple[_Point, int], float] = {(start, productions.goal): 0.0}
        waiting: dict[tuple[_Point, int], list[tuple[_Point, int, _Way]]] = {}
        finished: dict[tuple[_Point, int], dict[_Point, _Way]] = {}

        def offer(origin: _Point, item: int, point: _Point, way: _Way, more: _Way) -> None:
            self._steps -= 1
            if (weight := way[0] + more[0]) < offered.get((origin, item, point), float("inf")):
                offered[origin, item, point] = weight
                total = before[origin, productions.rule_at[item]] + weight
                heapq.heappush(queue, (total, -point[0], next(order), origin, item, point, (weight, way[1] + more[1])))

        offer(start, productions.first_items[productions.goal][0], start, _FREE, _FREE)
        while queue and self._steps > 0:
            total, _, _, origin, item, point, way = heapq.heappop(queue)
            if way[0] > offered[origin, item, point]:
                continue
            if (symbol := productions.symbol_at[item]) == DONE:
                if (rule := productions.rule_at[item]) == productions.goal:
                    return {at: "".join([text for offset, text in way[1] if offset == at]) for at in self._holes}
                if finished[origin, rule].setdefault(point, way) is way:
                    for earlier, parent, start_way in waiting[origin, rule]:
                        offer(earlier, parent + 1, point, start_way, way)
                continue
            if symbol > productions.end:
                if (point, symbol) not in waiting:
                    before[point, symbol], waiting[point, symbol], finished[point, symbol] = total, [], {}
                    for first in productions.first_items[symbol]:
                        offer(point, first, point, _FREE, _FREE)
                waiting[point, symbol].append((origin, item, way))
            onward = finished[point, symbol] if symbol > productions.end else self._after_terminal(point, symbol)
            for after, more in onward.items():
                offer(origin, item + 1, after, way, more)
        return None if queue else False

    def _after_terminal(self, point: _Point, terminal: int) -> dict[_Point, _Way]:
        """The points after any ignored text and then a terminal."""
        if (found := self._lexemes.get((point, terminal))) is None:
            found = self._lexemes[point, terminal] = {}
            for start, way in self._after_ignored(point).items():
                if terminal != self._analysis.productions.end:
                    self._read(start, terminal, way, found)
                elif start[0] == len(self._text) and start[1].ahead.accepts_empty:
                    _keep(found, start, way, _FREE)
        return found

    def _after_ignored(self, point: _Point) -> dict[_Point, _Way]:
        if (found := self._skips.get(point)) is None:
            found, pending = self._skips.setdefault(point, {point: _FREE}), [point]
            for start in pending:
                for terminal in self._analysis.ignored:
                    pending += self._read(start, terminal, found[start], found)
        return found

    def _read(self, start: _Point, terminal: int, way: _Way, found: dict[_Point, _Way]) -> list[_Point]:
        """Add the points after a terminal to `found`. Returns those that it has brought nearer."""
        lexicon = self._analysis.lexicon
        readings: Readings = (
            lexicon.readings(terminal, start[1], 0) if self._has_lookarounds else _anywhere(lexicon, terminal)
        )
        self._steps -= len(readings)
        return [
            (end, lookaround)
            for lookaround, term in readings.items()
            for end, more in self._ends(start[0], term).items()
            if _keep(found, (end, lookaround), way, more)
        ]

    def _ends(self, start: int, term: Term) -> dict[int, _Way]:
        """The offsets at which a text of `term` can end."""
        if (ends := self._spans.get((start, term))) is not None:
            return ends
        ends = self._spans[start, term] = {}
        frontier, at, limits = {term: _FREE}, start, self._analysis.limits
        while frontier:
            character, weight, following = self._text[at : at + 1], self._holes.get(at), dict[Term, _Way]()
            for rest, way in frontier.items():
                moves = _through_hole(rest, character, limits) if weight else _without_hole(rest, character)
                self._steps -= len(moves)
                for target, inserted in moves.items():
                    more: _Way = (len(inserted) * (weight or 0), ((at, inserted),)) if inserted else _FREE
                    _keep(ends, at, way, more) if target is None else _keep(following, target, way, more)
            frontier, at = following, at + 1
        return ends


def _keep(ways: dict[_Key, _Way], key: _Key, way: _Way, more: _Way) -> bool:
    """Keep one way followed by another, if that is the lightest so far."""
    if is_lighter := key not in ways or way[0] + more[0] < ways[key][0]:
        ways[key] = way[0] + more[0], way[1] + more[1]
    return is_lighter


@lru_cache(maxsize=4096)
def _anywhere(lexicon: Lexicon, terminal: int) -> Readings:
    return {lexicon.start: lexicon.anywhere(terminal)}


def _without_hole(term: Term, character: str) -> dict[Term | None, str]:
    """What is left of a term after a character, and None if it can end before it."""
    moves: dict[Term | None, str] = {None: ""} if term.accepts_empty else {}
    if character and (target := automata.derive(term, ord(character))) is not NOTHING:
        moves[target] = ""
    return moves


@lru_cache(maxsize=65536)
def _through_hole(term: Term, character: str, limits: Limits) -> dict[Term | None, str]:
    """The same after any insertion, with the shortest that leads to each."""
    moves: dict[Term | None, str] = {}
    for rest, inserted in _derivatives(term, limits).items():
        for target in _without_hole(rest, character):
            moves.setdefault(target, inserted)
    return moves


@lru_cache(maxsize=4096)
def _derivatives(term: Term, limits: Limits) -> dict[Term, str]:
    """Each derivative with its shortest text, the nearest first."""
    texts, pending = {term: ""}, [term]
    for rest in pending:
        if len(pending) > limits.automaton_states:
            raise LimitError.exceeded("automaton_states", limits.automaton_states, "reading a terminal across a hole")
        for charset, target in sorted(automata.moves(rest), key=lambda move: move[0].rank):
            if target not in texts:
                texts[target] = texts[rest] + chr(charset.example)
                pending.append(target)
    return texts
