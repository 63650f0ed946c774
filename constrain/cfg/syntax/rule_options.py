"""What the options in brackets after a rule's name mean, as in `note[lazy, max_tokens=20]`.

llguidance and XGrammar share most of them.
"""

from __future__ import annotations

from constrain import automata
from constrain.automata import ANY_CHAR, ANYTHING, Term
from constrain.automata.scanning import ScannerPattern
from constrain.cfg.grammar import Capped, Expression, Inner, Repetition, Sequence, Terminal
from constrain.cfg.source import Site

MORE = automata.repeat(automata.chars(ANY_CHAR), 1, None)
TEMPERATURE = "has a temperature, which is not applied: the decoder's holds throughout"


def first_matches(term: Term) -> Term:
    """The members of which no shorter start is a member. Of `[a-z;]*;` it has `ab;`, and not `a;b;`."""
    return automata.intersection(term, automata.complement(automata.concat(term, MORE)))


def not_starting_with(term: Term, start: Term) -> Term:
    return automata.intersection(term, automata.complement(automata.concat(start, ANYTHING)))


def embedded(name: str, site: Site, part: Inner, inner: dict[str, tuple[Inner, Site]]) -> Terminal:
    """A terminal whose text another kind of constraint reads. It is entered in `inner`."""
    name = f"{name}{{{len(inner)}}}"
    inner[name] = part, site
    return Terminal(name, site, None)


def terminal_of(
    name: str, site: Site, term: Term, most: int | None, inner: dict[str, tuple[Inner, Site]]
) -> Expression:
    """With at most so many tokens. The term has a member."""
    if not term.max_length or most == 0:
        return Sequence(())
    if most is None:
        return Terminal(name, site, ScannerPattern(term))
    capped = embedded(name, site, Capped(automata.nonempty(term), most), inner)
    return Repetition(capped, 0, 1) if term.accepts_empty else capped
