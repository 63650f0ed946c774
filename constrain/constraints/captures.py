"""Find the texts that a grammar's captured rules have matched in a finished output.

Of several parses, it takes the one in which each part, from the left, has all that it can.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from constrain import automata
from constrain.automata import Term
from constrain.cfg.grammar import (
    Capped,
    Capture,
    Choice,
    Expression,
    Grammar,
    Reference,
    Repetition,
    Sequence,
    Terminal,
    reachable,
)
from constrain.constraints.spans import ends_of, mismatch
from constrain.engine.protocol import State
from constrain.engine.scan.language import start_node
from constrain.engine.states.text import TextState
from constrain.limits import DEFAULT_LIMITS
from constrain.stack import descend

_LIST_PREFIX = "__LIST_APPEND:"
_MANY = 2


class Embedded(NamedTuple):
    start: State | None
    captures: Callable[[str, set[int]], list[Captured]] | None = None
    """Of a grammar that is nested in this one, given a text and where its tokens end."""


class Captured(NamedTuple):
    name: str
    text: str


def repeats(grammar: Grammar) -> dict[str, bool]:
    """Each name that is captured, and whether one output can have it several times."""
    if not grammar.captures and not any(_nested(grammar, name) for name in grammar.inner):
        return {}
    counts: dict[str, dict[str, int]] = {name: {} for name in reachable(grammar)}

    def count(expression: Expression) -> dict[str, int]:
        match expression:
            case Reference(name):
                return counts[name]
            case Repetition(body, _, high):
                return {name: each if high == 1 else _MANY for name, each in count(body).items()}
            case Sequence(parts) | Choice(parts):
                found, join = list(map(count, parts)), sum if type(expression) is Sequence else max
                return {name: min(_MANY, join([each.get(name, 0) for each in found])) for one in found for name in one}
        nested = _nested(grammar, expression.name)
        return {name: 1 + many for name, many in repeats(nested).items()} if nested else {}

    before = None
    while counts != before:
        before = dict(counts)
        for rule in counts:
            own = counts[rule] = dict(count(grammar.rules[rule].body))
            for name in filter(None, grammar.captures.get(rule, Capture(None))[:2]):
                own[name.removeprefix(_LIST_PREFIX)] = _MANY if name in own or name.startswith(_LIST_PREFIX) else 1
    return {name: each == _MANY for name, each in counts[grammar.start].items()}


def _nested(grammar: Grammar, name: str) -> Grammar | None:
    part = grammar.inner.get(name, (None,))[0]
    inner = part.part if isinstance(part, Capped) else part
    return inner if isinstance(inner, Grammar) else None


def captured(grammar: Grammar, text: str, token_ends: set[int], embedded: Mapping[str, Embedded]) -> list[Captured]:
    """In the order in which they end."""
    return _Parser(grammar, text.encode(), token_ends, embedded).captures()


class _Parser:
    def __init__(self, grammar: Grammar, data: bytes, token_ends: set[int], embedded: Mapping[str, Embedded]) -> None:
        self._grammar, self._data, self._token_ends, self._embedded = grammar, data, token_ends, embedded
        self._matches: dict[tuple[Terminal, int], list[int]] = {}
        self._rules: dict[int, dict[str, frozenset[int]]] = {}
        """Where each rule that begins at an offset can end."""
        self._open: dict[tuple[str, int], bool] = {}
        """Those that are being worked out, and whether each has met itself."""
        self._walking: set[tuple[str, int, int]] = set()
        self._found: list[Captured] = []
        self._leaves: list[tuple[int, int]] = []

    def captures(self) -> list[Captured]:
        start, size = Reference(self._grammar.start), len(self._data)
        for end in sorted(self._ends(start, 0), reverse=True):
            if size in self._skipped(end) and self._walk(start, 0, end):
                return self._found
        raise mismatch(self._data.decode())

    def _match(self, terminal: Terminal, at: int) -> list[int]:
        if (terminal, at) not in self._matches:
            state = (
                self._embedded[terminal.name].start if terminal.pattern is None else _start_of(terminal.pattern.term)
            )
            self._matches[terminal, at] = ends_of(
                state, self._data, at, self._token_ends if terminal.pattern is None else ()
            )
        return self._matches[terminal, at]

    def _skipped(self, at: int) -> list[int]:
        reached = [at]
        for each in reached:
            reached += {end for ignored in self._grammar.ignored for end in self._match(ignored, each)} - {*reached}
        return reached

    def _ends(self, expression: Expression, at: int) -> frozenset[int]:
        match expression:
            case Terminal():
                return frozenset(end for start in self._skipped(at) for end in self._match(expression, start))
            case Reference(name):
                return self._ends_of_rule(name, at)
            case Choice(parts):
                return frozenset().union(*[self._ends(part, at) for part in parts])
        return frozenset(end for (_, end), is_last in self._steps(expression, at, {}) if is_last)

    def _ends_of_rule(self, name: str, at: int) -> frozenset[int]:
        """A rule that begins with itself is tried again with what it has so far, until that grows no more."""
        known = self._rules.setdefault(at, {})
        if (name, at) in self._open:
            self._open[name, at] = True
        elif name not in known:
            known[name], self._open[name, at], older = frozenset(), False, len(known) + 1
            while (ends := descend(self._ends, self._grammar.rules[name].body, at)) != known[name]:
                known[name] = ends
                if not self._open[name, at]:
                    break
                for rule in list(known)[older:]:
                    del known[rule]
            del self._open[name, at]
        return known[name]

    def _steps(
        self, series: Sequence | Repetition, at: int, before: dict[tuple[int, int], tuple[int, int]]
    ) -> Iterator[tuple[tuple[int, int], bool]]:
        """Each count of parts with an offset after them, the greediest first, and whether the series can end there.

        `before` gets the step that leads to each.
        """
        is_loop = isinstance(series, Repetition)
        low, high = (series.low, series.high) if isinstance(series, Repetition) else (len(series.parts),) * 2
        pending = [((0, at), (0, at))]
        while pending:
            (count, offset), source = pending.pop()
            if (step := (count, offset)) not in before:
                before[step] = source
                ends = sorted(self._ends(_part(series, count), offset)) if count != high else []
                yield step, count >= low or (is_loop and offset in ends)
                following = count + 1 if high is not None else min(count + 1, low)
                pending += [((following, end), step) for end in ends if end > offset or not is_loop]

    def _walk(self, expression: Expression, start: int, end: int) -> bool:
        """Note what it captures there. False if it could only go round in a circle."""
        match expression:
            case Terminal(name):
                first = max(at for at in self._skipped(start) if end in self._match(expression, at))
                self._leaves += [(first, end)] * (first < end)
                if expression.pattern is None and (nested := self._embedded[name].captures):
                    self._found += nested(self._data[first:end].decode(), {at - first for at in self._token_ends})
                return True
            case Reference(name):
                return descend(self._walk_rule, name, start, end)
            case Choice(parts):
                return any(end in self._ends(part, start) and self._walk(part, start, end) for part in parts)
        before: dict[tuple[int, int], tuple[int, int]] = {}
        path = [next(step for step, is_last in self._steps(expression, start, before) if is_last and step[1] == end)]
        while before[path[-1]] != path[-1]:
            path.append(before[path[-1]])
        marks, path = (len(self._found), len(self._leaves)), path[::-1]
        if all(self._walk(_part(expression, count), at, to) for (count, at), (_, to) in pairwise(path)):
            return True
        del self._found[marks[0] :], self._leaves[marks[1] :]
        return False

    def _walk_rule(self, name: str, start: int, end: int) -> bool:
        if (name, start, end) in self._walking:
            return False
        self._walking.add((name, start, end))
        leaves = len(self._leaves)
        is_found = self._walk(self._grammar.rules[name].body, start, end)
        self._walking.remove((name, start, end))
        if is_found and (capture := self._grammar.captures.get(name)):
            own = self._leaves[leaves:]
            text = self._data[own[0][0] : own[-1][1]].decode() if own else ""
            cut = _length_of_body(text, *capture.parts) if capture.parts else len(text)
            pairs = (capture.name, text[:cut]), (capture.stop_name, text[cut:])
            self._found += [Captured(key.removeprefix(_LIST_PREFIX), each) for key, each in pairs if key is not None]
        return is_found


def _part(series: Sequence | Repetition, count: int) -> Expression:
    return series.body if isinstance(series, Repetition) else series.parts[count]


def _start_of(term: Term) -> State | None:
    node = start_node(term, DEFAULT_LIMITS)
    return None if node is None else TextState(node, None)


def _length_of_body(text: str, body: Term, stop: Term) -> int:
    """All of it, if the grammar writes the stop by itself."""
    for length in range(len(text) + 1):
        if body.accepts_empty and len(text) - length <= stop.max_length and automata.matches(stop, text[length:]):
            return length
        body = automata.derive(body, ord(text[length])) if length < len(text) else body
    return len(text)
