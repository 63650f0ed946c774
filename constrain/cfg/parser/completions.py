"""A short ending from any context: the plans of its productions, joined down the stack.

Each context's way out is worked out once, from those of the contexts below it, and without recursion.
"""

from __future__ import annotations

import heapq
from itertools import count
from typing import NamedTuple

from constrain.cfg.analysis import Analysis
from constrain.cfg.indentation import Layout
from constrain.cfg.lexer.lexicon import Seam
from constrain.cfg.parser.earley import Context, Recogniser
from constrain.cfg.parser.plans import FREE, Planner, Steps
from constrain.cfg.productions import bits
from constrain.engine.protocol import Workspace
from constrain.errors import LimitError

_Point = tuple[Context, Seam]


class _Way(NamedTuple):
    length: int
    digest: int
    """Of all the steps to the end. It breaks ties in the same way whatever has been remembered."""
    steps: Steps
    rest: _Way | None


_ARRIVED = _Way(0, 0, (), None)


class Endings:
    def __init__(self, analysis: Analysis, planner: Planner, recogniser: Recogniser, workspace: Workspace) -> None:
        self._analysis, self._planner, self._recogniser = analysis, planner, recogniser
        self._ways: dict[_Point, _Way | None] = workspace.table()
        self._verdicts: dict[tuple[Seam, int], bool | None] = workspace.table()

    def verdict(self, seam: Seam, expected: int) -> bool | None:
        if (seam, expected) not in self._verdicts:
            self._verdicts[seam, expected] = self._planner.has_ending(seam, expected)
        return self._verdicts[seam, expected]

    def exists(self, context: Context, seam: Seam) -> bool:
        verdict = self.verdict(seam, context.outlook.expected)
        return self._way(context, seam) is not None if verdict is None else verdict

    def text(self, context: Context, seam: Seam, layout: Layout) -> bytes:
        """From a point that has an ending. After a line break, it starts with the blanks of the new line."""
        way = self._way(context, seam if self._analysis.lexicon.has_seams else FREE)
        assert way is not None, "a state has no ending"
        limit, indentation = self._analysis.limits.instance_length, self._analysis.indentation
        if way.length > limit:
            raise LimitError.exceeded("instance_length", limit, "the shortest ending of the grammar")
        pieces, columns, is_line_start = [], list(layout.columns), bool(seam.margin)
        while way is not None:
            for terminal, planned in way.steps:
                text, seam = self._planner.spell(seam, terminal, planned)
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

    def _way(self, context: Context, seam: Seam) -> _Way | None:
        if (context, seam) not in self._ways:
            self._settle((context, seam))
        return self._ways[context, seam]

    def _settle(self, start: _Point) -> None:
        """Find the points that have no way yet, then run Dijkstra's algorithm back from those that have."""
        ways, rule_at = self._ways, self._analysis.productions.rule_at
        points, order = [start], count()
        sources: dict[_Point, list[tuple[_Point, int, int, Steps]]] = {start: []}
        queue: list[tuple[int, int, int, _Point, Steps, _Way]] = []

        def offer(point: _Point, item: int, length: int, steps: Steps, rest: _Way) -> None:
            digest = hash((item, steps[-1][1].fingerprint if steps else 0, rest.digest))
            heapq.heappush(queue, (length + rest.length, digest, next(order), point, steps, rest))

        for point in points:
            for origin, items in point[0].items.items():
                for item in bits(items):
                    for after, (length, steps) in self._planner.rest(item, point[1]).items():
                        if origin is None:
                            offer(point, item, length, steps, _ARRIVED)
                        elif length:  # The context already holds whatever follows an empty rest.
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
            ways.setdefault(point, None)
