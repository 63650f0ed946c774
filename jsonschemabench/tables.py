"""Print the figures of a run as tables.

Invariant: no figure is cut or wrapped to fit the terminal, and no name from a file is read as markup or as a
control code.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from jsonschemabench.errors import printable
from jsonschemabench.results import Results
from jsonschemabench.summary import ALL, Figures, baseline_of, summarise

_SHARES = ("declared", "empirical", "compliance", "accuracy", "gain", "gain_low", "gain_high")


def print_report(results: Results, failures: int) -> None:
    """`failures` is how many of each engine's bad rows to list."""
    console = Console(markup=False, highlight=False, emoji=False, width=240)
    header = results.header
    settings = ", ".join(f"{name} {value}" for name, value in header.settings.items() if value not in (None, []))
    console.print(printable(f"{header.command}: {settings}"), soft_wrap=True)
    unit = "questions" if header.command == "quality" else "schemas"
    for engine, rows in results.by_engine().items():
        hardware = sorted({row.hardware for row in rows} - {""})
        facts = [f"{engine} {rows[0].engine_version}".strip(), f"{len(rows)} of {header.cases} {unit}", *hardware]
        if shortened := sum(row.prompt_shortened for row in rows):
            facts.append(f"{shortened} shortened in the prompt")
        console.print(printable(", ".join(facts)))
    if not results.rows:
        console.print("There are no rows yet.")
        return
    for title, table in _tables(results):
        console.print()
        console.print(printable(title), style="bold")
        console.print(table)
    for engine, rows in results.by_engine().items():
        for row in [row for row in rows if row.status not in ("pass", "valid", "right")][:failures]:
            detail = row.detail or f"texts {row.accepts_invalid or row.rejects_valid}"
            console.print(printable(f"{engine}: {row.status}: {row.split}/{row.name}: {detail}"), soft_wrap=True)


def _tables(results: Results) -> Iterator[tuple[str, Table]]:
    figures = summarise(results)
    counts = figures["counts"]
    if results.header.command == "quality":
        yield (
            f"Right answers, and the gain over {baseline_of(results.by_engine())} with its 95% interval",
            _by_split(counts),
        )
        return
    if results.header.command == "generate":
        yield "Coverage", _by_split(counts)
        yield "Median times, on the schemas that every engine wrote an output for", _by_split(figures["times"])
        return
    if results.header.command == "suite":
        for engine, keywords in counts.items():
            faulty = {(name,): row for name, row in keywords.items() if name != ALL and row["pass"] < row["schemas"]}
            title = f"{engine} passes {len(keywords) - 1 - len(faulty)} of {len(keywords) - 1} keywords in full"
            yield title, _table(["keyword"], faulty | {(ALL,): keywords[ALL]})
    yield "Schemas", _table(["engine"], {(engine,): splits[ALL] for engine, splits in counts.items()})
    if results.header.command == "masks":
        times, ratios = ({(name,): row for name, row in figures[kind].items()} for kind in ("times", "ratios"))
        yield "Microseconds, on the schemas that every engine passes", _table(["engine"], times)
        if ratios:
            yield "Ratios of times, on the schemas that both engines pass", _table(["engines"], ratios)


def _by_split(engines: Mapping[str, Mapping[str, Figures]]) -> Table:
    splits = [*sorted({split for figures in engines.values() for split in figures} - {ALL}), ALL]
    rows = {(split, name): figures[split] for split in splits for name, figures in engines.items() if split in figures}
    return _table(["split", "engine"], rows)


def _table(labels: list[str], rows: Mapping[Any, Figures]) -> Table:
    """The key of a row is a tuple, with a name for each label."""
    table = Table(*labels, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in next(iter(rows.values())):
        table.add_column("\n".join(name.rsplit("_", 1)).replace("_", " "), justify="right")
    for names, figures in rows.items():
        table.add_row(*map(printable, names), *(_cell(name, value) for name, value in figures.items()))
    return table


def _cell(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if name in _SHARES:
        return f"{value:.3f}"
    return f"{value:,.0f}" if isinstance(value, int) or value >= 99.95 else f"{value:#.3g}"
