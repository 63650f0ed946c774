"""Extract from each row of a table, and write the table again with the records beside the texts.

A table cannot be added to a row at a time, so each result goes to a results file beside it, from which the table is
made. The two are continued together, and deleting the table starts again.

Invariant: a table is replaced only if the results file can give all that it holds.
"""

import json
from pathlib import Path
from typing import Any, TypeAlias

import typer

from constrain.cli.batch import INTERRUPTED, report_tally
from constrain.cli.extraction_work import Work
from constrain.cli.fingerprints import digest, model_digest
from constrain.cli.output import described, printable
from constrain.cli.results import Origin, Record, ResultsFile, make_record, open_results
from constrain.cli.saving import replace_file
from constrain.cli.tables.reading import read_table
from constrain.cli.tables.table import Table, format_of
from constrain.cli.tables.writing import rendered
from constrain.errors import InvalidError
from constrain.extraction import tables
from constrain.extraction.findings import Findings, fields_as_json, fields_from_json

Outcome: TypeAlias = Findings | Exception
_SUFFIX = ".results.jsonl"
_PENDING = RuntimeError("not extracted yet")
_ELSEWHERE = "Name another --output, or delete this one to start again"


def extract_file(work: Work, source: str, target: str | None) -> None:
    work.check_outputs(source, {"--output": target})
    kind = None if target is None else format_of(target, "--output")
    table = read_table(source, "--input", work.column, work.encoding)
    run = _Run(work, table, kind or ("jsonl" if table.format == "parquet" else table.format))
    if target is None:
        work.load()
        run.outcomes = list(work.outcomes(run.texts))
        before = 0
        typer.echo("\n".join(map(_harmless, run.rendered().decode("utf-8-sig").split("\n"))), nl=False)
    else:
        with open_results(target + _SUFFIX) as results:
            before = run.continue_file(target, results)
    work.write_review(table.name, [(where, each) for (where, _), each in zip(run.texts, run.outcomes, strict=True)])
    failed = sum(isinstance(each, Exception) for each in run.outcomes)
    tally = {"extracted before": before, "extracted": len(run.texts) - before - failed, "failed": failed}
    report_tally(len(run.texts), tally)


class _Run:
    def __init__(self, work: Work, table: Table, kind: str) -> None:
        self._work, self._table, self._kind = work, table, kind
        column = table.index_of(work.column) or 0
        self.texts: list[tuple[str, Any]] = [(row.where, row.fault or row.cells[column]) for row in table.rows]
        self.outcomes: list[Outcome] = [_PENDING] * len(self.texts)

    def rendered(self) -> bytes:
        return rendered(self._table, tables.table(tables.columns_of(self._work.shape), self.outcomes), self._kind)

    def continue_file(self, target: str, results: ResultsFile) -> int:
        """Gives the number of rows that had been extracted before."""
        work, texts = self._work, [digest(text) for _, text in self.texts]
        schema = digest(work.provenance.identity)
        options = digest([work.options | {"limits": None}, work.loading["template_options"]])
        if not Path(target).exists():
            results.records.clear()
        elif not results.exists():
            raise InvalidError(target, "it exists, and this command did not write it", _ELSEWHERE)
        results.check_prompts(texts, [where for where, _ in self.texts])
        _check_same(target, results, "constraint", schema, "another schema")
        _check_same(target, results, "options", options, "other examples or options")
        for row, record in results.records.items():
            self.outcomes[row - 1] = _outcome(record, self.texts[row - 1][1], results)
        self._check_unedited(target)
        work.load()
        _check_same(target, results, "model", model := model_digest(work.extractor.model), "another model or --dtype")

        waiting = [index for index, each in enumerate(self.outcomes) if isinstance(each, Exception)]
        results.save()
        replace_file(target, self.rendered())
        written = Path(target).read_bytes()
        try:
            outcomes = work.outcomes([self.texts[index] for index in waiting], len(texts) - len(waiting))
            for index, outcome in zip(waiting, outcomes, strict=True):
                results.add(
                    record := make_record(index + 1, Origin(texts[index], schema, model, options), _members(outcome))
                )
                self.outcomes[index] = _outcome(record, self.texts[index][1], results)
            results.save()
        except KeyboardInterrupt:
            left = sum(isinstance(each, Exception) for each in self.outcomes)
            typer.echo(f"Interrupted with {left} of {len(texts)} left. The same command continues.", err=True)
            raise typer.Exit(INTERRUPTED) from None
        finally:
            if Path(target).exists() and Path(target).read_bytes() != written:
                self._check_unedited(target)
            replace_file(target, self.rendered())
        return len(texts) - len(waiting)

    def _check_unedited(self, target: str) -> None:
        """People correct a table by hand. A row that failed or was still to do has nothing to lose."""
        if not Path(target).exists() or (expected := self.rendered()).startswith(Path(target).read_bytes()):
            return
        found = read_table(target, "--output", self._work.column)
        ours = read_table(target, "--output", self._work.column, data=expected)
        for at, row in enumerate(found.rows):
            cells = dict(zip(found.columns, map(repr, row.cells), strict=True))
            given = dict(zip(ours.columns, map(repr, ours.rows[at].cells), strict=True)) if at < len(ours.rows) else {}
            is_empty = (
                found.columns[-1] == ours.columns[-1] and row.cells[-1] and not any(row.cells[self._added(found)])
            )
            if not is_empty and not cells.items() <= given.items():
                raise InvalidError(row.where, "it has been changed since it was written, or the input has", _ELSEWHERE)

    def _added(self, found: Table) -> slice:
        """The columns that were added, but the last, which has the error."""
        return slice(len(found.columns) - len(tables.headings(tables.columns_of(self._work.shape))), -1)


def _check_same(target: str, results: ResultsFile, part: str, wanted: str, what: str) -> None:
    if results.differs(part, {wanted}):
        raise InvalidError(target, f"it was begun with {what}", _ELSEWHERE)


def _members(outcome: Outcome) -> dict[str, str]:
    if isinstance(outcome, Exception):
        members = {"error": json.dumps(described(outcome), ensure_ascii=False)}
    else:
        members = {"value": outcome.json, "fields": fields_as_json(outcome.fields)}
        members["left_out"] = fields_as_json(outcome.left_out)
    return {name: printable(text) for name, text in members.items()}


def _outcome(record: Record, text: Any, results: ResultsFile) -> Outcome:
    members = json.loads(record.line)
    if record.has_failed:
        return RuntimeError(members["error"])
    try:
        fields, left_out = fields_from_json(members["fields"]), fields_from_json(members["left_out"])
    except (KeyError, ValueError):
        remedy = "Delete that line, and its row will be extracted anew"
        raise InvalidError(f"{results.name}, row {record.row}", "this is not a whole extraction", remedy) from None
    return Findings(fields=fields, left_out=left_out, text=text, json=json.dumps(members["value"]))


def _harmless(line: str) -> str:
    return "\t".join(map(printable, line.removesuffix("\r").split("\t")))
