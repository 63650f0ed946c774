"""Find the JSON in a text, as models and Python write it: with prose, comments, stray commas and other quotes.

Invariant: nothing is guessed. A scalar counts only if what follows it can follow a value, so `"a "b" c"` is never
read as `"a "`. What has no one meaning becomes `Unreadable`, and a text whose structure is in doubt has no values.
"""

import json
import re
from functools import cache
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedInput

from constrain.automata.charset import SURROGATE
from constrain.guard import tick
from constrain.schema.sources.json_syntax import JsonNode, JsonNumber
from constrain.validation.trees import Unreadable, dump, set_members

_STRING = r"""(?:"(?:[^"\\]|\\[\s\S])*+"|'(?:[^'\\]|\\[\s\S])*+'|“[^“”"]*+”)"""
_DIGITS = "[0-9](?:_?[0-9])*+"
_NUMBER = rf"[+-]?(?:(?:0|(?=[1-9]){_DIGITS})(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][+-]?{_DIGITS})?"
_WORDS = {"true": True, "True": True, "false": False, "False": False, "null": None, "None": None}
_SCALAR = rf"(?:{_STRING}(?:[ \t\r]*+\n\s*+{_STRING})*|{_NUMBER}|{'|'.join(_WORDS)})"
_COMMENT = r"(?:(?:\/\/|#(?=\s))[^\n]*+|\/\*[\s\S]*?\*\/)"
_GAP = rf"(?:\s|{_COMMENT})*+"
_END = r"\s*+(?:\Z|```)"
_KEY = rf"(?:{_STRING}|[\w$-]++)\s*+:"
_OPEN_STRING = r"""(?:"(?:[^"\\\n]|\\.)*+|'(?:[^'\\\n]|\\.)*+)\\?"""
_CUT_KEY = rf"""{_OPEN_STRING}["']?(?={_END})"""
_NEXT_MEMBER = rf"{_GAP}(?:,{_GAP})++(?:{_KEY}|{_CUT_KEY}|\}}|{_END})|[ \t\r]*+{_COMMENT}?\n{_GAP}{_KEY}"
_AFTER_VALUE = rf"{_NEXT_MEMBER}|{_GAP}(?:\}}|{_END})|[ \t]++{_STRING}\s*+:"

_GRAMMAR = rf"""
?start: object | array | tuple
object: "{{" _members? "}}"
_members: member | _members member | _members ","
member: KEY (start | VALUE | CUT_STRING | BAD_VALUE) | LONE_KEY | CUT_KEY
array: "[" _items? "]" | "{{" ITEM ("," ITEM)* ","? "}}"
?tuple: _TUPLE _item ")" | _TUPLE (_item "," _items?)? ")" -> array
_items: _item | _items _item | _items ","
_item: start | ITEM | CUT_STRING | BAD_ITEM

LONE_KEY.6: /{_KEY}(?=\s*+[,}}]|{_END})/
KEY.5: /{_KEY}/
CUT_KEY.4: /{_CUT_KEY}/
VALUE.3: /{_SCALAR}(?={_AFTER_VALUE})/
ITEM.3: /{_SCALAR}(?={_GAP}(?:[,\])}}]|{_END})|[ \t\r]*+{_COMMENT}?\n)/
CUT_STRING.2: /{_OPEN_STRING}(?={_END})/
_TUPLE.2: /\((?=\s*+(?:[)(\[{{]|{_SCALAR}\s*+,))/
COMMENT.1: /{_COMMENT}/
BAD_VALUE.-1: /(?!```)[^\s,}}](?:[^\s,}}]++|(?!{_NEXT_MEMBER}|{_END})[\s,]++)*+/
BAD_ITEM.-1: /(?!```)(?:\([^()\n]*+\)|[^,()\[\]{{}}\n])++/
%ignore COMMENT
%ignore /\s+/
"""
FENCED = re.compile(r"^[ \t]*```[^\n`]*\n(.*?)\r?\n[ \t]*```", re.DOTALL | re.MULTILINE)
_CLOSERS = {"{": ("RBRACE", "}"), "[": ("RSQB", "]"), "(": ("RPAR", ")")}
_OPENER = re.compile(rf"\{{(?=\s*+(?:[^a-zA-Z]|{_KEY}|True|False|None|\Z))|\[|^[ \t]*+\(", re.MULTILINE)
_ESCAPE = re.compile(r"""\\(?:(?P<same>["\\/bfnrt]|u\w{4})|(?P<code>x\w{2}|U\w{8})|(?P<quote>')|[\s\S]?)|\"""")
_CUT_ESCAPE = re.compile(r"(?<!\\)((?:\\\\)*+)(?:\\u[dD][89abAB]\w\w)?(?:\\(?:u\w{0,3})?)?\Z")
_BRACKETED = re.compile(r"\[[^][{}]*\]|\{[^][{}]*\}")
# A closer with no opener, or a member with no object: the value that was read is only a part of the one that was meant.
_REMAINS = re.compile(r"""[]}}]|(?:^|[,{{\[])\s*+["'][^"'\n]*+["']\s*+:|\A\s*+,\s*+["'\d]""", re.MULTILINE)


class Found(NamedTuple):
    root: JsonNode
    start: int
    end: int
    cut: JsonNode | None = None
    """The innermost value that the text ends in, if it ends too early."""


def read_scalar(text: str) -> JsonNode | None:
    """If the whole text is one."""
    return JsonNode(_scalar(text), 0) if re.fullmatch(_SCALAR, text) else None


def find_values(text: str) -> list[Found]:
    """The outermost arrays and objects. Where the prose is in doubt, those in code fences."""
    return _values(text) or [
        each._replace(start=each.start + fence.start(1), end=each.end + fence.start(1))
        for fence in FENCED.finditer(text)
        for each in _values(fence[1])
    ]


