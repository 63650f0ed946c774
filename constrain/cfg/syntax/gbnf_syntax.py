"""Read GBNF, the grammar notation of llama.cpp.

A rule runs until the next `name ::=`, so its alternatives may be laid out over lines in any way.
"""

from __future__ import annotations

import re
from collections.abc import Collection

from constrain import automata
from constrain.automata import ANY_CHAR, CharSet, Term
from constrain.automata.scanning import Pattern
from constrain.cfg.grammar import (
    BOUNDS_OF_SUFFIX,
    DEEPEST,
    Choice,
    Expression,
    Grammar,
    Reference,
    Repetition,
    Rule,
    Sequence,
    Terminal,
    suggestion,
)
from constrain.cfg.source import Site, Source

_SPACE = re.compile(r"(?:\s+|#.*)*")
_NAME = re.compile(r"[A-Za-z0-9_-]+")
_HEAD = re.compile(r"([A-Za-z0-9_-]+)\s*::=")
_COUNT = re.compile(r"\{\s*([0-9]{0,18})\s*(?:(,)\s*([0-9]{0,18})\s*)?\}")
_PLAIN_RUN = re.compile(r'[^"\\]+')
_HEX_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8}))")
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n"} | {mark: mark for mark in "\\\"[]-^'/"}


def read_gbnf(source: Source, start: str, embedded: Collection[str]) -> Grammar:
    """Rules that are named in `embedded` become terminals without a pattern."""
    reader = _Reader(source)
    rules = reader.rules()
    for name in embedded:
        if name in rules or name in reader.uses:
            site = rules[name].site if name in rules else reader.uses[name]
            rules[name] = Rule(Terminal(name, site, None), site)
    for name, site in reader.uses.items():
        if name not in rules:
            raise site.invalid(f"the rule {name!r} is not defined", suggestion(name, rules, "Define it"))
    if start not in rules:
        raise Site(source, 0).invalid(f"there is no rule {start!r}", "Define it, or name another with start=")
    return Grammar(rules, start, warnings=tuple(reader.warnings))


