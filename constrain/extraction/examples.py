"""Worked examples: check them, turn each into the answers that the model should give, and learn from their words."""

from __future__ import annotations

import json
import random
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from constrain.constraints import JsonSchema
from constrain.errors import InvalidError
from constrain.extraction.document import WORD, Conventions, SourceText, one_line
from constrain.extraction.shape import Leaf, Path, RecordShape, Series, Shape, as_json, joined, parts_of
from constrain.lists import has_items
from constrain.pointers import json_pointer
from constrain.schema.logic.values import is_writable
from constrain.validation import judge_for

ABSENT = "none"
_ABSENT_SHOWN = 2
_SEEN_AS_VALUE, _AFTER_A_CUE, _SEEN_OUTSIDE = 8.0, 2.0, 0.3
"""What `Habits` multiplies the probability of an answer by."""


class AnswerLine(NamedTuple):
    label: str
    """With the number of its item, as in `items 2 price`."""

    name: str
    """Without."""

    answer: str
    is_quoted: bool = False


class Example(NamedTuple):
    text: str
    lines: list[AnswerLine]


def checked_source(text: object, where: str) -> str:
    if not isinstance(text, str):
        is_missing = (
            text is None or type(text).__name__ in ("NAType", "NaTType") or (isinstance(text, float) and text != text)
        )
        problem = f"it is missing ({text})" if is_missing else f"{text!r:.60} is {type(text).__name__}, not text"
        raise InvalidError(where, problem, "Leave it out, or give it as a string")
    if not text.strip():
        raise InvalidError(where, "it is empty, so there is nothing to extract", "Leave it out")
    if not is_writable(text):
        raise InvalidError(where, "it has bytes that are not text", "Read it in the encoding that it was saved in")
    return str(text)


def checked_pairs(pairs: object, schema: JsonSchema, where: str) -> list[tuple[Any, Any]]:
    """Each text with the JSON value of its label. The texts are left for the caller to check."""
    if not has_items(pairs) or isinstance(pairs, str | bytes | dict):
        raise InvalidError(where, f"{pairs!r:.60} is not a list of pairs", "Pass [(text, value), ...]")
    checked = []
    for index, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InvalidError(f"{where}[{index}]", f"{pair!r:.60} is not a pair", "Pass (text, value)")
        checked.append((pair[0], checked_value(pair[1], schema, f"{where}[{index}]")))
    return checked


def checked_value(given: object, schema: JsonSchema, where: str) -> Any:
    try:
        if isinstance(given, BaseModel):  # A default is not something that the text states.
            given = given.model_dump(mode="json", by_alias=True, exclude_unset=True)
        value = to_jsonable_python(given, by_alias=True)
    except PydanticSerializationError as error:
        raise InvalidError(where, f"its value has no JSON ({error})", "Pass a dict") from None
    if not (report := judge_for(schema)(json.dumps(value))):
        flaw = report.errors[0]
        raise InvalidError(where, f"its value breaks the schema ({flaw.path or '/'}: {flaw.message})", "Correct it")
    return value


def option_text(option: str) -> str:
    """How the model writes a listed value."""
    value = json.loads(option)
    if isinstance(value, bool):
        return "yes" if value else "no"
    is_plain = isinstance(value, str) and value == one_line(value) and value not in ("", ABSENT)
    return value if is_plain else option


def worked(shape: Shape, text: str, value: Any, conventions: Conventions, index: int) -> Example:
    """The model is asked about any field first, so an example has its fields in no order, and shows some as absent."""
    shuffle = random.Random(index)
    blocks = list(_Renderer(SourceText(text, conventions), index).blocks(shape, value, shape.name, shape.name, ()))
    absent = [block for block in blocks if all(line.answer == ABSENT for line in block)]
    stated = [block for block in blocks if block not in absent]
    shuffle.shuffle(stated)
    for block in shuffle.sample(absent, min(len(absent), _ABSENT_SHOWN)):
        stated.insert(shuffle.randint(0, len(stated)), block)
    return Example(text, [line for block in stated for line in block])


