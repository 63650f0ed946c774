"""A grammar as numbered symbols and plain productions.

Terminals are numbered first, then the end of the text, then the rules. An *item* is a place in a production, and the
place after it has the next number.

Invariants: every rule derives some text, as the grammar has no dead ends, and no terminal stands for the empty text.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from constrain.cfg.grammar import Choice, Expression, Grammar, Reference, Repetition, Sequence, Terminal, reachable
from constrain.cfg.source import Site
from constrain.locks import cached_property

DONE = -1
"""The symbol of the item at the end of a production."""

_Body = tuple[int, ...]


def bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class Productions:
    def __init__(self, grammar: Grammar, terminals: list[Terminal], can_be_empty: Callable[[int], bool]) -> None:
        self.terminals, self.end = terminals, len(terminals)
        self.bodies: dict[int, list[_Body]] = {}
        self.sites: dict[int, Site] = {}
        self._numbers = {terminal: number for number, terminal in enumerate(terminals)}
        self._can_be_empty = can_be_empty
        self._site = grammar.rules[grammar.start].site
        self._shared: dict[tuple[_Body, ...], int] = {}
        self._rules = {name: self._new_rule() for name in reachable(grammar)}
        self.goal = self._rule((self._rules[grammar.start], self.end))
        for name, rule in self._rules.items():
            body, self._site = grammar.rules[name]
            self.sites[rule] = self._site
            self.bodies[rule] = list(dict.fromkeys(self._options(body)))
        self.nullable = self._deriving(set())
        self.symbol_at: list[int] = []
        self.rule_at: list[int] = []
        self.first_items: dict[int, list[int]] = {rule: [] for rule in self.bodies}
        for rule, bodies in self.bodies.items():
            for symbols in bodies:
                self.first_items[rule].append(len(self.symbol_at))
                self.symbol_at += [*symbols, DONE]
                self.rule_at += [rule] * (len(symbols) + 1)

    @cached_property
    def followers(self) -> list[int]:
        """For each terminal, a bit for each that can come next. The last entry has those that can come first."""
        firsts = self._spread({symbol: 1 << symbol for symbol in range(self.end + 1)}, self._edge_symbols(1))
        direct: dict[int, int] = {}
        for bodies in self.bodies.values():
            for body in bodies:
                coming = 0
                for symbol in reversed(body):
                    direct[symbol] = direct.get(symbol, 0) | coming
                    coming = firsts.get(symbol, 0) | (coming if symbol in self.nullable else 0)
        follow = self._spread(direct, [(rule, last) for last, rule in self._edge_symbols(-1)])
        return [*(follow.get(symbol, 0) for symbol in range(self.end)), firsts[self.goal]]

    def can_avoid(self, terminals: int) -> bool:
        """Whether the text can be finished from anywhere without the terminals that have these bits."""
        usable = self._deriving(set(bits(~terminals & (2 << self.end) - 1)))
        rests = (body[1:] for bodies in self.bodies.values() for body in bodies)
        return self.goal in usable and all(map(usable.issuperset, rests))

    def containing(self, terminals: set[int]) -> set[int]:
        """These terminals, and the rules that can hold one."""
        uses = [(symbol, rule) for rule, bodies in self.bodies.items() for body in bodies for symbol in body]
        return set(self._spread(dict.fromkeys(terminals, 1), uses))

    def _edge_symbols(self, direction: int) -> list[tuple[int, int]]:
        """Each symbol that can come first (1) or last (-1) in a rule, with the rule."""
        pairs = []
        for rule, bodies in self.bodies.items():
            for body in bodies:
                for symbol in body[::direction]:
                    pairs.append((symbol, rule))
                    if symbol not in self.nullable:
                        break
        return pairs

    @staticmethod
    def _spread(masks: dict[int, int], edges: list[tuple[int, int]]) -> dict[int, int]:
        targets: dict[int, list[int]] = {}
        for source, target in edges:
            targets.setdefault(source, []).append(target)
        pending = list(masks)
        for source in pending:
            for target in targets.get(source, ()):
                if masks[source] & ~masks.get(target, 0):
                    masks[target] = masks.get(target, 0) | masks[source]
                    pending.append(target)
        return masks

    def _deriving(self, known: set[int]) -> set[int]:
        """These symbols, and the rules that derive a sequence of them."""
        waiting: dict[int, list[tuple[int, set[int]]]] = {}
        found = []
        for rule, bodies in self.bodies.items():
            for body in bodies:
                missing = set(body) - known
                found += [] if missing else [rule]
                for symbol in missing:
                    waiting.setdefault(symbol, []).append((rule, missing))
        for symbol in found:
            for rule, missing in waiting.pop(symbol, ()):
                missing.remove(symbol)
                found += [] if missing else [rule]
        return known | set(found)

    def _new_rule(self) -> int:
        rule = self.end + 1 + len(self.bodies)
        self.bodies[rule], self.sites[rule] = [], self._site
        return rule

    def _rule(self, *bodies: _Body) -> int:
        if bodies not in self._shared:
            rule = self._shared[bodies] = self._new_rule()
            self.bodies[rule] = list(bodies)
        return self._shared[bodies]

    def _options(self, expression: Expression) -> list[_Body]:
        if type(expression) is Choice:
            return [body for part in expression.parts for body in self._options(part)]
        return [self._body(expression)]

    def _body(self, expression: Expression) -> _Body:
        match expression:
            case Terminal():
                number = self._numbers[expression]
                return (self._rule((), (number,)) if self._can_be_empty(number) else number,)
            case Reference(name):
                return (self._rules[name],)
            case Sequence(parts):
                return tuple(symbol for part in parts for symbol in self._body(part))
            case Repetition(body, 0, 1):
                return (self._rule((), *self._options(body)),)
            case Repetition(body, low, high):
                once = self._body(body)
                if high is not None:
                    return self._exactly(once, low) + self._at_most(once, high - low)
                # Left recursion leaves the parser in the same context after every round.
                loop = self._new_rule()
                self.bodies[loop] = [once if low else (), (loop, *once)]
                return (*self._exactly(once, max(low - 1, 0)), loop)
        return (self._rule(*self._options(expression)),)

    def _exactly(self, once: _Body, count: int) -> _Body:
        if count < 4:
            return once * count
        return self._exactly((self._rule(once * 2),), count // 2) + once * (count % 2)

    def _at_most(self, once: _Body, count: int) -> _Body:
        """Unambiguous, and of logarithmic size."""
        if count == 0:
            return ()
        if count < 8 or count % 2 == 0:
            return (self._rule((), once + self._at_most(once, count - 1)),)
        return self._at_most((self._rule(once * 2),), count // 2) + self._at_most(once, 1)
