"""Free text, up to a stop and within a number of tokens."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable
from itertools import filterfalse

from constrain import automata
from constrain.automata import ANY_CHAR, ANYTHING, EMPTY, Term
from constrain.automata.stops import has_long, up_to_any
from constrain.constraints.base import Constraint
from constrain.constraints.regular import (
    Verbatim,
    check_phrase_length,
    checked_phrases,
    control_names,
    live_node,
    open_term,
)
from constrain.engine.protocol import Fragment, State
from constrain.engine.states.combinators import any_of, in_sequence
from constrain.engine.states.counted import CountedText
from constrain.engine.workspace import Workspace
from constrain.errors import InvalidError
from constrain.guard import tick
from constrain.locks import cached_property


class Text(Constraint):
    """Any text. With `stop`, it runs to the first of those strings, which it has to reach and includes.

    A stop that names a control token of the vocabulary is that token. After `max_tokens` tokens, nothing
    but the stop, or what is left of it, is allowed.
    """

    def __init__(self, *, stop: str | Iterable[str] | None = None, max_tokens: int | None = None) -> None:
        if max_tokens is not None and (type(max_tokens) is not int or max_tokens < 0):
            raise InvalidError("Text, max_tokens", f"{max_tokens!r} is not a count", "Give a whole number from 0")
        self.stop = () if stop is None else checked_phrases(stop, "Text, stop")
        self.max_tokens = max_tokens

    @cached_property
    def _stops(self) -> list[str]:
        """A stop that holds another is never the first to end."""
        stops, lengths = set(self.stop), set(map(len, self.stop))

        def holds_another(stop: str) -> bool:
            tick()
            shorter = [length for length in lengths if length < len(stop)]
            return any(stop[at : at + length] in stops for length in shorter for at in range(len(stop) - length + 1))

        return list(filterfalse(holds_another, dict.fromkeys(self.stop)))

    @property
    def _may_be_regular(self) -> bool:
        return self.max_tokens is None

    def __repr__(self) -> str:
        options = {"stop": list(self.stop) or None, "max_tokens": self.max_tokens}
        return f"Text({', '.join(f'{name}={value!r}' for name, value in options.items() if value is not None)})"

    def _fields(self) -> Hashable:
        return self.stop, self.max_tokens

    def _as_term(self, control: Container[str]) -> Term | None:
        if self.max_tokens is not None or any(stop in control for stop in self._stops):
            return None
        return self._through(self._stops) if self._stops else ANYTHING

    def _through(self, stops: list[str]) -> Term:
        """The texts that end with one of `stops`, and have no stop that ends earlier."""
        if len(stops) == len(self._stops) and has_long(stops):
            return up_to_any(stops)
        going_on = automata.concat(ANYTHING, automata.any_text(self._stops), automata.chars(ANY_CHAR), ANYTHING)
        return automata.intersection(automata.concat(ANYTHING, automata.any_text(stops)), automata.complement(going_on))

    def _open(self, workspace: Workspace) -> Fragment:
        if not self._stops:
            return self._limited(ANYTHING, EMPTY, workspace)
        control, ways = control_names(workspace), []
        if tokens := [Verbatim(stop)._open(workspace) for stop in self._stops if stop in control]:
            before = self._limited(automata.complement(automata.containing_any(self._stops)), EMPTY, workspace)
            ways += [in_sequence([before, token]) for token in tokens]
        if spelt := [stop for stop in self._stops if stop not in control]:
            check_phrase_length(min(spelt, key=len), workspace.limits)
            ends = () if self.max_tokens is None else (stop[at:] for stop in spelt for at in range(len(stop) + 1))
            ways.append(self._limited(self._through(spelt), automata.any_text(ends), workspace))
        return any_of(ways, workspace)

    def _limited(self, term: Term, closing: Term, workspace: Workspace) -> Fragment:
        """`closing` is what may come after the last token of free text."""
        if not (most := self.max_tokens):
            return open_term(term if most is None else automata.intersection(term, closing), self, workspace)
        workspace.counts_tokens = True
        node = live_node(term, self, workspace)

        def enter(then: State | None) -> State:
            return CountedText(node, then, closing, most)

        return open_term(term, self, workspace)._replace(enter=enter)
