"""Read ECMA-262 patterns, which JSON Schema uses: with the `u` flag, and by Annex B where that fails.

Invariant: both ways match code points. Annex B in a browser would see two code units in an astral character.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, TypeVar

from constrain.automata import assertions
from constrain.automata.algebra import EMPTY, chars, union
from constrain.automata.charset import ANY_CHAR, LAST_CODE_POINT, NO_CHAR, CharSet, Range, one_of, single
from constrain.automata.ecma_properties import ecma_property
from constrain.automata.reader import CONTROL_ESCAPES, PatternReader, repeat_count
from constrain.automata.terms import Term
from constrain.automata.unicode_tables import in_any_case, legacy_fold, simple_fold
from constrain.errors import InvalidError, UnsupportedError
from constrain.locks import cached_property

LINE_BREAKS = one_of("\n\r\u2028\u2029")
ECMA_CLASSES = {
    "d": CharSet.of([(ord("0"), ord("9"))]),
    "w": CharSet.of((ord(first), ord(last)) for first, last in ("09", "AZ", "__", "az")),
    "s": LINE_BREAKS | one_of("\t\v\f \xa0\u1680\u202f\u205f\u3000\ufeff") | CharSet.of([(0x2000, 0x200A)]),
}

_LOOKAROUND = re.compile(r"\?(<?)([=!])")
_GROUP_NAME = re.compile(r"<([^>]*)>")
_NAME_ESCAPE = re.compile(r"\\u(?:[0-9a-fA-F]{4}|\{[0-9a-fA-F]+\})|[$\u200c\u200d]")
_MODIFIERS = re.compile(r"\?([ims]*)(?:-([ims]*))?:")
_CAPTURES = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|(\((?!\?)|\(\?<(?![=!]))", re.DOTALL)
_GROUP_NUMBER = re.compile(r"[1-9][0-9]*")
_PROPERTY = re.compile(r"\{([A-Za-z0-9_=]+)\}")
_TWO_HEX = re.compile(r"[0-9a-fA-F]{2}")
_FOUR_HEX = re.compile(r"[0-9a-fA-F]{4}")
_BRACED_HEX = re.compile(r"\{([0-9a-fA-F]+)\}")
_TRAIL_SURROGATE = re.compile(r"\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_OCTAL = re.compile(r"[0-3][0-7]{0,2}|[4-7][0-7]?")
_LETTER = re.compile(r"[A-Za-z]")
_LETTER_OR_DIGIT = re.compile(r"[A-Za-z0-9_]")
_SIMPLE_CLASS = re.compile(r"(\^?+)((?:[^\\\]-](?:-[^\\\]-])?+)*+-?)\]")
_SIMPLE_RANGE = re.compile(r"(.)(?:-(.))?", re.DOTALL)


class Shorthand(NamedTuple):
    r"""A class such as `\d` or `\P{L}`."""

    letter: str
    members: CharSet
    negated: bool


class EcmaReader(PatternReader):
    BRACES = re.compile(r"\{([0-9]+)(,?)([0-9]*)\}")

    def __init__(self, source: str, unicode: bool) -> None:
        super().__init__(source)
        self.unicode = unicode
        self.negated = False
        """Whether an odd number of negative lookarounds enclose the position."""
        self.backreference: tuple[int, str] | None = None

    def atom(self, character: str) -> Term:
        start = self.position - 1
        if character == "[":
            return self.repeated(chars(self._bracket_class(start)))
        if character == "\\":
            return self._escape(start)
        if character == "(":
            return self._group(start)
        if character == "^":
            return assertions.line_start(LINE_BREAKS) if "m" in self.flags else assertions.START
        if character == "$":
            return assertions.line_end(LINE_BREAKS) if "m" in self.flags else self.end_anchor()
        if character == ".":
            return self.repeated(chars(ANY_CHAR if "s" in self.flags else self.dot()))
        if character in "*+?" or self.BRACES.match(self.source, start):
            self.fail("there is nothing here to repeat", start)
        if self.unicode:
            self.fail(f"this '{character}' needs a backslash", start)
        return self.repeated(chars(single(ord(character))))

    def in_any_case(self, charset: CharSet) -> CharSet:
        return in_any_case(charset, simple_fold if self.unicode else legacy_fold)

    # The next four give the meanings on which dialects differ.

    def end_anchor(self) -> Term:
        return assertions.END

    def dot(self) -> CharSet:
        return ~LINE_BREAKS

    def word_boundary(self, negated: bool) -> Term:
        word = self.cased(ECMA_CLASSES["w"])
        start, end, neither = assertions.word_edges(word, ~word)
        return neither if negated else union(start, end)

    def class_members(self, listed: CharSet, shorthands: list[Shorthand], negated: bool) -> CharSet:
        for shorthand in shorthands:
            listed |= ~shorthand.members if shorthand.negated else shorthand.members
        return ~self.cased(listed) if negated else self.cased(listed)

    def _group(self, start: int) -> Term:
        flags = self.flags
        if not self.source.startswith("?", self.position):
            pass
        elif lookaround := self.take_match(_LOOKAROUND):
            is_behind, negated = lookaround[1] == "<", lookaround[2] == "!"
            self.negated ^= negated
            term = assertions.lookaround(self.group_body(start, flags), is_behind, negated)
            self.negated ^= negated
            return term if self.unicode or is_behind else self.repeated(term)
        elif modifiers := self.take_match(_MODIFIERS):
            added, removed = modifiers[1], modifiers[2] or ""
            if len(set(added + removed)) < len(added + removed) or modifiers[0] == "?-:":
                self.fail("these flags are empty or repeat a letter", start)
            flags = flags.union(added).difference(removed)
        else:
            self.take("?")
            name = self.take_match(_GROUP_NAME)
            if not name or not _NAME_ESCAPE.sub("_", name[1]).isidentifier():
                self.fail("'(?' starts no known kind of group", start)
        return self.repeated(self.group_body(start, flags))

    @cached_property
    def _captures(self) -> list[str]:
        return [opening for opening in _CAPTURES.findall(self.source) if opening]

    def _escape(self, start: int) -> Term:
        if self.take("b") or self.take("B"):
            return self.word_boundary(negated=self.source[start + 1] == "B")
        number = _GROUP_NUMBER.match(self.source, self.position)
        if number and repeat_count(number[0]) <= len(self._captures):
            self.position = number.end()
        elif self.source.startswith("k", self.position) and "(?<" in self._captures:
            self.position += 1
            name = self.take_match(_GROUP_NAME)
            if not name or f"(?{name[0]}" not in self.source:
                self.fail(r"'\k' names no group", start)
        else:
            escaped = self._class_escape(in_class=False)
            if isinstance(escaped, int):
                return self.repeated(chars(self.cased(single(escaped))))
            return self.repeated(chars(self.class_members(NO_CHAR, [escaped], negated=False)))
        # It is refused only once the whole pattern is known to be valid.
        self.backreference = self.backreference or (start, self.source[start : self.position])
        return self.repeated(EMPTY)

    def _bracket_class(self, start: int) -> CharSet:
        simple = _SIMPLE_CLASS.match(self.source, self.position)
        if simple and (listed := _simple_class(simple[2])):
            self.position = simple.end()
            return self.class_members(listed, [], negated=bool(simple[1]))
        negated = self.take("^")
        ranges: list[Range] = []
        shorthands: list[Shorthand] = []
        while not self.take("]"):
            range_start = self.position
            members = [self._class_atom(start)]
            if not self.source.startswith("-]", self.position) and self.take("-"):
                first, last = members[0], self._class_atom(start)
                if isinstance(first, int) and isinstance(last, int):
                    if last < first:
                        self.fail("this range runs backwards", range_start)
                    ranges.append((first, last))
                    continue
                if self.unicode:
                    self.fail("a class cannot be the end of a range", range_start)
                members += [ord("-"), last]
            for member in members:
                if isinstance(member, int):
                    ranges.append((member, member))
                else:
                    shorthands.append(member)
        return self.class_members(CharSet.of(ranges), shorthands, negated)

    def _class_atom(self, class_start: int) -> int | Shorthand:
        if self.position == len(self.source):
            self.fail("this class is never closed", class_start)
        character = self.source[self.position]
        self.position += 1
        return self._class_escape(in_class=True) if character == "\\" else ord(character)

    def _class_escape(self, in_class: bool) -> int | Shorthand:
        """Read what follows a backslash, where it stands for one character."""
        start = self.position - 1
        letter = self.take_character("the pattern ends in a backslash")
        if letter in "^$\\.*+?()[]{}|/" or (letter == "-" and in_class):
            return ord(letter)
        if letter in "dswDSW":
            return Shorthand(letter.lower(), self.cased(ECMA_CLASSES[letter.lower()]), letter.isupper())
        if letter in "pP" and self.unicode:
            named = self.take_match(_PROPERTY)
            members = ecma_property(named[1]) if named else None
            if members is None:
                self.fail("this is not a Unicode property", start)
            return Shorthand("p", members, letter == "P")
        code_point = self._character_escape(letter, in_class)
        if code_point is not None:
            return code_point
        if self.unicode or (letter == "k" and "(?<" in self._captures):
            self.fail(f"'\\{letter}' is not an escape", start)
        if letter in "01234567":
            self.position -= 1
            octal = self.take_match(_OCTAL)
            assert octal is not None
            return int(octal[0], 8)
        if letter == "c":
            self.position -= 1
            return ord("\\")
        return ord(letter)

    def _character_escape(self, letter: str, in_class: bool) -> int | None:
        if letter == "b":
            return 0x08
        if letter == "0" and self.source[self.position : self.position + 1] not in tuple("0123456789"):
            return 0
        control_letters = _LETTER_OR_DIGIT if in_class and not self.unicode else _LETTER
        if letter == "c" and (control := self.take_match(control_letters)):
            return ord(control[0]) % 32
        if letter == "x" and (digits := self.take_match(_TWO_HEX)):
            return int(digits[0], 16)
        if letter == "u" and (digits := self.take_match(_FOUR_HEX)):
            unit = int(digits[0], 16)
            if 0xD800 <= unit < 0xDC00 and (trail := self.take_match(_TRAIL_SURROGATE)):
                return 0x10000 + ((unit - 0xD800) << 10) + int(trail[1], 16) - 0xDC00
            return unit
        if letter == "u" and self.unicode and (digits := self.take_match(_BRACED_HEX)):
            return code_point if (code_point := int(digits[1], 16)) <= LAST_CODE_POINT else None
        return CONTROL_ESCAPES.get(letter)


@lru_cache(maxsize=1024)
def _simple_class(body: str) -> CharSet | None:
    """A class without escapes, as most are. None if a range runs backwards."""
    ranges = [(ord(first), ord(last or first)) for first, last in _SIMPLE_RANGE.findall(body)]
    return CharSet.of(ranges) if all(first <= last for first, last in ranges) else None


_Ecma = TypeVar("_Ecma", bound=EcmaReader)


def read_ecma(reader_for: Callable[[bool], _Ecma]) -> tuple[Term, _Ecma]:
    """Run the reader for the `u` flag, or the other if that fails. Gives the term and the reader that made it."""
    try:
        term = (reader := reader_for(True)).read()
    except InvalidError:
        term = (reader := reader_for(False)).read()
    if reader.backreference:
        position, text = reader.backreference
        problem = f"the backreference {text} cannot be enforced"
        raise UnsupportedError(f"column {position + 1}", problem, "Write out the alternatives that it stands for")
    return term, reader


@lru_cache(maxsize=4096)
def ecma_pattern(source: str) -> Term:
    """The texts in which the pattern finds a match."""
    return read_ecma(lambda unicode: EcmaReader(source, unicode))[0]


def is_unicode_pattern(source: str) -> bool:
    """Whether the source is a pattern under the `u` flag, be it one that can be enforced or not."""
    try:
        EcmaReader(source, unicode=True).read()
    except InvalidError:
        return False
    return True
