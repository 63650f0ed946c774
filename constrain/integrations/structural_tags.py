"""Read structural tags, the JSON in which servers describe tool calls and other mixtures of text and data.

Invariant: every field that could narrow the output is enforced or refused.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Container, Hashable
from functools import partial
from typing import Any, TypeVar

from constrain.automata import Term
from constrain.constraints import Choice, Constraint, Excludes, Gbnf, JsonSchema, Regex, Text
from constrain.constraints.combinations import Alternation, Concatenation
from constrain.engine.protocol import Fragment
from constrain.engine.workspace import Workspace
from constrain.errors import ConstraintError, InvalidError, UnsupportedError, placed_in
from constrain.guard import tick
from constrain.integrations.grammar_text import read_lark
from constrain.integrations.tag_styles import STYLES, Styled
from constrain.limits import Limits
from constrain.schema.sources.json_text import read_json

# A list of tags is compiled twice, for the first tag and for the others, so nesting multiplies the work.
_DEEPEST = 16
_MOST_TRIGGERS, _LONGEST_TRIGGER = 64, 256
_KINDS = {str: "a string", list: "a list", dict: "an object", bool: "true or false", int: "a whole number"}
_NOTHING = Choice([""])

T = TypeVar("T")


def read_structural_tag(source: object, control: Collection[str], limits: Limits) -> Constraint:
    """`source` is JSON text or its value. In its fixed strings, the names in `control` stand for those tokens."""
    root = _Node(read_json(source, "structural_tag") if isinstance(source, str) else source, "structural_tag", 0)
    root.take("type", str, "")
    reader = _Reader(control, limits)
    constraint = reader.legacy(root) if root.has("structures") else reader.read(root.child("format"), [])
    root.refuse_rest()
    return constraint


class _Node:
    """A JSON object whose fields are taken one by one, so that none goes unnoticed. Null is the same as absent."""

    def __init__(self, value: object, where: str, depth: int) -> None:
        tick()
        if not isinstance(value, dict):
            raise InvalidError(where, f"{value!r:.60} is not an object", "Write one")
        if depth > _DEEPEST:
            raise UnsupportedError(where, f"this nests more than {_DEEPEST} levels deep", "Send a grammar instead")
        self.where, self._depth = where, depth
        self._left = {name: field for name, field in value.items() if field is not None}

    def has(self, name: str) -> bool:
        return name in self._left

    def take(self, name: str, kind: type[T], default: T | None = None) -> T:
        value = self._left.pop(name, default)
        if type(value) is not kind:
            problem = "it is missing" if value is None else f"{value!r:.60} is the wrong type"
            raise InvalidError(f"{self.where}/{name}", problem, f"Give {_KINDS[kind]}")
        return value

    def strings(self, name: str, default: list[str] | None = None) -> list[str]:
        """One string is a list of one."""
        strings = [self.take(name, str)] if isinstance(self._left.get(name), str) else self.take(name, list, default)
        if not all(isinstance(string, str) for string in strings):
            raise InvalidError(f"{self.where}/{name}", f"{strings!r:.60} is not a list of strings", "Give one")
        return strings

    def schema(self, name: str) -> dict[str, Any] | bool:
        return self.take(name, bool) if isinstance(self._left.get(name), bool) else self.take(name, dict, {})

    def child(self, name: str) -> _Node:
        return _Node(self.take(name, dict), f"{self.where}/{name}", self._depth + 1)

    def children(self, name: str) -> list[_Node]:
        if not (values := self.take(name, list)):
            raise InvalidError(f"{self.where}/{name}", "it is empty", "List at least one")
        return [_Node(value, f"{self.where}/{name}/{at}", self._depth + 1) for at, value in enumerate(values)]

    def refuse_rest(self) -> None:
        for name, value in self._left.items():
            if value is not False and value != []:
                raise UnsupportedError(f"{self.where}/{name}", "this field cannot be enforced", "Leave it out")


class _Reader:
    """In its methods, `ends` are the strings that close the enclosing tag, which free text cannot hold."""

    def __init__(self, control: Collection[str], limits: Limits) -> None:
        names = "|".join(map(re.escape, sorted(control, key=len, reverse=True)))
        self._control_name = re.compile(f"({names or '(?!)'})")
        self._limits = limits

    def read(self, node: _Node, ends: list[str]) -> Constraint:
        constraint = self._format(node, ends)
        node.refuse_rest()
        return constraint

    def legacy(self, node: _Node) -> Constraint:
        tags = []
        for structure in node.children("structures"):
            begin, end = structure.take("begin", str), structure.take("end", str)
            content = _Placed(f"{structure.where}/schema", JsonSchema, structure.schema("schema"))
            structure.refuse_rest()
            tags.append((begin, self._fixed(begin) + content + self._fixed(end)))
        return _triggered(node, tags, [])

    def _format(self, node: _Node, ends: list[str]) -> Constraint:
        match kind := node.take("type", str):
            case "const_string":
                return self._fixed(node.take("value", str))
            case "any_text":
                return _text_without([*node.strings("excludes", []), *ends])
            case "json_schema":
                return _json_schema(node)
            case "regex":
                return _Placed(f"{node.where}/pattern", Regex, node.take("pattern", str), limits=self._limits)
            case "grammar":
                return _grammar(node, self._limits)
            case "sequence":
                return Concatenation(*[self.read(element, ends) for element in node.children("elements")])
            case "or":
                return Alternation(*[self.read(element, ends) for element in node.children("elements")])
            case "optional" | "star" | "plus" | "repeat":
                return self.read(node.child("content"), ends).repeat(*_bounds(kind, node))
            case "tag":
                return self._tag(node)[1]
            case "triggered_tags":
                return _triggered(node, [self._tag(tag) for tag in node.children("tags")], ends)
            case "tags_with_separator":
                return self._separated(node)
        remedy = "Describe the text with tag, triggered_tags, sequence, or, const_string, json_schema, regex or grammar"
        raise UnsupportedError(f"{node.where}/type", f"the format {kind!r:.60} cannot be enforced", remedy)

    def _fixed(self, text: str) -> Constraint:
        return Concatenation(*filter(None, self._control_name.split(text))) if text else _NOTHING

    def _tag(self, node: _Node) -> tuple[str, Constraint]:
        """The string that begins it, and the whole tag."""
        if (kind := node.take("type", str, "tag")) != "tag":
            raise InvalidError(f"{node.where}/type", f"{kind!r:.60} is not a tag", "Write 'tag'")
        begin, ends = node.take("begin", str), node.strings("end") or [""]
        content = self.read(node.child("content"), ends)
        node.refuse_rest()
        return begin, self._fixed(begin) + content + Alternation(*map(self._fixed, ends))

    def _separated(self, node: _Node) -> Constraint:
        tags: Constraint = Alternation(*[self._tag(tag)[1] for tag in node.children("tags")])
        separator = self._fixed(node.take("separator", str))
        if not node.take("stop_after_first", bool, False):
            tags += (separator + tags).repeat()
        return tags if node.take("at_least_one", bool, False) else tags | _NOTHING


def _triggered(node: _Node, tags: list[tuple[str, Constraint]], ends: list[str]) -> Constraint:
    """Free text in which each trigger begins one of the tags."""
    where, triggers = f"{node.where}/triggers", node.strings("triggers")
    if len(triggers) > _MOST_TRIGGERS or not all(0 < len(trigger) <= _LONGEST_TRIGGER for trigger in triggers):
        remedy = f"Give at most {_MOST_TRIGGERS}, of 1 to {_LONGEST_TRIGGER} characters"
        raise UnsupportedError(where, "there are too many, or one is empty or too long", remedy)
    by_trigger: dict[str, list[Constraint]] = {}
    for begin, tag in tags:
        if len(matching := {trigger for trigger in triggers if begin.startswith(trigger)}) != 1:
            raise InvalidError(where, f"{len(matching)} of them begin the tag {begin!r:.60}", "Make that exactly one")
        by_trigger.setdefault(matching.pop(), []).append(tag)

    excluded = [phrase for phrase in (*node.strings("excludes", []), *ends) if phrase]
    text = _text_without(phrases := [*triggers, *excluded])
    calls = [
        _before(trigger, text, phrases) + Alternation(*listed)
        for trigger, listed in by_trigger.items()
        if not any(phrase in trigger for phrase in excluded)
    ]
    first = Alternation(*[tag for _, tag in tags]) if node.take("at_least_one", bool, False) else None
    if node.take("stop_after_first", bool, False):
        return first or Alternation(*calls, text)
    return (first or _NOTHING) + (Alternation(*calls).repeat() if calls else _NOTHING) + text


def _before(trigger: str, text: Constraint, phrases: list[str]) -> Constraint:
    """The text before a trigger must not begin a phrase that the trigger completes, as "<" does before "<<"."""
    heads = [trigger[:length] for length in range(1, len(trigger) + 1)]
    starts = set()
    for phrase in phrases:
        tick()
        starts |= {phrase.removesuffix(head) for head in heads if phrase.endswith(head) and phrase != head}
    return text & Regex(rf"(?s)(?!.*(?:{'|'.join(map(re.escape, sorted(starts)))})\Z).*") if starts else text


def _text_without(phrases: list[str]) -> Constraint:
    return Excludes(filter(None, phrases)) if any(phrases) else Text()


def _bounds(kind: str, node: _Node) -> tuple[int, int | None]:
    if kind != "repeat":
        return int(kind == "plus"), 1 if kind == "optional" else None
    low, high = node.take("min", int), node.take("max", int)
    if low < 0 or (high < low and high != -1):
        raise InvalidError(node.where, f"{low} to {high} is not a range", "Give 0 <= min <= max, or -1 for max")
    return low, None if high == -1 else high


def _json_schema(node: _Node) -> Constraint:
    if (style := node.take("style", str, "json")) != "json" and style not in STYLES:
        remedy = f"Use 'json' or one of {list(STYLES)}, or another grammar backend for this model's tool calls"
        raise UnsupportedError(f"{node.where}/style", f"{style!r:.60} cannot be enforced", remedy)
    order = "declared" if not node.has("any_order") else "any" if node.take("any_order", bool) else "strict"
    options = {
        "key_order": order,
        "whitespace": "spaced" if node.take("max_whitespace_cnt", int, 1) else "compact",
    }
    make = JsonSchema if style == "json" else partial(Styled, style=style)
    return _Placed(f"{node.where}/json_schema", make, node.schema("json_schema"), **options)


def _grammar(node: _Node, limits: Limits) -> Constraint:
    if (syntax := node.take("syntax", str, "ebnf")) not in ("ebnf", "lark"):
        raise InvalidError(f"{node.where}/syntax", f"{syntax!r:.60} is not a syntax", "Write 'ebnf' or 'lark'")
    read = Gbnf if syntax == "ebnf" else read_lark
    return _Placed(f"{node.where}/grammar", read, node.take("grammar", str), limits=limits)


class _Placed(Constraint):
    """The constraint `make(source, **options)`, whose errors say where in the structural tag it is."""

    def __init__(self, where: str, make: Callable[..., Constraint], source: object, **options: object) -> None:
        self._where = where
        self._set_parts((self._placing(lambda: make(source, **options)),))

    def __repr__(self) -> str:
        return self._where

    def _fields(self) -> Hashable:
        return ()

    @property
    def _may_be_regular(self) -> bool:
        return self._parts[0]._may_be_regular

    def _as_term(self, control: Container[str]) -> Term | None:
        return self._parts[0]._as_term(control)

    def _open(self, workspace: Workspace) -> Fragment:
        return self._placing(lambda: self._parts[0]._open(workspace))

    def _placing(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except ConstraintError as error:
            raise placed_in(self._where, error) from None
