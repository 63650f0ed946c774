"""Parse the text of one Lark file into its statements. It takes the texts that Lark's own parser takes.

What only shapes a parse tree (aliases, `?`, `!`, the priorities of rules) is dropped.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from constrain.cfg.grammar import BOUNDS_OF_SUFFIX
from constrain.cfg.source import Site, Source
from constrain.cfg.syntax.descent import Descent
from constrain.errors import ConstraintError
from constrain.guard import tick

_Item = TypeVar("_Item")

# A comment takes the line breaks before it, so it does not end a rule whose next alternative comes after it.
_TOKEN = re.compile(
    r"""(?:\s*(?://|\#)[^\n]*|[ \t]+|\\[ ]*\n)*(?:
    (?P<rule>_?[a-z][_a-z0-9]*)
    |(?P<terminal>_?[A-Z][_A-Z0-9]*)
    |(?P<string>"(?:\\.|[^"\\\n]++)*+"i?)
    |(?P<regex>/(?:\\[\s\S]|[^/\\]++)*+/[imslux]*)
    |(?P<bar>\n\s*\||\|)
    |(?P<newline>\n\s*)
    |(?P<number>[+-]?\d+)
    |(?P<modifiers>(?:!\??|\?!?)(?=[_a-z]))
    |(?P<other>%(?:ignore|override|declare|extend|import)|->|\.\.|(?s:.)|\Z))""",
    re.VERBOSE,
)
_CLOSING = {"(": ")", "[": "]"}
_DEEPEST = 350  # Brackets.
_LONGEST_NUMBER = 100  # Digits.
_BORROWED = {  # What people bring from other notations.
    r"%(json|regex|lark|llguidance|if)|@\w|&|::|\{[\s\d,]+\}|<[^\s>]+>|\[\s*(max_tokens|stop|suffix|lazy|capture)": (
        'Pass dialect="llguidance", and use nothing that only Lark has'
    ),
    r"'": "Write a string in double quotes",
}


class Name(NamedTuple):
    name: str
    site: Site
    is_terminal: bool
    arguments: tuple[Part, ...] = ()
    """Those of a template."""


class Literal(NamedTuple):
    text: str
    """As written: a string, a regex, or the start of a range."""
    site: Site
    last: str | None = None
    """The end of a range."""


class Group(NamedTuple):
    options: list[list[Part]]


class Repeated(NamedTuple):
    body: Part
    low: int
    high: int | None


Part = Name | Literal | Group | Repeated


class Statement(NamedTuple):
    directive: str
    """Such as `%extend`. A plain definition has none."""
    subject: Name
    body: Group | None = None
    """None for what is only declared."""
    leaves: tuple[Name | Literal, ...] = ()
    parameters: tuple[str, ...] = ()
    priority: int = 0


class Import(NamedTuple):
    module: tuple[str, ...]
    is_relative: bool
    aliases: dict[str, str]
    site: Site


def statements(source: Source, renamed: Callable[[str], str]) -> Iterator[Statement | Import]:
    """`renamed` gives the name that the importing grammar knows each symbol by."""
    return _Parser(source, renamed).statements()


class _Parser(Descent):
    def __init__(self, source: Source, renamed: Callable[[str], str]) -> None:
        self._source, self._renamed = source, renamed
        self._tokens = _TOKEN.finditer(source.text + "\n")
        self._kind, self._text, self._offset = "", "", 0
        self._leaves: list[Name | Literal] = []
        self._next()

    def statements(self) -> Iterator[Statement | Import]:
        while self._kind:
            tick()
            self._leaves = []
            if self._kind == "%import":
                yield self._import()
            elif self._take("%declare"):
                yield Statement("", self._name("rule", "terminal"))
                while self._kind != "newline":
                    yield Statement("", self._name("rule", "terminal"))
            elif self._kind == "%ignore":
                subject = Name(self._next(), self._site(), is_terminal=True)
                yield Statement("%ignore", subject, self._group(subject), tuple(self._leaves))
            elif self._kind != "newline":
                yield self._definition(self._take("%override") or self._take("%extend"))
            self._expect("newline", "the end of the line")

    def _definition(self, directive: str) -> Statement:
        modifiers = self._take("modifiers")
        subject, parameters = self._name("rule", "rule" if modifiers else "terminal"), []
        if "?" in modifiers and subject.name.startswith("_"):
            raise subject.site.invalid("a rule that starts with '_' cannot have the modifier '?'", "Drop the '?'")
        if not subject.is_terminal and self._take("{"):
            parameters = [name.name for name in self._listed(lambda: self._name("rule"), "}")]
        priority = self._number(subject) if self._take(".") else 0
        self._expect(":")
        return Statement(directive, subject, self._group(subject), tuple(self._leaves), tuple(parameters), priority)

    def _import(self) -> Import:
        self._next()
        is_relative = bool(self._take("."))
        site, path = self._site(), [self._word()]
        while self._take("."):
            path.append(self._word())
        if self._take("("):
            return Import(tuple(path), is_relative, {name: name for name in self._listed(self._word, ")")}, site)
        if len(path) == 1:
            raise site.invalid(f"nothing is imported from {path[0]!r}", f"Name a rule or terminal: {path[0]}.NAME")
        return Import(tuple(path[:-1]), is_relative, {path[-1]: self._word() if self._take("->") else path[-1]}, site)

    def _group(self, subject: Name) -> Group:
        """Alternatives up to the end of the line. It keeps its own stack, so brackets do not use Python's."""
        outer: list[tuple[str, Group]] = []
        closing, group = "newline", Group([[]])
        while True:
            if (kind := self._kind) in ("rule", "terminal", "string", "regex"):
                group.options[-1].append(self._repeated(self._value(), subject))
            elif kind == "bar":
                self._next()
                group.options.append([])
            elif kind in _CLOSING:
                if len(outer) >= _DEEPEST:
                    raise too_deep_at(subject.site)
                outer.append((closing, group))
                closing, group = _CLOSING[self._next()], Group([[]])
            elif kind == "->" and not subject.is_terminal:
                self._next()
                self._name("rule")
                if self._kind not in ("bar", closing):
                    raise self._unexpected("the end of the alternative")
            elif kind != closing:
                is_open = kind == "newline"
                raise self._fault("the line ends inside brackets") if is_open else self._unexpected("a value")
            elif not outer:
                return group
            else:
                part = group if self._next() == ")" else Repeated(group, 0, 1)
                closing, group = outer.pop()
                group.options[-1].append(self._repeated(part, subject))

    def _value(self) -> Name | Literal:
        value: Name | Literal
        if self._kind in ("string", "regex"):
            site, is_string, text = self._site(), self._kind == "string", self._next()
            value = Literal(text, site, self._expect("string", "a string") if is_string and self._take("..") else None)
        else:
            value = self._name("rule", "terminal")
            if self._kind == "{" and not value.is_terminal:
                if re.compile(r"\{\s*[\d,]").match(self._source.text, self._offset):
                    raise self._unexpected("a value")
                self._next()
                value = value._replace(arguments=tuple(self._listed(self._value, "}")))
        self._leaves.append(value)
        return value

    def _repeated(self, part: Part, subject: Name) -> Part:
        if self._kind in BOUNDS_OF_SUFFIX:
            return Repeated(part, *BOUNDS_OF_SUFFIX[self._next()])
        if self._kind != "~":
            return part
        site, _, low = self._site(), self._next(), self._number(subject)
        if not 0 <= low <= (high := self._number(subject) if self._take("..") else low):
            raise site.invalid(f"{low}..{high} is not a range of counts", "Count upwards, from 0 or more")
        return Repeated(part, low, high)

    def _listed(self, item: Callable[[], _Item], closing: str) -> list[_Item]:
        items = [item()]
        while self._take(","):
            items.append(item())
        self._expect(closing)
        return items

    def _number(self, subject: Name) -> int:
        if len(digits := self._expect("number", "a number")) > _LONGEST_NUMBER:
            raise subject.site.invalid("a number in this rule is too large", "For a count, use * or +")
        return int(digits)

    def _name(self, *kinds: str) -> Name:
        if self._kind not in kinds:
            raise self._unexpected(f"the name of a {' or '.join(dict.fromkeys(kinds))}")
        site, is_terminal = Site(self._source, self._offset), self._kind == "terminal"
        return Name(self._renamed(self._next()), site, is_terminal)

    def _next(self) -> str:
        """Move on, and return the text that was current. A mark's kind is its text, so the end's is empty."""
        text, found = self._text, next(self._tokens)
        kind = found.lastgroup or ""
        self._text, self._offset = found[kind], found.start(kind)
        self._kind = self._text if kind == "other" else kind
        return text

    def _site(self) -> Site:
        return Site(self._source, min(self._offset, len(self._source.text)))

    def _unexpected(self, wanted: str) -> ConstraintError:
        if self._kind in ("newline", ""):
            return self._fault(f"the line ends too early, before {wanted}")
        return self._fault(f"unexpected input in place of {wanted}")

    def _fault(self, problem: str) -> ConstraintError:
        text, site = self._source.text, self._site()
        if "::=" in text:
            return site.invalid(problem, "This looks like GBNF: read it with Gbnf")
        for pattern, advice in _BORROWED.items():
            if re.compile(pattern).match(text, site.offset):
                return site.invalid("this is not Lark's notation", advice)
        return site.invalid(problem, "Correct the grammar")


def too_deep_at(site: Site) -> ConstraintError:
    return site.unsupported("the grammar nests too deeply, or imports itself", "Move inner parts to their own rules")
