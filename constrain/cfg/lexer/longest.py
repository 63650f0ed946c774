"""Longest match with keyword priority, as demands on the text after a terminal.

1. A terminal does not end where it, or a rival, could match more from the same start. Its rivals are the ignored
   terminals and those that can follow the same terminal as it does. An ignored terminal yields only to other such.
2. A string that ends in a word character is not followed by a word character with which some pattern could go on.
3. Of terminals that the parser expects and that match the same text, a higher priority wins, and then a string over a
   pattern. A terminal that this would leave without any text is exempt.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import or_

from constrain import automata
from constrain.automata import ANYTHING, NOTHING, CharSet, Term
from constrain.automata.scanning import Cuts
from constrain.automata.tables import canonical, split
from constrain.automata.unicode_tables import python_class
from constrain.cfg.productions import Productions, bits
from constrain.limits import Limits
from constrain.locks import cached_property

_Behind = tuple[Term, ...]


class LongestMatch:
    def __init__(
        self,
        productions: Productions,
        ignored: int,
        cuts_of: Callable[[int, _Behind], Cuts],
        texts: list[Term],
        limits: Limits,
    ) -> None:
        self._cuts_of, self._texts = cuts_of, texts
        self._terminals, self._limits, self._ignored = productions.terminals, limits, ignored
        self._firsts = [automata.first_characters(term) for term in self._texts]
        self._neighbours = [0] * (productions.end + 1)
        for together in set(productions.followers):
            for number in bits(together):
                self._neighbours[number] |= together & ~(1 << productions.end)
        self._winners: dict[int, int] = {}
        self._joins: dict[tuple[CharSet, int, _Behind], Cuts] = {}

    @cached_property
    def all_winners(self) -> int:
        return reduce(or_, map(self.winners, range(len(self._terminals))), 0)

    def winners(self, number: int) -> int:
        """A bit for each terminal that takes some text from this one, where both are expected."""
        if number not in self._winners:
            own, found = self._texts[number], 0
            for other in bits(self._neighbours[number]):
                if self._rank(other) > self._rank(number) and self._firsts[other] & self._firsts[number]:
                    found |= automata.is_live(automata.intersection(own, self._texts[other]), self._limits) << other
            taken = automata.union(*[self._texts[other] for other in bits(found)])
            is_left = found and automata.is_live(automata.intersection(own, automata.complement(taken)), self._limits)
            self._winners[number] = found if is_left else 0
        return self._winners[number]

    def cuts(self, number: int, winners: int, behind: _Behind) -> Cuts:
        rivals = self._ignored | 1 << number | (0 if self._ignored >> number & 1 else self._neighbours[number])
        longer, better = self._joined(number, rivals, behind), self._joined(number, winners, behind)
        whole_word = self._word_demand(number)
        found: Cuts = {}
        for ahead, term in self._cuts_of(number, behind).items():
            own = canonical(automata.intersection(ahead, whole_word), self._limits)

            def demand(left: tuple[Term, ...], own: Term = own) -> Term | None:
                losing = [
                    automata.concat(automata.nonempty(rest), then) for then, rest in zip(longer, left, strict=False)
                ]
                losing += [then for then, rest in zip(better, left[len(longer) :], strict=True) if rest.accepts_empty]
                allowed = automata.intersection(own, automata.complement(automata.union(*losing)))
                return None if (allowed := canonical(allowed, self._limits)) is NOTHING else allowed

            for after, texts in split(term, (*longer.values(), *better.values()), demand, self._limits).items():
                found[after] = automata.union(found.get(after, NOTHING), texts)
        return found

    def _rank(self, number: int) -> tuple[int, bool]:
        return self._terminals[number].priority, self._terminals[number].string is not None

    def _joined(self, number: int, others: int, behind: _Behind) -> Cuts:
        """The cuts of those other terminals that can start as this one does."""
        if (key := (self._firsts[number], others, behind)) not in self._joins:
            by_demand: dict[Term, list[Term]] = {}
            for other in bits(others):
                if self._firsts[other] & self._firsts[number]:
                    for ahead, term in self._cuts_of(other, behind).items():
                        by_demand.setdefault(ahead, []).append(term)
            self._joins[key] = {ahead: automata.union(*terms) for ahead, terms in by_demand.items()}
        return self._joins[key]

    def _word_demand(self, number: int) -> Term:
        string, word = self._terminals[number].string, python_class("w", False)
        if not string or ord(string[-1]) not in word:
            return ANYTHING
        going_on = CharSet.of([])
        for terminal, term in zip(self._terminals, self._texts, strict=True):
            if terminal.string is None:
                for character in string:
                    term = automata.derive(term, ord(character))
                going_on |= automata.first_characters(term) & word
        return automata.union(automata.EMPTY, automata.concat(automata.chars(~going_on), ANYTHING))
