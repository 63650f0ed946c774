"""What each terminal can match at a given point, and what it then demands of the text that follows.

Lookarounds, lazy repeats, comments and longest match all reach past a terminal's own text. A `Lookaround` carries that
from one terminal to the next, so that between lookarounds a terminal is an ordinary regular language.

Invariant: a reading's texts are not empty, and meet the demand of the lookaround before them as far as they go.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import lru_cache

from constrain import automata
from constrain.automata import ANYTHING, NOTHING, CharSet, Term
from constrain.automata.derivatives import product, total_moves
from constrain.automata.scanning import Cuts, cuts, sees_earlier_text
from constrain.automata.tables import canonical, split
from constrain.cfg.grammar import Terminal
from constrain.cfg.lexer.longest import LongestMatch
from constrain.limits import Limits
from constrain.untracked import UntrackedTable, untracked

_PRINTABLE = CharSet.of([(ord(" "), ord("~"))])


class Lookaround:
    """The point between two terminals. A lexicon makes one object for each."""

    __slots__ = ("ahead", "behind", "fingerprint", "margin")

    def __init__(self, ahead: Term, behind: tuple[Term, ...], margin: int) -> None:
        self.ahead = ahead
        """All the rest of the text is in this language."""
        self.behind = behind
        """What the text so far has left of each lookbehind that reaches before its terminal."""
        self.margin = margin
        """Which changes of indentation can come next."""
        self.fingerprint = hash((ahead.fingerprint, margin, *[term.fingerprint for term in behind]))

    @property
    def admits_embedded(self) -> bool:
        """An embedded constraint meets no demand, so it stays out where any printable text would join a comment."""
        return self.ahead.accepts_empty and bool(automata.first_characters(self.ahead) & _PRINTABLE)

    def __lt__(self, other: Lookaround) -> bool:
        return self.fingerprint < other.fingerprint


Readings = dict[Lookaround, Term]
"""A terminal's texts, sorted by the lookaround after them."""


