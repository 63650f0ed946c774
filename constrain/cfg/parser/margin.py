"""The blanks at the start of a line, whose column opens or closes blocks.

Invariant: a blank is taken only if a column at or past it is one where the text can go on.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from constrain.cfg.indentation import Indentation, Layout
from constrain.cfg.lexer.lexicon import Seam
from constrain.cfg.parser.earley import Context
from constrain.cfg.parser.places import Place, Places
from constrain.engine.protocol import Reach, State, united
from constrain.engine.states.either import either
from tokenizer_index.trie import View


class Line:
    """Where each column leads, after one line break. `seam` is the one after the blanks."""

    def __init__(
        self, place: Place, seam: Seam, indentation: Indentation, places: Places, state_at: Callable[[Place], State]
    ) -> None:
        self.indentation = indentation
        self._place, self._seam, self._places, self._state_at = place, seam, places, state_at
        self._deeper = self._if_live(self._after(place.context, indentation.indent))
        self._levels: dict[int, tuple[Context, Layout]] = {}
        context: Context | None = place.context
        columns = place.layout.columns
        while context is not None:
            if self._if_live(context):
                self._levels[columns[-1]] = context, Layout(columns)
            context, columns = self._after(context, indentation.dedent), columns[:-1]

    def columns_from(self, column: int) -> list[int]:
        """Those at which the text can go on. Of the deeper ones, only the first."""
        least_deeper = self._place.layout.columns[-1] + self.indentation.least_step
        deeper = [] if self._deeper is None else [max(column, least_deeper)]
        return [level for level in self._levels if level >= column] + deeper

    def state(self, column: int) -> State | None:
        """The state if the blanks end here."""
        columns = self._place.layout.columns
        if column > columns[-1] and self._deeper is not None:
            return self._state_at(self._places.at(self._deeper, self._seam, Layout((*columns, column))))
        if column in self._levels:
            context, layout = self._levels[column]
            return self._state_at(self._places.at(context, self._seam, layout))
        return None

    def _after(self, context: Context, terminal: int) -> Context | None:
        is_expected = terminal >= 0 and context.outlook.expected >> terminal & 1
        return self._places.recogniser.after(context, terminal) if is_expected else None

    def _if_live(self, context: Context | None) -> Context | None:
        return context if context is not None and self._places.endings.exists(context, self._seam) else None


class Margin(State):
    __slots__ = ("_column", "_line")

    def __init__(self, line: Line, column: int = 0) -> None:
        self._line, self._column, self.recipe = line, column, None

    @property
    def accepting(self) -> bool:
        state = self._line.state(self._column)
        return state is not None and state.accepting

    @property
    def future(self) -> Hashable:
        return self._line, self._column

    def step(self, byte: int) -> State | None:
        state = self._line.state(self._column)
        return either([self._after_blank(byte), state and state.step(byte)])

    def reach(self, view: View) -> Reach:
        reaches: list[Reach] = [(b"", (), b"")]
        pending = [(self, view)]
        for margin, place in pending:
            if (state := self._line.state(margin._column)) is not None:
                reaches.append(state.reach(place))
            for blank in self._line.indentation.blanks:
                if (child := place.child(blank)) is not None and (further := margin._after_blank(blank)) is not None:
                    reaches.append((child.tokens, (), b""))
                    pending.append((further, child))
        return united(reaches)

    def finish(self) -> tuple[bytes, State]:
        endings = []
        for column in self._line.columns_from(self._column):
            state = self._line.state(column)
            assert state is not None
            text, after = (b"", state) if state.accepting else state.finish()
            endings.append((self._line.indentation.spelling(column - self._column) + text, after))
        return min(endings, key=lambda ending: len(ending[0]))

    def _after_blank(self, byte: int) -> Margin | None:
        width = self._line.indentation.blanks.get(byte)
        if width is None or not self._line.columns_from(self._column + width):
            return None
        return Margin(self._line, self._column + width)
