"""Extract from the rows of a labelled table, and print how right the records are."""

import io
import json
from pathlib import PurePath
from typing import Any

import typer

from constrain.cli.extraction_work import Work
from constrain.cli.output import FAILED, printable, say, warn
from constrain.cli.saving import replace_file
from constrain.errors import InvalidError
from constrain.extraction.evaluation import Estimate, Evaluation, Scores, tables_as_text

_PICTURES = "png", "svg", "pdf"


def evaluate_file(work: Work, source: str, plot: str | None, as_json: bool) -> None:
    work.check_outputs(source, {"--plot": plot})
    if plot is not None and (picture := PurePath(plot).suffix.lower()[1:]) not in _PICTURES:
        raise InvalidError("--plot", f"the format of {plot} is not known", "Use a name that ends in .png, .svg or .pdf")
    labelled = work.labelled(source, "--input", work.encoding)
    shown = {text for text, _ in work.options["examples"]}
    if repeated := sum(isinstance(text, str) and text in shown for _, text, _ in labelled):
        warn(f"{repeated} of the texts are among the examples, so the scores are too high.")
    work.load()
    places, results = [at for at, _, _ in labelled], list(work.outcomes([(at, text) for at, text, _ in labelled]))
    evaluation = Evaluation.of(results, [value for _, _, value in labelled])
    if as_json:
        say(json.dumps(_figures(evaluation, places), ensure_ascii=False))
    else:
        tables = evaluation.tables([place.rpartition(", ")[2] for place in places])
        typer.echo(tables_as_text({title: [[*map(printable, row)] for row in rows] for title, rows in tables.items()}))
    if plot is not None:
        evaluation.plot().savefig(file := io.BytesIO(), format=picture)
        replace_file(plot, file.getvalue())
    work.write_review(source, list(zip(places, results, strict=True)))
    if any(isinstance(each, Exception) for each in results):
        raise typer.Exit(FAILED)


def _figures(evaluation: Evaluation, places: list[str]) -> dict[str, Any]:
    def plain(scores: Scores) -> dict[str, Any]:
        return {name: each._asdict() if isinstance(each, Estimate) else each for name, each in scores._asdict().items()}

    return {
        "overall": plain(evaluation.overall),
        "fields": {name: plain(scores) for name, scores in evaluation.fields.items()},
        "curve": [point._asdict() for point in evaluation.curve],
        "mistakes": [each._asdict() | {"row": places[each.row]} for each in evaluation.mistakes],
        "failed": [at for at, each in zip(places, evaluation.results, strict=True) if isinstance(each, Exception)],
    }
