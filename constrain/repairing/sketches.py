"""Choose the JSON value that a sketch means, and find the nodes of it that `validate` faults."""

import re
from collections.abc import Callable
from typing import NamedTuple

from constrain.constraints import JsonSchema
from constrain.guard import guarded
from constrain.limits import Limits
from constrain.repairing.loose_json import FENCED, Found, find_values, read_scalar
from constrain.repairing.pins import Pinner
from constrain.schema.sources.json_syntax import JsonNode
from constrain.validation.report import Report
from constrain.validation.trees import Unreadable, dump, is_container, pieces, walk

Judge = Callable[[str], Report]

_CITATION = re.compile(r"\[[0-9]{1,3}\]")


class Shortlist(NamedTuple):
    best: list[Found]
    """More than one if nothing tells which is meant."""

    others: list[Found]


def fenced_text(sketch: str) -> str | None:
    """What the only code fence holds."""
    fenced = FENCED.findall(sketch)
    return fenced[0] if len(fenced) == 1 else None


def choose_value(sketch: str, schema: JsonSchema, judge: Judge, limits: Limits) -> Shortlist:
    """Of the values of a type that the schema takes: one with content, then on lines of its own, then valid."""
    for text in sketch.removeprefix("\ufeff").strip(), (fenced_text(sketch) or "").strip():
        scalar = read_scalar(text)
        if scalar is not None and (
            isinstance(scalar.value, Unreadable) or Pinner(schema, scalar, limits).takes_its_type()
        ):
            return Shortlist([Found(scalar, sketch.index(text), sketch.index(text) + len(text))], [])
    distinct = {dump(each.root): each for each in guarded(limits, find_values, sketch)}
    kinds = {kind for kind in (list, dict) if Pinner(schema, JsonNode(kind(), 0), limits).takes_its_type()}
    ranks: dict[tuple[bool, ...], list[Found]] = {}
    for text, found in distinct.items():
        is_alone = _is_alone(sketch, found)
        if type(found.root.value) in kinds and (is_alone or not _is_only_words(found.root)):
            rank = (
                _has_content(found.root, text),
                is_alone,
                found.cut is not None or not first_faults(found.root, judge),
            )
            ranks.setdefault(rank, []).append(found)
    best = ranks[max(ranks)] if ranks else []
    rest = {text: each for text, each in distinct.items() if not any(each is other for other in best)}
    return Shortlist(best, [each for text, each in rest.items() if not _is_only_words(each.root)])


def first_faults(root: JsonNode, judge: Judge) -> dict[JsonNode, str]:
    """The first thing that is wrong with each node."""
    found = {each: f"{each.value.text!r:.60} is not a JSON value" for each in walk(root) if _is_unreadable(each)}
    stand_ins = {each: each.value for each in found}
    for each in stand_ins:
        each.value = None
    texts, at, starts = [], 0, {}
    for node, text in pieces(root):
        texts.append(text)
        starts[at], at = node, at + len(text)
    for each, value in stand_ins.items():
        each.value = value
    for error in judge("".join(texts)).errors:  # The text is one line.
        found.setdefault(starts.get(error.column - 1, root), error.message)
    return found


def _is_unreadable(node: JsonNode) -> bool:
    return isinstance(node.value, Unreadable)


def _is_only_words(root: JsonNode) -> bool:
    """Such as the `[text]` of a link."""
    return isinstance(root.value, list) and bool(root.value) and all(map(_is_unreadable, root.value))


def _has_content(root: JsonNode, text: str) -> bool:
    return any(not is_container(each) and not _is_unreadable(each) for each in walk(root)) and not _CITATION.match(text)


def _is_alone(sketch: str, found: Found) -> bool:
    before = sketch[sketch.rfind("\n", 0, found.start) + 1 : found.start]
    after = sketch[found.end : found.end + 80].partition("\n")[0]
    return not before.strip() and not after.strip()
