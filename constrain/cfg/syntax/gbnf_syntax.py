"""Read GBNF, the grammar notation of llama.cpp, with what XGrammar adds to it.

A rule runs until the next `name ::=`, so its alternatives may be laid out over lines in any way.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from constrain import automata
from constrain.automata import ANY_CHAR, CharSet, Term
from constrain.automata.scanning import ScannerPattern
from constrain.cfg.grammar import (
    BOUNDS_OF_SUFFIX,
    DEEPEST,
    Capture,
    Expression,
    Grammar,
    Inner,
    Reference,
    Rule,
    Sequence,
    Terminal,
    alternatives,
    reachable,
    suggestion,
)
from constrain.cfg.source import Site, Source
from constrain.cfg.syntax.gbnf_macros import MACROS, OPTIONS, expanded, with_options
from constrain.cfg.syntax.rule_options import TEMPERATURE, embedded
from constrain.cfg.syntax.token_syntax import TOKEN, repeated, token_set
from constrain.limits import Limits
from constrain.locks import cached_property

_SPACE = re.compile(r"(?:\s+|#.*)*")
_NAME = re.compile(r"[A-Za-z0-9_-]+")
_DOTTED_NAME = re.compile(r"[A-Za-z0-9_-]+(?:\.[A-Za-z0-9_-]+)*")
_HEAD = re.compile(rf"""({_DOTTED_NAME.pattern})\s*(?:\[(?=[a-z_]+(?:"(?:\\.|[^"\\\n])*+"|[^]["\n])*+\]\s*::=)|::=)""")
_KEYWORD = re.compile(r"([a-z_]+)\s*=\s*")
_NUMBER = re.compile(r"[0-9]{1,18}(\.[0-9]{0,18})?(?![\w-])")
_TOKEN = re.compile(rf"(!?)({TOKEN})")
_COUNT = re.compile(r"\{\s*([0-9]{0,18})\s*(?:(,)\s*(?:-1|([0-9]{0,18}))\s*)?\}")
_PLAIN_RUN = re.compile(r'[^"\\]+')
_HEX_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8}))")
_ESCAPES = dict(zip("trn0abefv", "\t\r\n\0\a\b\x1b\f\v", strict=True)) | {mark: mark for mark in "\\\"[]-^'/?$.*+(){}|"}


def read_gbnf(source: Source, start: str, given: Collection[str], limits: Limits) -> Grammar:
    """Rules that are named in `given` become terminals without a pattern."""
    reader = _Reader(source, limits)
    rules = reader.rules()
    for name in given:
        if name in rules or name in reader.uses:
            site = rules[name].site if name in rules else reader.uses[name]
            rules[name] = Rule(Terminal(name, site, None), site)
    for name, site in reader.uses.items():
        if name not in rules:
            raise site.invalid(f"the rule {name!r} is not defined", suggestion(name, rules, "Define it"))
    if start not in rules:
        raise Site(source, 0).invalid(f"there is no rule {start!r}", "Define it, or name another with start=")
    options, captures, notices = {name: each for name, each in reader.options.items() if name not in given}, {}, []
    for name in reachable(Grammar(rules, start)) if options else ():  # Inner rules first, so that their options hold.
        own, site = options.get(name, {}), rules[name].site
        if own.keys() & {"lazy", "max_tokens", "max_chars"}:
            rules[name] = Rule(with_options(name, rules, own, reader.inner, limits), site)
        if own.get("capture"):
            captures[name] = Capture(name if own["capture"] is True else own["capture"])
        if "temperature" in own:
            notices.append(f"{site}: the rule {name!r} {TEMPERATURE}")
    return Grammar(rules, start, (), tuple(reader.warnings), tuple(notices), reader.inner, captures)


class _Group:
    """What has been read since a '(', or since the start of a rule."""

    def __init__(self, site: Site, is_hint: bool = False) -> None:
        self.site, self.height, self.is_hint = site, 0, is_hint
        """`(= ...)` tells XGrammar what follows a rule, to speed its masks up. It changes no text."""
        self.options: list[list[Expression]] = [[]]


class _Reader:
    def __init__(self, source: Source, limits: Limits) -> None:
        self._source, self._text, self._at, self._limits = source, source.text, 0, limits
        self.options: dict[str, dict[str, Any]] = {}
        self.inner: dict[str, tuple[Inner, Site]] = {}
        self._rules: dict[str, Rule] = {}
        self.uses: dict[str, Site] = {}
        self.warnings: list[str] = []
        """Likely slips that llama.cpp lets pass."""

    @cached_property
    def _defined(self) -> set[str]:
        """In llama.cpp, `a.b` is three things and `Regex(a)` is two, unless the grammar shows otherwise."""
        heads = (_HEAD.match(line.lstrip()) for line in self._text.split("\n") if "::=" in line)
        return {head[1] for head in heads if head} | set(re.findall(rf"\b({'|'.join(MACROS)})\s*::=", self._text))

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
            self.options[head[1]] = self._options() if head[0].endswith("[") else {}
            rules[head[1]] = Rule(self._body(head[1]), site)
        self.options = {name: each for name, each in self.options.items() if each}
        return rules

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = {}
        while self._peek() and not self._skip("]"):
            site, keyword = self._site, self._take(_KEYWORD)
            name = keyword[1] if keyword else (self._take(_NAME) or [""])[0]
            options[name] = self._value() if keyword else True
            if type(options[name]) not in OPTIONS.get(name, ()):
                remedy = 'Use capture, capture="name", lazy, max_tokens=N or max_chars=N'
                raise site.unsupported(f"the option {name!r} is not known, or has the wrong type", remedy)
            self._peek()
            self._skip(",")
        self._peek()
        self._skip("::=")
        return options

    def _arguments(self, depth: int = 0) -> tuple[list[Any], dict[str, Any]]:
        """Up to and past the ')'."""
        listed, named = [], {}
        while not (self._peek() and self._skip(")")):
            if not depth and (keyword := self._take(_KEYWORD)):
                named[keyword[1]] = self._value(depth)
            else:
                listed.append(self._value(depth))
            if self._peek() != ")" and not self._skip(","):
                raise self._site.invalid("a ',' or a ')' was expected here", "Add one")
        return listed, named

    def _value(self, depth: int = 0) -> Any:
        self._peek()
        site = self._site
        if depth < 2 and self._skip("("):
            return tuple(self._arguments(depth + 1)[0])
        if self._skip('"'):
            return self._string(site)
        if number := self._take(_NUMBER):
            return float(number[0]) if number[1] else int(number[0])
        if not (name := self._take(_DOTTED_NAME)):
            raise site.invalid("a value was expected here", 'Write a "string", a number, true, false or a rule')
        if name[0] in ("true", "false"):
            return name[0] == "true"
        self.uses.setdefault(name[0], site)
        return Reference(name[0])

    def _peek(self) -> str:
        """Move past spaces and comments, and return the next character. It is empty at the end."""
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
                groups.append(_Group(site, is_hint=self._skip("=")))
            elif self._skip("|"):
                groups[-1].options.append([])
            elif len(groups) > 1 and self._skip(")"):
                closed = groups.pop()
                if not closed.is_hint:
                    self._add(groups[-1], alternatives(closed.options), closed.height + 1, rule)
            elif mark not in ("", ")") and not _HEAD.match(self._text, self._at):
                self._add(groups[-1], self._atom(), 0, rule)
            elif len(groups) > 1:
                raise groups[-1].site.invalid("this '(' is never closed", "Add its ')'")
            else:
                return alternatives(groups[0].options)

    def _add(self, group: _Group, part: Expression, height: int, rule: str) -> None:
        """Add a part with its repeats. One that has grown tall becomes a rule, as walks of an expression recurse."""
        while True:
            if height >= DEEPEST // 2:
                name = f"{rule}{{{len(self._rules)}}}"
                self._rules[name], part, height = Rule(part, group.site), Reference(name), 0
            if self._peek() not in (*BOUNDS_OF_SUFFIX, "{"):
                break
            part, height = repeated(part, *self._bounds(), self.inner), height + 1
        group.options[-1].append(part)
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
        if token := self._take(_TOKEN):
            tokens = token_set(token[2], site)
            return embedded(token[0], site, tokens._replace(is_negated=tokens.is_negated != bool(token[1])), self.inner)
        dotted = _DOTTED_NAME.match(self._text, self._at)
        if name := self._take(_DOTTED_NAME if dotted and "." in dotted[0] and dotted[0] in self._defined else _NAME):
            if name[0] in MACROS and name[0] not in self._defined and self._peek() and self._skip("("):
                return expanded(name[0], *self._arguments(), site, self.inner, self._limits)
            self.uses.setdefault(name[0], site)
            return Reference(name[0])
        term = self._term(site)
        if term is automata.NOTHING:
            raise site.unsatisfiable("this class holds no character", "Add one, or remove the class")
        if term is automata.EMPTY:
            return Sequence(())
        return Terminal(self._text[site.offset : self._at], site, ScannerPattern(term))

    def _term(self, site: Site) -> Term:
        if self._skip("."):
            return automata.chars(ANY_CHAR)
        if self._skip("["):
            return automata.chars(self._class(site))
        if self._skip('"'):
            return automata.literal(self._string(site))
        raise site.invalid(f"{self._peek()!r} was not expected", 'Write a "string", a [class], a rule or a (group)')

    def _string(self, site: Site) -> str:
        parts = []
        while not self._skip('"'):
            parts.append(run[0] if (run := self._take(_PLAIN_RUN)) else chr(self._character(site)))
            if ord(parts[-1][0]) not in ANY_CHAR:
                raise site.invalid("this string holds a surrogate", r"Write the whole character, as \UXXXXXXXX")
        return "".join(parts)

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
