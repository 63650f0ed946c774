"""A place where a JSON value is expected, and the place after a member or an item."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from constrain.engine.protocol import State
from constrain.schema.logic.formula import FALSE, TRUE, Formula, key_vocabulary, leaves
from constrain.schema.logic.sets import Seen
from constrain.schema.logic.solver import Witness, shortest_of
from constrain.schema.logic.values import ARRAY, FALSE_KIND, KINDS, NULL, NUMBER, OBJECT, STRING, TRUE_KIND, WORDS
from constrain.schema.reader.capture import Capture
from constrain.schema.reader.context import Context, Place
from constrain.schema.reader.scalars import StringValue, WordState, number_start
from constrain.schema.reader.whitespace import NUMBER_MARKS

_MARKS = {NULL: b"n", NUMBER: NUMBER_MARKS, STRING: b'"', TRUE_KIND: b"t", FALSE_KIND: b"f", ARRAY: b"[", OBJECT: b"{"}
_KIND_OF_MARK = {marks[0]: kind for kind, marks in _MARKS.items()}


class Value:
    __slots__ = ("context", "formula", "is_captured", "marks", "place")

    def __init__(self, context: Context, formula: Formula, place: Place, *, is_captured: bool = False) -> None:
        self.context, self.formula, self.place, self.is_captured = context, formula, place, is_captured
        if formula.is_mixed or (marks := context.marks.get(formula)) is None:
            kinds = [kind for kind in KINDS if formula.kinds & kind]
            marks = b"".join([_MARKS[kind] for kind in kinds if context.solver.of_kind(self.goal(kind), kind)])
            context.marks[formula] = marks
        self.marks: bytes = marks
        """The bytes that it can start with."""

    def goal(self, kind: int) -> Formula:
        return self.context.goal(self.context.algebra.of_kind(self.formula, kind), kind, self.place)

    def begin(self, mark: int) -> State:
        """The state after the value's first byte or, for a number, before it."""
        context = self.context
        if (state := context.after_mark[mark].get(self)) is None:
            kind = _KIND_OF_MARK[mark]
            formula = context.algebra.of_kind(self.formula, kind)
            if kind == STRING:
                state = StringValue(context, formula, self.place).start()
            elif kind == NUMBER:
                state = number_start(context, formula, self.place)
            elif kind in WORDS:
                state = WordState(WORDS[kind][1:].encode(), self.place, context.algebra.settle(formula, bool))
            else:
                state = context.open_container(context, kind, formula, self.place)
            if self.is_captured:
                state = Capture(state, b"" if kind == NUMBER else bytes([mark]))
            context.after_mark[mark][self] = state
        return state

    def short_text(self) -> str:
        texts = (self.context.short_value(self.goal(kind), kind) for kind in KINDS if _MARKS[kind] in self.marks)
        text = shortest_of(texts) if self.formula.is_mixed else self.context.short_text(self.formula)
        assert text is not None
        return text


class Container(ABC):
    """An open array or object, as the places in it see it.

    `formula` decides what it leaves for `place`; `goal` is the part of that which can be finished.
    """

    __slots__ = ("closing_mark", "context", "formula", "goal", "kind", "place", "seen")

    context: Context
    kind: int
    formula: Formula
    goal: Formula
    place: Place
    seen: Seen[Any]
    closing_mark: bytes
    """Empty if it cannot close yet."""

    @abstractmethod
    def successor(self, formula: Formula, seen: Seen[Any]) -> Container: ...

    @abstractmethod
    def after_value(self) -> State: ...

    @abstractmethod
    def item(self) -> Value: ...

    def witness(self, also: Formula = TRUE) -> Witness | None:
        goal = self.context.algebra.both(self.goal, also)
        return None if goal is FALSE else self.context.solver.witness(goal, self.kind, self.seen)

    def is_made_up(self, keys: Iterable[object]) -> bool:
        """Whether the schema says nothing of this container, or of one of these keys in it."""
        if self.formula is TRUE or self.kind == ARRAY:
            return self.formula is TRUE
        names = key_vocabulary(leaves(self.formula))[0]
        return any(key not in names for key in keys)


class Slot(Place):
    """After a member or an item of the frame `before`, with `rest` still to satisfy."""

    __slots__ = ("before", "is_compared", "rest", "seen")

    def __init__(self, before: Container, rest: Formula, seen: Seen[Any]) -> None:
        self.before, self.rest, self.seen, self.is_compared = before, rest, seen, before.place.is_compared

    def frame(self, rest: Formula) -> Container:
        before = self.before
        return before.successor(self.rest if rest is TRUE else before.context.algebra.both(self.rest, rest), self.seen)

    def allows(self, rest: Formula) -> bool:
        frame = self.before.context.algebra.depth.call(self.frame, rest)
        return bool(frame.closing_mark) or frame.witness() is not None

    def resume(self, rest: Formula) -> State:
        if rest is TRUE:
            after_value = self.before.context.after_value
            if (state := after_value.get(self)) is None:
                state = after_value[self] = self.state_after(rest)
            return state
        links = self.before.context.links
        if (state := links.get((self, rest))) is None:
            state = links[self, rest] = self.state_after(rest)
        return state

    def state_after(self, rest: Formula) -> State:
        return self.frame(rest).after_value()
