"""Read structural tags, the JSON in which servers describe tool calls and other mixtures of text and data.

Invariant: every field that could narrow the output is enforced or refused.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Container, Hashable
from functools import partial
from typing import Any, TypeVar

from constrain.automata import Term
from constrain.cfg.grammar import TokenSet
from constrain.constraints import Choice, Constraint, Excludes, JsonSchema, Regex, Text
from constrain.constraints.combinations import Alternation, Concatenation
from constrain.constraints.regular import checked_phrases, checked_text
from constrain.constraints.tokens import Capped, Tokens
from constrain.engine.protocol import Fragment
from constrain.engine.workspace import Workspace
from constrain.errors import ConstraintError, InvalidError, UnsupportedError, placed_in
from constrain.guard import tick
from constrain.integrations.grammar_text import gbnf_constraint, lark_constraint
from constrain.integrations.tag_fields import TagFields, as_token
from constrain.integrations.tag_styles import STYLES, Styled
from constrain.limits import Limits
from constrain.schema.sources.json_text import read_json

_MOST_TRIGGERS, _LONGEST_TRIGGER = 64, 256
_NOTHING = Choice([""])

T = TypeVar("T")
_Mark = str | TokenSet


def read_structural_tag(source: object, control: Collection[str], limits: Limits) -> Constraint:
    """`source` is JSON text or its value. In its fixed strings, the names in `control` stand for those tokens."""
    root = TagFields(read_json(source, "structural_tag") if isinstance(source, str) else source, "structural_tag", 0)
    root.take("type", str, "")
    reader = _Reader(control, limits)
    constraint = reader.legacy(root) if root.has("structures") else reader.read(root.child("format"), [])
    root.refuse_rest()
    return constraint


class _Reader:
    """In its methods, `ends` are the strings or tokens that close the enclosing tag, which free text cannot hold."""

    def __init__(self, control: Collection[str], limits: Limits) -> None:
        names = "|".join(map(re.escape, sorted(control, key=len, reverse=True)))
        self._control_name = re.compile(f"({names or '(?!)'})")
        self._limits = limits

    def read(self, node: TagFields, ends: list[_Mark]) -> Constraint:
        constraint = self._format(node, ends)
        node.refuse_rest()
        return constraint

    def legacy(self, node: TagFields) -> Constraint:
        tags = []
        for structure in node.children("structures"):
            begin, end = structure.take("begin", str), structure.take("end", str)
            content = _Placed(f"{structure.where}/schema", JsonSchema, structure.schema("schema"))
            structure.refuse_rest()
            tags.append((begin, self._fixed(begin) + content + self._fixed(end)))
        return _triggered(node, tags, [])

    def _format(self, node: TagFields, ends: list[_Mark]) -> Constraint:
        match kind := node.take("type", str):
            case "const_string":
                return self._fixed(node.take("value", str))
            case "any_text":
                return _any_text(node, ends)
            case "json_schema" | "qwen_xml_parameter":
                return _json_schema(node, "json" if kind == "json_schema" else "qwen_xml")
            case "token":
                return _token(node.tokens("token"), node)
            case "exclude_token":
                return Tokens(TokenSet((*node.tokens("exclude_tokens"), *_tokens_in(ends)), True), takes_text=True)
            case "any_tokens":
                return _tokens_without([*node.tokens("exclude_tokens"), *_tokens_in(ends)], node.count("max_tokens"))
            case "token_triggered_tags":
                return self._token_triggered(node, ends)
            case "dispatch" | "token_dispatch":
                return self._dispatch(node, ends, by_token=kind == "token_dispatch")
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
                return _triggered(node, [self._tag(tag, str) for tag in node.children("tags")], ends)
            case "tags_with_separator":
                return self._separated(node)
        remedy = "Describe the text with tag, triggered_tags, sequence, or, const_string, json_schema, regex or grammar"
        raise UnsupportedError(f"{node.where}/type", f"the format {kind!r:.60} cannot be enforced", remedy)

    def _fixed(self, text: str) -> Constraint:
        parts = enumerate(self._control_name.split(text))
        return (
            Concatenation(*[Tokens(TokenSet((part,))) if at % 2 else part for at, part in parts if part])
            if text
            else _NOTHING
        )

    def _tag(self, node: TagFields, kind_of_begin: type | None = None) -> tuple[Any, Constraint]:
        """The string or token that begins it, and the whole tag."""
        if (kind := node.take("type", str, "tag")) != "tag":
            raise InvalidError(f"{node.where}/type", f"{kind!r:.60} is not a tag", "Write 'tag'")
        is_token = node.is_object("begin") if kind_of_begin is None else kind_of_begin is TokenSet
        begin = _marking_token(node.child("begin")) if is_token else node.take("begin", str)
        ends: list[_Mark] = (
            [_marking_token(node.child("end"))] if node.is_object("end") else [*(node.strings("end") or [""])]
        )
        content = self.read(node.child("content"), ends)
        node.refuse_rest()
        # As one set, an EOS among them is passed over where more has to follow.
        names = tuple([end for end in ends if isinstance(end, str) and self._control_name.fullmatch(end)])
        closers = [self._mark(end) for end in ends if end not in names] + [Tokens(TokenSet(names))] * bool(names)
        return begin, self._mark(begin) + content + Alternation(*closers)

    def _mark(self, mark: _Mark) -> Constraint:
        return self._fixed(mark) if isinstance(mark, str) else Tokens(mark, takes_text=True)

    def _token_triggered(self, node: TagFields, ends: list[_Mark]) -> Constraint:
        triggers, tags = node.tokens("trigger_tokens"), [self._tag(tag, TokenSet) for tag in node.children("tags")]
        if not all(begin.listed[0] in triggers for begin, _ in tags):
            raise InvalidError(
                f"{node.where}/trigger_tokens", "a tag begins with none of them", "List its token, in the same form"
            )
        free = _tokens_without([*triggers, *node.tokens("exclude_tokens"), *_tokens_in(ends)], None)
        return _among_text(node, [tag for _, tag in tags], [free + Alternation(*[tag for _, tag in tags])], free)

    def _dispatch(self, node: TagFields, ends: list[_Mark], *, by_token: bool) -> Constraint:
        """Free text in which each pattern is followed by its format."""
        rules = [(key, self.read(each, ends)) for key, each in node.pairs("rules")]
        if by_token:
            keys = [as_token(key, f"{node.where}/rules") for key, _ in rules]
            free = _tokens_without([*keys, *node.tokens("exclude_tokens"), *_tokens_in(ends)], None)
            calls = [free + _token((key,), node) + then for key, (_, then) in zip(keys, rules, strict=True)]
        else:
            triggers = [checked_text(key, f"{node.where}/rules") for key, _ in rules]
            tags = [(key, self._fixed(key) + then) for key, (_, then) in zip(triggers, rules, strict=True)]
            calls, free = _calls(
                f"{node.where}/rules", triggers, tags, [*node.strings("excludes", []), *_texts_in(ends)]
            )
        if not node.take("loop", bool, True):
            return Alternation(*calls, free)
        return (Alternation(*calls).repeat() if calls else _NOTHING) + free

    def _separated(self, node: TagFields) -> Constraint:
        tags: Constraint = Alternation(*[self._tag(tag)[1] for tag in node.children("tags")])
        separator = self._fixed(node.take("separator", str))
        if not node.take("stop_after_first", bool, False):
            tags += (separator + tags).repeat()
        return tags if node.take("at_least_one", bool, False) else tags | _NOTHING


def _triggered(node: TagFields, tags: list[tuple[str, Constraint]], ends: list[_Mark]) -> Constraint:
    """Free text in which each trigger begins one of the tags."""
    excluded = [*node.strings("excludes", []), *_texts_in(ends)]
    return _among_text(
        node, [tag for _, tag in tags], *_calls(f"{node.where}/triggers", node.strings("triggers"), tags, excluded)
    )


def _calls(
    where: str, triggers: list[str], tags: list[tuple[str, Constraint]], excluded: list[str]
) -> tuple[list[Constraint], Constraint]:
    """The tags of each trigger with the text before them, and the text that has no trigger."""
    if len(triggers) > _MOST_TRIGGERS or not all(0 < len(trigger) <= _LONGEST_TRIGGER for trigger in triggers):
        remedy = f"Give at most {_MOST_TRIGGERS}, of 1 to {_LONGEST_TRIGGER} characters"
        raise UnsupportedError(where, "there are too many, or one is empty or too long", remedy)
    by_trigger: dict[str, list[Constraint]] = {}
    for begin, tag in tags:
        if len(matching := {trigger for trigger in triggers if begin.startswith(trigger)}) != 1:
            raise InvalidError(where, f"{len(matching)} of them begin the tag {begin!r:.60}", "Make that exactly one")
        by_trigger.setdefault(matching.pop(), []).append(tag)

    excluded = [phrase for phrase in excluded if phrase]
    text = _text_without(phrases := [*triggers, *excluded])
    calls = [
        _before(trigger, text, phrases) + Alternation(*listed)
        for trigger, listed in by_trigger.items()
        if not any(phrase in trigger for phrase in excluded)
    ]
    return calls, text


def _among_text(node: TagFields, tags: list[Constraint], calls: list[Constraint], text: Constraint) -> Constraint:
    first = Alternation(*tags) if node.take("at_least_one", bool, False) else None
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


def _any_text(node: TagFields, ends: list[_Mark]) -> Constraint:
    text = _text_without([*node.strings("excludes", []), *_texts_in(ends)])
    most = node.count("max_tokens")
    longest = node.count("max_chars")
    text = text if longest is None else text & Regex(f"(?s).{{0,{longest}}}")
    if most is None or (term := text._as_term(())) is None:
        return text
    return Capped(term, most) if most else _NOTHING


def _token(listed: tuple[str | range, ...], node: TagFields) -> Constraint:
    if len(listed) != 1:
        raise InvalidError(f"{node.where}/token", "this is not one token", "Give its name or its id")
    return Tokens(TokenSet(listed), takes_text=True)


def _marking_token(node: TagFields) -> TokenSet:
    if node.take("type", str, "token") != "token":
        raise InvalidError(node.where, "this is neither a string nor a token", "Give one of those")
    _token(listed := node.tokens("token"), node)
    node.refuse_rest()
    return TokenSet(listed)


def _tokens_without(excluded: list[str | range], most: int | None) -> Constraint:
    return _NOTHING if most == 0 else Tokens(TokenSet(tuple(excluded), True, most), takes_text=True) | _NOTHING


def _tokens_in(marks: list[_Mark]) -> list[str | range]:
    return [token for mark in marks if isinstance(mark, TokenSet) for token in mark.listed]


def _texts_in(marks: list[_Mark]) -> list[str]:
    return [each for each in (*marks, *_tokens_in(marks)) if isinstance(each, str)]


def _bounds(kind: str, node: TagFields) -> tuple[int, int | None]:
    if kind != "repeat":
        return int(kind == "plus"), 1 if kind == "optional" else None
    low, high = node.take("min", int), node.take("max", int)
    if low < 0 or (high < low and high != -1):
        raise InvalidError(node.where, f"{low} to {high} is not a range", "Give 0 <= min <= max, or -1 for max")
    return low, None if high == -1 else high


def _json_schema(node: TagFields, style: str) -> Constraint:
    if (style := node.take("style", str, style)) != "json" and style not in STYLES:
        remedy = f"Use 'json' or one of {list(STYLES)}, or another grammar backend for this model's tool calls"
        raise UnsupportedError(f"{node.where}/style", f"{style!r:.60} cannot be enforced", remedy)
    order = "declared" if not node.has("any_order") else "any" if node.take("any_order", bool) else "strict"
    options = {
        "key_order": order,
        "whitespace": "spaced" if node.take("max_whitespace_cnt", int, 1) else "compact",
    }
    excluded = checked_phrases(phrases, f"{node.where}/excludes") if (phrases := node.strings("excludes", [])) else ()
    make = JsonSchema if style == "json" else partial(Styled, style=style, excluded=excluded)
    placed = _Placed(f"{node.where}/json_schema", make, node.schema("json_schema"), **options)
    return placed & Excludes(excluded) if excluded and style == "json" else placed


def _grammar(node: TagFields, limits: Limits) -> Constraint:
    if (syntax := node.take("syntax", str, "ebnf")) not in ("ebnf", "lark"):
        raise InvalidError(f"{node.where}/syntax", f"{syntax!r:.60} is not a syntax", "Write 'ebnf' or 'lark'")
    read = gbnf_constraint if syntax == "ebnf" else lark_constraint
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
