"""The form in which a model calls tools, and how to read an output that has it.

<calls>[{"name": "f", "arguments": {"x": 1}}, {"name": "g", "arguments": {}}]</calls>
└────────────── head ─────────────┘       │└──────── next head ────────┘ │└ closer ┘
                                         tail                           tail
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from constrain.engine.states.markup import LAYOUT
from constrain.schema.syntax import BARE_KEY, KEY, MARKER, Syntax
from constrain.templates.literals import read_literal

NAME, CALL_ID, INDEX = "\ue001", "\ue002", "\ue003"
"""These stand for the tool's name and for what numbers the call."""

SLOT_PATTERNS = {CALL_ID: "[A-Za-z0-9_-]{1,40}", INDEX: "[0-9]{1,4}"}
_TRIGGER = re.compile(rf"{MARKER}|<[^\s{NAME}]{{3,}}")
_CUTS = re.compile(f"([{KEY}{NAME}{CALL_ID}{INDEX}]|{LAYOUT})")


class Form(NamedTuple):
    heads: tuple[str, ...]
    """The ways in which the first call can begin."""

    tail: str
    next_head: str | None
    """None if a turn has only one call."""

    closer: str
    turn_end: str
    """A last marker that may end the turn, though the vocabulary does not say so. It can be left out."""

    syntax: Syntax | None
    """None if the arguments are JSON."""

    reply_open: str
    reply_close: str
    """These stand around an answer that is not a call."""

    whitespace: str
    key_order: str
    example: str

    lead: str = ""
    """What a host's prompt may lack before either."""

    @property
    def trigger(self) -> str | None:
        """The text by which a call begins in the middle of a reply. With none, a call can only begin the output."""
        found = _TRIGGER.match(self.heads[0].lstrip())
        if self.reply_open or not found:
            return None
        trigger = re.split(rf"[\s{NAME}{CALL_ID}{INDEX}]", found[0])[0]
        return trigger if len(trigger) > 2 else None

    def texts(self) -> list[str]:
        fixed = [self.tail, self.next_head or "", self.closer, self.turn_end, self.reply_open, self.reply_close]
        return [*self.heads, *fixed, self.lead]


class Call(NamedTuple):
    name: str
    start: int
    end: int
    """Of its arguments."""

    readings: dict[str, list[str]] | None = None
    """Unless they are JSON: for each key, the JSON that its text may mean. A raw `3` is a number or a string."""


class UnreadableError(ValueError):
    """Its argument is the place."""


def as_regex(text: str, slots: Mapping[str, Iterable[str]]) -> str:
    """Each slot is a group `name` or `key`, with these choices. A slot that comes again is the same again."""
    groups, pattern = {NAME: "name", KEY: "key"}, ""
    for part in filter(None, _CUTS.split(text)):
        if part in slots:
            group = groups[part]
            pattern += f"(?P={group})" if f"(?P<{group}>" in pattern else f"(?P<{group}>{'|'.join(slots[part])})"
        else:
            pattern += SLOT_PATTERNS.get(part) or (r"\s*" if part.isspace() else re.escape(part))
    return pattern


def choices(texts: Iterable[str]) -> list[str]:
    return [re.escape(text) for text in sorted(texts, key=len, reverse=True)]


