"""The styles in which a structural tag may ask for an object: the arguments of a call, in a family's own form."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from constrain.constraints import Constraint, JsonSchema
from constrain.engine.protocol import Fragment, State
from constrain.engine.states.markup import Markup
from constrain.engine.workspace import Workspace
from constrain.schema.logic.values import ANY_KIND, ARRAY, FALSE_KIND, NULL, NUMBER, OBJECT, STRING, TRUE_KIND
from constrain.schema.syntax import KEY, Syntax, Wrapping

_MINIMAX = "]<]minimax[>["
_OTHERS = ANY_KIND ^ STRING
_TYPE_NAMES = {NULL: "null", NUMBER: "number", TRUE_KIND | FALSE_KIND: "boolean", ARRAY: "array", OBJECT: "object"}


def _tags(before: str, after: str, string: str = "", others: dict[int, str] | None = None) -> Syntax:
    """`{}` in `before` stands for what names the value's type. The server's parser reads only JSON's words."""
    literal = tuple((kinds, Wrapping(before.format(name), after)) for kinds, name in (others or {_OTHERS: ""}).items())
    return Syntax((Wrapping(before.format(string), after),), literal, "", '"', takes_python_words=False)


def _dsml(tag: str) -> Syntax:
    return _tags(f'<{tag} name="{KEY}" string="{{}}">', f"</{tag}>\n", "true", {_OTHERS: "false"})


def _nested(tags: Callable[[str], Syntax], member: str, item: str) -> Syntax:
    return tags(member)._replace(item=tags(item))


def _cohere(name: str) -> Syntax:
    kinds = {_OTHERS ^ ARRAY ^ OBJECT: "json", ARRAY: "list", OBJECT: "dict"}
    return _tags(f'<cofl:value{name} type="{{}}">', "</cofl:value>", "raw", kinds)


def _minimax(name: str) -> Syntax:
    syntax = _tags(f"{_MINIMAX}<{name}>", f"{_MINIMAX}</{name}>")
    return syntax._replace(raw=(syntax.raw[0]._replace(end=_MINIMAX),))


STYLES = {
    "cohere_xml": _nested(_cohere, f' name="{KEY}"', ""),
    "minimax_m3_xml": _nested(_minimax, KEY, "item"),
    "qwen_xml": _tags(f"<parameter={KEY}>\n", "\n</parameter>\n"),
    "minimax_xml": _tags(f'<parameter name="{KEY}">', "</parameter>\n"),
    "glm_xml": _tags(f"<arg_key>{KEY}</arg_key>\n<arg_value>", "</arg_value>\n"),
    "deepseek_xml": _dsml("｜DSML｜parameter"),
    "deepseek_v4_1_xml": _dsml("｜DSML｜ parameter"),
    "kimi_k3_xml": _tags(
        f'<|open|>argument key="{KEY}" type="{{}}"<|sep|>', "<|close|>argument<|sep|>", "string", _TYPE_NAMES
    ),
    "gemma": _tags(f"{KEY}:", "")._replace(raw=(Wrapping(f'{KEY}:<|"|>', '<|"|>'),), separator=",", quote='<|"|>'),
}


class Styled(Constraint):
    """An object of a schema, in one of the `STYLES`."""

    def __init__(self, schema: object, *, style: str, excluded: tuple[str, ...] = (), **options: Any) -> None:
        self._style, self._excluded, self._schema = style, excluded, JsonSchema(schema, **options)

    def _fields(self) -> Hashable:
        return self._style, self._excluded, self._schema._key()

    def _open(self, workspace: Workspace) -> Fragment:
        syntax = STYLES[self._style]._replace(excluded=self._excluded)
        members, markup = self._schema._open(workspace, syntax), Markup(workspace, [])
        opener, closer = map(markup.pieces, "{}" if self._style == "gemma" else ("\n", ""))

        def enter(then: State | None) -> State:
            state = markup.state(opener, members.enter(markup.state(closer, then)))
            assert state is not None
            return state

        return members._replace(enter=enter)
