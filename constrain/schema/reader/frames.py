"""Open arrays and objects. A `Frame` holds the formula for a container's rest; the gaps in it are the engine's states.

Everything is made on first use, and linked in the context's tables.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from typing import Any

from constrain.engine.protocol import State
from constrain.engine.scan.language import Verdicts
from constrain.schema.logic.formula import FALSE, TRUE, Formula, Repeats, Unique, key_vocabulary, leaves
from constrain.schema.logic.sets import NOTHING_SEEN, Seen
from constrain.schema.logic.solver import Witness
from constrain.schema.logic.steps import allows_closing, is_passed, next_item, next_member
from constrain.schema.logic.values import ARRAY, quoted
from constrain.schema.reader.context import Context, Place
from constrain.schema.reader.keys import has_next_key, next_keys
from constrain.schema.reader.strings import Quoted
from constrain.schema.reader.unique import ComparedSlot
from constrain.schema.reader.values import Slot, Value
from constrain.schema.reader.whitespace import Gap, Spaces
from tokenizer_index.trie import Packed, View

_COMMA, _QUOTE, _ARRAY_END = b',"]'
_INTO_NEXT_KEY = re.compile(rb'\s*:.+,\s*".', re.DOTALL)


def open_document(context: Context, formula: Formula, then: State | None) -> State:
    """The state before a whole document, for a satisfiable formula."""
    outside = context.layout.outside
    return ValueGap(outside, Value(context, formula, _Outermost(outside.before(then, context.limits))))


def open_container(context: Context, kind: int, formula: Formula, place: Place) -> State:
    """The state after an opening bracket."""
    frame = context.links[place, (kind, formula, NOTHING_SEEN)] = Frame(context, kind, formula, place, NOTHING_SEEN)
    if kind == ARRAY:
        return ValueGap(context.layout.inside, frame.item(), frame)
    return FrameGap(context.layout.inside, b'"' * frame.has_more() + frame.closing_mark, frame)


class _Outermost(Place):
    __slots__ = ("_after",)

    is_outermost = True

    def __init__(self, after: State) -> None:
        self._after = after

    def allows(self, rest: Formula) -> bool:
        return True

    def resume(self, rest: Formula) -> State:
        return self._after


class Frame:
    """`formula` decides what the container leaves for `place`; `goal` is the part of it that can be finished."""

    __slots__ = ("closing_mark", "context", "formula", "goal", "kind", "place", "seen")

    def __init__(self, context: Context, kind: int, formula: Formula, place: Place, seen: Seen[Any]) -> None:
        self.context, self.kind, self.formula, self.place, self.seen = context, kind, formula, place, seen
        self.goal = goal = context.goal(formula, kind, place, seen)
        if (can_close := context.can_close.get(goal)) is None:
            can_close = context.can_close[goal] = context.algebra.settle(goal, allows_closing) is TRUE
        self.closing_mark = b"" if not can_close else b"]" if kind == ARRAY else b"}"

    def successor(self, formula: Formula, seen: Seen[Any]) -> Frame:
        """Shared, so that the items of a plain array all come back to the same states."""
        key = self.place, (self.kind, formula, seen)
        if (frame := self.context.links.get(key)) is None:
            frame = self.context.links[key] = Frame(self.context, self.kind, formula, self.place, seen)
        return frame

    def witness(self, also: Formula = TRUE) -> Witness | None:
        goal = self.context.algebra.both(self.goal, also)
        return None if goal is FALSE else self.context.solver.witness(goal, self.kind, self.seen)

    def has_more(self) -> bool:
        if not self.closing_mark:
            return True  # The frame is live, and cannot end here.
        return (
            bool(self.item().marks)
            if self.kind == ARRAY
            else has_next_key(self.context, self.formula, self.goal, self.seen)
        )

    def is_made_up(self, keys: Iterable[object]) -> bool:
        """Whether the schema says nothing of this container, or of one of these keys in it."""
        if self.formula is TRUE or self.kind == ARRAY:
            return self.formula is TRUE
        names = key_vocabulary(leaves(self.formula))[0]
        return any(key not in names for key in keys)

    def after_value(self) -> State:
        if (gap := self.context.links.get((self, None))) is None:
            marks = b"," * self.has_more() + self.closing_mark
            gap = self.context.links[self, None] = FrameGap(self.context.layout.inside, marks, self)
        return gap

    def shift(self, mark: int) -> State:
        context = self.context
        if (state := context.links.get((self, mark))) is None:
            if mark == _QUOTE:
                state = Key(self).start()
            elif mark != _COMMA:
                is_mixed = self.formula.is_mixed
                state = self.place.resume(context.algebra.settle(self.formula, allows_closing) if is_mixed else TRUE)
            elif self.kind == ARRAY:
                state = ValueGap(context.layout.after_separator, self.item())
            else:
                state = FrameGap(context.layout.after_separator, b'"', self, is_after_comma=True)
            context.links[self, mark] = state
        return state

    def member(self, key: str) -> ValueGap:
        """The state after a key's colon. Shared, so that what came before a member is not in the states within it."""
        context = self.context
        if (step := context.facts.get((self.formula, key))) is None:
            now, rest = next_member(context.algebra, self.formula, key)
            step = context.facts[self.formula, key] = now, rest, is_passed(key, rest)
        now, rest, is_barred = step
        seen = self.seen if is_barred else self.seen.plus(key)
        if (gap := context.links.get(link := (self.place, (now, rest, seen)))) is None:
            value = Value(context, now, Slot(self, rest, seen))
            gap = context.links[link] = ValueGap(context.layout.after_separator, value)
        return gap

    def item(self) -> Value:
        context = self.context
        if (value := context.links.get((self, "item"))) is None:
            now, rest = next_item(context.algebra, self.formula, self.seen)
            if any(type(atom) in (Unique, Repeats) for atom in leaves(self.formula)):
                value = ComparedSlot(self, rest).value(now)
            else:
                slot = Slot(self, rest, NOTHING_SEEN)
                value = Value(context, now if slot.allows(TRUE) else FALSE, slot)
            context.links[self, "item"] = value
        return value

    def short_witness(self) -> Witness:
        return self.context.short_witness(self.goal, self.kind, self.seen)

    def completion(self, gap: Gap, separator: str) -> tuple[bytes, State]:
        witness = self.short_witness()
        text = (separator * bool(witness.parts) + witness.text + ("]" if self.kind == ARRAY else "}")).encode()
        return gap.passing(text) if self.formula.is_mixed else (text, self.place.resume(TRUE))


