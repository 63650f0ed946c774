"""What `constrain extract` and `constrain evaluate` share: the model, the options, and the page for review."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from constrain.api.batch import progress_bar
from constrain.cli.batch import refuse_an_input
from constrain.cli.fingerprints import schema_provenance
from constrain.cli.inputs import resource_files
from constrain.cli.output import described, model_code, say, warn
from constrain.cli.prompts import read_prompt
from constrain.cli.saving import replace_file
from constrain.cli.tables.labels import read_labelled
from constrain.cli.task import load_model
from constrain.constraints import JsonSchema
from constrain.errors import ConstraintError, InvalidError
from constrain.extraction import review
from constrain.extraction.document import Conventions
from constrain.extraction.examples import checked_source
from constrain.extraction.extract import ExtractOptions, extractor_of
from constrain.extraction.extractor import Extracted
from constrain.extraction.findings import field_name
from constrain.extraction.shape import shape_of

_FAILURES_SHOWN = 10
_MISSING = "NaN", "nan", "#N/A", "<NA>", "NA", "NULL"
"""How spreadsheets and data frames write a cell that has no value."""


class Work:
    def __init__(
        self,
        schema: JsonSchema,
        resources: list[str] | None,
        model: str,
        loading: dict[str, Any],
        options: ExtractOptions,
        *,
        examples: str | None,
        column: str,
        encoding: str | None,
        batch_size: int,
        review: str | None,
    ) -> None:
        self.schema, self.shape, self.column, self.encoding = schema, shape_of(schema), column, encoding
        self._model, self.loading, self._batch_size, self.review = model, loading, batch_size, review
        self.provenance = schema_provenance(schema, [path for _, path in resource_files(resources)])
        self._inputs = [*self.provenance.files, *([Path(examples)] if examples else [])]
        self._conventions = Conventions.of(options["locale"], options["today"])
        shown = [] if examples is None else self.labelled(examples, "--examples", None)
        self.options: ExtractOptions = {
            **options,
            "examples": [(checked_source(text, at), value) for at, text, value in shown],
        }
        if review is not None and Path(review).suffix.lower() not in (".html", ".htm"):
            raise InvalidError("--review", f"{review} is not the name of a page", "Use one that ends in .html")

    def labelled(self, file: str, option: str, encoding: str | None) -> list[tuple[str, Any, Any]]:
        return read_labelled(file, option, self.column, encoding, self.schema, self._conventions)

    def check_outputs(self, source: str | None, outputs: dict[str, str | None]) -> None:
        """They are written last, so what would stop that is found first."""
        inputs = [*self._inputs, *([] if source is None else [sys.stdin if source == "-" else Path(source)])]
        refuse_an_input(None, inputs)
        for option, name in {**outputs, "--review": self.review}.items():
            if name is not None:
                refuse_an_input(name, inputs, option)
                if Path(name).is_dir() or not os.access(Path(os.path.realpath(name)).parent, os.W_OK):
                    raise InvalidError(option, f"{name} cannot be written", "Name a file in a folder that exists")

    def load(self) -> None:
        with model_code():
            self.extractor = extractor_of(load_model("--model", self._model, **self.loading), self.schema, self.options)

    def outcomes(self, rows: Sequence[tuple[str, Any]], done: int = 0) -> Iterator[Extracted]:
        """A row's text may be the error that reading it gave."""
        texts = [(at, None if isinstance(text, str) and text.strip() in _MISSING else text) for at, text in rows]
        failures = 0
        with redirect_stdout(sys.stderr), progress_bar(done + len(rows), done=done) as count:
            for (where, text), outcome in zip(rows, self.extractor.outcomes(texts, self._batch_size), strict=True):
                outcome = text if isinstance(text, Exception) else outcome
                if isinstance(outcome, Exception) and (failures := failures + 1) <= _FAILURES_SHOWN:
                    is_placed = isinstance(outcome, ConstraintError) and outcome.where == where
                    warn(outcome if is_placed else f"{where}: {described(outcome)}")
                yield outcome
                count(isinstance(outcome, Exception))

    def print_one(self, argument: str) -> None:
        text = checked_source(read_prompt(argument, "--text"), "--text")
        self.check_outputs(None, {})
        self.load()
        with model_code():
            (outcome,) = self.extractor.outcomes([("--text", text)], 1)
            if isinstance(outcome, Exception):
                raise outcome
        for pointer, field in outcome.fields.items():
            if field.flags:
                warn(f"{field_name(pointer)} is {' and '.join(field.flags)}.")
        say(outcome.json)
        self.write_review("Extraction", [("", outcome)])

    def write_review(self, title: str, rows: Sequence[review.NamedResult]) -> None:
        if self.review is not None:
            replace_file(self.review, review.page(rows, title).encode(errors="backslashreplace"))
