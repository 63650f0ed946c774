"""Score records against labels: precision, recall and F1 with intervals, the mistakes, and what a threshold buys."""

from __future__ import annotations

import base64
import io
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from constrain.extraction.comparing import Pair, pairs
from constrain.extraction.findings import Findings, field_name
from constrain.extraction.review import framed, shown_value

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAWS = 10_000
_THRESHOLDS_SHOWN = 0.0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95
_MISTAKES_SHOWN = 10


class Estimate(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f}-{self.high:.2f})"


class Scores(NamedTuple):
    """A figure is None if it would divide by zero."""

    precision: Estimate | None
    recall: Estimate | None
    f1: Estimate | None
    found: int
    labelled: int
    right: int


class Mistake(NamedTuple):
    row: int
    """Counted from 0."""

    pointer: str
    found: Any
    labelled: Any
    probability: float
    """Of what was found, or of the field's being absent."""


class Point(NamedTuple):
    """What is left of the values that were found, when those under the threshold are set aside."""

    threshold: float
    coverage: float
    precision: float
    recall: float


@dataclass(frozen=True)
class Evaluation:
    """Print it for a report. A row that failed counts as one in which nothing was found."""

    overall: Scores
    fields: dict[str, Scores]
    """By JSON Pointer, with `*` for the index of an item."""

    mistakes: list[Mistake] = field(repr=False)
    """The worst first: wrong values that the model was sure of, and then those that it missed."""

    curve: list[Point] = field(repr=False)
    """From the highest threshold down."""

    results: Sequence[Findings | Exception] = field(repr=False)

    @staticmethod
    def of(results: Sequence[Findings | Exception], labels: Sequence[Any]) -> Evaluation:
        compared: list[tuple[int, Pair, float]] = []
        for row, (result, label) in enumerate(zip(results, labels, strict=True)):
            known = {} if isinstance(result, Exception) else result.left_out | result.fields
            for pair in pairs(None if isinstance(result, Exception) else json.loads(result.json), label):
                chance = known[pair.pointer].probability if pair.pointer in known else 0.0
                compared.append((row, pair, chance))
        counts = {pair.field: np.zeros((len(labels), 3)) for _, pair, _ in compared}
        for row, pair, _ in compared:
            counts[pair.field][row] += pair.found is not None, pair.labelled is not None, pair.is_right
        overall = _scores(sum(counts.values(), np.zeros((len(labels), 3))))
        mistakes = [Mistake(row, *pair[1:], chance) for row, pair, chance in compared if not pair.is_right]
        mistakes.sort(key=lambda each: (each.found is None, -each.probability))
        marks = [(chance, pair.is_right) for _, pair, chance in compared if pair.found is not None]
        fields = {name: _scores(each) for name, each in counts.items()}
        return Evaluation(overall, fields, mistakes, _curve(marks, overall.labelled), results)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """Precision against coverage, with thresholds along the line. The suffix of `path` gives its format."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(6.4, 4), layout="constrained")
        axes = figure.subplots()
        axes.plot([each.coverage for each in self.curve], [each.precision for each in self.curve], color="#2a6f97")
        for index, (threshold, coverage, precision, _) in enumerate(self._landmarks()):
            axes.plot(coverage, precision, "o", color="#2a6f97")
            offset = 0, 8 if index % 2 else -16
            axes.annotate(f"{threshold:g}", (coverage, precision), offset, textcoords="offset points", ha="center")
        axes.set(xlim=(0, 1.04), ylim=(0, 1.08), title="What each threshold leaves")
        axes.set(xlabel="coverage: the share of values that are kept", ylabel="precision of those")
        axes.grid(alpha=0.3)
        if path is not None:
            figure.savefig(path)
        return figure

    def tables(self, places: Sequence[str] | None = None) -> dict[str, list[list[str]]]:
        """The report's tables by title, each with its header. `places` name the rows."""
        named = {**{field_name(at): scores for at, scores in self.fields.items()}, "all fields": self.overall}
        places = places or [str(row) for row in range(len(self.results))]
        failures = [
            [at, str(each)] for at, each in zip(places, self.results, strict=True) if isinstance(each, Exception)
        ]
        tables = {
            "Scores, with 95% intervals": [
                ["field", "precision", "recall", "F1", "found", "labelled"],
                *(
                    [name, *("-" if each is None else str(each) for each in scores[:5])]
                    for name, scores in named.items()
                ),
            ],
            "Thresholds": [list(Point._fields), *([f"{each:.2f}" for each in point] for point in self._landmarks())],
            f"The worst of {len(self.mistakes):,} mistakes": [
                ["row", "field", "found", "labelled", "probability"],
                *(
                    [
                        places[row],
                        field_name(at),
                        f"{shown_value(found):.60}",
                        f"{shown_value(label):.60}",
                        f"{chance:.2f}",
                    ]
                    for row, at, found, label, chance in self.mistakes[:_MISTAKES_SHOWN]
                ),
            ],
            f"Rows that failed: {len(failures):,}": [["row", "error"], *failures[:_MISTAKES_SHOWN]],
        }
        return {title: rows for title, rows in tables.items() if len(rows) > 1}

    def __str__(self) -> str:
        return tables_as_text(self.tables())

    def _repr_html_(self) -> str:
        parts = []
        for title, (header, *rows) in self.tables().items():
            lines = [
                "".join(f"<th>{each}" for each in header),
                *("".join(f"<td>{escape(each)}" for each in row) for row in rows),
            ]
            parts.append(f'<h2>{title}</h2><table style="table-layout: auto"><tr>{"<tr>".join(lines)}</table>')
        self.plot().savefig(image := io.BytesIO(), format="png")
        source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
        return framed(f'{"".join(parts)}<img alt="Precision against coverage" src="{source}">')

    def _landmarks(self) -> list[Point]:
        """Of thresholds that keep the same values, the lowest."""
        points: dict[float, Point] = {}
        for threshold in _THRESHOLDS_SHOWN:
            if kept := [point for point in self.curve if point.threshold >= threshold]:
                points.setdefault(kept[-1].coverage, kept[-1]._replace(threshold=threshold))
        return list(points.values())


