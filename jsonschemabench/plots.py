"""Draw a run's latency distributions and its coverage."""

from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter, PercentFormatter

from jsonschemabench.errors import BenchError, printable
from jsonschemabench.results import Results
from jsonschemabench.summary import ALL, Figures, comparable, samples, summarise

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
_COLOURS = {
    "constrain": "#0072B2",
    "llguidance": "#E69F00",
    "xgrammar": "#009E73",
    "xgrammar-eager": "#56B4E9",
    "outlines": "#CC79A7",
    "glrmask": "#D55E00",
}
_OTHER_COLOUR = "#777777"
_TITLES = {"generate": "Valid outputs (hatched: ending forced; pale: compiled only)", "quality": "Right answers"}
_PANELS = {
    "masks": {"mask": "Time per mask", "first_mask": "Time to first mask"},
    "generate": {"compile": "Compile time", "first_token": "Time to first token", "per_token": "Time per token"},
}


def save_plots(results: Results, folder: Path, stem: str) -> list[Path]:
    """There is no latency plot for the test suite, or without a schema to compare on."""
    saved = []
    for name, draw in ("latency", _latency), ("coverage", _coverage):
        if results.rows and (figure := draw(results)):
            saved.append(folder / f"{stem}-{name}.png")
            try:
                folder.mkdir(parents=True, exist_ok=True)
                figure.savefig(saved[-1], dpi=110)
            except OSError as error:
                remedy = "Draw the plots elsewhere with: jsonschemabench report FILE --plots FOLDER"
                raise BenchError(saved[-1], f"it cannot be written ({error.strerror})", remedy) from None
    return saved


def _latency(results: Results) -> Figure | None:
    """The share that is slower than each time, on logarithmic axes: means are made by the tail."""
    runs, panels = comparable(results.by_engine()), _PANELS.get(results.header.command)
    if not panels or not (schemas := len(next(iter(runs.values())))):
        return None
    times = {engine: samples(rows) for engine, rows in runs.items()}
    figure = Figure((9.5, 3.8), layout="constrained")
    for axes, (kind, title) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for engine in runs:
            values = np.sort([value for value in times[engine][kind] if value > 0])
            if len(values) and not (kind == "compile" and engine == "none"):
                as_slow = 1 - np.arange(len(values)) / len(values)
                axes.plot(
                    values, as_slow, drawstyle="steps-pre", **_style(engine), marker="o" if len(values) == 1 else ""
                )
        axes.set(title=title, xscale="log", yscale="log" if results.header.command == "masks" else "linear")
        low, high = axes.get_xlim()
        if high < 30 * low:  # Too narrow for logarithmic ticks.
            axes.set_xscale("linear")
            axes.locator_params(axis="x", nbins=4)
        axes.xaxis.set_major_formatter(EngFormatter("s"))
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        for axis in axes.xaxis, axes.yaxis:
            axis.set_minor_formatter(NullFormatter())
        _tidy(axes, "both")
    figure.axes[0].set_ylabel("share that takes at least this long")
    figure.suptitle(f"Latency on the {schemas:,} schemas that all engines have in common (further left is faster)")
    _add_legend(figure, figure.axes[-1])
    return figure


def _coverage(results: Results) -> Figure:
    counts = summarise(results)["counts"]
    splits = [*sorted({row.split for row in results.rows}), ALL]
    figure = Figure((8, 1.5 + len(splits) * (0.1 + 0.09 * len(counts))), layout="constrained")
    axes, thickness = figure.subplots(), 0.8 / len(counts)
    is_generate = results.header.command == "generate"
    for number, (engine, by_split) in enumerate(counts.items()):
        places = [place + (number + 0.5) * thickness - 0.4 for place, split in enumerate(splits) if split in by_split]
        rows = [by_split[split] for split in splits if split in by_split]
        if is_generate:
            forced = [min(row["forced"] / row["schemas"], row["empirical"]) for row in rows]
            own = np.subtract([row["empirical"] for row in rows], forced)
            colour = _style(engine)["color"]
            axes.barh(places, [row["declared"] for row in rows], thickness, color=colour, alpha=0.2)
            axes.barh(places, own, thickness, **_style(engine))
            axes.barh(places, forced, thickness, left=own, color=colour, hatch="////", edgecolor="white", linewidth=0)
        else:
            shares = [row["accuracy"] if "accuracy" in row else row["pass"] / row["schemas"] for row in rows]
            axes.barh(places, shares, thickness, **_style(engine))
    axes.set_yticks(range(len(splits)), list(map(printable, splits)), parse_math=False)
    title = _TITLES.get(results.header.command, "Schemas with every text right")
    axes.set(title=title, xlim=(0, 1), ylim=(len(splits) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _tidy(axes, "x")
    _add_legend(figure, axes)
    return figure


def _style(engine: str) -> Figures:
    return {"color": _COLOURS.get(engine, _OTHER_COLOUR), "label": engine}


def _tidy(axes: Axes, grid: Literal["x", "both"]) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis=grid, alpha=0.3)
    axes.set_axisbelow(True)


def _add_legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
