"""All that can be known of a grammar before any text is read. It does not depend on a vocabulary."""

from __future__ import annotations

from collections.abc import Collection

from constrain import automata
from constrain.automata import ANYTHING, CharSet, Term
from constrain.cfg.collapse import collapse
from constrain.cfg.grammar import Grammar, InlineSchema, terminals_of
from constrain.cfg.indentation import Indentation, Markers, lark_name
from constrain.cfg.lexer.lexicon import Lexicon, Lookaround, Readings
from constrain.cfg.lexer.longest import LongestMatch
from constrain.cfg.productions import Productions
from constrain.limits import Limits
from constrain.locks import cached_property

_ASCII = CharSet.of([(0, 127)])


class Analysis:
    def __init__(
        self, grammar: Grammar, embedded: Collection[str], longest_match: bool, markers: Markers | None, limits: Limits
    ) -> None:
        self.limits, self.site = limits, grammar.rules[grammar.start].site
        lexicon = Lexicon(terminals_of(grammar), limits)
        if not (longest_match or markers or lexicon.reaching):
            grammar = collapse(grammar)
            if (terminals := terminals_of(grammar)) != lexicon.terminals:
                lexicon = Lexicon(terminals, limits)
        self.lexicon, terminals = lexicon, lexicon.terminals
        self.productions = Productions(grammar, terminals, lexicon.can_be_empty.__contains__)
        self.ignored = [terminals.index(terminal) for terminal in grammar.ignored]
        self.embedded = {
            number: terminal.name
            for number, terminal in enumerate(terminals)
            if terminal.pattern is None and terminal.name in embedded
        }
        self.skips_first, self.skips_before = True, -1
        """Whether ignored text may begin the output, and a bit for each terminal that it may come before."""
        if grammar.skipping != "anywhere" and not (longest_match or markers):
            nested = {name for name, (part, _) in grammar.inner.items() if isinstance(part, Grammar | InlineSchema)}
            self.skips_first = grammar.skipping == "before"
            self.skips_before = sum(1 << number for number, each in enumerate(terminals) if each.name not in nested)
        self.indentation = None if markers is None else self._indentation(markers)
        self._check_sources()
        if longest_match or markers:
            ignored = {*self.ignored, *([self.indentation.newline] if self.indentation else [])}
            lexicon.longest = LongestMatch(
                self.productions,
                sum(1 << number for number in ignored),
                lexicon.cuts,
                [lexicon.anywhere(number) for number in range(self.productions.end)],
                limits,
            )
        else:
            lexicon.keep_comments_whole({number: self.alphabets[number] for number in self.ignored})

    def readings(self, terminal: int, lookaround: Lookaround, expected: int) -> Readings:
        """What a terminal that the parser expects can match."""
        readings = self.lexicon.readings(terminal, lookaround, expected)
        if self.indentation and terminal == self.indentation.newline:
            return self.indentation.line_breaks(readings)
        return readings

    @cached_property
    def alphabets(self) -> list[CharSet]:
        """For each terminal, at least the characters that it can hold."""
        patterns = [terminal.pattern for terminal in self.lexicon.terminals]
        sets = [automata.char_sets(pattern.term) if pattern else set() for pattern in patterns]
        return [CharSet.of(span for charset in each for span in charset.ranges) for each in sets]

    def is_narrow(self, terminal: int) -> bool:
        return not self.alphabets[terminal] - _ASCII

    @cached_property
    def outline(self) -> Term:
        """A cheap superset of the texts that can be read from within a terminal of ASCII alone, or between two."""
        narrow = wide_starts = CharSet.of([])
        for terminal, alphabet in enumerate(self.alphabets):
            if self.is_narrow(terminal):
                narrow |= alphabet
            elif self.lexicon.start.behind:
                wide_starts |= alphabet
            else:
                for term in self.lexicon.cuts(terminal, ()).values():
                    wide_starts |= automata.first_characters(term)
        wide = automata.repeat(automata.concat(automata.chars(wide_starts), ANYTHING), 0, 1)
        return automata.concat(automata.repeat(automata.chars(narrow - wide_starts), 0, None), wide)

    def completion_terms(self) -> list[Term]:
        """Languages whose characters include those of every ending."""
        return self.lexicon.texts(range(self.productions.end))

    def _indentation(self, markers: Markers) -> Indentation:
        numbers = {lark_name(terminal): number for number, terminal in enumerate(self.lexicon.terminals)}
        if numbers.keys().isdisjoint(markers.newlines):
            remedy = "Pass a lark.indenter.Indenter that names the grammar's own terminals"
            problem = f"indentation needs the terminal {' or '.join(markers.newlines)}, which no rule uses"
            raise self.site.invalid(problem, remedy)
        return Indentation(markers, numbers, self.productions, self.lexicon)

    def _check_sources(self) -> None:
        """Every terminal gets its text from somewhere."""
        terminals, indentation = self.lexicon.terminals, self.indentation
        provided = {*self.embedded, *((indentation.indent, indentation.dedent) if indentation else ())}
        for number, terminal in enumerate(terminals):
            if terminal.pattern is None and number not in provided:
                remedy = "Define it, give it a constraint with embed=, or pass indentation=True if it marks a block"
                raise terminal.site.invalid(f"{terminal.name} is declared, but stands for no text", remedy)
            if terminal.pattern is None and number in self.ignored:
                raise terminal.site.unsupported(f"{terminal.name} has no pattern, so cannot be ignored", "Define it")
        for terminal in self.lexicon.reaching if self.embedded else ():
            problem = f"{terminal.name} looks outside its own text, and cannot see into an embedded constraint"
            raise terminal.site.unsupported(problem, "Remove the lookaround, or use longest_match=True in its place")

    def can_be_last(self, name: str) -> bool:
        """Whether the output can end after each use of an embedded constraint, in some context."""
        followers, end = self.productions.followers, self.productions.end
        return all(followers[number] >> end & 1 for number, each in self.embedded.items() if each == name)

    def check_empty_embeddings(self, empty: set[int]) -> None:
        """Reading would never end if constraints that take the empty text could follow one another in a loop."""
        while empty:
            mask = sum(1 << number for number in empty)
            looping = {number for number in empty if self.productions.followers[number] & mask}
            if looping == empty:
                terminal = self.lexicon.terminals[min(looping)]
                problem = f"the constraint for {terminal.name} takes the empty text, and can follow itself"
                raise terminal.site.unsupported(problem, "Make it take at least one character")
            empty = looping
