"""Tool calls in a form that was learned from a chat template, as states and as a reader of what those wrote.

Invariant: as in `tool_frames`, nothing commits the model to a call but the start of one.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from functools import partial

from constrain import automata
from constrain.automata import ANYTHING, Term
from constrain.constraints.json_schema import JsonSchema, read_exactly, reread
from constrain.constraints.tool_definitions import Tool
from constrain.engine.protocol import Fragment, State
from constrain.engine.states.either import LazyState
from constrain.engine.states.markup import Markup, MarkupPiece, first_possible, spaces
from constrain.engine.workspace import Workspace
from constrain.errors import ConstraintError, InvalidError, placed_in
from constrain.guard import guarded
from constrain.limits import DEFAULT_LIMITS
from constrain.templates.forms import NAME, SLOT_PATTERNS, Form, UnreadableError, as_regex, choices, read_calls


class _Reply:
    def __init__(self, form: Form, tools: list[Tool], mode: str, is_parallel: bool, workspace: Workspace) -> None:
        self._form, self._mode, self._is_parallel = form, mode, is_parallel
        self._markup = Markup(workspace, form.texts())
        self._slots = {slot: automata.python_regex(pattern) for slot, pattern in SLOT_PATTERNS.items()}
        self._arguments = {tool.name: _open_arguments(tool, form, workspace) for tool in tools}

    def completion_bytes(self) -> bytes:
        fixed = "".join([*self._form.texts(), *self._arguments]).encode()
        return b"".join([fixed, *(each.completion_bytes() for each in self._arguments.values())])

    def enter(self, then: State | None) -> State:
        form, state = self._form, self._markup.state

        def after_call() -> State | None:
            more = self._call([spaces()], form.next_head, called) if self._is_parallel and form.next_head else None
            # Text may follow the calls where it may precede them.
            rest = self._reply(then, called) if self._is_parallel and form.trigger else state([spaces()], then)
            ended = (form.turn_end and state([spaces(), *self._pieces(form.turn_end)], then)) or None
            return first_possible([state([spaces(), *self._pieces(form.closer)], first_possible([rest, ended])), more])

        called = LazyState(lambda: _live(after_call()))
        reply = None if self._mode not in ("auto", "none") else self._reply(then, called)
        at_once = self._mode != "none" and not (reply and form.trigger)
        start = _live(
            first_possible([reply, *(self._call([spaces()], head.lstrip(), called) for head in form.heads * at_once)])
        )
        return _live(first_possible([start, state(self._pieces(form.lead), start) if form.lead else None]))

    def _reply(self, then: State | None, called: State) -> State | None:
        form, text = self._form, self._free_text()
        opened = [*self._pieces(form.reply_open), text]
        ways = [self._markup.state(opened, then)]
        if form.reply_close:
            ways.append(self._markup.state([*opened, *self._pieces(form.reply_close.lstrip())], then))
        if form.trigger and self._mode != "none":
            ways.append(self._call([text], form.heads[0].lstrip(), called))
        return first_possible(ways)

    def _free_text(self) -> Term:
        form = self._form
        if form.trigger:
            return automata.complement(automata.containing_any([form.trigger]))
        if form.reply_open:
            return ANYTHING
        head = re.sub(r"\(\?P=name\)", ".*", as_regex(form.heads[0].lstrip(), {NAME: choices(self._arguments)}))
        return automata.complement(automata.python_regex(rf"(?s)\s*{head}.*"))

    def _call(self, before: list[MarkupPiece], head: str, then: State) -> State | None:
        """What comes before the name is read once for all tools."""
        shared, slot, own = head.partition(NAME)

        def arguments(name: str) -> State:
            tail = self._markup.state([spaces(), *self._pieces(self._form.tail, name)], then)
            return self._arguments[name].enter(tail)

        pad = [spaces()] * (self._form.syntax is not None)  # A call with no arguments may have other layout.
        named = [
            self._markup.state([*self._pieces(slot + own, name), *pad], LazyState(partial(arguments, name)))
            for name in self._arguments
        ]
        return self._markup.state([*before, *self._pieces(shared)], first_possible(named))

    def _pieces(self, text: str, name: str = "") -> list[MarkupPiece]:
        return self._markup.pieces(text, self._slots | {NAME: automata.literal(name)})


def _live(state: State | None) -> State:
    assert state is not None, "fixed text is always possible"
    return state


def open_reply(form: Form, tools: list[Tool], mode: str, is_parallel: bool, workspace: Workspace) -> Fragment:
    reply = _Reply(form, tools, mode, is_parallel, workspace)
    return Fragment(reply.enter, reply.completion_bytes)


def _open_arguments(tool: Tool, form: Form, workspace: Workspace) -> Fragment:
    try:
        return written_in(form, tool)._open(workspace, form.syntax)
    except ConstraintError as error:
        raise placed_in(f"tool {tool.name!r}", error) from None


def written_in(form: Form, tool: Tool) -> JsonSchema:
    schema = tool.arguments
    assert isinstance(schema, JsonSchema)
    if schema._reading.is_exact:
        return schema
    order = schema._reading.key_order if form.key_order == "declared" else form.key_order
    return reread(schema, whitespace=form.whitespace, key_order=order)


def calls_in(
    form: Form, text: str, tools: Mapping[str, Tool], remarks: list[str]
) -> Iterator[tuple[Tool, int, int, str]]:
    """Each tool that is called, where its arguments start and end, and their JSON."""
    keys = {
        name: tool.definition["function"].get("parameters", {}).get("properties", ()) for name, tool in tools.items()
    }
    try:
        for name, start, end, readings in read_calls(form, text, keys, remarks):
            written = text[start:end] if readings is None else _valid_reading(tools[name], readings)
            if written is None:
                raise UnreadableError(start)
            yield tools[name], start, end, written
    except UnreadableError as error:
        problem = f"{text[error.args[0] :].lstrip()!r:.80} is not a whole call of one of these tools, as they write it"
        raise InvalidError("Tools.parse", problem, "Pass a complete output of this constraint") from None


def _valid_reading(tool: Tool, readings: dict[str, list[str]]) -> str | None:
    """Only the schema can tell whether a raw `3` is a number or a string."""
    steps = [
        [f"{json.dumps(key, ensure_ascii=False)}: {value}" for value in values] for key, values in readings.items()
    ]
    if all(len(step) == 1 for step in steps):
        return "{" + ", ".join(step[0] for step in steps) + "}"

    def search() -> str | None:
        pending: list[tuple[State | None, str, int]] = [(start.read(b"{"), "{", 0)]
        while pending:
            state, text, done = pending.pop()
            if state is not None and done == len(steps):
                return text
            for member in reversed(steps[done]) if state else ():
                member += "}" if done + 1 == len(steps) else ", "
                pending.append((state and state.read(member.encode()), text + member, done + 1))
        return None

    start = read_exactly(tool.arguments).start(DEFAULT_LIMITS)
    return guarded(DEFAULT_LIMITS, search)
