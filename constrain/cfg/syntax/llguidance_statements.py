"""Parse a grammar in llguidance's dialect of Lark into its definitions. Strings are JSON's."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from constrain.automata.charset import SURROGATE
from constrain.cfg.grammar import BOUNDS_OF_SUFFIX
from constrain.cfg.source import Site, Source
from constrain.cfg.syntax.descent import Descent
from constrain.cfg.syntax.parameters import ALL_BITS, CHANGES, CONDITIONS, OfParameter, Signatures
from constrain.cfg.syntax.token_syntax import TOKEN
from constrain.errors import ConstraintError
from constrain.guard import tick

_LEXEME = re.compile(
    rf"""(?:[ \t]+|(?://|\#)[^\n]*)*+(?:
    (?P<rule>!?[_?]?[a-z][_a-z0-9-]*)
    |(?P<terminal>_?[A-Z][_A-Z0-9-]*)
    |(?P<string>"(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{{4}}|x[0-9a-fA-F]{{2}})|[^"\\\x00-\x1f\x7f]++)*+"i?)
    |(?P<regex>/(?:\\.|[^/\\]++)++/[imslux]*)
    |(?P<bar>(?:\n(?:\s|(?://|\#)[^\n]*)*+)?\|)
    |(?P<newline>\n)
    |(?P<number>0[xX][0-9a-fA-F]+|[+-]?[0-9]+(?:\.(?!\.)[0-9]*)?(?:[eE][+-]?[0-9]+)?)
    |(?P<token>{TOKEN})
    |(?P<embedded>@[\w-]+)
    |(?P<other>%[a-z]+|->|::|\.\.|.|\Z))""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(?:x(..)|.)")
_ENDS_OF_SEQUENCE = "newline", "bar", "->", "}", ")", "]", "&", "%if", ""
_DEEPEST = 30
LARK_ONLY = "Lark's own dialect has it"


class Operand(NamedTuple):
    """What `kind` says: a lexeme's kind, or "range", "%json", "%regex" or "%lark"."""

    kind: str
    site: Site
    text: str
    """As written."""

    value: Any = None
    """A string's characters, the ends of a range, JSON, a nested `File`, or what gives a rule its parameter."""


class Alternative(NamedTuple):
    conjuncts: list[list[Part]]
    condition: OfParameter | None = None


class Group(NamedTuple):
    site: Site
    options: list[Alternative]


class Repeated(NamedTuple):
    body: Part
    low: int
    high: int | None


class Negated(NamedTuple):
    site: Site
    body: Part


Part = Operand | Group | Repeated | Negated


class Definition(NamedTuple):
    name: str
    site: Site
    body: Part
    attributes: dict[str, Any]
    is_parametric: bool = False


@dataclass
class File:
    site: Site
    definitions: dict[str, Definition] = field(default_factory=dict)
    imports: dict[str, tuple[str, Site]] = field(default_factory=dict)
    """By the name that each has here."""

    ignored: list[Group] = field(default_factory=list)
    settings: dict[str, bool] = field(default_factory=dict)


def parse_file(source: Source) -> File:
    return _Parser(source).file("")


class _Parser(Descent):
    def __init__(self, source: Source) -> None:
        self._source, self._input = source, source.text + "\n"
        self._kind, self._text, self._offset, self._end, self._depth = "", "", 0, 0, 0
        self._uses_parameter = False
        self._next()

    def file(self, closing: str) -> File:
        file = File(self._site)
        while self._kind != closing:
            tick()
            if self._kind in ("rule", "terminal"):
                definition = self._definition()
                self._check_new(file, definition.name, definition.site)
                file.definitions[definition.name] = definition
            elif self._take("%ignore"):
                file.ignored.append(self._group())
            elif self._take("%import"):
                self._import(file)
            elif self._kind == "%llguidance":
                file.settings |= _settings(self._json())
            elif self._kind in ("%declare", "%override", "%extend"):
                raise self._site.unsupported(f"llguidance's dialect has no {self._kind}", LARK_ONLY)
            else:
                self._expect("newline", "a rule, a terminal or a directive")
        return file

    def _check_new(self, file: File, name: str, site: Site) -> None:
        if name in file.definitions or name in file.imports:
            raise site.invalid(f"{name!r} is defined twice", "Rename one")

    def _definition(self) -> Definition:
        site, is_rule, name = self._site, self._kind == "rule", self._next().lstrip("!?")
        is_parametric = is_rule and bool(self._take("::") and self._expect("_"))
        if self._kind in ("{", "."):
            raise self._site.unsupported("llguidance's dialect has no templates and no priorities", LARK_ONLY)
        attributes = self._attributes(name) if is_rule and self._take("[") else {}
        self._expect(":")
        outer, self._uses_parameter = self._uses_parameter, False
        body = self._group()
        if self._uses_parameter and not is_parametric:
            raise site.invalid(f"{name!r} uses a parameter, and has none", f"Write {name}::_ before the colon")
        self._uses_parameter = outer
        return Definition(name, site, body, attributes, is_parametric)

    def _attributes(self, rule: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        while not self._take("]"):
            site, key = self._site, self._expect("rule", "an option")
            if key == "lazy" or (key == "capture" and self._kind != "="):
                found[key] = rule
            elif key in ("capture", "stop_capture"):
                found[key] = self._expect("=") and self._plain_string()
            elif key in ("stop", "suffix"):
                found[key] = self._expect("=") and self._atom()
            elif key == "max_tokens":
                found[key] = self._expect("=") and self._integer(2**63)
            elif key == "temperature":
                found[key] = self._expect("=") and self._expect("number", "a number")
            else:
                remedy = "Use capture, lazy, stop, suffix, stop_capture or max_tokens"
                raise site.invalid(f"{key!r} is not an option of a rule", remedy)
            if {"stop", "suffix"} <= found.keys():
                raise site.invalid("a rule cannot have both a stop and a suffix", "Keep one")
            if self._kind != "]":
                self._expect(",")
        return found

    def _import(self, file: File) -> None:
        site = self._site
        if self._next() != "common":
            raise site.unsupported("llguidance's dialect imports only from common", LARK_ONLY)
        if self._take("("):
            names = [self._word()]
            while self._take(","):
                names.append(self._word())
            self._expect(")")
            pairs = [(name, name) for name in names]
        else:
            name = self._expect(".") and self._word()
            pairs = [(self._word() if self._take("->") else name, name)]
        for alias, name in pairs:
            self._check_new(file, alias, site)
            file.imports[alias] = name, site

    def _group(self) -> Group:
        group = Group(self._site, [])
        self._deeper()
        while not group.options or self._take("bar"):
            conjuncts = [self._sequence()]
            while self._take("&"):
                conjuncts.append(self._sequence())
            if self._take("->"):
                self._expect("rule", "a name")
            group.options.append(Alternative(conjuncts, self._call(CONDITIONS) if self._take("%if") else None))
        self._depth -= 1
        return group

    def _deeper(self) -> None:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise self._site.unsupported(f"this nests more than {_DEEPEST} deep", "Move inner parts to their own rules")

    def _sequence(self) -> list[Part]:
        parts = []
        while self._kind not in _ENDS_OF_SEQUENCE:
            tick()
            site, is_negated = self._site, self._take("~")
            part: Part
            if self._kind in ("(", "["):
                closing, part = ")" if self._next() == "(" else "]", self._group()
                part = part if self._expect(closing) == ")" else Repeated(part, 0, 1)
            else:
                part = self._atom()
            parts.append(self._repeated(Negated(site, part) if is_negated else part))
        return parts

    def _repeated(self, part: Part) -> Part:
        site = self._site
        high: int | None
        if self._kind in BOUNDS_OF_SUFFIX:
            return Repeated(part, *BOUNDS_OF_SUFFIX[self._next()])
        if self._kind == "~" and re.compile(r"[ \t]*[-+0-9]").match(self._input, self._end):
            low = self._next() and self._integer(2**31)
            high = self._integer(2**31) if self._take("..") else int(low)
        elif self._take("{"):
            if self._kind not in ("number", ","):
                raise site.unsupported(
                    "llguidance's dialect has no templates", f"Write a count, as in {{2,3}}. {LARK_ONLY}"
                )
            low = high = 0 if self._kind == "," else self._integer(2**31)
            if self._take(","):
                high = None if self._kind == "}" else self._integer(2**31)
            self._expect("}")
        else:
            return part
        if high is not None and high < int(low):
            raise site.invalid("this count's bounds are the wrong way round", "Put the smaller one first")
        return Repeated(part, int(low), high)

    def _atom(self) -> Operand:
        site, kind, text = self._site, self._kind, self._text
        if kind in ("%json", "%regex"):
            return self._json()
        if kind == "string":
            first = self._string()
            return (
                Operand("range", site, text, (first, self._plain_string()))
                if self._take("..")
                else Operand(kind, site, text, first)
            )
        if kind not in ("%lark", "rule", "terminal", "regex", "token", "embedded"):
            raise self._unexpected("a value")
        self._next()
        if kind == "%lark":
            self._expect("{")
            nested = self.file("}")
            self._next()
            return Operand(kind, site, text, nested)
        return Operand(kind, site, text, self._argument() if kind == "rule" and self._take("::") else None)

    def _argument(self) -> OfParameter:
        if self._kind == "number":
            value = self._integer(2**64)
            return lambda _: value
        self._uses_parameter = True
        return int if self._take("_") else self._call(CHANGES)

    def _call(self, known: Signatures) -> OfParameter:
        site, name, self._uses_parameter = self._site, self._expect("rule", "a function"), True
        if name not in known:
            raise site.invalid(f"{name!r} is not a function here", f"Use one of {', '.join(known)}")
        (kinds, function), arguments = known[name], list[Any]()
        self._deeper()
        if kinds or self._kind == "(":
            self._expect("(")
            for kind in kinds:
                if arguments:
                    self._expect(",")
                is_number = kind in ("bit", "value")
                read = self._bits if kind == "bits" else lambda: self._call(CONDITIONS)
                arguments.append(self._integer(64 if kind == "bit" else 2**64) if is_number else read())
            self._expect(")")
        self._depth -= 1
        return lambda value: function(value, *arguments)

    def _bits(self) -> range:
        if self._take("_"):
            return ALL_BITS
        site = self._site
        self._expect("[")
        start = self._integer(64)
        self._expect(":")
        stop = self._integer(65)
        self._expect("]")
        if start >= stop:
            raise site.invalid("this range has no bits", "Write [first:past the last], such as [0:3]")
        return range(start, stop)

    def _integer(self, limit: int) -> int:
        site, text = self._site, self._expect("number", "a number")
        is_whole = re.fullmatch(r"0[xX]\w{1,32}|\+?[0-9]{1,32}", text)
        if not is_whole or (number := int(text, 16 if "x" in text.lower() else 10)) >= limit:
            raise site.invalid(f"{text:.40} is out of range", f"Write a whole number from 0 to {limit - 1}")
        return number

    def _string(self) -> str:
        site, written = self._site, self._expect("string", "a string").removesuffix("i")
        text: str = json.loads(_ESCAPE.sub(lambda found: f"\\u00{found[1]}" if found[1] else found[0], written))
        if SURROGATE.search(text):
            raise site.invalid("this string holds half of a surrogate pair", "Write the whole character")
        return text

    def _plain_string(self) -> str:
        if self._kind == "string" and self._text.endswith("i"):
            raise self._site.invalid("this string cannot have a flag", "Remove the i")
        return self._string()

    def _json(self) -> Operand:
        site, kind = self._site, self._kind
        start = len(self._input) - len(self._input[self._end :].lstrip())
        decoder = json.JSONDecoder(parse_int=float, parse_constant=int)  # Numbers are read again from the text.
        try:
            value, self._end = decoder.raw_decode(self._input, start)
        except (ValueError, RecursionError) as error:
            place = Site(self._source, min(getattr(error, "pos", start), len(self._source.text)))
            raise place.invalid(f"the JSON after {kind} is malformed", "Correct it") from None
        text = self._input[start : self._end]
        self._next()
        return Operand(kind, site, text, value)

    def _next(self) -> str:
        """Move on, and return the text that was current. A mark's kind is its text, so the end's is empty."""
        text, found = self._text, _LEXEME.match(self._input, self._end)
        assert found is not None, "any character is a lexeme"
        kind = found.lastgroup or ""
        self._text, self._offset, self._end = found[kind], found.start(kind), found.end()
        self._kind = self._text if kind == "other" else kind
        return text

    @property
    def _site(self) -> Site:
        return Site(self._source, min(self._offset, len(self._source.text)))

    def _unexpected(self, wanted: str) -> ConstraintError:
        if self._kind in ("newline", ""):
            return self._site.invalid(f"the line ends too early, before {wanted}", "Correct the grammar")
        remedy = "Close it on its line, and use JSON's escapes" if self._kind == '"' else "Correct the grammar"
        return self._site.invalid(f"unexpected input in place of {wanted}", remedy)


def _settings(atom: Operand) -> dict[str, bool]:
    """`no_forcing` is how things are anyway: the model chooses its tokens."""
    known = "no_forcing", "allow_initial_skip", "ignore_once", "allow_invalid_utf8"
    if not isinstance(atom.value, dict) or not all(key in known and type(on) is bool for key, on in atom.value.items()):
        raise atom.site.invalid(
            "these are not llguidance's settings", f"Set some of {', '.join(known)} to true or false"
        )
    if atom.value.get("allow_invalid_utf8"):
        raise atom.site.unsupported("an output is always valid UTF-8", "Leave allow_invalid_utf8 out")
    return atom.value
