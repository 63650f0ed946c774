"""Fold the regular parts of a grammar into terminals, so that a scan reads them whole.

Only for grammars whose terminals may end anywhere. Invariant: the language stays the same.
"""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

from constrain import automata
from constrain.automata import EMPTY, NOTHING, Term
from constrain.automata.scanning import ScannerPattern
from constrain.automata.terms import OPEN
from constrain.cfg.grammar import (
    Choice,
    Expression,
    Grammar,
    Reference,
    Repetition,
    Rule,
    Sequence,
    Terminal,
    reachable,
)

# Rules that use one another twice over make terms of exponential size. Past these bounds they stay rules.
_LARGEST = 5_000
_DEEPEST = 40
_LONG_LIST = 8  # Fewer terminals are better scanned singly, as other rules may share them.


class _Regular(NamedTuple):
    term: Term
    size: int


def collapse(grammar: Grammar) -> Grammar:
    folder, rules = _Folder(), {}
    for name in reachable(grammar):
        body, site = grammar.rules[name]
        body = _with_lists_united(body)
        # Ignored text can come between any two terminals, so then none may be joined to the next.
        rules[name] = Rule(body, site) if grammar.ignored else folder.fold(name, Rule(as_loops(name, body), site))
    return grammar._replace(rules=rules)


def _with_lists_united(expression: Expression) -> Expression:
    """Make one terminal of the many short ones that a choice lists."""
    match expression:
        case Repetition(body, low, high):
            return Repetition(_with_lists_united(body), low, high)
        case Sequence(parts):
            return Sequence(tuple(map(_with_lists_united, parts)))
        case Choice(parts):
            short = {part: term for part in parts if type(part) is Terminal and (term := _short_term(part))}
            if len(short) < _LONG_LIST:
                return Choice(tuple(map(_with_lists_united, parts)))
            first = next(iter(short))
            others = [_with_lists_united(part) for part in parts if type(part) is not Terminal or part not in short]
            return Choice((Terminal(first.name, first.site, ScannerPattern(automata.union(*short.values()))), *others))
    return expression


def _short_term(terminal: Terminal) -> Term | None:
    term, order = terminal.pattern or ScannerPattern(NOTHING)
    return term if order is None and term.is_plain and 0 < term.max_length < automata.UNBOUNDED else None


def as_loops(name: str, body: Expression) -> Expression:
    """Rewrite `a: a X | Y a | Z` as `a: Y* Z X*`."""
    itself = Reference(name)
    before: list[Expression] = []
    after: list[Expression] = []
    middle: list[Expression] = []
    for option in body.parts if type(body) is Choice else (body,):
        parts = option.parts if type(option) is Sequence else (option,)
        if parts[:1] == (itself,):
            after.append(Sequence(parts[1:]))
        elif parts[-1:] == (itself,):
            before.append(Sequence(parts[:-1]))
        elif parts and (lead := _optional_lead(parts[-1], itself)) is not None:
            before.append(Sequence((*parts[:-1], *lead)))
            middle.append(Sequence(parts[:-1]))
        else:
            middle.append(option)
    if not middle or not (before or after):
        return body
    loops = [(Repetition(Choice(tuple(side)), 0, None),) if side else () for side in (before, after)]
    return Sequence((*loops[0], Choice(tuple(middle)), *loops[1]))


def _optional_lead(last: Expression, itself: Reference) -> tuple[Expression, ...] | None:
    """The `X` of `(X a)?`."""
    if type(last) is not Repetition or (last.low, last.high) != (0, 1):
        return None
    parts = last.body.parts if type(last.body) is Sequence else (last.body,)
    return parts[:-1] if parts[-1:] == (itself,) else None


class _Folder:
    def __init__(self) -> None:
        self._regular_rules: dict[str, _Regular] = {}
        self._terminals: dict[Term, Terminal] = {}

    def fold(self, name: str, rule: Rule) -> Rule:
        self._name, self._site = name, rule.site
        folded = self._fold(rule.body)
        if type(folded) is _Regular:
            self._regular_rules[name] = folded
        return Rule(self._expression(folded), rule.site)

    def _fold(self, expression: Expression) -> Expression | _Regular:
        match expression:
            case Terminal(pattern=ScannerPattern(term, None)) if not term.traits & OPEN and term is not NOTHING:
                return _Regular(term, 1)
            case Reference(name):
                return self._regular_rules.get(name, expression)
            case Repetition(body, low, high):
                folded = self._fold(body)
                if type(folded) is _Regular and _is_small([folded]):
                    return _Regular(automata.repeat(folded.term, low, high), folded.size + 1)
                return Repetition(self._expression(folded), low, high)
            case Sequence(parts):
                return self._sequence([self._fold(part) for part in parts])
            case Choice(parts):
                options = [self._fold(part) for part in parts]
                regular = [option for option in options if type(option) is _Regular]
                if len(regular) == len(options) and _is_small(regular):
                    return _Regular(automata.union(*[term for term, _ in regular]), sum(size for _, size in regular))
                return Choice(tuple(map(self._expression, options)))
        return expression

    def _sequence(self, parts: list[Expression | _Regular]) -> Expression | _Regular:
        regular = [part for part in parts if type(part) is _Regular]
        if len(regular) == len(parts) and _is_small(regular):
            return _joined(regular)
        # Here only single characters and strings join: a larger term is better shared by all the rules that use it.
        joined: list[Expression | _Regular] = []
        for is_short, group in groupby(parts, key=lambda part: type(part) is _Regular and part.size == 1):
            run = list(group)
            joined += [_joined([part for part in run if type(part) is _Regular])] if is_short else run
        return Sequence(tuple(map(self._expression, joined)))

    def _expression(self, folded: Expression | _Regular) -> Expression:
        if not isinstance(folded, _Regular):
            return folded
        if folded.term is EMPTY:
            return Sequence(())
        if folded.term not in self._terminals:
            self._terminals[folded.term] = Terminal(self._name, self._site, ScannerPattern(folded.term))
        return self._terminals[folded.term]


def _is_small(parts: list[_Regular]) -> bool:
    """A list of strings is small however long it is: it repeats nothing."""
    return sum(size for _, size in parts if size > 1) <= _LARGEST and all(term.nesting < _DEEPEST for term, _ in parts)


def _joined(parts: list[_Regular]) -> _Regular:
    return _Regular(automata.concat(*[term for term, _ in parts]), sum(size for _, size in parts))
