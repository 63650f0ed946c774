"""Learn the form of a tool call from a chat template.

Calls with marked names and values are rendered, and what two renderings share is fixed text. Then the form has to read
back a rendering that it was not learned from.

Invariant: a form is returned only if it passes that test.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from enum import Enum, auto
from typing import Any

from constrain.errors import UnsupportedError
from constrain.schema.logic.values import ARRAY, FALSE_KIND, NULL, NUMBER, OBJECT, STRING, TRUE_KIND
from constrain.schema.syntax import KEY, MARKER, Syntax, Wrapping
from constrain.templates.forms import CALL_ID, INDEX, NAME, Form, read_calls
from constrain.templates.template import ChatTemplate, learned, shared_end, shared_start
from constrain.templates.turns import ANSWER, before_answer, thought_of, without_reasoning

Arguments = dict[str, Any]

_NAMES, _IDS, _KEYS = ("first_7fn", "second_7fn"), ("a7b7c7d7e", "f7g7h7i7j"), ("first_7key", "second_7key")
_NUMBER, _WORD, _AWKWARD = 7391, "Ww7word", 'Ww7 "é" \\ <&\nword'
_SLOTS = dict.fromkeys(_NAMES, NAME) | dict.fromkeys(_IDS, CALL_ID) | dict.fromkeys(_KEYS, KEY)
_INDEX = re.compile(r'(?<=[:"=])[0-9]{1,2}(?=["<\s])')
_JSON = re.compile(rf'\{{\s*"{KEY}":\s*{_NUMBER}\s*\}}')
_LITERALS: list[tuple[int, Any, str]] = [
    (NUMBER, _NUMBER, str(_NUMBER)),
    (TRUE_KIND | FALSE_KIND, True, r"[Tt]rue(?!.*[Tt]rue)"),
    (NULL, None, r"(?:null|None)(?!.*(?:null|None))"),
    (ARRAY, [_NUMBER], rf"\[\s*{_NUMBER}\s*\]"),
    (OBJECT, {"k": _WORD}, r"\{.*\}"),
]
_HARMONY = re.compile(rf"( to=\S*{NAME})<\|channel\|>commentary.*<\|message\|>")
_REMEDY = (
    'Pass Tools(..., format="hermes") or "llama3" if the model knows one, or constrain the arguments with JsonSchema'
)


class _Need(Enum):
    """What a template may ask of a turn before it renders a call."""

    NOTHING = auto()
    REASONING = auto()
    ARGUMENTS_AS_TEXT = auto()
    RESULT_AFTER = auto()


class _UnknownError(Exception):
    """Says what about the template's calls is not understood."""


@learned
def form_of(template: ChatTemplate, ends: tuple[str, ...]) -> Form | None:
    """None if the template renders no call, and either shows no tools or asks for `<tool_call>`. `ends` name EOS."""
    try:
        return _learn(template, ends)
    except _UnknownError as error:
        problem = f"the form of a call cannot be learned from the model's chat template: {error}"
        raise UnsupportedError("Tools", problem, _REMEDY) from None


@learned
def shows_tools(template: ChatTemplate) -> bool:
    """Many ignore them."""
    return template.trial([], _definitions([{}])) not in (template.trial([]), None)


def _learn(template: ChatTemplate, ends: Collection[str]) -> Form | None:
    for need in _Need:
        trials = _Trials(template, ends, need)
        if NAME in (trials.slotted({_KEYS[0]: _NUMBER}) or ""):
            return trials.form()
    if shows_tools(template) and "<tool_call>" not in (template.trial([], _definitions([{}])) or ""):
        raise _UnknownError("it shows tools to the model, but renders no call")
    return None


def _definitions(calls: list[Arguments]) -> list[dict[str, Any]]:
    types = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
    properties = {
        key: {"type": types.get(type(value), "string"), "description": "An argument."}
        | ({"items": {"type": "integer"}} if isinstance(value, list) else {})
        for arguments in calls
        for key, value in arguments.items()
    }
    function = {"description": "A trial.", "parameters": {"type": "object", "properties": properties, "required": []}}
    return [{"type": "function", "function": {"name": name, **function}} for name in _NAMES]


