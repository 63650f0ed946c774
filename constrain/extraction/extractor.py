"""A model, a schema and examples, made ready for any number of texts.

Invariant: whatever would fail every text is raised when it is made. After that, a text fails alone.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, TypeAlias

from pydantic import ValidationError

from constrain.api.batch import without_locals
from constrain.api.generation import OutputError
from constrain.api.job import as_json_schema
from constrain.decoders.options import is_count, is_within
from constrain.errors import InvalidError, UnsupportedError
from constrain.extraction.candidates import Asker
from constrain.extraction.document import Conventions, SourceText
from constrain.extraction.examples import Habits, checked_pairs, checked_source, worked
from constrain.extraction.prompts import Prompts, TextPiece, named_leaves
from constrain.extraction.questions.asking import Asking, ModelTokens, Query
from constrain.extraction.questions.sessions import Sessions
from constrain.extraction.reading import Answers, read_fields
from constrain.extraction.result import Extraction
from constrain.extraction.shape import as_json, check_breadth, shape_of
from constrain.extraction.slot import ValueSlot
from constrain.extraction.writing import Writer
from constrain.limits import Limits, checked_limits
from constrain.models.loading import load_or_reuse
from constrain.pointers import json_pointer

Extracted: TypeAlias = Extraction[Any] | Exception
_TOKENS_A_GROUP = 768
_MOST_REFUSALS = 32


class Extractor:
    def __init__(
        self,
        model: Any,
        schema: object,
        *,
        examples: Iterable[tuple[str, Any]] = (),
        instructions: str | None = None,
        locale: str | None = None,
        today: dt.date | None = None,
        threshold: float = 0.0,
        piece_tokens: int | None = None,
        limits: Limits | None = None,
    ) -> None:
        if not is_within(threshold, 0, 1):
            raise InvalidError("threshold", f"{threshold!r:.60} is not a probability", "Pass a number from 0 to 1")
        if piece_tokens is not None and not (is_count(piece_tokens) and piece_tokens >= 16):
            raise InvalidError("piece_tokens", f"{piece_tokens!r:.60} is no use as a length", "Pass 16 or more")
        if instructions is not None and not isinstance(instructions, str):
            raise InvalidError("instructions", f"{instructions!r:.60} is not text", "Pass a string")
        self.schema, self._limits, self._threshold = as_json_schema(schema, limits), checked_limits(limits), threshold
        check_breadth(self.schema)
        ValueSlot.start(self.schema, self._limits)
        self.shape, self._conventions = shape_of(self.schema), Conventions.of(locale, today)
        shown = [
            worked(self.shape, checked_source(text, f"examples[{index}], text"), value, self._conventions, index)
            for index, (text, value) in enumerate(checked_pairs(examples, self.schema, "examples"))
        ]
        self.model = load_or_reuse(model)
        if not self.model.reads_text:
            raise UnsupportedError("model", "it cannot read text", "Give the FunctionModel encode=...")
        self._prompts = Prompts(self.model, self.shape, shown, instructions, piece_tokens)
        self._speller, self._habits, self._sessions = ModelTokens(self.model), Habits(shown), Sessions(self.model)
        self._names = [name for name, _, _ in named_leaves(self.shape, self.shape.name)]

    def outcomes(self, texts: Iterable[tuple[str, Any]], batch_size: int) -> Iterator[Extracted]:
        """In order. Each text comes with the name of its place. Short ones are read `batch_size` at a time."""
        group: list[tuple[SourceText, list[TextPiece]] | Exception] = []
        tokens = 0
        for where, text in texts:
            try:
                document = SourceText(checked_source(text, where), self._conventions)
                pieces = self._prompts.pieces(document)
            except Exception as error:
                group.append(without_locals(error))
                continue
            is_short = len(pieces) == 1 and all(map(self._sessions.is_branch, pieces[0][2:]))
            size = len(pieces[0].forward.rest) if is_short else _TOKENS_A_GROUP + 1
            if group and (len(group) >= batch_size or tokens + size > _TOKENS_A_GROUP):
                yield from self._run(group)
                group, tokens = [], 0
            group.append((document, pieces))
            tokens += size
        yield from self._run(group)

    def _run(self, group: list[tuple[SourceText, list[TextPiece]] | Exception]) -> list[Extracted]:
        outcomes: dict[int, Extracted] = {at: row for at, row in enumerate(group) if isinstance(row, Exception)}
        askings = {at: self._extract(*row) for at, row in enumerate(group) if not isinstance(row, Exception)}
        answers: dict[int, Any] = dict.fromkeys(askings)
        waiting: dict[int, list[Query]] = {}
        while True:
            for at in list(answers):
                try:
                    waiting[at] = askings[at].send(answers.pop(at))
                except StopIteration as stop:
                    outcomes[at] = stop.value
                except Exception as error:
                    outcomes[at] = without_locals(error)
            if not waiting:
                return [outcomes[at] for at in range(len(group))]
            # The texts that have come to the backward prompt wait for the others, and then share one call.
            now = [at for at in waiting if self._prompts.is_forward(waiting[at][0][0])] or list(waiting)
            try:
                rows = iter(self._sessions.answer([query for at in now for query in waiting[at]]))
            except (
                Exception
            ) as error:  # One text's fault, or too little memory for them all: each on its own will tell.
                self._sessions = Sessions(self.model)
                if len(askings) == 1:
                    return [outcomes.get(at) or without_locals(error) for at in range(len(group))]
                return [outcomes.get(at) or self._run([row])[0] for at, row in enumerate(group)]
            answers = {at: [next(rows) for _ in waiting.pop(at)] for at in now}

    def _extract(self, document: SourceText, pieces: list[TextPiece]) -> Asking[Extraction[Any]]:
        slot = ValueSlot.start(self.schema, self._limits)  # Anew, as its states remember all that they have read.
        shared = self._speller, self._habits, self._names, self._prompts.answer_tokens
        found = yield from read_fields(self.shape, slot, [partial(Asker, document, piece, *shared) for piece in pieces])
        return self._result(document.text, found, slot)

    def _result(self, text: str, found: Answers, slot: ValueSlot) -> Extraction[Any]:
        """Where a validator refuses a value, the next most probable takes its place."""
        refused: set[tuple[str, str]] = set()
        while True:
            written = Writer(self._threshold, refused).needed(self.shape, found, slot)
            try:
                value = self.schema.parse(written.json)
            except ValidationError as error:
                places = [json_pointer(each["loc"]) for each in error.errors()]
                fields = {at: field for at, field in written.fields.items() if at in places and field.value is not None}
                new = {(at, as_json(field.value)) for at, field in fields.items()} - refused
                if not new or len(refused) >= _MOST_REFUSALS:
                    problem = f"it satisfies the schema but fails the type's validation ({error})"
                    remedy = "State the rule in the schema, or make the field optional. The record is in .text"
                    raise OutputError("record", problem, remedy, written.json) from error
                refused |= new
            else:
                return Extraction(
                    value=value, fields=written.fields, left_out=written.left_out, text=text, json=written.json
                )
