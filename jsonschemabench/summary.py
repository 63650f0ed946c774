"""Turn rows into figures.

Invariant: times are compared only over schemas that all of the compared engines got right, so an engine
cannot gain by refusing the hard ones.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from jsonschemabench.engines import UNCONSTRAINED
from jsonschemabench.results import Result, Results
from jsonschemabench.worker import FAILURES

Figures: TypeAlias = dict[str, Any]
Runs: TypeAlias = dict[str, list[Result]]

ALL = "all"
MASK_STATUSES = ("pass", "refused", "rejects_valid", "accepts_invalid", *FAILURES)


def summarise(results: Results) -> Figures:
    runs, command = results.by_engine(), results.header.command
    if command == "quality":
        baseline = {row.key: row for row in runs.get(baseline_of(runs), ())}
        return {"counts": {engine: _by_split(rows, partial(_accuracy, baseline)) for engine, rows in runs.items()}}
    count = {"generate": _coverage, "masks": _statuses, "suite": _faults}[command]
    figures: Figures = {"counts": {engine: _by_split(rows, count) for engine, rows in runs.items()}}
    if command == "generate":
        figures["times"] = {engine: _by_split(rows, _medians) for engine, rows in comparable(runs).items()}
    elif command == "masks":
        figures["times"] = {engine: _percentiles(rows) for engine, rows in comparable(runs).items()}
        first, *peers = list(runs) or [""]
        figures["ratios"] = {f"{first} / {peer}": _ratios(runs[first], runs[peer]) for peer in peers}
    return figures


def baseline_of(runs: Runs) -> str:
    """The engine that the others' answers are compared with."""
    return UNCONSTRAINED if UNCONSTRAINED in runs else next(iter(runs), "")


def comparable(runs: Runs) -> Runs:
    """Each engine's rows for the schemas that all passed or, in `generate`, that all wrote an output for."""
    timed = [
        {row.key for row in rows if row.total_s is not None or (row.status == "pass" and row.first_ns is not None)}
        for rows in runs.values()
    ]
    shared = set.intersection(*timed) if timed else set()
    return {engine: [row for row in rows if row.key in shared] for engine, rows in runs.items()}


def samples(rows: Sequence[Result]) -> dict[str, list[float]]:
    """Each kind of time that the rows hold, in seconds."""
    return {
        "mask": [time / 1e9 for row in rows for time in row.mask_ns],
        "first_mask": [row.first_ns / 1e9 for row in rows if row.first_ns is not None],
        "compile": [row.compile_s for row in rows if row.compile_s is not None],
        "first_token": [row.first_token_s for row in rows if row.first_token_s is not None],
        # The first token is not in this span, and EOS is.
        "per_token": [
            (row.total_s - row.first_token_s) / row.tokens
            for row in rows
            if row.total_s is not None and row.first_token_s is not None and row.tokens
        ],
        "total": [row.total_s for row in rows if row.total_s is not None],
    }


def _by_split(rows: Sequence[Result], measure: Callable[[Sequence[Result]], Figures]) -> dict[str, Figures]:
    splits = sorted({row.split for row in rows})
    return {split: measure([row for row in rows if row.split == split]) for split in splits} | {ALL: measure(rows)}


def _coverage(rows: Sequence[Result]) -> Figures:
    statuses, endings = Counter(row.status for row in rows), Counter(row.ending for row in rows)
    declared = sum(row.compile_s is not None for row in rows)
    return {
        "schemas": len(rows),
        "declared": declared / len(rows),
        "empirical": statuses["valid"] / len(rows),
        "compliance": statuses["valid"] / declared if declared else None,
        "looped": sum(row.loops > 0 for row in rows),
        "forced": endings["forced"],
        "cut": endings["cut"],
        "unjudged": statuses["unjudged"],
        "failed": _failed(rows),
    }


def _accuracy(baseline: dict[tuple[str, str], Result], rows: Sequence[Result]) -> Figures:
    """The gain is over the questions that both have, with Agresti and Min's 95% interval for paired shares."""
    pairs = [(row, baseline[row.key]) for row in rows if baseline.get(row.key, row) is not row]
    changes = Counter((row.status == "right") - (other.status == "right") for row, other in pairs)
    net, padded = changes[1] - changes[-1], len(pairs) + 2
    margin = 1.96 * math.sqrt(changes[1] + changes[-1] + 1 - net**2 / padded) / padded
    right, endings = [row for row in rows if row.status == "right"], Counter(row.ending for row in rows)
    return {
        "questions": len(rows),
        "accuracy": len(right) / len(rows),
        "gain": net / len(pairs) if pairs else None,
        "gain_low": max(-1.0, net / padded - margin) if pairs else None,
        "gain_high": min(1.0, net / padded + margin) if pairs else None,
        "same_text": sum(row.text is not None and row.text == other.text for row, other in pairs) if pairs else None,
        "unreadable": sum(row.status == "invalid" for row in rows),
        "forced": endings["forced"] + endings["closed"],
        "forced_right": sum(row.ending in ("forced", "closed") for row in right),
        "cut": endings["cut"],
        "failed": _failed(rows) + sum(row.status == "refused" for row in rows),
    }


def _statuses(rows: Sequence[Result]) -> Figures:
    counts = Counter[str](row.status for row in rows)
    peak = max(row.peak_mb for row in rows)
    return {"schemas": len(rows), **{status: counts[status] for status in MASK_STATUSES}, "peak_mb": peak}


def _faults(rows: Sequence[Result]) -> Figures:
    """A schema can be both over- and under-constrained."""
    return {
        "schemas": len(rows),
        "pass": sum(row.status == "pass" for row in rows),
        "refused": sum(row.status == "refused" for row in rows),
        "over_constrained": sum(bool(row.rejects_valid) for row in rows),
        "under_constrained": sum(bool(row.accepts_invalid) for row in rows),
        "failed": _failed(rows),
    }


def _failed(rows: Sequence[Result]) -> int:
    return sum(row.status in FAILURES for row in rows)


def _medians(rows: Sequence[Result]) -> Figures:
    times = samples(rows)
    kinds = ("compile", "first_token", "per_token", "total")
    medians = {f"{kind}_ms": _percentile(times[kind], 50, 1e3) for kind in kinds}
    calls, tokens = sum(row.model_calls for row in rows), sum(row.tokens for row in rows)
    return {"schemas": len(rows), **medians, "tokens_per_call": tokens / calls if calls else None}


def _percentiles(rows: Sequence[Result]) -> Figures:
    """In microseconds. `total` is the mean over schemas of the first mask and all others together."""
    times = samples(rows)
    figures: Figures = {"schemas": len(rows)}
    for label, values, points in (
        ("mask", times["mask"], (50, 90, 99, 99.9)),
        ("first", times["first_mask"], (50, 90, 99)),
    ):
        figures[f"{label}_mean"] = 1e6 * sum(values) / len(values) if values else None
        figures |= {f"{label}_p{point}": _percentile(values, point, 1e6) for point in points}
    figures["total"] = 1e6 * (sum(times["mask"]) + sum(times["first_mask"])) / len(rows) if rows else None
    return figures


def _ratios(first: list[Result], peer: list[Result]) -> Figures:
    ours, theirs = map(_percentiles, comparable({"first": first, "peer": peer}).values())
    ratios = {name: ours[name] / time if time and ours[name] is not None else None for name, time in theirs.items()}
    return ratios | {"schemas": ours["schemas"]}


def _percentile(values: list[float], point: float, scale: float) -> float | None:
    return scale * float(np.percentile(values, point)) if values else None
