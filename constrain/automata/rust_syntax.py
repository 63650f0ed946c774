"""Read patterns as Rust does: for llguidance's grammars, and the rare syntax that pydantic reads in its own way.

Invariant: pydantic decides whether a pattern compiles, so the reader sees only valid ones.
"""

import re
from functools import cache, lru_cache
from typing import NoReturn

from constrain.automata import assertions
from constrain.automata.algebra import EMPTY, chars, union
from constrain.automata.charset import ANY_CHAR, NO_CHAR, CharSet, one_of, single
from constrain.automata.reader import CONTROL_ESCAPES, PatternReader
from constrain.automata.terms import Term
from constrain.automata.unicode_tables import (
    in_any_case,
    known_property,
    recently_assigned,
    simple_fold,
    unicode_property,
)
from constrain.errors import InvalidError, UnsupportedError

_NEWLINE = one_of("\n")
_GROUP_NAME = re.compile(r"\?P?<[^>]*>")
_FLAGS = re.compile(r"\?([a-zA-Z]*)-?([a-zA-Z]*)([:)])")
_POSIX_CLASS = re.compile(
    r"\[:(\^?)(alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|punct|space|upper|word|xdigit):\]"
)
_SET_OPERATOR = re.compile(r"&&|--|~~")
_RANGE_DASH = re.compile(r"-(?![-\]])")
_BRACED = re.compile(r"\{([^}]*)\}")
_WORD_EDGE = re.compile(r"(<|b\{start\})|(>|b\{end\})|(B)|b(?!\{[a-z])")
_LAYOUT = re.compile(r"(\\.)|\s+|#.*")
_COUNT = re.compile(r"(\\[xuU]\{\w*\}|\\.)|\{[0-9]+(?:,[0-9]*)?\}")
_HEX_WIDTHS = {"x": 2, "u": 4, "U": 8}


@cache
def rust_class(letter: str) -> CharSet:
    r"""What `\d`, `\s` or `\w` means to Rust."""
    return known_property({"d": "gc=Nd", "s": "White_Space", "w": "Word"}[letter])


@cache
def _too_new() -> CharSet:
    """The characters that are newer than the Unicode tables in this build of pydantic."""
    from pydantic_core import SchemaValidator, core_schema

    is_unassigned = SchemaValidator(core_schema.str_schema(pattern=r"\p{Cn}")).isinstance_python
    recent = (chr(point) for low, high in recently_assigned().ranges for point in range(low, high + 1))
    return one_of("".join(filter(is_unassigned, recent)))


def rust_search(source: str) -> Term | None:
    """The texts that pass a pydantic field with this pattern, or None if pydantic cannot compile it."""
    return None if _complaint(source) else _RustReader(source).read()


@lru_cache(maxsize=1024)
def rust_regex(source: str, flags: str = "") -> Term:
    """The texts that it matches in full. A lazy repeat is the same as any other."""
    if opening := re.match(r"\(\?([imsux]+)\)", source):
        source, flags = source[opening.end() :], flags + opening[1]
    if "x" in flags:
        source = _LAYOUT.sub(lambda found: found[1] or "", source)
    source = f"(?{''.join(sorted(set(flags) - {'x'}))}){source}".removeprefix("(?)")
    # Rust's engine would write each repeat out, which is slow, and refuse a large one.
    if complaint := _complaint(_COUNT.sub(lambda found: found[1] or "{1}", source)):
        raise InvalidError("regex", complaint, "Correct the pattern, which is read as Rust's regex crate reads it")
    return _RustReader(source, "Rust").read(EMPTY)


def _complaint(source: str) -> str | None:
    from pydantic_core import SchemaError, SchemaValidator, core_schema  # Slow to import, and rarely needed.

    try:
        SchemaValidator(core_schema.str_schema(pattern=source))
    except (SchemaError, UnicodeError) as error:
        return str(error).strip().rpartition("\n")[2].removeprefix("error: ")
    return None


