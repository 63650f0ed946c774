"""The outline of a grammar that has only rules, strings, classes, regexes, groups and repeats.

A template, an imported rule and a regex that the dialects may read otherwise count as empty.
"""

import re
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache

from constrain.lengths.outline import Outline, UnclearError
from constrain.lengths.patterns import CHARACTER_CODE, outline_of_pattern

# Each has one group, and leaves the blanks and the marks that an outline has too. What is never closed runs to the end.
_STRING = r'"(?:[^"\\]++|\\.?)*+"?'
_COUNT = r"\{[\s\d,]*+\}"
_OTHER = r"[^ \t\n()|*+?]"
_GBNF_TOKEN = re.compile(
    rf"""({_STRING}|\[(?:[^\]\\]++|\\.?)*+\]?|[A-Z]\w*+\s*+\(|[\w-]++(?:\.[\w-]++)*+(?:\s*+::=)?
    |\#.*|{_COUNT}|\(=|{_OTHER})""",
    re.VERBOSE,
)
_LARK_NAME = r"\w++(?:-\w++)*+"
_ARGUMENTS = rf"\{{[ ]*+(?![\d,])(?:[\w ,.-]|{_STRING})++\}}"  # Of a template.
_LARK_TOKEN = re.compile(
    rf"""({_STRING}(?:i|[ \t]*+\.\.[ \t]*+{_STRING})?|{_LARK_NAME}(?:{_ARGUMENTS})?
    |\n[ \t]*+(?:[?!]*+{_LARK_NAME}(?:{_ARGUMENTS})?(?:\.-?\d++)?[ \t]*+:
        |%ignore|%(?:import[ ]++(?:common|python|unicode)\b|declare).*)
    |(?://|\#).*|/(?:[^/\\]++|\\.?)*+/?[imslux]*+|~[ \t]*+\d++(?:[ \t]*+\.\.[ \t]*+\d++)?|->[ \t]*+\w++
    |{_COUNT}|{_OTHER})""",
    re.VERBOSE,
)
_ESCAPE = re.compile(rf"\\(?:{CHARACTER_CODE}|.)")
_DIGITS = re.compile(r"\W\s*(\d*)")
_HEAD = re.compile(r"[\s?!]*([\w-]*+(?!\{)|)")  # A template or a directive gets no name.
_READ_OTHERWISE = re.compile(r"\\(?:x|u00|U000000)[0-7]|\\(?:[<>\"]|b\{)|\[[^\[\]]*+\[|\{\d*+,?\s|x[imslu]*+$")
"""A regex with an escape that Lark turns into a sign, a class, count or boundary that only Rust has, or the flag x."""


def least_of_gbnf(text: str, start: str, most: int) -> float:
    """The length of its shortest text if that is plainly over `most`, and otherwise zero."""
    return _Gbnf().least(_GBNF_TOKEN.split(text), start, most)


def least_of_lark(text: str, start: str, most: int) -> float:
    """The same, in either dialect."""
    return _Lark().least(_LARK_TOKEN.split("\n" + text), start, most)


class _Reader(ABC):
    def __init__(self) -> None:
        self._outline = Outline()
        self._heads: dict[str, str] = {}
        """The rule that each such token begins."""

    def least(self, pieces: list[str], start: str, most: int) -> float:
        with suppress(UnclearError):
            tokens = pieces[1::2]
            pieces[1::2] = self._translated(tokens)
            rules = ["", *map(self._heads.__getitem__, filter(self._heads.__contains__, tokens))]
            if len(named := list(filter(None, rules))) == len(set(named)):
                return self._outline.least(f"({''.join(pieces)})", rules, start, most)
        return 0

    def _translated(self, tokens: list[str]) -> list[str]:
        return list(map(cache(self._signs), tokens))

    @abstractmethod
    def _signs(self, token: str) -> str: ...

    def _common_signs(self, token: str) -> str:
        if token[0] == '"':
            length = len(_ESCAPE.sub("x", token) if "\\" in token else token) - 2
            return "x" if length == 1 else f"({'x' * length})"
        if token[0].isalnum() or token[0] == "_":
            return self._outline.name(token)
        if token[0] in "{~" and len(token) > 1 and (count := _DIGITS.match(token)):
            return self._outline.count(count[1])
        if token[0] == "#":
            return ""
        raise UnclearError


class _Gbnf(_Reader):
    def _signs(self, token: str) -> str:
        if token[0] == "[" or token == ".":
            return "x"
        if token.endswith("::=") and token[0] != "#":
            self._heads[token] = token[:-3].rstrip()
            return ")("
        if token[0].isupper() and token.endswith("("):  # It may be one of XGrammar's macros.
            raise UnclearError
        return "(|" if token == "(=" else self._common_signs(token)


class _Lark(_Reader):
    _has_bars = False

    def _signs(self, token: str) -> str:
        if token[0] == '"':
            is_range = token.count('"') > 2 and not re.fullmatch(f"{_STRING}i?", token)
            return "x" if is_range else self._common_signs(token.removesuffix("i"))
        if token[0] == "\n" and (head := _HEAD.match(token)):
            self._heads[token] = head[1]
            return ")("
        if token.startswith(("//", "->")):
            return ""
        if token[0] == "/":
            signs = "(|)"
            with suppress(UnclearError):
                if not _READ_OTHERWISE.search(token):
                    signs = outline_of_pattern(token[1:].rpartition("/")[0], self._outline)
            self._has_bars |= "|" in signs
            return signs
        return {"[": "(", "]": ")?"}.get(token) or self._common_signs(token)

    def _translated(self, tokens: list[str]) -> list[str]:
        """Lark joins the parts of a terminal with no brackets, so that `T: /a|b/ "c"` takes `a`."""
        signs = super()._translated(tokens)
        if self._has_bars and (terminals := [head for head, name in self._heads.items() if name.isupper()]):
            return list(map(dict.fromkeys(terminals, ")(|").get, tokens, signs))
        return signs