def _values(text: str) -> list[Found]:
    """None at all if one is broken in a way that could hide its members."""
    found, prose, at, after = [], [], 0, 0
    while opener := _OPENER.search(text, at):
        value = _read(text, opener.end() - 1)
        if value is None:
            return []
        if isinstance(value, int):
            at = max(value, opener.end())
        else:
            found.append(value)
            prose.append(text[after : value.start])
            at = after = value.end
    prose = [_BRACKETED.sub(" x ", each) for each in prose]
    # A value that starts its line, and in nothing else, may have closers to spare.
    is_outermost = (
        found and re.search(r"(?:\A|[^,\s]\s*\n)\s*\Z", prose[-1][-200:]) and not re.search(r"[\[{]", "".join(prose))
    )
    rest = text[after:].lstrip("]} \t\r\n") if is_outermost else text[after:]
    return [] if any(map(_REMAINS.search, [*prose, _BRACKETED.sub(" x ", rest)])) else found


def _read(text: str, start: int) -> Found | int | None:
    """The value that starts there; or where to look further, if this is prose; or None, if it is broken."""
    parser, opened, last, has_content = _parser().parse_interactive(text[start:]), [], None, False
    try:
        for last in parser.lexer_thread.lex(parser.parser_state):
            tick()
            parser.feed_token(last)
            has_content |= last.type in ("KEY", "VALUE", "ITEM")
            if last.type in ("LBRACE", "LSQB", "_TUPLE"):
                opened.append(last.value)
            elif last.type in ("RBRACE", "RSQB", "RPAR") and opened.pop() and not opened:
                return Found(parser.feed_eof(last), start, start + last.end_pos)
    except UnexpectedInput as error:
        if last is None or not re.match(_END, text[start + (error.pos_in_stream or 0) :]):
            return None if has_content else start + (error.pos_in_stream or 0)
    assert last is not None
    for opener in reversed(opened):
        parser.feed_token(Token(*_CLOSERS[opener]))
    root = cut = parser.feed_eof(last)
    is_in_scalar = last.type in ("CUT_STRING", "BAD_VALUE", "BAD_ITEM", "LONE_KEY") or last.value[-1].isdigit()
    for _ in range(len(opened) - 1 + (is_in_scalar and last.type != "CUT_KEY")):
        if isinstance(cut.value, list | dict) and cut.value:
            cut = next(reversed(cut.value.values() if isinstance(cut.value, dict) else cut.value))
    return Found(root, start, start + (last.end_pos or 0), cut)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", transformer=_Nodes())


class _Nodes(Transformer[Token, JsonNode]):
    def array(self, items: list[JsonNode]) -> JsonNode:
        set_members(node := JsonNode([], 0), items)
        return node

    def object(self, pairs: list[JsonNode | None]) -> JsonNode:
        by_key: dict[str | int, JsonNode] = {}
        for member in filter(None, pairs):
            first = by_key.setdefault(member.key, member)
            if first is not member and dump(first) != dump(member):
                first.value = Unreadable(f"{dump(first)} or {dump(member)}")
        set_members(node := JsonNode({}, 0), list(by_key.values()))
        return node

    def member(self, parts: list[Any]) -> JsonNode | None:
        key, *value = parts
        if key.type == "CUT_KEY":
            return None
        node: JsonNode = value[0] if value else JsonNode(Unreadable(""), 0)
        name = key.value[:-1].rstrip()
        if isinstance(read := _string(name) if name[0] in "\"'“" else name, Unreadable):
            raise UnexpectedInput
        node.key = read
        return node

    def VALUE(self, token: Token) -> JsonNode:  # noqa: N802 - Lark calls these by the names of the terminals.
        return JsonNode(_scalar(token.value), 0)

    def CUT_STRING(self, token: Token) -> JsonNode:  # noqa: N802
        return JsonNode(_string(_CUT_ESCAPE.sub(r"\1", token.value, count=1) + token.value[0]), 0)

    def BAD_VALUE(self, token: Token) -> JsonNode:  # noqa: N802
        return JsonNode(Unreadable(token.value.rstrip()), 0)

    ITEM, BAD_ITEM = VALUE, BAD_VALUE


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if lines := [_string(each) for each in re.findall(_STRING, text)]:
        # `pprint` breaks a long string after whitespace. Other neighbours may as well have lost a comma.
        texts = [each for each in lines if isinstance(each, str)]
        is_one = len(texts) == len(lines) and all(each[-1:].isspace() for each in texts[:-1])
        return "".join(texts) if is_one else Unreadable(text)
    digits = re.sub(r"\.(?![0-9])", ".0", text.removeprefix("+").replace("_", ""))
    return JsonNumber(re.sub(r"(?<![0-9])\.", "0.", digits))


def _string(text: str) -> str | Unreadable:
    """The escapes of JSON and `repr`. In `"\\d+"` the backslash is itself, but `"C:\\dir\\new"` is unclear."""
    body = text[1:-1]
    escapes = [each for each in _ESCAPE.finditer(body) if each[0] != '"']
    try:
        if all(each.lastgroup for each in escapes):
            body = json.loads(f'"{_ESCAPE.sub(_as_json_escape, body)}"', strict=False)
        elif any(each.lastgroup for each in escapes):
            return Unreadable(text)
    except (ValueError, OverflowError):
        return Unreadable(text)
    return Unreadable(text) if SURROGATE.search(body) else body


def _as_json_escape(escape: re.Match[str]) -> str:
    if escape["code"]:
        return json.dumps(chr(int(escape["code"][1:], 16)))[1:-1]
    return escape[0] if escape["same"] else "'" if escape["quote"] else '\\"'