class _RustReader(PatternReader):
    BRACES = re.compile(r"\{\s*([0-9]+)\s*(,?)\s*([0-9]*)\s*\}")

    def __init__(self, source: str, engine: str = "pydantic") -> None:
        super().__init__(source)
        self._engine = engine

    def fail(self, problem: str, position: int | None = None) -> NoReturn:
        raise UnsupportedError(
            f"column {(self.position if position is None else position) + 1}",
            f"what {self._engine} makes of this pattern cannot be worked out: {problem}",
            "Use syntax that ECMA-262, Python and Rust share",
        )

    def in_any_case(self, charset: CharSet) -> CharSet:
        return in_any_case(charset, simple_fold)

    def repeated(self, term: Term) -> Term:
        while True:  # Rust lets repeats stack, as in a{2}{3}.
            start, term = self.position, super().repeated(term)
            if self.position == start:
                return term

    def atom(self, character: str) -> Term:
        return self.repeated(self._element(character))

    def _element(self, character: str) -> Term:
        match character:
            case "(":
                return self._group()
            case "[":
                return chars(self._bracket_class())
            case "^":
                return assertions.line_start(_NEWLINE) if "m" in self.flags else assertions.START
            case "$":
                return assertions.line_end(_NEWLINE) if "m" in self.flags else assertions.END
            case ".":
                return chars(ANY_CHAR if "s" in self.flags else ~_NEWLINE)
            case "\\":
                return self._escape()
        return chars(single(ord(character)))

    def _group(self) -> Term:
        start, flags = self.position - 1, self.flags
        if not self.take_match(_GROUP_NAME) and (change := self.take_match(_FLAGS)):
            if set(change[1]) - set("imsuU") or "u" in change[2]:
                self.fail("it sets flags other than i, m and s", start)
            flags = flags.union(change[1]).difference(change[2])
            if change[3] == ")":
                self.flags = flags
                return EMPTY
        return self.group_body(start, flags)

    def _escape(self) -> Term:
        if self.take("A"):
            return assertions.START
        if self.take("z"):
            return assertions.END
        if edge := self.take_match(_WORD_EDGE):
            start, end, neither = assertions.word_edges(word := rust_class("w") - _too_new(), ~word)
            return start if edge[1] else end if edge[2] else neither if edge[3] else union(start, end)
        return chars(self._class_escape())

    def _class_escape(self) -> CharSet:
        letter = self.take_character("it ends in a backslash")
        if letter in "dswDSW":
            known = rust_class(letter.lower())
            known = known if letter in "sS" else known - _too_new()  # No space is new, and to tell what is takes long.
            return ~known if letter.isupper() else known
        if letter in "pP":
            name = self._argument(1)
            members = unicode_property(name)
            if members is None:
                self.fail(f"the property {name} is unknown")
            known = self.cased(members) - _too_new()
            return ~known if letter == "P" else known
        self.position -= 1
        return self.cased(single(self._escaped_character()))

    def _escaped_character(self) -> int:
        letter = self.take_character("it ends in a backslash")
        if letter in _HEX_WIDTHS:
            return int(self._argument(_HEX_WIDTHS[letter]), 16)
        if letter == "b":
            self.fail("it has half of a word boundary")
        return 0x07 if letter == "a" else CONTROL_ESCAPES.get(letter, ord(letter))

    def _argument(self, width: int) -> str:
        """What stands in braces, or else the next `width` characters."""
        if braced := self.take_match(_BRACED):
            return braced[1]
        self.position += width
        return self.source[self.position - width : self.position]

    def _bracket_class(self) -> CharSet:
        negated = self.take("^")
        members = single(ord("]")) if self.take("]") else NO_CHAR
        if not members:
            while self.take("-"):
                members = single(ord("-"))
        members |= self._class_items()
        while operator := self.take_match(_SET_OPERATOR):
            other = self._class_items()
            differing = (members - other) | (other - members)
            members = {"&&": members & other, "--": members - other, "~~": differing}[operator[0]]
        self.take("]")
        return ~members if negated else members

    def _class_items(self) -> CharSet:
        members = NO_CHAR
        while not self.source.startswith(("]", "&&", "--", "~~"), self.position):
            if posix := self.take_match(_POSIX_CLASS):
                named = self.cased(known_property(posix[2].replace("punct", "posix_punct")) & known_property("ASCII"))
                members |= ~named if posix[1] else named
            elif self.take("["):
                members |= self._bracket_class()
            elif self.source.startswith(tuple("\\" + letter for letter in "dswpDSWP"), self.position):
                self.position += 1
                members |= self._class_escape()
            else:
                first = self._class_character()
                last = self._class_character() if self.take_match(_RANGE_DASH) else first
                members |= self.cased(CharSet.of([(first, last)]))
        return members

    def _class_character(self) -> int:
        return self._escaped_character() if self.take("\\") else ord(self.take_character("a class is never closed"))
