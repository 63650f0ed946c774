"""What a lazy terminal means for the others, in llguidance's dialect.

    start: call | TEXT
    call: head "=f>"
    head[lazy]: TEXT "<function"

Once `head` has matched, its lexer gives up every other terminal that began at the same place. So `<function=g>` is not
`TEXT` here, though the pattern takes it. Each use of a terminal loses the texts that a lazy one beside it would take.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from constrain import automata
from constrain.automata import NOTHING, Term
from constrain.automata.tables import split
from constrain.cfg.grammar import Choice, Expression, Grammar, Repetition, Sequence, Terminal, terminals_of
from constrain.cfg.productions import Productions, bits
from constrain.cfg.pruning import without_dead_ends
from constrain.cfg.syntax.rule_options import MORE, not_starting_with, terminal_of
from constrain.guard import tick
from constrain.limits import Limits


class TerminalOptions(NamedTuple):
    is_lazy: bool
    max_tokens: int | None
    stop: tuple[Term, str] | None
    """What comes before a stop, and the stop if it is a string."""


def settled(grammar: Grammar, endings: Mapping[Terminal, TerminalOptions], limits: Limits) -> Grammar:
    own: dict[Terminal, TerminalOptions] = {}

    def one_use(terminal: Terminal) -> Terminal:
        own[copy := replace(terminal)] = endings.get(terminal, TerminalOptions(False, None, None))
        return copy

    grammar = _changed(without_dead_ends(grammar), one_use)
    uses = terminals_of(grammar)
    terms = [NOTHING if each.pattern is None else each.pattern.term for each in uses]
    followers = Productions(grammar, uses, lambda number: terms[number].accepts_empty).followers
    lazy = sum(1 << number for number, each in enumerate(uses) if each in own and own[each].is_lazy)
    rivals = [0] * (len(uses) + 1)
    for together in set(followers):
        for number in bits(together) if together & lazy else ():
            rivals[number] |= together & lazy
    numbers, inner = {each: number for number, each in enumerate(uses)}, dict(grammar.inner)

    def final(terminal: Terminal) -> Expression:
        if terminal.pattern is None or terminal not in numbers:
            return terminal
        (is_lazy, most, stop), term = own[terminal], terms[number := numbers[terminal]]
        for rival in {terms[other] for other in bits(rivals[number])} - {term}:
            taken = automata.nonempty(rival)
            term = not_starting_with(term, automata.concat(taken, MORE) if is_lazy else taken)
        if stop and all(other < len(uses) and _begins_with(terms[other], stop[1]) for other in bits(followers[number])):
            term = _before(*stop, term, limits)  # The grammar writes the stop again, and it is there only once.
        if not automata.is_live(term, limits):
            return Choice(())
        is_unchanged = term is terms[number] and most is None
        return (
            shared.setdefault(term, terminal)
            if is_unchanged
            else terminal_of(terminal.name, terminal.site, term, most, inner)
        )

    shared: dict[Term, Terminal] = {}
    return _changed(grammar, final)._replace(inner=inner)


def _begins_with(term: Term, text: str) -> bool:
    for character in text:
        if term.accepts_empty or automata.first_characters(term).ranges != ((ord(character), ord(character)),):
            return False
        term = automata.derive(term, ord(character))
    return True


def _before(body: Term, stop: str, whole: Term, limits: Limits) -> Term:
    return split(body, (whole,), lambda left: automata.matches(left[0], stop) or None, limits).get(True, NOTHING)


def _changed(grammar: Grammar, change: Callable[[Terminal], Expression]) -> Grammar:
    def changed(expression: Expression) -> Expression:
        tick()
        match expression:
            case Terminal():
                return change(expression)
            case Repetition(body, low, high):
                return Repetition(changed(body), low, high)
            case Sequence(parts) | Choice(parts):
                return type(expression)(tuple(map(changed, parts)))
        return expression

    return grammar._replace(
        rules={name: rule._replace(body=changed(rule.body)) for name, rule in grammar.rules.items()}
    )
