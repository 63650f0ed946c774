"""Tell which of a grammar's states accept the same texts, and whether the grammar has few enough to walk them all."""

from __future__ import annotations

from collections.abc import Hashable
from graphlib import CycleError, TopologicalSorter

from constrain.cfg.lexer.scanner import Scanner
from constrain.cfg.parser.states import Parse, Reader
from constrain.cfg.productions import Productions
from constrain.engine.protocol import State
from constrain.infilling.futures import Futures, place_in_language
from tokenizer_index.codec import UTF8


class GrammarFutures(Futures):
    def __init__(self) -> None:
        super().__init__()
        self._nests: dict[Reader, bool] = {}

    def key(self, state: State) -> Hashable:
        if type(state) is not Parse:
            return super().key(state)
        pairs = frozenset([(_scanner_key(scanner), place) for scanner, place in state.pairs])
        return state.reader, pairs, frozenset(map(self.key, state.others))

    def is_endless(self, state: State) -> bool:
        if type(state) is not Parse:
            return super().is_endless(state)
        if state.reader not in self._nests:
            self._nests[state.reader] = _nests(state.reader.analysis.productions)
        return self._nests[state.reader] or any(map(self.is_endless, state.others))


def _scanner_key(scanner: Scanner) -> Hashable:
    if not scanner.partial[0]:
        return scanner
    return tuple([(place_in_language(node.terms, UTF8, scanner.partial), end) for node, end, _ in scanner.threads])


def _nests(productions: Productions) -> bool:
    """Whether a rule leads back to itself, other than as a plain loop at one of its ends."""
    uses = {
        rule: {symbol for body in bodies for symbol in (body[1:] if body[:1] == (rule,) else _unlooped(body, rule))}
        for rule, bodies in productions.bodies.items()
    }
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return True
    return False


def _unlooped(body: tuple[int, ...], rule: int) -> tuple[int, ...]:
    return body[:-1] if body[-1:] == (rule,) else body