class _Renderer:
    def __init__(self, document: SourceText, index: int) -> None:
        self._document, self._index = document, index

    def blocks(self, node: Shape, value: Any, label: str, name: str, at: Path) -> Iterator[list[AnswerLine]]:
        """The lines of a list stay together."""
        for path, words, part in parts_of(node):
            inner = value_at(value, path)
            if isinstance(part, Leaf):
                yield [AnswerLine(joined(label, words), joined(name, words), *self._answer(part, inner, at + path))]
            else:
                yield list(self._series(part, inner, joined(label, words), joined(name, words), at + path))

    def _series(self, series: Series, value: Any, label: str, name: str, at: Path) -> Iterator[AnswerLine]:
        items = items_in(series, value)
        for number, item in enumerate(items, 1):
            for block in self.blocks(series.item, item, item_label(series, label, number), name, (*at, number - 1)):
                yield from block
        if len(items) < series.most:
            words = next((words for _, words, part in parts_of(series.item) if isinstance(part, Leaf)), "")
            yield AnswerLine(joined(item_label(series, label, len(items) + 1), words), joined(name, words), ABSENT)

    def _answer(self, leaf: Leaf, value: Any, path: Path) -> tuple[str, bool]:
        if value is None or (value == "" and '""' not in leaf.options):
            return ABSENT, False
        if as_json(value) in leaf.options:
            return option_text(as_json(value)), False
        written = one_line(value if isinstance(value, str) else as_json(value))
        if not leaf.is_quoted:
            return written, False
        for kind in leaf.kinds:
            for mention in self._document.mentions(kind):
                if any(means(reading, written) for reading in mention.readings):
                    return one_line(self._document[mention.span]), True
        if leaf.kinds == ("string",) and written.casefold() not in one_line(self._document.text).casefold():
            problem = (
                f"examples[{self._index}]: its text does not have {written!r:.60}, and {json_pointer(path)} is a quote"
            )
            warnings.warn(
                f'{problem}. Quote the text, or mark the field Quote(False) or "x-quote": false.', stacklevel=2
            )
        return written, True


def means(reading: str, written: str) -> bool:
    try:
        return Decimal(reading) == Decimal(written)
    except InvalidOperation:
        return reading.strip('"').replace("+00:00", "Z") == written.replace("+00:00", "Z")


def value_at(value: Any, path: Path) -> Any:
    for key in path:
        if isinstance(key, int):
            value = value[key] if isinstance(value, list) and key < len(value) else None
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def items_in(series: Series, value: Any) -> list[Any]:
    if series.kind == "map" and isinstance(value, dict):
        return [{"name": name, "value": each} for name, each in value.items()]
    return value if isinstance(value, list) and series.kind == "array" else [] if value is None else [value]


def item_label(series: Series, label: str, number: int) -> str:
    return label if series.kind == "single" and isinstance(series.item, RecordShape) else joined(label, number)


class Habits:
    """What the examples say of words.

    A value that they have is likely again, and so is one after the same word. A word that they skip is not.
    """

    def __init__(self, examples: Sequence[Example]) -> None:
        quoted = [(each.text.casefold(), line) for each in examples for line in each.lines if line.is_quoted]
        self._values = {(line.name, line.answer.casefold()) for _, line in quoted}
        befores = [(line.name, text.partition(line.answer.casefold())[0]) for text, line in quoted]
        self._cues = {(name, word) for name, before in befores for word in WORD.findall(before)[-1:]}
        inside = Counter(word for _, line in quoted for word in WORD.findall(line.answer.casefold()))
        everywhere = Counter(word for example in examples for word in WORD.findall(example.text.casefold()))
        self._skipped = {word for word, count in everywhere.items() if count > 2 * inside[word]}
        stated = [{line.name for line in example.lines if line.answer != ABSENT} for example in examples]
        self._always = set.intersection(*stated) if stated else set()

    def is_always_stated(self, name: str) -> bool:
        return name in self._always

    def factor(self, name: str, answer: str, word_before: str) -> float:
        cue = _AFTER_A_CUE if (name, word_before.casefold()) in self._cues else 1.0
        if (name, answer.casefold()) in self._values:
            return cue * _SEEN_AS_VALUE
        words = WORD.findall(answer.casefold())
        return cue * _SEEN_OUTSIDE if self._skipped & {*words[:1], *words[-1:]} else cue
