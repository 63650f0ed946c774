"""The subcommands and their options."""

import json
import math
from dataclasses import asdict
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from jsonschemabench import data, results
from jsonschemabench.cases import Entry, Selection, digest
from jsonschemabench.engines import NAMES, UNCONSTRAINED
from jsonschemabench.errors import BenchError, printable, require
from jsonschemabench.quality.tasks import TASKS, questions
from jsonschemabench.replay import Replay
from jsonschemabench.runs import RESULTS_FOLDER, Run, engine_versions, set_up_generation
from jsonschemabench.summary import summarise
from jsonschemabench.tables import print_report
from jsonschemabench.tokens import BYTES, LLAMA3

app = typer.Typer(
    help="Measure the coverage, speed and quality of constrained decoding engines on JSON Schemas.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Dtype(StrEnum):
    float32 = "float32"
    bfloat16 = "bfloat16"
    float16 = "float16"
    auto = "auto"


def _positive(seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise typer.BadParameter("give a number of seconds above 0")
    return seconds


Source = Annotated[Path | None, Option("--data", help="The data set: a folder, or a tar or zip archive of one.")]
Trial = Annotated[bool, Option("--trial", help="Use a few bundled schemas instead of a data set.")]
Engines = Annotated[str, Option(help=f"Comma-separated: {', '.join(NAMES)}; with a model also {UNCONSTRAINED}.")]
Splits = Annotated[str, Option(help="Comma-separated, such as Github_easy,Snowplow.", show_default="all")]
PerSplit = Annotated[int | None, Option(min=1, help="At most this many schemas of each split.")]
Sample = Annotated[int | None, Option(min=1, help="At most this many schemas in all.")]
Seed = Annotated[int, Option(help="Decides which schemas are drawn, and their order.")]
Seconds = Annotated[float, Option(callback=_positive, help="The time limit for one schema.")]
Memory = Annotated[int, Option(min=1, help="The memory that one schema may add to its process, in MB.")]
Output = Annotated[
    Path | None,
    Option("--output", "-o", help="The results file, resumed if it exists.", show_default=f"in {RESULTS_FOLDER}/"),
]
Failures = Annotated[int, Option(min=0, help="List this many bad rows of each engine.")]
Model = Annotated[str, Option(help="A causal model: a hub id or a folder.")]
Device = Annotated[str, Option(help="A torch device; auto is CUDA if there is one.")]
Precision = Annotated[Dtype, Option(help="auto is the checkpoint's own.")]
MaxTokens = Annotated[int, Option(min=1, help="The budget of an output, without EOS.")]

_DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FOR_GENERATING = "torch", "transformers", "jinja2", "jsonschema", "fqdn", "rfc3339_validator", "rfc3986_validator"
_SPARE_TOKENS = 64


@app.command()
def generate(
    model: Model = _DEFAULT_MODEL,
    source: Source = None,
    trial: Trial = False,
    engines: Engines = "constrain",
    splits: Splits = "",
    per_split: PerSplit = None,
    sample: Sample = None,
    seed: Seed = 0,
    device: Device = "auto",
    dtype: Precision = Dtype.float32,
    max_tokens: MaxTokens = 512,
    max_prompt_tokens: Annotated[
        int | None, Option(min=1, help="A schema is shortened in the prompt to fit.", show_default="the context")
    ] = None,
    seconds: Seconds = 120,
    memory_mb: Memory = 8192,
    output: Output = None,
    failures: Failures = 0,
) -> None:
    """Generate with a model and judge the outputs: JSONSchemaBench. The data comes from Hugging Face by default."""
    require("generate", _FOR_GENERATING)
    versions = engine_versions(_listed(engines), generating=True)
    selection = Selection(_listed(splits), per_split, sample, seed)
    cases = selection.choose(_trial(trial, source) or data.schemas(source))
    options: dict[str, Any] = {
        "model": model,
        "device": device,
        "dtype": dtype.value,
        "max_tokens": max_tokens,
        "max_prompt_tokens": max_prompt_tokens,
    }
    set_up = partial(set_up_generation, **options)
    _finish(
        Run("generate", versions, cases, set_up, options | _settings(selection), seconds, memory_mb), output, failures
    )


@app.command()
def quality(
    model: Model = _DEFAULT_MODEL,
    source: Source = None,
    engines: Engines = f"{UNCONSTRAINED},constrain",
    tasks: Annotated[str, Option(help=f"Comma-separated: {', '.join(TASKS)}.", show_default="all in the data")] = "",
    per_task: Annotated[int | None, Option(min=1, help="At most this many questions of each task.")] = None,
    seed: Annotated[int, Option(help="Decides which questions are drawn, and their order.")] = 0,
    device: Device = "auto",
    dtype: Precision = Dtype.float32,
    max_tokens: MaxTokens = 512,
    seconds: Seconds = 300,
    memory_mb: Memory = 8192,
    output: Output = None,
    failures: Failures = 0,
) -> None:
    """Put questions to a model, free and under each engine, and mark the answers. Last Letters needs no data."""
    require("quality", _FOR_GENERATING)
    versions = engine_versions(_listed(engines), generating=True)
    selection = Selection(_listed(tasks), per_task, None, seed)
    cases = selection.choose(questions(source))
    options: dict[str, Any] = {"model": model, "device": device, "dtype": dtype.value, "max_tokens": max_tokens}
    set_up = partial(set_up_generation, **options, max_prompt_tokens=None)
    _finish(
        Run("quality", versions, cases, set_up, options | _settings(selection), seconds, memory_mb), output, failures
    )


@app.command()
def masks(
    source: Source = None,
    trial: Trial = False,
    engines: Engines = "constrain",
    splits: Splits = "",
    per_split: PerSplit = None,
    sample: Sample = None,
    seed: Seed = 0,
    tokenizer: Annotated[str, Option(help=f"{LLAMA3}, {BYTES}, a hub id or a folder.")] = LLAMA3,
    seconds: Seconds = 10,
    memory_mb: Memory = 4096,
    output: Output = None,
    failures: Failures = 0,
    serving: Annotated[
        bool, Option("--serving", help="As a host runs them: set to generate, on valid instances, under a budget.")
    ] = False,
) -> None:
    """Feed valid and invalid instances through the masks, and time each mask: MaskBench. It needs no model."""
    versions = engine_versions(_listed(engines))
    selection = Selection(_listed(splits), per_split, sample, seed)
    cases = selection.choose(_trial(trial, source) or data.maskbench(source))
    settings, options = {"tokenizer": tokenizer} | _settings(selection), dict[str, Any]()
    if serving:
        settings["spare_tokens"], options = _SPARE_TOKENS, {"spare_tokens": _SPARE_TOKENS, "generating": True}
    set_up = partial(Replay, tokenizer=tokenizer, **options)
    _finish(Run("masks", versions, cases, set_up, settings, seconds, memory_mb), output, failures)


@app.command()
def suite(
    source: Annotated[Path, Option("--data", help="A clone or archive of json-schema-org/JSON-Schema-Test-Suite.")],
    engines: Engines = "constrain",
    drafts: Annotated[str, Option(help=f"Comma-separated: {', '.join(data.DRAFTS)}.", show_default="all present")] = "",
    keywords: Annotated[str, Option(help="Comma-separated, such as oneOf,ref.", show_default="all")] = "",
    seconds: Seconds = 10,
    memory_mb: Memory = 4096,
    output: Output = None,
    failures: Failures = 0,
) -> None:
    """Feed the official JSON Schema Test Suite through the masks, byte by byte, and count faults by keyword."""
    versions = engine_versions(_listed(engines))
    entries, remotes = data.suite(source, [draft.removeprefix("draft") for draft in _listed(drafts)])
    cases = Selection(_listed(keywords)).choose(entries)
    set_up = partial(Replay, tokenizer=BYTES, formats=False, resources=remotes)
    settings = {
        "drafts": [draft for draft in data.DRAFTS if any(case.draft == draft for case in cases)],
        "keywords": sorted(_listed(keywords)),
        "remotes": digest(remotes),
    }
    _finish(Run("suite", versions, cases, set_up, settings, seconds, memory_mb), output, failures)


@app.command()
def report(
    file: Annotated[Path, typer.Argument(help="A results file, finished or not.")],
    engines: Annotated[str, Option(help="Only these, with ratios for the first.", show_default="all in the file")] = "",
    plots: Annotated[Path | None, Option(help="Draw the plots into this folder.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures, by split, as JSON.")] = False,
    failures: Failures = 0,
) -> None:
    """Print the tables of a results file."""
    found = results.read(file)
    if names := _listed(engines.lower()):
        runs = found.by_engine()
        if missing := [name for name in names if name not in runs]:
            raise BenchError(file, f"it has no rows of {missing[0]}", f"Use any of {', '.join(runs)}")
        found.rows = [row for name in names for row in runs[name]]
    if as_json:
        typer.echo(json.dumps(found.header.model_dump() | summarise(found), indent=2))
    else:
        print_report(found, failures)
    if plots is not None:
        _plot(found, plots, file.stem)


def _finish(run: Run, output: Path | None, failures: int) -> None:
    output = output or run.default_output
    found = run.complete(output)
    print_report(found, failures)
    _plot(found, output.parent, output.stem)


def _plot(found: results.Results, folder: Path, stem: str) -> None:
    from jsonschemabench.plots import save_plots  # matplotlib is slow to import.

    for path in save_plots(found, folder, stem):
        typer.echo(printable(f"Drew {path}"), err=True)


def _trial(trial: bool, source: Path | None) -> list[Entry]:
    if trial and source is not None:
        raise BenchError("--trial", "it takes the place of --data", "Pass one of the two")
    return data.trial() if trial else []


def _settings(selection: Selection) -> dict[str, Any]:
    return asdict(selection) | {"splits": sorted(selection.splits)}


def _listed(names: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names.replace(",", " ").split()))
