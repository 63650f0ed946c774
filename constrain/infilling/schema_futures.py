"""Tell which of a schema's states accept the same texts. Without this, each set of optional keys is a state.

Invariant: states with equal keys accept the same texts.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from constrain.engine.protocol import Accept, State
from constrain.infilling.futures import Futures, alike_in_language, place_in_language, singly
from constrain.schema.logic.formula import Formula
from constrain.schema.logic.sets import Seen
from constrain.schema.logic.steps import is_passed
from constrain.schema.logic.values import OBJECT, quoted
from constrain.schema.reader.capture import Capture
from constrain.schema.reader.context import Place
from constrain.schema.reader.frames import ColonGap, FrameGap, KeyString, ValueGap
from constrain.schema.reader.gaps import Gap, PartGap
from constrain.schema.reader.numbers import NUMBER_BYTES, NumberState
from constrain.schema.reader.scalars import StringValue, WordState
from constrain.schema.reader.strings import StringState
from constrain.schema.reader.values import Container, Slot

_IN_OR_AFTER_NUMBER = singly(NUMBER_BYTES + b",]} \t\n\r")


class SchemaFutures(Futures):
    def __init__(self) -> None:
        super().__init__()
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[Container | Place, int] = {}

    def key(self, state: State) -> Hashable:
        parts: tuple[Hashable, ...]
        match state:
            case StringState():
                parts = self._string(state)
            case NumberState():
                parts = state.node, state.after
            case WordState():
                parts = state.text, self._place(state.place), state.rest
            case ValueGap():
                value, opened = state.value, state.opened and self._frame(state.opened)
                parts = state.spaces, value.formula, self._place(value.place), value.is_captured, opened
            case FrameGap():
                parts = state.spaces, state.marks, self._frame(state.frame)
            case ColonGap():
                parts = self._frame(state.frame), state.name
            case PartGap():
                parts = state.spaces, self.key(state.whole)
            case Capture():
                parts = self.key(state.inner), state.text
            case _:
                return super().key(state)
        return type(state), *parts

    def alike_bytes(self, state: State) -> list[bytes]:
        if type(state) is StringState:
            codec = state.quoted.codec
            if state.node is not None and not _follows_text(state):
                return alike_in_language(state.node.terms, codec, state.partial)
            if state.node is None and not state.partial[0]:
                return singly([*b'"\\', *(quoted(word[:1]).encode()[1] for word in state.words)])
            return singly(codec.edges[state.partial[0]])
        if type(state) is NumberState or (isinstance(state, NumberState) and _ends_output(state)):
            return _IN_OR_AFTER_NUMBER
        if type(state) is WordState:
            return [state.text[:1]]
        return singly(state.marks + state.spaces.characters) if isinstance(state, Gap) else super().alike_bytes(state)

    def is_endless(self, state: State) -> bool:
        """So it is where any string or number has to be remembered."""
        inner = state
        while isinstance(inner, Capture):
            inner = inner.inner
        is_open = isinstance(inner, NumberState) or (type(inner) is StringState and inner.node is not None)
        return (is_open and state.remembers_text) or super().is_endless(state)

    def _string(self, state: StringState) -> tuple[Hashable, ...]:
        reader, node = state.quoted, state.node
        where: Hashable = reader
        if type(reader) is KeyString:
            where = self._frame(reader.frame)
        elif type(reader) is StringValue:
            where = reader.formula, self._place(reader.place)
        if node is not None and not _follows_text(state):
            return where, place_in_language(node.terms, reader.codec, state.partial), state.room
        return where, state.text, state.partial, node and node.terms, state.room

    def _frame(self, frame: Container) -> int:
        if frame not in self._known:
            self._known[frame] = self._rest_of_container(frame, frame.formula, frame.seen)
        return self._known[frame]

    def _place(self, place: Place) -> Hashable:
        """From the outermost inwards, as a value can be nested deeper than Python's stack."""
        unknown, outer = [], place
        while type(outer) is Slot and outer not in self._known:
            unknown.append(outer)
            outer = outer.before.place
        for slot in reversed(unknown):
            self._known[slot] = self._rest_of_container(slot.before, slot.rest, slot.seen)
        return self._known.get(place, place)

    def _rest_of_container(self, frame: Container, formula: Formula, seen: Seen[Any]) -> int:
        """As a number, so that hashing a key does not walk the stack."""
        barred = frozenset([each for each in seen if frame.kind != OBJECT or not is_passed(each, formula)])
        return self._numbers.setdefault((frame.kind, formula, barred, self._place(frame.place)), len(self._numbers))


def _ends_output(number: NumberState) -> bool:
    return number.node.verdicts is None or type(number.after(number.node.verdicts)) is Accept


def _follows_text(state: StringState) -> bool:
    return bool(state.words or state.near or state.quoted.keeps_text)
