"""Join the parts of a Lark terminal into one regex, the same that Lark would make."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from typing import Any, NamedTuple

from constrain.cfg.source import Site
from constrain.cfg.syntax.lark_definitions import Definition
from constrain.cfg.syntax.lark_statements import Literal, Name, Part, Repeated
from constrain.stack import descend

_regex_parser: Any = import_module("re._parser")

_COST_OF_A_PART = 20
"""In characters."""

_FREE, _GROWTH = 200_000, 20
"""All terminals together may have this many characters, and this many more for each one in the grammar."""

_ESCAPE = re.compile(r'\\(?:\\"?|["nftr]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[xuU]|\Z)')
_ESCAPED = {r"\\": r"\\", r'\\"': r"\"", r"\"": '"', r"\n": "\n", r"\f": "\f", r"\t": "\t", r"\r": "\r"}
_SUFFIXES = {(0, None): "*", (1, None): "+", (0, 1): "?"}


class Spelling(NamedTuple):
    value: str
    is_string: bool = False
    flags: str = ""

    @property
    def regex(self) -> str:
        regex = re.escape(self.value) if self.is_string else self.value
        for flag in self.flags:
            regex = f"(?{flag}:{regex})"
        return regex


class Spellings:
    """`length` is that of the grammar's files."""

    def __init__(self, terminals: Iterable[Definition], length: int) -> None:
        self._known: dict[Definition, Spelling] = {}
        self._rank = {terminal: rank for rank, terminal in enumerate(_checked_order(terminals, length))}

    def of(self, terminal: Definition) -> Spelling:
        needed = {terminal}
        for each in (pending := [terminal]):
            pending += (fresh := set(each.parts.values()) - needed - self._known.keys())
            needed |= fresh
        for each in sorted(needed - self._known.keys(), key=self._rank.__getitem__):
            assert each.body is not None
            self._known[each] = self._joined(each.body, each)
        return self._known[terminal]

    def _joined(self, part: Part, terminal: Definition) -> Spelling:
        if isinstance(part, Name):
            return self._known[terminal.parts[part.name]]
        if isinstance(part, Literal):
            return spelling_of(part)
        if isinstance(part, Repeated):
            body, low, high = self._joined(part.body, terminal), part.low, part.high
            suffix = _SUFFIXES.get((low, high)) or (f"{{{low}}}" if low == high else f"{{{low},{high}}}")
            return Spelling(f"(?:{body.regex}){suffix}", flags=body.flags)
        options = []
        for option in part.options:
            items = [descend(self._joined, item, terminal) for item in option]
            options.append(
                items[0] if len(items) == 1 else Spelling("".join([each.regex for each in items]), not items)
            )
        if len(options) == 1:
            return options[0]
        # A lazy pattern tries them in this order.
        options.sort(key=lambda option: _widest_first(option, terminal.site))
        return Spelling(f"(?:{'|'.join([option.regex for option in options])})")


def spelling_of(literal: Literal) -> Spelling:
    text, site, last = literal
    if last is not None:
        if any(len(_unescaped(end[1:-1], site)) != 1 for end in (text, last)):
            raise site.invalid("each end of a range is one character", 'Write it like "a".."z"')
        return Spelling(f"[{text[1:-1]}-{last[1:-1]}]")
    inside, _, flags = text[1:].rpartition(text[0])
    if "\n" in inside and "x" not in flags:
        raise site.invalid("this regex goes on past its line", "Write \\n, or give it the flag x")
    if not (value := _unescaped(inside, site)):
        raise site.invalid("empty terminals are not allowed", "Leave it out")
    is_string = text[0] == '"'
    return Spelling(value.replace("\\\\", "\\") if is_string else value, is_string, "".join(sorted(set(flags))))


def _unescaped(text: str, site: Site) -> str:
    """Escapes that name a character become that character. The others are left to `re`."""

    def meaning(found: re.Match[str]) -> str:
        if (escape := found[0]) in _ESCAPED:
            return _ESCAPED[escape]
        digits = escape.lstrip("\\xuU")
        if not digits or int(digits, 16) > sys.maxunicode:
            raise site.invalid(f"this terminal has a broken escape, {escape}", "Write it like \\x41 or \\u00e9")
        return chr(int(digits, 16))

    return _ESCAPE.sub(meaning, text) if "\\" in text else text


def _widest_first(option: Spelling, site: Site) -> tuple[int, int, int]:
    try:
        low, high = (len(option.value),) * 2 if option.is_string else _regex_parser.parse(option.regex).getwidth()
    except (re.error, OverflowError, ValueError) as error:
        raise site.invalid(f"a part of this terminal is not a regex: {error}", "Correct it") from None
    return -high, -low, -len(option.value)


def _checked_order(terminals: Iterable[Definition], length: int) -> list[Definition]:
    """Each after its parts. They are measured first, since writing each into those that name it can double them."""
    parts = {terminal: terminal.parts.values() for terminal in terminals}
    for terminal in (pending := list(parts)):
        for part in terminal.parts.values():
            if part not in parts:
                parts[part] = part.parts.values()
                pending.append(part)
    try:
        order = list(TopologicalSorter(parts).static_order())
    except CycleError as error:
        raise _fault(error.args[1][0], "contains itself, which only a rule can") from None
    sizes: dict[Definition, int] = {}
    room = _FREE + _GROWTH * length
    for terminal in order:
        if any(part.body is None for part in terminal.parts.values()):
            raise _fault(terminal, "is made of a terminal that is only declared")
        own = [
            len(leaf.text) if isinstance(leaf, Literal) else sizes[terminal.parts[leaf.name]]
            for leaf in terminal.leaves
        ]
        sizes[terminal] = sum(own) + _COST_OF_A_PART * len(own)
        if (room := room - sizes[terminal]) < 0:
            raise _fault(terminal, "is too large once the terminals in it are written out")
    return order


def _fault(terminal: Definition, problem: str) -> Exception:
    return terminal.site.invalid(f"{terminal.name} {problem}", "Make it a rule, by writing its name in lower case")
