"""Blocks marked by indentation, as Lark's `Indenter` reads them.

The newline terminal is read up to its last line feed. The blanks after that are counted one by one, and their column
decides how many indents or dedents the parser is given. Between brackets, the newline terminal is ignored.

Invariant: the grammar's own nesting mirrors the stack of columns and the depth of brackets, so neither can strand it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from importlib import import_module
from typing import NamedTuple

from constrain import automata
from constrain.automata import ANYTHING, NOTHING, Term
from constrain.automata.tables import canonical
from constrain.cfg.grammar import Terminal
from constrain.cfg.lexer.lexicon import Lexicon, Lookaround, Readings
from constrain.cfg.productions import Productions
from constrain.limits import Limits

# Values of `Lookaround.margin`. Zero allows no change.
MAY_DEDENT, MAY_CHANGE = 1, 2

_RUN = 16  # Blanks that count as one byte in the length of a completion: most vocabularies have a token for them.
MARGIN_LENGTH = 2
"""What a plan allows for the blanks after each line break."""


class Markers(NamedTuple):
    """The names of the terminals that take part."""

    newlines: tuple[str, ...]
    """The first that the grammar uses is its newline terminal."""
    indent: str
    dedent: str
    opening: Collection[str]
    closing: Collection[str]
    tab_width: int


def lark_name(terminal: Terminal) -> str:
    """What an `Indenter` calls it. Lark names the marks that a grammar leaves unnamed: LPAR for "(", say."""
    if not terminal.name.startswith('"'):
        return terminal.name
    name: str = import_module("lark.load_grammar")._TERMINAL_NAMES.get(terminal.string, terminal.name)
    return name


class Nesting(NamedTuple):
    columns: tuple[int, ...] = (0,)
    brackets: int = 0


class Indentation:
    def __init__(self, markers: Markers, numbers: dict[str, int], productions: Productions, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self.newline = next(numbers[name] for name in markers.newlines if name in numbers)
        self.indent, self.dedent = numbers.get(markers.indent, -1), numbers.get(markers.dedent, -1)
        self.nesting = {
            numbers[name]: change
            for names, change in [(markers.opening, 1), (markers.closing, -1)]
            for name in names
            if name in numbers
        }
        texts = automata.union(*lexicon.cuts(self.newline, lexicon.start.behind).values())
        self.blanks = {
            ord(blank): width
            for blank, width in [(" ", 1), ("\t", markers.tab_width)]
            if _up_to_margin(texts, blank, lexicon.limits) not in (None, NOTHING)
        }
        """The columns that each blank takes."""
        if not self.blanks:
            raise self._misshapen()
        self._runs = re.compile(b"%s{1,%d}" % (self.spelling(self.least_step), _RUN))
        self._check_nesting(productions)

    def spelling(self, columns: int) -> bytes:
        blank, width = next(iter(self.blanks.items()))
        return bytes([blank]) * (columns // width)

    @property
    def least_step(self) -> int:
        return next(iter(self.blanks.values()))

    def length(self, text: bytes) -> int:
        """The measure by which the shortest of several completions is chosen."""
        return len(self._runs.sub(b" ", text))

    def most_tokens(self, planned: int, column: int, tokens_of: Callable[[bytes], int]) -> int:
        """For a completion of some planned length, where no block lies deeper than `column`, or one that is shorter."""
        lines = planned // (1 + MARGIN_LENGTH)
        runs = (column // self.least_step + lines) // _RUN + 1  # Each line may open one more block.
        length = planned + runs + lines * max(0, runs - MARGIN_LENGTH)  # The first line has no line break in the plan.
        return length * tokens_of(self.spelling(_RUN * self.least_step))

    def line_breaks(self, readings: Readings) -> Readings:
        """The newline terminal's readings, up to their last line feed."""
        found, lexicon = {}, self._lexicon
        for lookaround, term in readings.items():
            head = _up_to_margin(term, bytes(list(self.blanks)).decode(), lexicon.limits)
            if head is None:
                raise self._misshapen()
            if head is not NOTHING:
                found[lexicon.lookaround(lookaround.ahead, lookaround.behind, MAY_CHANGE)] = head
        return found

    def after_change(self, lookaround: Lookaround, terminal: int) -> Lookaround | None:
        """The lookaround after an indent or a dedent, if one can come here."""
        if lookaround.margin < (MAY_CHANGE if terminal == self.indent else MAY_DEDENT):
            return None
        return self._lexicon.lookaround(
            lookaround.ahead, lookaround.behind, 0 if terminal == self.indent else MAY_DEDENT
        )

    def _misshapen(self) -> Exception:
        terminal = self._lexicon.terminals[self.newline]
        problem = f"{terminal.name} must take any run of blanks after a line feed, and nothing may look across that run"
        return terminal.site.unsupported(problem, r"Define it like /(\r?\n[\t ]*)+/")

    def _check_nesting(self, productions: Productions) -> None:
        breaking = productions.containing({self.newline, self.indent, self.dedent})
        for rule, bodies in productions.bodies.items():
            for body in bodies:
                site, blocks, brackets = productions.sites[rule], 0, 0
                for symbol in body:
                    if brackets and symbol in breaking:
                        problem = "this rule expects a line break between brackets, where they are ignored"
                        raise site.unsupported(problem, "Take those brackets out of the Indenter's lists")
                    blocks += (symbol == self.indent) - (symbol == self.dedent)
                    brackets += self.nesting.get(symbol, 0)
                    if min(blocks, brackets) < 0:
                        break
                if blocks or brackets:
                    problem = "this rule does not pair each indent with a dedent, and each bracket with another"
                    raise site.unsupported(problem, "Open and close them in the same alternative")


@lru_cache(maxsize=256)
def _up_to_margin(term: Term, blanks: str, limits: Limits) -> Term | None:
    """The members that end in a line feed. None unless each stays a member when blanks are added."""
    head = canonical(automata.intersection(term, automata.concat(ANYTHING, automata.literal("\n"))), limits)
    padded = automata.concat(head, automata.repeat(automata.any_text(blanks), 0, None))
    return None if automata.is_live(automata.intersection(padded, automata.complement(term)), limits) else head