class ValueGap(Gap):
    """Before a value. In an array that has just opened, the bracket may come instead."""

    __slots__ = ("opened", "value")

    def __init__(self, spaces: Spaces, value: Value, opened: Frame | None = None) -> None:
        Gap.__init__(self, spaces, value.marks + opened.closing_mark if opened else value.marks)
        self.value, self.opened = value, opened

    @property
    def site(self) -> Hashable:
        place = self.value.place
        return None if isinstance(place, Slot) and place.before.is_made_up(place.seen) else self

    def shift(self, label: int) -> State:
        return self.opened.shift(label) if self.opened and label == _ARRAY_END else self.value.begin(label)

    def close(self) -> tuple[bytes, State]:
        if self.opened:
            return self.opened.completion(self, "")
        value, text = self.value, self.value.short_text().encode()
        if value.formula.is_mixed or value.is_captured:
            return self.past_spaces().passing(text)
        return text, value.place.resume(TRUE)


class FrameGap(Gap):
    """Before a key, a comma or a closing bracket."""

    __slots__ = ("_is_after_comma", "frame")

    def __init__(self, spaces: Spaces, marks: bytes, frame: Frame, *, is_after_comma: bool = False) -> None:
        Gap.__init__(self, spaces, marks)
        self.frame, self._is_after_comma = frame, is_after_comma

    @property
    def site(self) -> Hashable:
        return None if self.frame.is_made_up(self.frame.seen) else self

    def shift(self, label: int) -> State:
        return self.frame.shift(label)

    def close(self) -> tuple[bytes, State]:
        if self._is_after_comma:
            return b'"', self.shift(_QUOTE)
        return self.frame.completion(self, self.frame.context.solver.style.comma if _COMMA in self.marks else "")


class Key(Quoted):
    __slots__ = ("_keys", "frame")

    keeps_text = True

    def __init__(self, frame: Frame) -> None:
        keys = next_keys(frame.context, frame.formula, frame.goal, frame.seen)
        super().__init__(frame.context, keys.options)
        self.frame, self._keys = frame, keys

    def after(self, label: str | Verdicts) -> State:
        frame, keys = self.frame, self._keys
        key = label if isinstance(label, str) else keys.stand_ins[label]
        link: tuple[object, Hashable] = self, key
        if key is not label and keys.members is not None:
            # A stand-in serves masks alone, up to the next key. So far, it reads alike anywhere in its object.
            link = frame.place, (keys.members, frame.closing_mark)
        if (gap := self.context.links.get(link)) is None:
            gap = self.context.links[link] = ColonGap(frame, key)
        return gap

    def dependent(self, view: View) -> Packed:
        return view.matching(_INTO_NEXT_KEY)  # The next key must differ from this one, not from its stand-in.

    def cost(self, text: str) -> int:
        if any(part.key == text for part in self.frame.short_witness().parts):
            return 0
        return len(quoted(text)) + len(self.frame.member(text).value.short_text())


class ColonGap(Gap):
    __slots__ = ("_then", "frame", "name")

    def __init__(self, frame: Frame, key: str) -> None:
        Gap.__init__(self, frame.context.layout.inside, b":")
        self.frame, self.name = frame, key
        self._then: State | None = None

    @property
    def site(self) -> Hashable:
        return None if self.frame.is_made_up([self.name]) else self

    def shift(self, label: int) -> State:
        if self._then is None:
            self._then = self.frame.member(self.name)
        return self._then

    def close(self) -> tuple[bytes, State]:
        return b":", self.shift(self.marks[0])
