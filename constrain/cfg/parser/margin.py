"""The blanks at the start of a line, whose column opens or closes blocks.

Invariant: a blank is taken only if a column at or past it is one where the text can go on.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from constrain.cfg.indentation import Indentation, Layout
from constrain.cfg.lexer.lexicon import Lookaround
from constrain.cfg.parser.earley import EarleySet
from constrain.cfg.parser.places import Place, Places
from constrain.engine.protocol import State
from constrain.engine.scan.masks import SparseMask, united
from constrain.engine.states.either import either
from tokenizer_index.trie import View


class Line:
    """Where each column leads, after one line break. `lookaround` is the one after the blanks."""

    def __init__(
        self,
        place: Place,
        lookaround: Lookaround,
        indentation: Indentation,
        places: Places,
        state_at: Callable[[Place], State],
    ) -> None:
        self.indentation = indentation
        self._place, self._lookaround, self._places, self._state_at = place, lookaround, places, state_at
        self._deeper = self._if_live(self._after(place.earley_set, indentation.indent))
        self._levels: dict[int, tuple[EarleySet, Layout]] = {}
        earley_set: EarleySet | None = place.earley_set
        columns = place.layout.columns
        while earley_set is not None:
            if self._if_live(earley_set):
                self._levels[columns[-1]] = earley_set, Layout(columns)
            earley_set, columns = self._after(earley_set, indentation.dedent), columns[:-1]

    def columns_from(self, column: int) -> list[int]:
        """Those at which the text can go on. Of the deeper ones, only the first."""
        least_deeper = self._place.layout.columns[-1] + self.indentation.least_step
        deeper = [] if self._deeper is None else [max(column, least_deeper)]
        return [level for level in self._levels if level >= column] + deeper

    def state(self, column: int) -> State | None:
        """The state if the blanks end here."""
        columns = self._place.layout.columns
        if column > columns[-1] and self._deeper is not None:
            return self._state_at(self._places.at(self._deeper, self._lookaround, Layout((*columns, column))))
        if column in self._levels:
            earley_set, layout = self._levels[column]
            return self._state_at(self._places.at(earley_set, self._lookaround, layout))
        return None

    def _after(self, earley_set: EarleySet, terminal: int) -> EarleySet | None:
        is_expected = terminal >= 0 and earley_set.prediction.expected >> terminal & 1
        return self._places.recogniser.after(earley_set, terminal) if is_expected else None

    def _if_live(self, earley_set: EarleySet | None) -> EarleySet | None:
        return (
            earley_set
            if earley_set is not None and self._places.completions.exists(earley_set, self._lookaround)
            else None
        )


class Margin(State):
    __slots__ = ("_column", "_line")

    def __init__(self, line: Line, column: int = 0) -> None:
        self._line, self._column = line, column

    @property
    def accepting(self) -> bool:
        state = self._line.state(self._column)
        return state is not None and state.accepting

    @property
    def key(self) -> Hashable:
        return self._line, self._column

    def step(self, byte: int) -> State | None:
        state = self._line.state(self._column)
        return either([self._after_blank(byte), state and state.step(byte)])

    def mask(self, view: View) -> SparseMask:
        masks: list[SparseMask] = [(b"", (), b"")]
        pending = [(self, view)]
        for margin, place in pending:
            if (state := self._line.state(margin._column)) is not None:
                masks.append(state.mask(place))
            for blank in self._line.indentation.blanks:
                if (child := place.child(blank)) is not None and (further := margin._after_blank(blank)) is not None:
                    masks.append((child.tokens, (), b""))
                    pending.append((further, child))
        return united(masks)

    def completion_step(self) -> tuple[bytes, State]:
        completions = []
        for column in self._line.columns_from(self._column):
            state = self._line.state(column)
            assert state is not None
            text, after = (b"", state) if state.accepting else state.completion_step()
            completions.append((self._line.indentation.spelling(column - self._column) + text, after))
        return min(completions, key=lambda completion: len(completion[0]))

    def _after_blank(self, byte: int) -> Margin | None:
        width = self._line.indentation.blanks.get(byte)
        if width is None or not self._line.columns_from(self._column + width):
            return None
        return Margin(self._line, self._column + width)
