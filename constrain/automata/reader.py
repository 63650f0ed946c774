"""The syntax that ECMA-262 and Rust's regular expressions share: alternatives, repeats, groups and flags.

Invariant: a reader uses stack only for nested groups, and its errors give the column in the source.
"""

import re
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import ClassVar, NoReturn

from constrain.automata import assertions
from constrain.automata.algebra import ANYTHING, chars, concat, counted, lazy_literal, union
from constrain.automata.charset import SURROGATE, CharSet, single
from constrain.automata.terms import MAX_NESTING, UNBOUNDED, Term, pattern_too_deep
from constrain.errors import InvalidError
from constrain.stack import descend

_ORDINARY_RUN = re.compile(r"[^\\^$.*+?()\[\]{}|]+")
LONG_RUN = 256
"""More ordinary characters in a row than this are one term, and not one each."""
_SHORT_REPEATS = {"*": (0, UNBOUNDED), "+": (1, UNBOUNDED), "?": (0, 1)}
CONTROL_ESCAPES = {"f": 0x0C, "n": 0x0A, "r": 0x0D, "t": 0x09, "v": 0x0B}


@lru_cache(maxsize=1024)
def _character(character: str) -> Term:
    return chars(single(ord(character)))


def repeat_count(digits: str) -> int:
    """The number, or `UNBOUNDED` if it is more than any text could reach."""
    digits = digits.lstrip("0")
    return int(digits or "0") if len(digits) < 19 else UNBOUNDED


class PatternReader(ABC):
    """One pass over one pattern."""

    BRACES: ClassVar[re.Pattern[str]]
    """A counted repeat, with groups for its minimum, comma and maximum."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.position = 0
        self.flags: frozenset[str] = frozenset()
        self._depth = 0

    def read(self, padding: Term = ANYTHING) -> Term:
        """The texts in which the pattern finds a match, with that on either side."""
        try:
            branches = self._branches()
            if self.position < len(self.source):
                self.fail("this ')' closes no group")
            return assertions.whole_input(branches, padding)
        except RecursionError:  # The caller may have used much of the stack.
            raise pattern_too_deep() from None

    @abstractmethod
    def atom(self, character: str) -> Term:
        """Read the element that starts with this special character, which has been taken, and its repeat."""

    @abstractmethod
    def in_any_case(self, charset: CharSet) -> CharSet: ...

    def fail(self, problem: str, position: int | None = None) -> NoReturn:
        column = (self.position if position is None else position) + 1
        raise InvalidError(f"column {column}", problem, "Correct the pattern, which is read as ECMA-262")

    def take(self, text: str) -> bool:
        if self.source.startswith(text, self.position):
            self.position += len(text)
            return True
        return False

    def take_match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.source, self.position)
        if found:
            self.position = found.end()
        return found

    def take_character(self, problem_at_end: str) -> str:
        if self.position == len(self.source):
            self.fail(problem_at_end, self.position - 1)
        self.position += 1
        return self.source[self.position - 1]

    def cased(self, charset: CharSet) -> CharSet:
        return self.in_any_case(charset) if "i" in self.flags else charset

    def group_body(self, start: int, flags: frozenset[str]) -> Term:
        """Read up to and past the ')' of the group that opened at `start`."""
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise pattern_too_deep()
        outer_flags, self.flags = self.flags, flags
        branches = descend(self._branches)
        if not self.take(")"):
            self.fail("this group is never closed", start)
        self.flags = outer_flags
        self._depth -= 1
        return union(*[concat(*branch) for branch in branches])

    def repeated(self, term: Term) -> Term:
        """The term under the repeat that comes next, if one does."""
        start = self.position
        character = self.source[start : start + 1]
        if character in _SHORT_REPEATS:
            low, high = _SHORT_REPEATS[character]
            self.position += 1
        elif character == "{" and (braces := self.take_match(self.BRACES)):
            low = repeat_count(braces[1])
            high = repeat_count(braces[3]) if braces[3] else UNBOUNDED if braces[2] else low
            if high < low:
                self.fail("this repeat's minimum is above its maximum", start)
        else:
            return term
        self.take("?")  # Laziness changes which match is found, but not whether there is one.
        return counted(term, low, high)

    def _branches(self) -> list[list[Term]]:
        source = self.source
        sequence: list[Term] = []
        branches = [sequence]
        while self.position < len(source) and (character := source[self.position]) != ")":
            if character == "|":
                self.position += 1
                branches.append(sequence := [])
            elif character in "\\^$.*+?([]{}":
                self.position += 1
                sequence.append(self.atom(character))
            elif run := self.take_match(_ORDINARY_RUN):
                if "i" in self.flags:
                    sequence += [chars(self.in_any_case(single(ord(letter)))) for letter in run[0]]
                elif len(run[0]) > LONG_RUN and not SURROGATE.search(run[0]):
                    sequence += lazy_literal(run[0][:-1]), _character(run[0][-1])
                else:
                    sequence += map(_character, run[0])
                sequence[-1] = self.repeated(sequence[-1])
        return branches
