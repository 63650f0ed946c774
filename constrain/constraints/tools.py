"""Tool calls: the text that a model writes to call functions, in the markers that it was trained on."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, get_args

from constrain.constraints.base import Constraint
from constrain.constraints.tool_definitions import Tool, listed_tools, read_choice, read_definition
from constrain.constraints.tool_frames import Format, form_of_call, open_reply, read_calls
from constrain.engine.protocol import Fragment
from constrain.engine.workspace import Workspace
from constrain.errors import InvalidError
from constrain.guard import guarded
from constrain.limits import DEFAULT_LIMITS


class Tools(Constraint):
    """A reply that calls some of `tools`: definitions in a provider's form, Python callables or record types.

    `tool_choice` is "auto" (text, calls or both), "required", "none", a tool's name, which is then called once, or
    one of these in a provider's form. `parallel` allows several calls in a reply. `format` is "hermes", which Qwen
    shares, or "llama3". The value of an output is a list of `{"name": ..., "arguments": {...}}`.
    """

    def __init__(
        self,
        tools: Iterable[Mapping[str, Any] | Callable[..., Any]] | Mapping[str, Any],
        *,
        tool_choice: str | Mapping[str, Any] = "auto",
        parallel: bool = True,
        format: Format = "hermes",
    ) -> None:
        if format not in get_args(Format):
            raise InvalidError("Tools, format", f"{format!r} is not an option", f"Use one of {get_args(Format)}")
        if isinstance(parallel, str):
            raise InvalidError("Tools, parallel", f"{parallel!r} is a string", "Pass True or False")
        self._tools: dict[str, Tool] = {}
        self._functions: dict[str, Callable[..., Any]] = {}
        for source, where in listed_tools(tools):
            tool = _read_tool(source, where)
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise InvalidError(where, f"another tool is named {tool.name!r} too", "Rename one")
            if callable(source):
                self._functions[tool.name] = source
        if not self._tools:
            raise InvalidError("Tools", "there are no tools", "Pass at least one, or use Text()")
        self._format = format
        self._mode, self._callable, allows_several = read_choice(tool_choice, tools, list(self._tools))
        self._is_parallel = parallel and allows_several

    def __getstate__(self) -> dict[str, Any]:
        """The type that is made for a function's arguments has no importable name, so it is made again."""
        return vars(self) | {"_tools": self._tools | dict.fromkeys(self._functions)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_functions": {}} | state)
        self._tools = self._tools | {name: _read_tool(each, "tools") for name, each in self._functions.items()}

    def __repr__(self) -> str:
        return f"Tools({list(self._tools)!r:.200})"

    def _fields(self) -> Hashable:
        schemas = [(name, self._tools[name].arguments._key()) for name in self._callable]
        return self._format, self._mode, self._is_parallel, *schemas

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """The tools in OpenAI's form, as `apply_chat_template(tools=...)` takes them."""
        return guarded(DEFAULT_LIMITS, copy.deepcopy, [tool.definition for tool in self._tools.values()])

    def _with_parts(self, change: Callable[[Constraint], Constraint]) -> Constraint:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self))
        changed._tools = {name: tool._replace(arguments=change(tool.arguments)) for name, tool in self._tools.items()}
        return changed

    def _open(self, workspace: Workspace) -> Fragment:
        tools = [self._tools[name] for name in self._callable]
        return open_reply(self._format, tools, self._mode, self._is_parallel, workspace)

    def parse(self, text: str) -> list[dict[str, Any]]:
        calls = [(tool, text[start:end] or "{}") for tool, start, end in self._calls(text)]
        return [{"name": tool.name, "arguments": self._arguments(tool, written)} for tool, written in calls]

    def _calls(self, text: str) -> list[tuple[Tool, int, int]]:
        return list(read_calls(self._format, text, self._tools))

    def _arguments(self, tool: Tool, text: str) -> Any:
        value = tool.arguments.parse(text)
        if tool.name not in self._functions:
            return value
        from constrain.constraints.tool_functions import as_keywords

        return as_keywords(self._functions[tool.name], value, text)

    def _instruction(self) -> str:
        """Tells a model about the tools, where its chat template does not."""
        lines = (
            json.dumps(tool.definition["function"], ensure_ascii=False, default=str) for tool in self._tools.values()
        )
        listed = guarded(DEFAULT_LIMITS, "\n".join, lines)
        return f"You can call these functions:\n{listed}\nTo call one, write:\n{form_of_call(self._format)}"


def _read_tool(source: object, where: str) -> Tool:
    if isinstance(source, Mapping):
        return read_definition(source, where)
    if not callable(source):
        raise InvalidError(where, f"{source!r:.60} is not a tool", "Pass a function, a pydantic model or a definition")
    from constrain.constraints.tool_functions import read_callable  # It imports pydantic.

    return read_callable(source, where)
