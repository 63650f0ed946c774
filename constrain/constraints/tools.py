"""Tool calls: the text that a model writes to call functions, in the markers that it was trained on."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Literal, get_args

from constrain.constraints.base import Constraint
from constrain.constraints.combinations import Alternation
from constrain.constraints.regular import Choice, Excludes, Regex, Verbatim
from constrain.constraints.text import Text
from constrain.constraints.tool_definitions import Tool, read_tool
from constrain.engine.protocol import Fragment
from constrain.engine.workspace import Workspace
from constrain.errors import ConstraintError, InvalidError, placed_in
from constrain.guard import guarded
from constrain.limits import DEFAULT_LIMITS

Format = Literal["hermes", "llama3"]

_OPEN_CALL, _CLOSE_CALL, _PYTHON_TAG = "<tool_call>", "</tool_call>", "<|python_tag|>"
_ARGUMENTS_KEY = {"hermes": "arguments", "llama3": "parameters"}
_TYPE_MEMBER = '"type": "function", '


class Tools(Constraint):
    """A reply that calls some of `tools`: OpenAI-style definitions, or Python functions with annotations.

    `tool_choice` is "auto" (text, calls or both), "required", "none", or a tool, by its name or in OpenAI's form,
    which is then called once. `parallel` allows several calls in a reply. `format` is "hermes", which Qwen
    shares, or "llama3". The value of an output is a list of `{"name": ..., "arguments": {...}}`.
    """

    def __init__(
        self,
        tools: Iterable[Mapping[str, Any] | Callable[..., Any]],
        *,
        tool_choice: str | Mapping[str, Any] = "auto",
        parallel: bool = True,
        format: Format = "hermes",
    ) -> None:
        if format not in get_args(Format):
            raise InvalidError("Tools, format", f"{format!r} is not an option", f"Use one of {get_args(Format)}")
        if isinstance(tools, str | Mapping) or not isinstance(tools, Iterable):
            raise InvalidError("Tools", f"a {type(tools).__name__} is not a list of tools", "Pass a list")
        self._tools: dict[str, Tool] = {}
        self._functions: dict[str, Callable[..., Any]] = {}
        for index, source in enumerate(tools):
            tool = read_tool(source, f"tools[{index}]")
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise InvalidError(f"tools[{index}]", f"another tool is named {tool.name!r} too", "Rename one")
            if callable(source):
                self._functions[tool.name] = source
        if not self._tools:
            raise InvalidError("Tools", "there are no tools", "Pass at least one, or use Text()")
        self._format = format
        self._mode, self._callable = self._read_choice(tool_choice)
        self._is_parallel = parallel and self._mode != "named"

    def __getstate__(self) -> dict[str, Any]:
        """The type that is made for a function's arguments has no importable name, so it is made again."""
        return vars(self) | {"_tools": self._tools | dict.fromkeys(self._functions)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_functions": {}} | state)
        self._tools = self._tools | {name: read_tool(each, "tools") for name, each in self._functions.items()}

    def __repr__(self) -> str:
        return f"Tools({list(self._tools)!r:.200})"

    def _fields(self) -> Hashable:
        schemas = [(name, self._tools[name].arguments._key()) for name in self._callable]
        return self._format, self._mode, self._is_parallel, *schemas

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """The tools in OpenAI's form, as `apply_chat_template(tools=...)` takes them."""
        return guarded(DEFAULT_LIMITS, copy.deepcopy, [tool.definition for tool in self._tools.values()])

    def _read_choice(self, choice: object) -> tuple[str, list[str]]:
        if isinstance(choice, str) and choice in ("auto", "required", "none"):
            return choice, list(self._tools)
        named = choice.get("function", choice) if isinstance(choice, Mapping) else choice
        name = named.get("name") if isinstance(named, Mapping) else named
        if not isinstance(name, str) or name not in self._tools:
            remedy = f'Pass "auto", "required", "none" or one of {list(self._tools)!r:.200}'
            raise InvalidError("Tools, tool_choice", f"{choice!r:.80} names no tool", remedy)
        return "named", [name]

    def _with_parts(self, change: Callable[[Constraint], Constraint]) -> Constraint:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self))
        changed._tools = {name: tool._replace(arguments=change(tool.arguments)) for name, tool in self._tools.items()}
        return changed

    def _head(self, name: str) -> str:
        return f'"name": {json.dumps(name, ensure_ascii=False)}, "{_ARGUMENTS_KEY[self._format]}": '

    def _open(self, workspace: Workspace) -> Fragment:
        ways = [Choice([self._head(name)]) + _Arguments(self._tools[name]) for name in self._callable]
        members = Alternation(*ways) + "}"
        return (self._hermes(members) if self._format == "hermes" else self._llama3(members))._open(workspace)

    def _hermes(self, members: Constraint) -> Constraint:
        reply, rest = Excludes([_OPEN_CALL]), "\n{" + members + "\n" + _CLOSE_CALL
        calls = rest + (Verbatim("\n") + _OPEN_CALL + rest).repeat() if self._is_parallel else rest
        if self._mode == "auto":
            return reply | Text(stop=_OPEN_CALL) + calls
        return reply if self._mode == "none" else _OPEN_CALL + calls

    def _llama3(self, members: Constraint) -> Constraint:
        """The tag is optional, so a reply that starts with a brace would be taken for a call."""
        reply = Excludes([_PYTHON_TAG]) & Regex(r"(?s)(?!\s*\{).*")
        call = Choice(["{", "{" + _TYPE_MEMBER]) + members
        calls = Verbatim(_PYTHON_TAG).repeat(0, 1) + call + ("; " + call).repeat(0, None if self._is_parallel else 0)
        return reply | calls if self._mode == "auto" else reply if self._mode == "none" else calls

    def parse(self, text: str) -> list[dict[str, Any]]:
        calls = self._calls(text)
        return [{"name": tool.name, "arguments": tool.arguments.parse(text[start:end])} for tool, start, end in calls]

    def _calls(self, text: str) -> list[tuple[Tool, int, int]]:
        """Each tool that is called, and where its arguments start and end."""
        if self._format == "hermes":
            offset = text.find("{", text.index(_OPEN_CALL)) if _OPEN_CALL in text else -1
        else:
            offset = text.find("{") if text.removeprefix(_PYTHON_TAG).startswith("{") else -1
        calls = []
        while offset >= 0:
            try:
                call, end = json.JSONDecoder().raw_decode(text, offset)
                tool, head = self._tools[call["name"]], self._head(call["name"])
                calls.append((tool, text.index(head, offset) + len(head), end - 1))
            except (KeyError, TypeError, ValueError, RecursionError):
                problem = f"{text[offset:]!r:.80} is not a whole call of one of these tools, as they write it"
                raise InvalidError("Tools.parse", problem, "Pass a complete output of this constraint") from None
            offset = text.find("{", end)
        return calls

    def _instruction(self) -> str:
        """Tells a model about the tools, where its chat template does not."""
        call = f'{{"name": <function name>, "{_ARGUMENTS_KEY[self._format]}": <JSON object>}}'
        form = f"{_OPEN_CALL}\n{call}\n{_CLOSE_CALL}" if self._format == "hermes" else call
        lines = (
            json.dumps(tool.definition["function"], ensure_ascii=False, default=str) for tool in self._tools.values()
        )
        listed = guarded(DEFAULT_LIMITS, "\n".join, lines)
        return f"You can call these functions:\n{listed}\nTo call one, write:\n{form}"


class _Arguments(Constraint):
    """A tool's schema, whose errors say which tool it is."""

    def __init__(self, tool: Tool) -> None:
        self._tool = tool

    def _open(self, workspace: Workspace) -> Fragment:
        try:
            return self._tool.arguments._open(workspace)
        except ConstraintError as error:
            raise placed_in(f"tool {self._tool.name!r}", error) from None
