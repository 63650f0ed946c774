"""The questions of each task, from the layouts that the data sets are published in."""

import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from jsonschemabench.cases import Case, Entry
from jsonschemabench.errors import BenchError, describe
from jsonschemabench.files import File, find
from jsonschemabench.quality import wording

LAST_LETTERS, SHUFFLED_OBJECTS, GSM8K, BFCL = TASKS = "last_letters", "shuffled_objects", "gsm8k", "bfcl"

_FILES = (
    r"(?P<shuffled_objects>tracking_shuffled_objects_five_objects\.json)"
    r"|(?P<gsm8k>(?:gsm8k|grade_school_math/data)/test\.jsonl)"
    r"|(?P<answers>possible_answer/)?(?P<bfcl>BFCL_v\d+_simple(?:_python)?\.json)"
)
_LAST_LETTERS_ASKED, _NAMES_A_QUESTION = 150, 4
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


@dataclass(frozen=True, kw_only=True)
class Question(Case):
    instruction: str
    turns: tuple[str, ...]
    """The user's and the model's, by turns. The last is the question."""

    answer: str
    """JSON. For a call, the values that each argument may have."""


def questions(source: Path | None) -> list[Entry]:
    """Last Letters needs no data. Of the others, those that `source` has."""
    found = list(_last_letters())
    files = [] if source is None else find(source, _FILES)
    if source is not None and not files:
        remedy = "Name a folder with gsm8k/test.jsonl, BIG-Bench Hard's tasks or BFCL's data in it"
        raise BenchError(source, "it holds none of the tasks", remedy)
    answers = [file for file in files if file.parts["answers"]]
    for file in files:
        try:
            if file.parts[SHUFFLED_OBJECTS]:
                found += _shuffled_objects(file)
            elif file.parts[GSM8K]:
                found += _gsm8k(file)
            elif not file.parts["answers"]:
                found += _bfcl(file, answers)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise BenchError(
                file.where, f"it is not laid out as published ({describe(error)})", "Fetch it again"
            ) from None
    return [Entry(each.split, each.name, _giving(each)) for each in found]


def _giving(question: Question) -> Callable[[], Case]:
    return lambda: question


def _question(task: str, words: wording.Wording, schema: Any, name: object, text: str, answer: Any) -> Question:
    turns = [turn for asked, reply in words.examples for turn in (asked, json.dumps(reply))]
    return Question(
        task,
        str(name),
        json.dumps(schema),
        instruction=words.instruction,
        turns=(*turns, text),
        answer=json.dumps(answer),
    )


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _reasoned(task: str, words: wording.Wording, answer: dict[str, Any]) -> Callable[[object, str, Any], Question]:
    return partial(_question, task, words, _object(reasoning={"type": "string"}, answer=answer))


def _last_letters() -> Iterator[Question]:
    ask = _reasoned(LAST_LETTERS, wording.LAST_LETTERS, {"type": "string", "pattern": "^[a-z]+$"})
    draws = random.Random(0)
    for number in range(_LAST_LETTERS_ASKED):
        names = sorted(wording.NAMES.split(), key=lambda _: draws.random())[:_NAMES_A_QUESTION]
        yield ask(number, wording.last_letters_question(names), "".join(name[-1] for name in names))


def _shuffled_objects(file: File) -> Iterator[Question]:
    ask = _reasoned(SHUFFLED_OBJECTS, wording.SHUFFLED_OBJECTS, {"type": "string", "enum": list("ABCDE")})
    for number, example in enumerate(file.json()["examples"]):
        yield ask(number, example["input"], example["target"].strip("()"))


def _gsm8k(file: File) -> Iterator[Question]:
    ask = _reasoned(GSM8K, wording.GSM8K, {"type": "number"})
    for number, example in enumerate(_lines(file)):
        yield ask(number, example["question"], int(example["answer"].rpartition("####")[2].replace(",", "")))


def _bfcl(file: File, answers: list[File]) -> Iterator[Question]:
    known = {each["id"]: each["ground_truth"][0] for answer in answers for each in _lines(answer)}
    if not known:
        raise BenchError(file.where, "its answers are missing", "Put the folder possible_answer beside it")
    for example in _lines(file):
        (function,) = example["function"]
        name = {"type": "string", "enum": [function["name"]]}
        schema = _object(name=name, arguments=_as_json_schema(function["parameters"]))
        text = wording.call_question(json.dumps(function), example["question"][0][-1]["content"])
        yield _question(BFCL, wording.BFCL, schema, example["id"], text, known[example["id"]])


def _as_json_schema(parameter: dict[str, Any]) -> dict[str, Any]:
    """BFCL has Python's names for types, and sometimes lists an array's items as the values of the array."""
    kind = _JSON_TYPES.get(parameter["type"], parameter["type"])
    schema: dict[str, Any] = {} if kind == "any" else {"type": kind}
    if properties := parameter.get("properties"):
        schema["properties"] = {name: _as_json_schema(each) for name, each in properties.items()}
        schema["required"] = [name for name in parameter.get("required", []) if name in properties]
        schema["additionalProperties"] = False
    if "items" in parameter:
        schema["items"] = _as_json_schema(parameter["items"])
    if "enum" in parameter:
        (schema.setdefault("items", {}) if kind == "array" else schema)["enum"] = parameter["enum"]
    return schema


def _lines(file: File) -> list[Any]:
    return [json.loads(line) for line in file.read().splitlines() if line.strip()]
