"""A short completion from any Earley set: the plans of its productions, joined down the stack.

Each Earley set's way out is worked out once, from those of the Earley sets below it, and without recursion.
"""

from __future__ import annotations

import heapq
from itertools import count
from typing import NamedTuple

from constrain.cfg.analysis import Analysis
from constrain.cfg.indentation import Nesting
from constrain.cfg.lexer.lexicon import Lookaround
from constrain.cfg.parser.earley import LOST, UNKNOWN_ORIGIN, EarleySet, Recogniser
from constrain.cfg.parser.plans import FREE, Planner, PlanSteps
from constrain.cfg.productions import bits
from constrain.engine.protocol import UNKNOWN
from constrain.engine.workspace import Workspace
from constrain.errors import LimitError

_Point = tuple[EarleySet, Lookaround]


class _Way(NamedTuple):
    length: int
    digest: int
    """Of all the steps to the end. It breaks ties in the same way whatever has been remembered."""
    steps: PlanSteps
    rest: _Way | None


_ARRIVED = _Way(0, 0, (), None)


class ShortCompletions:
    def __init__(self, analysis: Analysis, planner: Planner, recogniser: Recogniser, workspace: Workspace) -> None:
        self._analysis, self._planner, self._recogniser = analysis, planner, recogniser
        self._ways: dict[_Point, _Way | None] = workspace.untracked_table()
        self._below: dict[EarleySet, int] = workspace.untracked_table()
        self._within: dict[tuple[int, int], int] = workspace.lasting_table()
        self._verdicts: dict[tuple[Lookaround, int], bool | None] = workspace.lasting_table()

    def verdict(self, lookaround: Lookaround, expected: int) -> bool | None:
        if (lookaround, expected) not in self._verdicts:
            self._verdicts[lookaround, expected] = self._planner.has_ending(lookaround, expected)
        return self._verdicts[lookaround, expected]

    def exists(self, earley_set: EarleySet, lookaround: Lookaround) -> bool:
        verdict = self.verdict(lookaround, earley_set.prediction.expected)
        return self._way(earley_set, lookaround) is not None if verdict is None else verdict

    def length(self, earley_set: EarleySet, terminal: int, lookaround: Lookaround) -> int | None:
        """The planned length of `text` after a terminal. On a stub it counts up to the end of one of its items."""
        way = self._way(earley_set, self._planner.planned(terminal, lookaround))
        return None if way is None else way.length

    def length_below(self, earley_set: EarleySet) -> int:
        """The most bytes that are still to come once any one of a set's items is finished.

        Each origin adds the way out of its own stub, so that no Earley set has to be made for a real stack.
        """
        known = self._below
        if (length := known.get(earley_set)) is not None:
            return length
        pending = [earley_set]
        while pending:
            origins = [(each, items) for each, items in pending[-1].items() if each not in (None, UNKNOWN_ORIGIN)]
            if missing := [origin for origin, _ in origins if origin not in known]:
                pending += missing
            else:
                lengths = [known[origin] + self._length_in(origin, items) for origin, items in origins]
                known[pending.pop()] = max(lengths, default=0)
        return known[earley_set]

    def _length_in(self, origin: EarleySet, items: int) -> int:
        """From the end of any of some items that began in an Earley set, to the end of one of that set's own."""
        if (length := self._within.get(key := (origin.prediction.items, items))) is None:
            stub, rule_at = self._recogniser.stub(origin), self._analysis.productions.rule_at
            ways = [self._way(self._recogniser.after(stub, rule), FREE) for rule in {rule_at[i] for i in bits(items)}]
            length = self._within[key] = max([UNKNOWN if way is None else way.length for way in ways])
        return length

    def text(self, earley_set: EarleySet, lookaround: Lookaround, layout: Nesting) -> bytes:
        """From a point that has a completion. After a line break, it starts with the blanks of the new line."""
        way = self._way(earley_set, lookaround if self._analysis.lexicon.has_lookarounds else FREE)
        assert way is not None, "a state has no ending"
        limit, indentation = self._analysis.limits.instance_length, self._analysis.indentation
        if way.length > limit:
            raise LimitError.exceeded("instance_length", limit, "the shortest ending of the grammar")
        pieces, columns, is_line_start = [], list(layout.columns), bool(lookaround.margin)
        while way is not None:
            for terminal, planned in way.steps:
                text, lookaround = self._planner.spell(lookaround, terminal, planned)
                if indentation is None:
                    pieces.append(text)
                elif terminal == indentation.indent:
                    columns.append(columns[-1] + indentation.least_step)
                elif terminal == indentation.dedent:
                    columns.pop()
                else:
                    pieces += [indentation.spelling(columns[-1]) if is_line_start else b"", text]
                    is_line_start = terminal == indentation.newline
            way = way.rest
        return b"".join(pieces)

    def _way(self, earley_set: EarleySet, lookaround: Lookaround) -> _Way | None:
        if (earley_set, lookaround) not in self._ways:
            self._settle((earley_set, lookaround))
        return self._ways[earley_set, lookaround]

    def _settle(self, start: _Point) -> None:
        """Find the points that have no way yet, then run Dijkstra's algorithm back from those that have."""
        ways, rule_at = self._ways, self._analysis.productions.rule_at
        points, order = [start], count()
        sources: dict[_Point, list[tuple[_Point, int, int, PlanSteps]]] = {start: []}
        queue: list[tuple[int, int, int, _Point, PlanSteps, _Way]] = []

        def offer(point: _Point, item: int, length: int, steps: PlanSteps, rest: _Way) -> None:
            digest = hash((item, steps[-1][1].fingerprint if steps else 0, rest.digest))
            heapq.heappush(queue, (length + rest.length, digest, next(order), point, steps, rest))

        for point in points:
            if point[1] is FREE and point[0] is LOST:
                offer(point, 0, 0, (), _ARRIVED)
            for origin, items in point[0].items():
                for item in bits(items):
                    for after, (length, steps) in self._planner.rest(item, point[1]).items():
                        if origin is None or origin is UNKNOWN_ORIGIN:
                            if origin is None or after is FREE:
                                offer(point, item, length, steps, _ARRIVED)
                        elif length:  # The Earley set already holds whatever follows an empty rest.
                            target = self._recogniser.after(origin, rule_at[item]), after
                            if target not in ways:
                                if target not in sources:
                                    points.append(target)
                                sources.setdefault(target, []).append((point, item, length, steps))
                            elif known := ways[target]:
                                offer(point, item, length, steps, known)
        while queue:
            length, digest, _, point, steps, rest = heapq.heappop(queue)
            if point not in ways:
                way = ways[point] = _Way(length, digest, steps, rest)
                for source in sources[point]:
                    offer(*source, way)
        for point in points:
            ways[point] = ways.get(point)
