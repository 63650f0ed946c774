"""The text around the arguments of calls in the two named formats, as a constraint and as a reader of its output.

Invariant: nothing commits the model to a call but the start of one. Wherever a further call may come, so may any text
and the end of the output: a model that is refused the sentence it wants would take the call in its place.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Literal

from constrain.constraints.base import Constraint
from constrain.constraints.combinations import Alternation
from constrain.constraints.regular import Choice, Excludes, Regex, Verbatim
from constrain.constraints.text import Text
from constrain.constraints.tool_definitions import Tool
from constrain.engine.protocol import Fragment
from constrain.engine.workspace import Workspace
from constrain.errors import ConstraintError, InvalidError, placed_in
from constrain.templates.forms import NAME, Form

Format = Literal["hermes", "llama3"]

_OPEN_CALL, _CLOSE_CALL, _PYTHON_TAG = "<tool_call>", "</tool_call>", "<|python_tag|>"
_ARGUMENTS_KEY = {"hermes": "arguments", "llama3": "parameters"}
_WHITE = r"[ \t\r\n]"
_SPACE, _COMMA = _WHITE + "{0,8}", f",{_WHITE}{{1,8}}"
_AFTER_ONLY_CALL = f";?{_SPACE}"
_TYPE = f'(?:"type": "function"{_COMMA})?'
_LIKE_A_CALL = rf'\{{{_WHITE}*"(?:name"|parameters"|type":{_WHITE}*"function")'  # Llama's tag is optional.
_LLAMA_CALL = re.compile(f"{re.escape(_PYTHON_TAG)}|(?={_LIKE_A_CALL})")
_MEMBER = re.compile(rf'{_WHITE}*[{{,]{_WHITE}*"(\w+)": {_WHITE}*')
_AFTER_A_CALL = re.compile(f"{_WHITE}*(?:{_CLOSE_CALL}|;)")
_CLOSING = re.compile(_WHITE + r"*\}")


def known_format(form: Form) -> Format | None:
    """These two also take what their models write besides, such as Llama's tag and its parallel calls."""
    head, rest = ("".join(text.split()) for text in (form.heads[0], form.tail + form.closer + form.turn_end))
    if form.reply_open or form.whitespace != "spaced":
        return None
    if head == f'{_OPEN_CALL}{{"name":"{NAME}","arguments":' and rest == "}" + _CLOSE_CALL:
        return "hermes"
    return "llama3" if head == f'{{"name":"{NAME}","parameters":' and rest == "}" else None


def form_of_call(format: Format) -> str:
    call = f'{{"name": <function name>, "{_ARGUMENTS_KEY[format]}": <JSON object>}}'
    return f"{_OPEN_CALL}\n{call}\n{_CLOSE_CALL}" if format == "hermes" else call


def open_reply(format: Format, tools: list[Tool], mode: str, is_parallel: bool, workspace: Workspace) -> Fragment:
    members = Alternation(*[way for tool in tools for way in _members(tool, _ARGUMENTS_KEY[format], workspace)])
    call = Regex(r"\{" + _SPACE + (_TYPE if format == "llama3" else "")) + members + Regex(_SPACE + r"\}")
    return (_hermes if format == "hermes" else _llama3)(call, mode, is_parallel)._open(workspace)


def _members(tool: Tool, key: str, workspace: Workspace) -> Iterator[Constraint]:
    """The name and the arguments in either order, and the name alone where no argument is needed."""
    try:
        arguments = _Opened(tool.arguments._open(workspace))
    except ConstraintError as error:
        raise placed_in(f"tool {tool.name!r}", error) from None
    names = Choice({f'"name": {json.dumps(tool.name, ensure_ascii=escapes)}': None for escapes in (False, True)})
    yield names + Regex(f'{_COMMA}"{key}": ') + arguments
    yield Regex(f'"{key}": ') + arguments + Regex(_COMMA) + names
    if arguments.accepts(b"{}"):
        yield names


def _hermes(call: Constraint, mode: str, is_parallel: bool) -> Constraint:
    space, reply = Regex(_SPACE), Excludes([_OPEN_CALL])
    rest = space + call + space + _CLOSE_CALL
    after_text = Text(stop=_OPEN_CALL) + rest
    tail = after_text.repeat() + reply if is_parallel else space
    if mode == "auto":
        return tail if is_parallel else reply | after_text + tail
    return reply if mode == "none" else space + _OPEN_CALL + rest + tail


def _llama3(call: Constraint, mode: str, is_parallel: bool) -> Constraint:
    space, untagged = Regex(_SPACE), Excludes([_PYTHON_TAG])
    reply = untagged & Regex(f"(?s)(?!{_WHITE}*{_LIKE_A_CALL}).*")
    tagged = Verbatim(_PYTHON_TAG) + space
    start = tagged.repeat(0, 1) + call
    aside = untagged & Regex(f"(?s)(?!.*{_LIKE_A_CALL}).*")
    tail = (aside + start).repeat() + aside if is_parallel else Regex(_AFTER_ONLY_CALL)
    if mode == "auto":
        return reply | (reply + tagged | Regex(_WHITE + "*")) + call + tail
    return reply if mode == "none" else space + start + tail


def trigger_of(format: Format, start: str) -> str | None:
    return _OPEN_CALL if format == "hermes" else None if start.lstrip().startswith("{") else _PYTHON_TAG


def read_calls(
    format: Format, text: str, tools: dict[str, Tool], remarks: list[str]
) -> Iterator[tuple[Tool, int, int]]:
    """Each tool that is called, and where its arguments start and end. That is one place if they are left out."""
    marker = re.compile(_OPEN_CALL) if format == "hermes" else _LLAMA_CALL
    is_reply = format == "llama3" and not re.match(f"{_WHITE}*{_LIKE_A_CALL}", text)
    found = re.search(re.escape(_PYTHON_TAG), text) if is_reply else marker.search(text)
    last = 0
    while found:
        remarks.append(text[last : found.start()])
        try:
            members, end = _read_object(text, found.end())
            tool = tools[json.loads(text[slice(*members.pop("name"))])]
            arguments = members.pop(_ARGUMENTS_KEY[format], (end, end))
            if members.keys() - {"type"}:
                raise ValueError
        except (KeyError, TypeError, ValueError, RecursionError):
            problem = (
                f"{text[found.end() :].lstrip()!r:.80} is not a whole call of one of these tools, as they write it"
            )
            raise InvalidError("Tools.parse", problem, "Pass a complete output of this constraint") from None
        yield tool, *arguments
        found, closer = marker.search(text, end), _AFTER_A_CALL.match(text, end)
        last = closer.end() if closer else end
    remarks.append(text[last:])


def _read_object(text: str, offset: int) -> tuple[dict[str, tuple[int, int]], int]:
    """The span of each value, and where the object ends."""
    members = {}
    while member := _MEMBER.match(text, offset):
        _, offset = json.JSONDecoder(parse_int=str).raw_decode(text, member.end())
        members[member[1]] = member.end(), offset
    if not (closing := _CLOSING.match(text, offset)):
        raise ValueError
    return members, closing.end()


class _Opened(Constraint):
    """A schema that is translated once, though it stands in several places."""

    def __init__(self, fragment: Fragment) -> None:
        self._fragment = fragment

    def _open(self, workspace: Workspace) -> Fragment:
        return self._fragment

    def accepts(self, data: bytes) -> bool:
        state = self._fragment.enter(None).read(data)
        return state is not None and state.accepting
