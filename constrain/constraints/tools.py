"""Tool calls: the text that a model writes to call functions, in the markers that it was trained on."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

from constrain.constraints import tool_forms
from constrain.constraints.base import Constraint, walk
from constrain.constraints.tool_definitions import (
    Tool,
    listed_tools,
    read_choice,
    read_definition,
    unread_schemas,
)
from constrain.constraints.tool_frames import Format, form_of_call, known_format, open_reply, read_calls, trigger_of
from constrain.engine.protocol import Fragment
from constrain.engine.workspace import Workspace
from constrain.errors import InvalidError
from constrain.guard import guarded
from constrain.limits import DEFAULT_LIMITS
from constrain.schema.sources.keys import size_of_key
from constrain.templates.calls import form_of
from constrain.templates.forms import Form
from constrain.templates.template import ChatTemplate
from constrain.templates.turns import before_answer, generation_prompt, thought_of
from tokenizer_index import Vocabulary

_READ = ("_tools", "_functions", "_mode", "_callable", "_is_parallel")


class Tools(Constraint):
    """A reply that calls some of `tools`: definitions in a provider's form, Python callables or record types.

    `tool_choice` is "auto" (text, calls or both), "required", "none", a tool's name, which is then called once, or
    one of these in a provider's form. `parallel` allows several calls in a reply. A call has the form that the
    model's chat template shows. `format` overrides that: it is "hermes", "llama3", or a tokenizer or a loaded model
    whose template is to be followed. The value of an output is a list of `{"name": ..., "arguments": {...}}`.
    """

    _oversized: Hashable = None
    """If the schemas are past the default `Limits.size`: a key with their size. They are then read on first use."""

    def __init__(
        self,
        tools: Iterable[Mapping[str, Any] | Callable[..., Any]] | Mapping[str, Any],
        *,
        tool_choice: str | Mapping[str, Any] = "auto",
        parallel: bool = True,
        format: Any = None,
    ) -> None:
        is_source = hasattr(format, "chat_template") or hasattr(format, "vocabulary")
        if not is_source and format not in (None, *get_args(Format)):
            remedy = f"Use one of {get_args(Format)}, a tokenizer or a loaded model"
            raise InvalidError("Tools, format", f"{format!r:.60} is not an option", remedy)
        if isinstance(parallel, str):
            raise InvalidError("Tools, parallel", f"{parallel!r} is a string", "Pass True or False")
        listed = list(listed_tools(tools))
        schemas = unread_schemas([source for source, _ in listed], tool_choice, tools)
        if size_of_key(schemas, DEFAULT_LIMITS.size) > DEFAULT_LIMITS.size:
            # Not read, as they are likely to be refused. Nor refused, as `compile` may be given a larger limit.
            self._oversized, self._unread = schemas, (listed, tools, tool_choice, parallel)
        else:
            self._read(listed, tools, tool_choice, parallel)
        self._format: Format | Form | None = None if is_source else format
        """None until a model is known. It then counts as "hermes"."""
        self._reply_open = ""
        self._served: list[Format | Form] = []
        """The forms in which it has been enforced, whose outputs `parse` will be given."""
        if is_source:
            self._learn(ChatTemplate.of(format), _names_of_ends(format), for_host=True)

    def _read(self, listed: list[tuple[object, str]], request: object, choice: object, parallel: bool) -> None:
        tools: dict[str, Tool] = {}
        functions: dict[str, Callable[..., Any]] = {}
        for source, where in listed:
            tool = _read_tool(source, where)
            if tools.setdefault(tool.name, tool) is not tool:
                raise InvalidError(where, f"another tool is named {tool.name!r} too", "Rename one")
            if callable(source):
                functions[tool.name] = source
        if not tools:
            raise InvalidError("Tools", "there are no tools", "Pass at least one, or use Text()")
        self._mode, self._callable, allows_several = read_choice(choice, request, list(tools))
        self._tools, self._functions, self._is_parallel = tools, functions, parallel and allows_several

    if not TYPE_CHECKING:  # It would hide misspelt attributes from mypy.

        def __getattr__(self, name: str) -> Any:
            if name in _READ and self._oversized:
                self._read(*self._unread)
            return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        """The type that is made for a function's arguments has no importable name, so it is made again."""
        tools = self._tools | dict.fromkeys(self._functions)
        return vars(self) | {"_tools": tools, "_oversized": None, "_unread": ()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_functions": {}, "_reply_open": "", "_served": []} | state)
        self._tools = self._tools | {name: _read_tool(each, "tools") for name, each in self._functions.items()}

    def __repr__(self) -> str:
        return f"Tools({list(self._tools)!r:.200})"

    def _fields(self) -> Hashable:
        if self._oversized:
            return self._oversized, self
        schemas = [(name, self._tools[name].arguments._key()) for name in self._callable]
        return self._format or "hermes", self._mode, self._is_parallel, *schemas

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """The tools in OpenAI's form, as `apply_chat_template(tools=...)` takes them."""
        return guarded(DEFAULT_LIMITS, copy.deepcopy, [tool.definition for tool in self._tools.values()])

    def _with_parts(self, change: Callable[[Constraint], Constraint]) -> Constraint:
        tools = {name: tool._replace(arguments=change(tool.arguments)) for name, tool in self._tools.items()}
        changed = self._copy()  # Only now that they are read, or the copy would read them again.
        changed._tools = tools
        return changed

    def _copy(self) -> Tools:
        copied = object.__new__(type(self))
        vars(copied).update(vars(self))
        return copied

    def _learn(self, template: ChatTemplate | None, ends: Sequence[str], *, for_host: bool) -> None:
        """A host makes its own prompt, so there the output may have to close reasoning or write a header first."""
        form = None if template is None else form_of(template, tuple(ends))
        if template is None or form is None:
            self._format = "hermes"
        elif named := known_format(form):
            self._format = named
        else:
            usual, wanted = generation_prompt(template), before_answer(template, thought_of(template))
            lead = wanted.removesuffix(form.reply_open).removeprefix(usual) if wanted.startswith(usual) else ""
            self._format, self._reply_open = form._replace(lead=lead if for_host else ""), form.reply_open

    def _open(self, workspace: Workspace) -> Fragment:
        tools = [self._tools[name] for name in self._callable]
        if isinstance(self._format, Form):
            return tool_forms.open_reply(self._format, tools, self._mode, self._is_parallel, workspace)
        return open_reply(self._format or "hermes", tools, self._mode, self._is_parallel, workspace)

    def parse(self, text: str) -> list[dict[str, Any]]:
        return [{"name": tool.name, "arguments": self._arguments(tool, json)} for tool, *_, json in self._calls(text)]

    def _calls(self, text: str, remarks: list[str] | None = None) -> list[tuple[Tool, int, int, str]]:
        """Each tool that is called, where its arguments start and end, and their JSON. The rest goes to `remarks`."""
        failure, remarks = None, [] if remarks is None else remarks
        for form in [self._format] if self._format else [*reversed(self._served), "hermes"]:
            remarks.clear()
            try:
                if isinstance(form, Form):
                    calls = list(tool_forms.calls_in(form, text, self._tools, remarks))
                else:
                    found = read_calls(form, text, self._tools, remarks)
                    calls = [(tool, a, b, text[a:b] or "{}") for tool, a, b in found]
            except InvalidError as error:
                failure, calls = failure or error, []
            if calls:
                return calls
        if failure:
            raise failure
        return []

    def _trigger(self, start: str) -> str | None:
        """Text before this is a remark, in an output that has this start. None if that cannot be told yet."""
        if isinstance(form := self._format, Form):
            return None if form.lead or form.reply_close or form.turn_end else form.trigger
        return trigger_of(form or "hermes", start)

    @property
    def _writes_json(self) -> bool:
        return not isinstance(self._format, Form) or self._format.syntax is None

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
        example = self._format.example if isinstance(self._format, Form) else form_of_call(self._format or "hermes")
        return f"You can call these functions:\n{listed}\nTo call one, write:\n{example}"


def has_tools(constraint: Constraint) -> bool:
    """Whether some still wait for a model's form."""
    return any(isinstance(part, Tools) and part._format is None for part in walk(constraint))


def in_own_form(
    constraint: Constraint, template: ChatTemplate | None, vocabulary: Vocabulary | None, *, for_host: bool = False
) -> Constraint:
    """The constraint, with each `Tools` that names no format in the form that the template shows."""
    if not has_tools(constraint):
        return constraint
    if not isinstance(constraint, Tools):
        return constraint._with_parts(partial(in_own_form, template=template, vocabulary=vocabulary, for_host=for_host))
    bound = constraint._copy()
    bound._learn(template, _ends(vocabulary) if vocabulary else (), for_host=for_host)
    if bound._format and bound._format not in constraint._served:
        constraint._served.append(bound._format)
    return bound


def _ends(vocabulary: Vocabulary) -> list[str]:
    return [name for name, token in vocabulary.control.items() if token in vocabulary.eos_ids]


def _names_of_ends(source: Any) -> list[str]:
    if hasattr(source, "vocabulary"):
        return _ends(source.vocabulary)
    return list(filter(None, [getattr(source, "tokenizer", source).eos_token]))


def _read_tool(source: object, where: str) -> Tool:
    if isinstance(source, Mapping):
        return read_definition(source, where)
    if not callable(source):
        raise InvalidError(where, f"{source!r:.60} is not a tool", "Pass a function, a pydantic model or a definition")
    from constrain.constraints.tool_functions import read_callable  # It imports pydantic.

    return read_callable(source, where)