def tables_as_text(tables: dict[str, list[list[str]]]) -> str:
    blocks = []
    for title, rows in tables.items():
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        blocks.append("\n".join([title, *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]))
    return "\n\n".join(blocks)


def _scores(counts: NDArray[np.float64]) -> Scores:
    """From each row's counts of values found, labelled and right, by a Bayesian bootstrap over rows.

    Half a right row and half a wrong one are added, so that ten out of ten is not certainty. Where a row has one
    value, that gives Jeffreys' interval.
    """
    kinds, rows = np.unique(counts, axis=0, return_counts=True)
    weights = np.random.default_rng(0).gamma([*rows, 0.5, 0.5], size=(_DRAWS, len(rows) + 2))
    draws = weights @ np.vstack([kinds, [1, 1, 1], [1, 1, 0]])
    totals = counts.sum(axis=0)

    def estimate(of_found: float, of_labelled: float) -> Estimate | None:
        shares = np.array([of_found, of_labelled, 0])
        if not totals @ shares:
            return None
        value = float(totals[2] / (totals @ shares))
        low, high = np.quantile(draws[:, 2] / (draws @ shares), [0.025, 0.975]).tolist()
        return Estimate(value, min(low, value), max(high, value))

    found, labelled, right = map(int, totals)
    return Scores(estimate(1, 0), estimate(0, 1), estimate(0.5, 0.5), found, labelled, right)


def _curve(marks: list[tuple[float, bool]], labelled: int) -> list[Point]:
    points, right = {}, 0
    for kept, (chance, is_right) in enumerate(sorted(marks, reverse=True), 1):
        right += is_right
        points[chance] = Point(chance, kept / len(marks), right / kept, right / max(labelled, 1))
    return list(points.values())
