"""Answer a file of prompts, recording each row as it ends.

Invariant: whatever can be refused is refused before the results are touched, and if possible before the model is
loaded. A row's seed follows from its number, so an interruption changes no result.
"""

import json
import math
import os
import stat
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TextIO

import typer

from constrain.api.batch import Outcome, check_shared, progress_bar, row_seed, run_rows
from constrain.api.explain import contested
from constrain.api.generation import OutputError, forced_ending_error
from constrain.api.job import Job, prepare
from constrain.cli.fingerprints import Provenance, digest, model_digest
from constrain.cli.output import FAILED, described, model_code, printable, warn
from constrain.cli.prompts import PromptRow, read_prompts
from constrain.cli.results import Origin, Record, ResultsFile, make_record, open_results
from constrain.cli.task import Task
from constrain.constraints import JsonSchema
from constrain.errors import InvalidError
from constrain.limits import Limits

INTERRUPTED = 130
_FAILURES_SHOWN = 10


def answer_file(task: Task, source: str, target: str | None, field: str | None, batch_size: int) -> None:
    provenance = task.provenance()
    refuse_an_input(target, [sys.stdin if source == "-" else Path(source), *provenance.files])
    run = _Run(task, provenance, read_prompts(source, field), batch_size)
    if target is None or target == "-":
        _print_in_order(run)
    else:
        with open_results(target) as results:
            _write(run, results)
    run.report()


def report_tally(rows: int, tally: dict[str, int]) -> None:
    counts = ", ".join(f"{count} {kind}" for kind, count in tally.items() if count)
    typer.echo(f"{rows} row{'s' * (rows != 1)}: {counts}", err=True)
    if tally["failed"]:
        raise typer.Exit(FAILED)


class _Run:
    def __init__(self, task: Task, provenance: Provenance, rows: list[PromptRow], batch_size: int) -> None:
        self.task, self.rows, self._batch_size = task, rows, batch_size
        self.prompts = [digest([row.id, _prompt_contents(row)]) for row in rows]
        self.constraint = digest([*provenance.identity, *provenance.imports])
        self.constraint_without_imports = digest(provenance.identity)
        limits = {name: value for name, value in asdict(task.limits).items() if value != getattr(Limits(), name)}
        template = {"template_options": task.template_options} if task.template_options else {}
        self.options = digest([task.options | limits | template, task.decoding, task.seed, task.is_strict])
        self._tally: Counter[str] = Counter()

    def load(self) -> None:
        with model_code():
            self._model, decoder = self.task.load()
            self._options = {**self.task.options, "decoder": decoder, "limits": self.task.limits}
            check_shared(self._model, self.task.constraint, **self._options)
            self.model = model_digest(self._model)

    def records(self, indices: list[int]) -> Iterator[Record]:
        self._tally["answered before"] = done = len(self.rows) - len(indices)
        with redirect_stdout(sys.stderr), progress_bar(len(self.rows), done=done) as count:
            for index, outcome in run_rows(self._model, self._job, indices, min(self._batch_size, len(indices))):
                origin = Origin(self.prompts[index], self.constraint, self.model, self.options)
                record = make_record(index + 1, origin, self._fields(self.rows[index], outcome))
                yield record
                count(record.has_failed)

    def report(self) -> None:
        kinds = "answered before", "answered", "answered with a forced ending", "failed"
        report_tally(len(self.rows), {kind: self._tally[kind] for kind in kinds})

    def _job(self, index: int) -> Job:
        task, prompt = self.task, self.rows[index].prompt
        if isinstance(prompt, InvalidError):
            raise prompt
        seed = row_seed(task.seed, index)
        return prepare(self._model, task.constraint, prompt, seed=seed, **self._options)

    def _fields(self, row: PromptRow, outcome: Outcome) -> dict[str, str]:
        fields = {} if row.id is None else {"id": printable(row.id_text)}
        if not isinstance(outcome, Exception) and outcome.finish != "complete" and self.task.is_strict:
            outcome = forced_ending_error(outcome)
        if isinstance(outcome, Exception):
            message = described(outcome)
            self._tally["failed"] += 1
            if self._tally["failed"] <= _FAILURES_SHOWN:
                warn(message if outcome is row.prompt else f"{row.where}: {message}")
            text = {"text": _as_json(outcome.text)} if isinstance(outcome, OutputError) else {}
            return {**fields, "error": _as_json(message), **text}
        self._tally["answered" if outcome.finish == "complete" else "answered with a forced ending"] += 1
        return {
            **fields,
            "value": printable(outcome.text)
            if isinstance(self.task.constraint, JsonSchema)
            else _as_json(outcome.text),
            "finish": _as_json(outcome.finish),
            "tokens": _as_json(len(outcome.token_ids)),
            "logprob": _as_json(round(outcome.logprob, 4) if math.isfinite(outcome.logprob) else None),
            **({} if outcome.reasoning is None else {"reasoning": _as_json(outcome.reasoning)}),
            **({"interventions": _as_json([*map(asdict, outcome.interventions)])} if outcome.interventions else {}),
            **({} if outcome.removed_mass is None else {"contested": _as_json(contested(outcome))}),
        }


def _write(run: _Run, results: ResultsFile) -> None:
    results.check_prompts(run.prompts, [row.where for row in run.rows])
    results.check_same("constraint", {run.constraint, run.constraint_without_imports}, "schema, regex or grammar")
    if results.differs("constraint", {run.constraint}):
        warn("some rows do not record the files that the grammar imports, so a change in those would go unnoticed.")
    run.load()
    results.check_same("model", {run.model}, "model or --dtype")
    if results.differs("options", {run.options}):
        warn("some rows were answered with another decoder, seed or other options. Those rows are kept.")
    results.save()
    try:
        for record in run.records(_unanswered(len(run.rows), results.records.values())):
            results.add(record)
    except KeyboardInterrupt:
        left = len(_unanswered(len(run.rows), results.records.values()))
        typer.echo(f"Interrupted with {left} of {len(run.rows)} left. The same command continues.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    results.save()


def _print_in_order(run: _Run) -> None:
    run.load()
    early: dict[int, Record] = {}
    following, stdout = 1, sys.stdout
    for record in run.records(list(range(len(run.rows)))):
        early[record.row] = record
        while following in early:
            typer.echo(early.pop(following).line.decode(), file=stdout, nl=False)
            following += 1


def _unanswered(count: int, records: Iterable[Record]) -> list[int]:
    return sorted(set(range(count)) - {record.row - 1 for record in records if not record.has_failed})


def _prompt_contents(row: PromptRow) -> object:
    """The keys of a message are in no order."""
    return None if isinstance(row.prompt, InvalidError) else json.dumps(row.prompt, sort_keys=True)


def _as_json(value: object) -> str:
    return printable(json.dumps(value, ensure_ascii=False))


def refuse_an_input(target: str | None, inputs: Iterable[Path | TextIO], option: str = "--output") -> None:
    """By device and inode, so that neither a link nor a redirection hides that two names are one file."""
    is_printed = target is None or target == "-"
    output = _regular_file(sys.stdout if target is None or is_printed else Path(target))
    if output is not None and output in map(_regular_file, inputs):
        problem = (
            "standard output goes to one of the inputs" if is_printed else f"{target} is the input, or one of them"
        )
        raise InvalidError(option, problem, "Name another file")


def _regular_file(file: Path | TextIO) -> tuple[int, int] | None:
    try:
        status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
    except (OSError, ValueError, AttributeError):  # It is not there, or a stream that is closed.
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