class _Group:
    """What has been read since a '(', or since the start of a rule."""

    def __init__(self, site: Site) -> None:
        self.site, self.height = site, 0
        self.alternatives: list[list[Expression]] = [[]]

    def expression(self) -> Expression:
        options = [parts[0] if len(parts) == 1 else Sequence(tuple(parts)) for parts in self.alternatives]
        return options[0] if len(options) == 1 else Choice(tuple(options))


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source, self._text, self._at = source, source.text, 0
        self._rules: dict[str, Rule] = {}
        self.uses: dict[str, Site] = {}
        self.warnings: list[str] = []
        """Likely slips that llama.cpp lets pass."""

    @property
    def _site(self) -> Site:
        return Site(self._source, self._at)

    def rules(self) -> dict[str, Rule]:
        rules = self._rules
        while self._peek():
            site = self._site
            if (head := self._take(_HEAD)) is None:
                if self._peek() == ")":
                    raise site.invalid("this ')' closes nothing", "Remove it, or add its '('")
                raise site.invalid("a rule was expected here", "Write it as: name ::= ...")
            if head[1] in rules:
                self.warnings.append(f"{site}: the rule {head[1]!r} is defined again, and only the last one counts")
            rules[head[1]] = Rule(self._body(head[1]), site)
        return rules

    def _peek(self) -> str:
        """The next character that is not space or comment; empty at the end."""
        self._take(_SPACE)
        return self._text[self._at : self._at + 1]

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _skip(self, mark: str) -> bool:
        is_there = self._text.startswith(mark, self._at)
        self._at += len(mark) * is_there
        return is_there

    def _body(self, rule: str) -> Expression:
        groups = [_Group(self._site)]
        while True:
            mark, site = self._peek(), self._site
            if self._skip("("):
                groups.append(_Group(site))
            elif self._skip("|"):
                groups[-1].alternatives.append([])
            elif len(groups) > 1 and self._skip(")"):
                closed = groups.pop()
                self._add(groups[-1], closed.expression(), closed.height + 1, rule)
            elif mark not in ("", ")") and not _HEAD.match(self._text, self._at):
                self._add(groups[-1], self._atom(), 0, rule)
            elif len(groups) > 1:
                raise groups[-1].site.invalid("this '(' is never closed", "Add its ')'")
            else:
                return groups[0].expression()

    def _add(self, group: _Group, part: Expression, height: int, rule: str) -> None:
        """Add a part with its repeats. One that has grown tall becomes a rule, as walks of an expression recurse."""
        while True:
            if height >= DEEPEST // 2:
                name = f"{rule}{{{len(self._rules)}}}"
                self._rules[name], part, height = Rule(part, group.site), Reference(name), 0
            if self._peek() not in (*BOUNDS_OF_SUFFIX, "{"):
                break
            part, height = Repetition(part, *self._bounds()), height + 1
        group.alternatives[-1].append(part)
        group.height = max(group.height, height)

    def _bounds(self) -> tuple[int, int | None]:
        site, mark = self._site, self._peek()
        if mark in BOUNDS_OF_SUFFIX:
            self._at += 1
            return BOUNDS_OF_SUFFIX[mark]
        if (count := self._take(_COUNT)) is None or not (count[1] or count[3]):
            raise site.invalid("this count is malformed", "Write {m}, {m,} or {m,n}")
        low = int(count[1] or 0)
        high = int(count[3]) if count[3] else None if count[2] else low
        if high is not None and high < low:
            raise site.invalid("this count's bounds are the wrong way round", "Put the smaller one first")
        return low, high

    def _atom(self) -> Expression:
        site = self._site
        if name := self._take(_NAME):
            self.uses.setdefault(name[0], site)
            return Reference(name[0])
        term = self._term(site)
        if term is automata.NOTHING:
            raise site.unsatisfiable("this class holds no character", "Add one, or remove the class")
        if term is automata.EMPTY:
            return Sequence(())
        return Terminal(self._text[site.offset : self._at], site, Pattern(term))

    def _term(self, site: Site) -> Term:
        if self._skip("."):
            return automata.chars(ANY_CHAR)
        if self._skip("["):
            return automata.chars(self._class(site))
        if self._skip('"'):
            parts = []
            while not self._skip('"'):
                parts.append(run[0] if (run := self._take(_PLAIN_RUN)) else chr(self._character(site)))
                if ord(parts[-1][0]) not in ANY_CHAR:
                    raise site.invalid("this string holds a surrogate", r"Write the whole character, as \UXXXXXXXX")
            return automata.literal("".join(parts))
        if self._text.startswith(("<", "!<"), self._at):
            raise site.unsupported("a token cannot be named in a grammar", "Write its text as a string")
        raise site.invalid(f"{self._peek()!r} was not expected", 'Write a "string", a [class], a rule or a (group)')

    def _class(self, opening: Site) -> CharSet:
        is_negated, ranges, backwards = self._skip("^"), [], []
        while not self._skip("]"):
            site = self._site
            low = high = self._character(opening)
            if not self._text.startswith("-]", self._at) and self._skip("-"):
                high = self._character(opening)
            if high < low:
                backwards.append(site)
            else:
                ranges.append((low, high))
        if backwards and not ranges:
            raise backwards[0].invalid("this range runs backwards", "Put the smaller character first")
        self.warnings += [f"{site}: this range runs backwards, so it holds no character" for site in backwards]
        return ~CharSet.of(ranges) if is_negated else CharSet.of(ranges)

    def _character(self, opening: Site) -> int:
        site = self._site
        if self._at >= len(self._text):
            raise opening.invalid(f"this {self._text[opening.offset]!r} is never closed", "Close it")
        if escape := self._take(_HEX_ESCAPE):
            if (code_point := int(escape[1] or escape[2] or escape[3], 16)) > 0x10FFFF:
                raise site.invalid("this is past the last character of Unicode", r"Stay within \U0010FFFF")
            return code_point
        is_escape = self._skip("\\")
        character = self._text[self._at : self._at + 1]
        self._at += 1
        if is_escape and character not in _ESCAPES:
            remedy = r"Use \t, \r, \n, \xXX, \uXXXX or \UXXXXXXXX, or double the backslash"
            raise site.invalid("this escape is not known", remedy)
        return ord(_ESCAPES[character] if is_escape else character)
