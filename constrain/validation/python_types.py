"""Judge JSON text by a Python type. pydantic gives the verdict, and each of its errors gets a place in the text.

Where the schema's evaluator finds fault with the same value, its words are used, as in any other report.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from constrain.schema.sources import json_syntax
from constrain.schema.sources.json_syntax import JsonNode, JsonNumber
from constrain.schema.sources.json_text import decode
from constrain.validation.evaluation import faults_of
from constrain.validation.json_documents import report_of
from constrain.validation.report import Report, report_after
from constrain.validation.subschema import Fault, Schemas
from constrain.validation.trees import dump
from constrain.validation.values import shown

_WRONG_KIND = "_type", "_parsing", "literal_error", "enum", "union_tag_invalid", "constraint", "pattern_mismatch"
"""How the names end of pydantic's errors that say no more than "expected this, found that"."""


class _Error(NamedTuple):
    details: ErrorDetails
    node: JsonNode
    branches: tuple[tuple[JsonNode, str | int], ...]
    """The unions on the way to it, each with pydantic's name for the alternative."""

    @property
    def is_about_key(self) -> bool:
        return self.details["type"] == "extra_forbidden" or "[key]" in self.details["loc"]

    @property
    def is_wrong_kind(self) -> bool:
        return self.details["type"].endswith(_WRONG_KIND)


def judge_type(adapter: TypeAdapter[Any], schemas: Schemas | None, source: str | bytes) -> Report:
    """Without `schemas`, all the words are pydantic's."""
    if not (refusals := _refusals(adapter, source)):
        return Report([])
    text = source if isinstance(source, str) else decode(source, "utf-8")
    root, flaws = json_syntax.read(text)
    flaws = [flaw for flaw in flaws if flaw.kind != "duplicate"]  # pydantic takes the last.
    faults: list[Fault] = []
    if root is not None and not any(flaw.kind == "surrogate" for flaw in flaws):
        details = _refusals(adapter, _as_text(root)) if flaws else refusals
        errors = [_placed(each, root) for each in details if each["type"] != "json_invalid" or each["loc"]]
        faults = _worded(_of_best_branches(errors, 0), faults_of(schemas.root, root) if schemas and errors else [])
    return report_of(text, flaws, faults) if flaws or faults else report_after("", _message(refusals[0]))


def _refusals(adapter: TypeAdapter[Any], text: str | bytes) -> list[ErrorDetails]:
    try:
        adapter.validate_json(text)
    except ValidationError as error:
        return error.errors(include_url=False)
    except TypeError as error:  # pydantic raises it where a bound on a union meets a value that has no order.
        if not str(error).startswith("Unable to apply constraint"):
            raise
        return [{"type": "type_error", "loc": (), "msg": str(error), "input": None}]
    return []


def _as_text(root: JsonNode) -> bytes:
    """What was read of a broken text, with its arrays and objects closed. A lone surrogate becomes an escape."""
    return dump(root).encode(errors="backslashreplace")


def _placed(details: ErrorDetails, root: JsonNode) -> _Error:
    """pydantic's location mixes keys with the names of alternatives, and a tag may be spelt like a key."""
    steps = details["loc"][:-1] if details["type"] == "missing" else details["loc"]
    ways: dict[JsonNode, tuple[tuple[JsonNode, str | int], ...]] = {root: ()}
    for step in steps:
        below = {child: way for node, way in ways.items() if (child := _child(node, step)) is not None}
        ways = {node: (*way, (node, step)) for node, way in ways.items()} | below
    node = min(ways, key=lambda node: (not _resembles(node, details["input"]), len(ways[node])))
    if details["type"] == "union_tag_invalid":
        return _Error(details, _child(node, details["ctx"]["discriminator"].strip("'")) or node, ways[node])
    return _Error(details, node, ways[node])


def _child(node: JsonNode, step: str | int) -> JsonNode | None:
    if isinstance(node.value, list):
        return node.value[step] if isinstance(step, int) and 0 <= step < len(node.value) else None
    return node.value.get(step) if isinstance(node.value, dict) else None


def _resembles(node: JsonNode, value: Any) -> bool:
    if isinstance(value, dict | list):
        return type(node.value) is type(value) and len(node.value) == len(value)
    if isinstance(node.value, JsonNumber) and type(value) in (int, float):
        return True
    return bool(value in (node.value, node.key))


def _of_best_branches(errors: list[_Error], depth: int) -> list[_Error]:
    """Of each union, the alternative that comes closest. What is still open may yet be mended."""
    found = [error for error in errors if len(error.branches) == depth and not error.node.is_open]
    unions: dict[JsonNode, dict[str | int, list[_Error]]] = defaultdict(lambda: defaultdict(list))
    for error in errors:
        if len(error.branches) > depth:
            union, name = error.branches[depth]
            unions[union][name].append(error)

    def distance(union: JsonNode, branch: list[_Error]) -> tuple[bool, bool, int]:
        is_other_kind = any(error.node is union and error.is_wrong_kind for error in branch)
        return is_other_kind, any(error.details["type"] == "literal_error" for error in branch), len(branch)

    for union, named in unions.items():
        branches = [_of_best_branches(each, depth + 1) for each in named.values()]
        found += min([(distance(union, branch), index, branch) for index, branch in enumerate(branches)])[2]
    return found


def _worded(errors: list[_Error], faults: list[Fault]) -> list[Fault]:
    ours: dict[tuple[JsonNode, bool], list[Fault]] = defaultdict(list)
    for fault in faults:
        ours[fault.node, fault.is_about_key].append(fault)
    worded = []
    for error in errors:
        # pydantic reads "3" as an integer, so "expected an integer" would not say why it refuses.
        fitting = [each for each in ours[error.node, error.is_about_key] if error.is_wrong_kind or not each.is_vague]
        worded += fitting or [Fault(error.node, _message(error.details), is_about_key=error.is_about_key)]
    return list(dict.fromkeys(worded))


def _message(details: ErrorDetails) -> str:
    if details["type"] == "missing" and isinstance(key := details["loc"][-1], str):
        return f"the required key {shown(key)} is missing"
    message = details["msg"].removeprefix("Value error, ")
    return message[0].lower() + message[1:] if message[1:2].islower() else message