class _Trials:
    def __init__(self, template: ChatTemplate, ends: Collection[str], need: _Need) -> None:
        self._thought, self._ends, self._need = thought_of(template), ends, need
        self._template = without_reasoning(template)
        self._turn: dict[str, Any] = {"role": "assistant", "content": ""}
        if need is _Need.REASONING:
            self._turn["thinking"] = ""
        self._reply = self._template.tail([self._turn | {"content": ANSWER}], _definitions([{}])) or ""

    def _whole(self, *calls: Arguments) -> str | None:
        listed = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for id, name, each in zip(_IDS, _NAMES, calls, strict=False)
            for arguments in [json.dumps(each, ensure_ascii=False) if self._need is _Need.ARGUMENTS_AS_TEXT else each]
        ]
        results = [{"role": "tool", "tool_call_id": call["id"], "content": ANSWER} for call in listed]
        turns: list[Arguments] = [self._turn | {"tool_calls": listed}]
        if self._need is _Need.RESULT_AFTER:
            turns += results
        return self._template.tail(turns, _definitions(list(calls)))

    def rendered(self, *calls: Arguments) -> str | None:
        """From where a turn with these calls parts from an answer."""
        if (text := self._whole(*calls)) is None or _NAMES[0] not in text:
            return None
        text = text.removeprefix(shared_start(text, self._reply.partition(ANSWER)[0]))
        if self._thought and self._thought.end in text.partition(_NAMES[0])[0] and not self._is_shared_end(text):
            text = text.partition(self._thought.end)[2]
        return text

    def _is_shared_end(self, text: str) -> bool:
        """Whether the marker that ends reasoning ends any part of a turn, as it does an empty answer here."""
        assert self._thought is not None
        return text.startswith(self._thought.end) and self._reply.partition(ANSWER)[2].startswith(self._thought.end)

    def slotted(self, *calls: Arguments) -> str | None:
        if (text := self.rendered(*calls)) is None:
            return None
        return _INDEX.sub(INDEX, re.sub("|".join(_SLOTS), lambda found: _SLOTS[found[0]], text))

    def form(self) -> Form:
        one = {_KEYS[0]: _NUMBER}
        single, double = self.slotted(one) or "", self.slotted(one, one) or ""
        if found := _JSON.search(single):
            syntax, arguments = None, found[0]
        else:
            syntax = self._syntax(single)
            arguments = str(_NUMBER).join(syntax.literal[0][1][:2])
        head, _, after = single.partition(arguments)
        between = double.split(arguments)[1] if double.count(arguments) == 2 and double.startswith(head) else None
        if self._before_end(head) != head:
            raise _UnknownError("a call begins with a marker that ends the output")
        if between is None or self._before_end(between) != between:
            between, tail = None, "".join(after.rpartition(NAME)[:2])
        else:
            tail = shared_start(between, after)
        closer, turn_end = self._closer(after.removeprefix(tail))
        spelt = arguments if syntax is None else self.slotted({_KEYS[0]: {"k": 1}}) or ""
        form = Form(
            heads=(head, *_harmony_heads(head)),
            tail=tail,
            next_head=between and between.removeprefix(tail),
            closer=closer,
            turn_end=turn_end,
            syntax=syntax,
            reply_open=self._reply_open(),
            reply_close=self._before_end(self._reply.partition(ANSWER)[2]).rstrip(),
            whitespace="flexible"
            if re.search(r'\{\s+"', spelt)
            else "compact"
            if re.search(r'":\d', spelt)
            else "spaced",
            key_order="declared" if syntax is None and self._keeps_order() else "any",
            example=self._example(),
        )
        self._check(form)
        return form

    def _syntax(self, single: str) -> Syntax:
        parts = (self.slotted(dict.fromkeys(_KEYS, _NUMBER)) or "").split(str(_NUMBER))
        if len(parts) != 3 or KEY not in parts[0] or single != f"{parts[0]}{_NUMBER}{parts[2]}":
            raise _UnknownError("its arguments are neither JSON nor a list of keys and values")
        after = shared_start(parts[1], parts[2])
        before = shared_end(parts[0], parts[1].removeprefix(after))
        head, rest = parts[0].removesuffix(before), parts[2].removeprefix(after)
        if KEY not in before:
            raise _UnknownError("its arguments are not all written alike")

        def around(value: Any, spelling: str) -> tuple[Wrapping, str] | None:
            text = self.slotted({_KEYS[0]: value}) or ""
            found = re.fullmatch(f"{re.escape(head)}(.*?{KEY}.*?)({spelling})(.*){re.escape(rest)}", text, re.DOTALL)
            return found and (Wrapping(found[1], found[3]), found[2])

        strings = [around(text, re.escape(text)) for text in (_WORD, _AWKWARD)]
        raw = tuple(dict.fromkeys(each[0] for each in strings if each))
        if raw and raw[0] in [Wrapping(before + mark, mark + after) for mark in "'\""]:
            raw, quote = (), "'"
        elif not all(strings) or not all(each.stop for each in raw):
            raise _UnknownError("it escapes strings in a way of its own")
        elif nested := around({"k": _WORD}, rf"\{{\s*(?:['\"]k['\"]|k):\s*\S+{_WORD}\S+?\s*\}}"):
            quote = nested[1].partition(":")[2].partition(_WORD)[0].strip()
        else:
            raise _UnknownError("it writes an object inside an argument neither as JSON nor as a literal")
        kinds: dict[Wrapping, int] = {Wrapping(before, after): 0 if raw else STRING}
        for kind, value, spelling in _LITERALS:
            wrapping, _ = around(value, spelling) or (Wrapping(before, after), "")
            kinds[wrapping] = kinds.get(wrapping, 0) | kind
        separator = parts[1].removeprefix(after).removesuffix(before)
        return Syntax(raw, tuple((kind, wrapping) for wrapping, kind in kinds.items()), separator, quote)

    def _before_end(self, text: str) -> str:
        return text[: min([text.index(end) for end in self._ends if end in text], default=len(text))]

    def _closer(self, text: str) -> tuple[str, str]:
        if (cut := self._before_end(text)) != text:
            return cut.rstrip(), ""
        if ANSWER in text:
            raise _UnknownError("no EOS of the tokenizer ends a call")
        last = re.search(rf"\s*(?:{MARKER})\Z", text.rstrip())
        return (text[: last.start()], last[0]) if last else (text.rstrip(), "")

    def _reply_open(self) -> str:
        """What the prompt for an answer has, and that for a call may not."""
        answer = self._reply.partition(ANSWER)[0]
        own = answer.removeprefix(shared_start(answer, self._whole({}) or answer)).rstrip(" ")
        return own if own.strip() and before_answer(self._template, self._thought).endswith(own) else ""

    def _keeps_order(self) -> bool:
        text = self.rendered(dict.fromkeys(reversed(_KEYS), _NUMBER)) or ""
        return text.find(_KEYS[1]) < text.find(_KEYS[0])

    def _example(self) -> str:
        text = self._before_end(self.rendered({"argument": "value"}) or "")
        return text.replace(_NAMES[0], "function_name").strip()

    def _check(self, form: Form) -> None:
        text = _AWKWARD if form.syntax is None or form.syntax.raw else _WORD
        calls: list[Arguments] = [{"text": text, "size": -1.5, "flag": False, "list": [{"a": [_WORD, 2]}, True]}]
        calls += [{}] * (form.next_head is not None)
        written = self._before_end(self.rendered(*calls) or "")
        try:
            read = [
                json.loads(written[call.start : call.end])
                if call.readings is None
                else {key: json.loads(each[0]) for key, each in call.readings.items()}
                for call in read_calls(form, written, dict.fromkeys(_NAMES, ()))
            ]
        except ValueError:
            read = []
        if read != calls:
            raise _UnknownError(f"a call does not read back as it was written ({written.strip()!r:.120})")


def _harmony_heads(head: str) -> list[str]:
    """gpt-oss's template puts the recipient before the channel. The model itself mostly puts it after."""
    found = _HARMONY.fullmatch(head)
    return [f"<|channel|>commentary{found[1]} {kind}json<|message|>" for kind in ("<|constrain|>", "")] if found else []