def read_calls(
    form: Form, text: str, keys: Mapping[str, Iterable[str]], remarks: list[str] | None = None
) -> Iterator[Call]:
    """`keys` has the declared keys of each tool. What stands around the calls goes to `remarks`."""
    names = {NAME: choices(keys)}
    firsts = [re.compile(r"\s*" + as_regex(head.lstrip(), names)) for head in form.heads]
    tail = re.compile(r"\s*" + as_regex(form.tail, names))
    following = None if form.next_head is None else re.compile(r"\s*" + as_regex(form.next_head, names))
    lead = re.match(as_regex(form.lead, {}), text)
    head = _first_call(form, text, last := lead.end() if lead else 0, firsts)
    around = []
    while head:
        around.append(text[last : head.start()])
        name, readings = head.groupdict().get("name"), None
        try:
            if form.syntax is None:
                start = len(text) - len(text[head.end() :].lstrip())
                end = json.JSONDecoder(parse_int=str).raw_decode(text, start)[1]
            else:
                readings, end = _read_arguments(form.syntax, text, start := head.end(), keys.get(name or "", ()))
        except (ValueError, RecursionError):
            raise UnreadableError(head.start()) from None
        if not (closed := tail.match(text, end)):
            raise UnreadableError(head.start())
        yield Call(name or closed["name"], start, end, readings)
        head, last = following and following.match(text, closed.end()), closed.end()
        head = head or (_first_call(form, text, closed.end(), firsts) if form.trigger else None)
    if remarks is not None:
        opening, closing = (
            "|".join(as_regex(each.strip(), {}) for each in marks if each.strip()) or "(?!)"
            for marks in ((form.closer, form.reply_open), (form.reply_close, form.turn_end))
        )
        remarks += [re.sub(rf"\A\s*(?:{opening})|(?:{closing})\s*\Z", "", each) for each in (*around, text[last:])]


def _first_call(form: Form, text: str, at: int, heads: list[re.Pattern[str]]) -> re.Match[str] | None:
    if form.trigger is not None and (at := text.find(form.trigger, at)) < 0:
        return None
    while not (found := next(filter(None, (head.match(text, at) for head in heads)), None)) and form.trigger:
        # The marker may also close a reply, or a list of calls.
        if not any(form.trigger in each for each in (form.reply_close, form.closer, form.turn_end)):
            raise UnreadableError(at)
        if (at := text.find(form.trigger, at + 1)) < 0:
            break
    return found


def _read_arguments(syntax: Syntax, text: str, at: int, keys: Iterable[str]) -> tuple[dict[str, list[str]], int]:
    found: dict[str, list[str]] = {}
    slots = {KEY: [*choices(keys), BARE_KEY]}
    while ways := list(_read_argument(syntax, text, at, slots, syntax.separator if found else "")):
        key, _, at = ways[0]
        found[key] = [value for other, value, end in ways if other == key and not text[end:at].strip()]
    return found, at


def _read_argument(
    syntax: Syntax, text: str, at: int, slots: Mapping[str, list[str]], separator: str
) -> Iterator[tuple[str, str, int]]:
    """Each key and JSON value that the text there may be, with its end. A literal comes before a raw string."""

    def opened(before: str) -> re.Match[str] | None:
        return re.compile(rf"\s*{as_regex(separator, {})}{as_regex(before, slots)}").match(text, at)

    def closed(after: str, key: str, place: int) -> re.Match[str] | None:
        return re.compile(r"\s*" + as_regex(after.strip(), {KEY: choices([key])})).match(text, place)

    for wrapping in dict.fromkeys(wrapping for _, wrapping in syntax.literal):
        if head := opened(wrapping.before):
            with suppress(ValueError):
                value, end = read_literal(text, head.end(), syntax.quote)
                if (last := closed(wrapping.after, head["key"], end)) and not (syntax.raw and value.startswith('"')):
                    yield head["key"], value, last.end()
    for wrapping in sorted(syntax.raw, key=lambda each: -len(each.before)):
        before, after = wrapping.before.rstrip(), wrapping.after.lstrip()
        if not (head := opened(before)):
            continue
        end = text.find(wrapping.stop.replace(KEY, head["key"]), head.end())
        if end >= 0 and (last := closed(after, head["key"], end)):
            raw = text[head.end() : end].removeprefix(wrapping.before.removeprefix(before))
            value = json.dumps(raw.removesuffix(wrapping.after.removesuffix(after)), ensure_ascii=False)
            yield head["key"], value, last.end()
