"""The blanks at the start of a line, whose column opens or closes blocks.

Invariant: a blank is taken only if a column at or past it is one where the text can go on.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator

from constrain.automata import UNBOUNDED
from constrain.cfg.indentation import Indentation, Nesting
from constrain.cfg.lexer.lexicon import Lookaround
from constrain.cfg.lexer.scanner import SKIPPED, next_bytes
from constrain.cfg.parser.earley import EarleySet
from constrain.cfg.parser.places import Place, Places
from constrain.engine.protocol import Pricer, State
from constrain.engine.scan.masks import SparseMask, united
from constrain.engine.states.either import either
from tokenizer_index.caching import per_view
from tokenizer_index.trie import View


class LineStart:
    """Where each column leads, after one line break. `lookaround` is the one after the blanks."""

    def __init__(
        self,
        place: Place,
        lookaround: Lookaround,
        indentation: Indentation,
        places: Places,
        state_at: Callable[[Place], State],
    ) -> None:
        self.indentation, self.is_alone = indentation, places.is_alone
        self._place, self._lookaround, self._places, self._state_at = place, lookaround, places, state_at
        self._levels: dict[int, Place] = {}
        """Where the text can go on: at the columns of open blocks, and at the least that opens another."""
        columns = place.layout.columns
        self._deeper = columns[-1] + indentation.least_step
        self._add(self._after(place.earley_set, indentation.indent), (*columns, self._deeper))
        earley_set: EarleySet | None = place.earley_set
        while earley_set is not None:
            self._add(earley_set, columns)
            earley_set, columns = self._after(earley_set, indentation.dedent), columns[:-1]
        self.last_column = UNBOUNDED if self._deeper in self._levels else max(self._levels, default=-1)

    def columns_from(self, column: int) -> list[int]:
        """Those at which the text can go on. Of the deeper ones, only the first."""
        levels = [level for level in self._levels if column <= level < self._deeper]
        return [*levels, max(column, self._deeper)] if self._deeper in self._levels else levels

    def state(self, column: int) -> State | None:
        """The state if the blanks end here."""
        if (place := self._level(column)) is None:
            return None
        if column != place.layout.columns[-1]:
            place = self._places.at(place.earley_set, self._lookaround, Nesting((*place.layout.columns[:-1], column)))
        return self._state_at(place)

    def first_bytes(self, column: int) -> int:
        """A bit for each byte that `state` may take."""
        place = self._level(column)
        return 0 if place is None else place.scanner.first_bytes if self.is_alone else -1

    def most_tokens(self, first: int, last: int, pricer: Pricer) -> int:
        """For a completion after blanks that end between two columns."""
        length = self._places.completions.length
        planned = [
            length(self._levels[min(each, self._deeper)].earley_set, SKIPPED, self._lookaround) or 0
            for each in self.columns_from(first)
        ]
        return self.indentation.most_tokens(max(planned), max(last, self._deeper), pricer.tokens)

    def _level(self, column: int) -> Place | None:
        return self._levels.get(self._deeper if column > self._place.layout.columns[-1] else column)

    def _add(self, earley_set: EarleySet | None, columns: tuple[int, ...]) -> None:
        if earley_set is not None and self._places.completions.exists(earley_set, self._lookaround):
            self._levels[columns[-1]] = self._places.at(earley_set, self._lookaround, Nesting(columns))

    def _after(self, earley_set: EarleySet, terminal: int) -> EarleySet | None:
        is_expected = terminal >= 0 and earley_set.prediction.expected >> terminal & 1
        return self._places.recogniser.after(earley_set, terminal) if is_expected else None


class Margin(State):
    __slots__ = ("_column", "_line")

    def __init__(self, line: LineStart, column: int = 0) -> None:
        self._line, self._column = line, column

    @property
    def accepting(self) -> bool:
        state = self._line.state(self._column)
        return state is not None and state.accepting

    @property
    def key(self) -> Hashable:
        return self._line, self._column

    def step(self, byte: int) -> State | None:
        state = self._line.state(self._column) if self._line.first_bytes(self._column) >> byte & 1 else None
        return either([self._after_blank(byte), state and state.step(byte)])

    def mask(self, view: View) -> SparseMask:
        blanks = b"".join([run.tokens for _, run in self._runs(view)[1:]])
        return united([(blanks, (), b""), *[state.mask(run) for state, run in self._onward(view)]])

    def bound(self, view: View, pricer: Pricer) -> int:
        if not self._line.is_alone:  # A planned length leaves out what other constraints add.
            return super().bound(view, pricer)
        bounds = [pricer.once(state, run, state.bound) for state, run in self._onward(view)]
        if runs := [(column, run.tokens) for column, run in self._runs(view) if run.tokens]:
            bound = self._line.most_tokens(self._column, runs[-1][0], pricer)
            bounds.append(pricer.note(bound, b"".join([tokens for _, tokens in runs])))
        return max(bounds, default=0)

    def _runs(self, view: View) -> list[tuple[int, View]]:
        """The columns that blanks can lead to inside tokens, from this one on, and the nodes where they do."""
        runs = _runs_of_blanks(view, tuple(self._line.indentation.blanks.items()))
        further = [(self._column + width, run) for width, run in runs if self._column + width <= self._line.last_column]
        return [(self._column, view), *further]

    def _onward(self, view: View) -> Iterator[tuple[State, View]]:
        """The states that may read on where the blanks end."""
        for column, run in self._runs(view):
            if self._line.first_bytes(column) & next_bytes(run) and (state := self._line.state(column)) is not None:
                yield state, run

    def completion_step(self) -> tuple[bytes, State]:
        completions = []
        for column in self._line.columns_from(self._column):
            state = self._line.state(column)
            assert state is not None
            text, after = (b"", state) if state.accepting else state.completion_step()
            completions.append((self._line.indentation.spelling(column - self._column) + text, after))
        return min(completions, key=lambda completion: self._line.indentation.length(completion[0]))

    def _after_blank(self, byte: int) -> Margin | None:
        width = self._line.indentation.blanks.get(byte)
        if width is None or self._column + width > self._line.last_column:
            return None
        return Margin(self._line, self._column + width)


@per_view
def _runs_of_blanks(view: View, blanks: tuple[tuple[int, int], ...]) -> list[tuple[int, View]]:
    """Each width that blanks take below a view, ascending, with the nodes where they have it."""
    nodes: dict[int, list[int]] = {}
    pending = [(0, view)]
    for width, run in pending:
        for blank, more in blanks:
            if (child := run.child(blank)) is not None:
                pending.append((width + more, child))
                nodes.setdefault(width + more, []).extend(child.nodes)
    return [(width, view.trie.view(nodes[width])) for width in sorted(nodes)]
