"""Tell from pydantic's errors which values of an output are at fault.

An error's `loc` mixes keys and indices with the labels of a union's branches, and nothing marks which is which:
in `{"type": "text", "text": "hi", "lang": "xx"}` the language is at `("text", "lang")`.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from constrain.api.outline import ValueSpan
from constrain.api.rewriting import Attempt

Location = tuple[str | int, ...]


class FailedValue(NamedTuple):
    value: ValueSpan
    message: str


class _Reading(NamedTuple):
    """One way to follow a `loc` through the output."""

    value: ValueSpan
    followed: int
    """How many steps it took to get there."""

    labels: tuple[int, ...]
    """The steps that name no member."""


def find_faults(attempt: Attempt) -> list[FailedValue]:
    """In the order of the text, and none inside another."""
    if (failure := _failure(attempt)) is None:
        return []
    root, error = failure
    errors = [(each, _follow(each, root, attempt.text)) for each in error.errors()]
    faults = [FailedValue(_blamed(each, way.value, attempt.text), each["msg"]) for each, way in _of_one_branch(errors)]
    apart: list[FailedValue] = []
    for fault in sorted(faults, key=lambda each: (each.value.start, -each.value.end)):
        if not apart or fault.value.start >= apart[-1].value.end:
            apart.append(fault)
    return apart


def _failure(attempt: Attempt) -> tuple[ValueSpan, ValidationError] | None:
    """The first part of the output that fails. The error of the whole does not say which of several it is."""
    if not isinstance(error := attempt.parsed[1], ValidationError):
        return None
    outline = attempt.outline
    for part, value in outline.parts[:-1]:
        try:
            part.constraint.parse(attempt.text[part.start : part.end])
        except ValidationError as own:
            return value, own
    return (outline.parts[-1][1], error) if outline.parts else None


def _follow(error: ErrorDetails, root: ValueSpan, text: str) -> _Reading:
    """The way that leads to what the validator was given, or else the one that goes furthest."""
    readings = {root: _Reading(root, 0, ())}
    for at, step in enumerate(error["loc"][:-1] if error["type"] == "missing" else error["loc"]):
        entered = {
            member: _Reading(member, at + 1, way.labels)
            for way in readings.values()
            for member in way.value.members
            if member.name == step
        }
        readings = {value: way._replace(labels=(*way.labels, at)) for value, way in readings.items()} | entered
    return max(readings.values(), key=lambda way: (_is_input(way.value, error, text), way.followed, -len(way.labels)))


def _of_one_branch(errors: list[tuple[ErrorDetails, _Reading]]) -> Iterator[tuple[ErrorDetails, _Reading]]:
    """A union fails in every branch. The one that the model wrote is the first in which only validators object."""
    unfit = {error["loc"][: way.labels[-1] + 1] for error, way in errors if way.labels and not _is_validators(error)}
    fitting = [(error, way) for error, way in errors if not any(error["loc"][: at + 1] in unfit for at in way.labels)]
    chosen: dict[Location, str | int] = {}
    for error, way in fitting or sorted(errors, key=lambda each: (not _is_validators(each[0]), -each[1].followed))[:1]:
        if all(chosen.setdefault(error["loc"][:at], error["loc"][at]) == error["loc"][at] for at in way.labels):
            yield error, way


def _is_validators(error: ErrorDetails) -> bool:
    """Only pydantic's own kinds of error have a page."""
    return error["type"] in ("value_error", "assertion_error") or "url" not in error


def _blamed(error: ErrorDetails, value: ValueSpan, text: str) -> ValueSpan:
    if error["loc"][-1:] == ("[key]",) and value.key_span:
        return ValueSpan(value.path, *value.key_span)
    # With `loc_by_alias=False`, the last step is a name that the text does not have.
    same = [member for member in value.members if _is_input(member, error, text)]
    return same[0] if len(same) == 1 else value


def _is_input(value: ValueSpan, error: ErrorDetails, text: str) -> bool:
    try:
        return bool(json.loads(text[value.start : value.end]) == error["input"])
    except (ValueError, RecursionError):
        return False