class Lexicon:
    def __init__(self, terminals: list[Terminal], limits: Limits) -> None:
        self.terminals, self.limits = terminals, limits
        self.longest: LongestMatch | None = None
        self.can_be_empty: set[int] = set()
        self.reaching: list[Terminal] = []
        """The terminals whose own patterns look outside their text."""
        self._comments: dict[int, Cuts] = {}
        self._watched: dict[int, slice] = {}
        self._lookarounds: dict[tuple[Term, tuple[Term, ...], int], Lookaround] = {}
        self._own: dict[tuple[int, tuple[Term, ...], int], Cuts] = UntrackedTable()
        self._readings: dict[tuple[int, Lookaround, int], Readings] = UntrackedTable()
        behind: list[Term] = []
        for number, terminal in enumerate(terminals):
            if terminal.pattern is not None:
                with terminal.site.blamed(terminal.name):
                    if sees_earlier_text(terminal.pattern, limits):
                        prefixes = [lookbehind.prefix for lookbehind in terminal.pattern.lookbehinds]
                        self._watched[number] = slice(len(behind), len(behind) + len(prefixes))
                        behind += prefixes
                    self._check(number, cuts(terminal.pattern, None, limits))
        self.start = self.lookaround(ANYTHING, tuple(behind))

    def _check(self, number: int, found: Cuts) -> None:
        terminal = self.terminals[number]
        is_reaching = number in self._watched or any(ahead is not ANYTHING for ahead in found)
        if is_reaching:
            self.reaching.append(terminal)
        if number not in self._watched and not any(term.max_length for term in found.values()) and not is_reaching:
            raise terminal.site.unsatisfiable(f"{terminal.name} matches no text", "Correct its pattern")
        if any(term.accepts_empty for term in found.values()):
            if is_reaching:
                raise self._empty_match(terminal)
            self.can_be_empty.add(number)

    @staticmethod
    def _empty_match(terminal: Terminal) -> Exception:
        problem = f"{terminal.name} can match the empty text, depending on what is around it"
        return terminal.site.unsupported(problem, "Make it take a character, and mark it optional in the rules")

    def keep_comments_whole(self, ignored: Mapping[int, CharSet]) -> None:
        """An ignored terminal that could go on with any printable text is not cut short, or that text would be code.

        `ignored` has the characters that each can hold.
        """

        def demand(left: tuple[Term, ...]) -> Term:
            if _PRINTABLE - automata.first_characters(left[0]):
                return ANYTHING
            return canonical(automata.complement(automata.concat(automata.nonempty(left[0]), ANYTHING)), self.limits)

        for number, alphabet in ignored.items():
            if _PRINTABLE - alphabet or self.terminals[number] in self.reaching:
                continue
            term = self.cuts(number, ())[ANYTHING]
            if (found := split(term, (term,), demand, self.limits)).keys() != {ANYTHING}:
                self._comments[number] = found

    @property
    def has_lookarounds(self) -> bool:
        """Whether any terminal has a say in the text around it."""
        return bool(self.reaching or self._comments) or self.longest is not None

    def lookaround(self, ahead: Term, behind: tuple[Term, ...], margin: int = 0) -> Lookaround:
        if (lookaround := self._lookarounds.get((ahead, behind, margin))) is None:
            # Threads that use one grammar must agree on the object.
            lookaround = self._lookarounds.setdefault((ahead, behind, margin), Lookaround(ahead, behind, margin))
        return lookaround

    def cuts(self, number: int, behind: tuple[Term, ...]) -> Cuts:
        """What a terminal's pattern matches, with no regard to other terminals."""
        terminal = self.terminals[number]
        if terminal.pattern is None:
            return {}
        found = cuts(terminal.pattern, behind[self._watched[number]] if number in self._watched else None, self.limits)
        if number in self.can_be_empty:
            return {ahead: automata.nonempty(term) for ahead, term in found.items()}
        if any(term.accepts_empty for term in found.values()):
            raise self._empty_match(terminal)
        return found

    def anywhere(self, number: int) -> Term:
        """What a terminal's pattern matches after one text or another."""
        pattern = self.terminals[number].pattern
        if pattern is None or number not in self._watched:
            return automata.union(*self.cuts(number, ()).values())
        pasts = split(ANYTHING, self.start.behind[self._watched[number]], lambda left: left, self.limits)
        return automata.union(*[term for past in pasts for term in cuts(pattern, past, self.limits).values()])

    def texts(self, numbers: Collection[int]) -> list[Term]:
        """Terms that between them use every character that these terminals can."""
        patterns = [self.terminals[number].pattern for number in numbers]
        return [pattern.term for pattern in patterns if pattern is not None]

    def winners(self, number: int, expected: int) -> int:
        """Those of the expected terminals that take some text from this one."""
        return expected & self.longest.winners(number) if self.longest else 0

    def readings(self, number: int, lookaround: Lookaround, expected: int) -> Readings:
        """`expected` has a bit for each terminal that competes for the same text."""
        winners = self.winners(number, expected)
        if (readings := self._readings.get((number, lookaround, winners))) is None:
            readings = {}
            for ahead, term in self._own_cuts(number, lookaround.behind, winners).items():
                across = untracked(_across(term, lookaround.ahead, lookaround.behind, self.limits))
                for (left, behind), texts in across.items():
                    if (both := canonical(automata.intersection(ahead, left), self.limits)) is not NOTHING:
                        after = self.lookaround(both, behind)
                        readings[after] = automata.union(readings.get(after, NOTHING), texts)
            self._readings[number, lookaround, winners] = readings
        return readings

    def _own_cuts(self, number: int, behind: tuple[Term, ...], winners: int) -> Cuts:
        if self.longest is None:
            return self._comments.get(number) or self.cuts(number, behind)
        if (number, behind, winners) not in self._own:
            self._own[number, behind, winners] = self.longest.cuts(number, winners, behind)
        return self._own[number, behind, winners]


@lru_cache(maxsize=16384)
def _across(
    term: Term, ahead: Term, behind: tuple[Term, ...], limits: Limits
) -> dict[tuple[Term, tuple[Term, ...]], Term]:
    """A term's texts, sorted by what they leave of a lookaround."""
    if all(left is ANYTHING or left is NOTHING for left in behind):
        # Most demands are settled by one character, and then the term need not be walked.
        steps = product([automata.moves(term), total_moves(ahead, ())]) if ahead is not ANYTHING else []
        if all(left is ANYTHING for _, (_, left) in steps):
            return {(ANYTHING, behind): term}
        if all(left is ANYTHING or left is NOTHING for _, (_, left) in steps):
            kept = [automata.concat(automata.chars(first), rest) for first, (rest, left) in steps if left is ANYTHING]
            return {(ANYTHING, behind): automata.union(*kept)} if kept else {}

    def label(left: tuple[Term, ...]) -> tuple[Term, tuple[Term, ...]] | None:
        return None if left[0] is NOTHING else (canonical(left[0], limits), left[1:])

    return split(term, (ahead, *behind), label, limits)
