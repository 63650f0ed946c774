"""Open arrays and objects. A `Frame` holds the formula for a container's rest; the gaps in it are the engine's states.

Everything is made on first use, and linked in the context's tables.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from typing import Any

from constrain.automata import ANYTHING
from constrain.engine.protocol import UNKNOWN, Pricer, State, passing
from constrain.engine.scan.language import TextScan, Verdicts
from constrain.engine.scan.masks import SparseMask
from constrain.schema.logic.formula import (
    FALSE,
    TRUE,
    AnyOf,
    Formula,
    Later,
    Repeats,
    Size,
    SomeMember,
    Unique,
    conjuncts,
    leaves,
)
from constrain.schema.logic.sets import NOTHING_SEEN, Seen
from constrain.schema.logic.solver import Style, Witness
from constrain.schema.logic.steps import allows_closing, is_passed, next_item, next_member
from constrain.schema.logic.values import ARRAY, quoted
from constrain.schema.reader.completions import PlainObject, member_text, plain_object, unique_array, with_all_wanted
from constrain.schema.reader.context import Context, Place
from constrain.schema.reader.gaps import Gap
from constrain.schema.reader.keys import NextKeys, has_next_key, next_keys
from constrain.schema.reader.strings import BYTES_TO_DIFFER, Quoted
from constrain.schema.reader.unique import ComparedSlot
from constrain.schema.reader.values import Container, Slot, Value
from constrain.schema.reader.whitespace import Spaces, Spacing
from tokenizer_index.caching import ViewTable
from tokenizer_index.trie import View

_COMMA, _QUOTE, _ARRAY_END = b',"]'
_INTO_NEXT_KEY = re.compile(rb'\s*:.+,\s*".', re.DOTALL)
_OUT_OF_MEMBER = re.compile(rb'\s*:.+(?:\}|,\s*".)', re.DOTALL)
_ANY_MEMBER: ViewTable[tuple[TextScan, Spacing, Style], SparseMask] = ViewTable()
_PAST_MEMBER = [re.compile(rb"\s*:%s.+," % (b" " * spaces), re.DOTALL) for spaces in range(2)]
"""By the spaces that must follow a colon."""


def open_document(context: Context, formula: Formula, then: State | None) -> State:
    """The state before a whole document, for a satisfiable formula."""
    outside = context.layout.outside
    return ValueGap(outside, Value(context, formula, _Outermost(outside.before(then, context.limits))))


def open_container(context: Context, kind: int, formula: Formula, place: Place) -> State:
    """The state after an opening bracket."""
    frame = context.links[place, kind, formula, NOTHING_SEEN] = Frame(context, kind, formula, place, NOTHING_SEEN)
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


class Frame(Container):
    __slots__ = ("_keys", "plain")

    def __init__(self, context: Context, kind: int, formula: Formula, place: Place, seen: Seen[Any]) -> None:
        self.context, self.kind, self.formula, self.place, self.seen = context, kind, formula, place, seen
        self.plain = None if kind == ARRAY else plain_object(context, formula)
        self._keys: NextKeys | None = None
        self.goal = goal = context.goal(formula, kind, place, seen) if formula.is_mixed else formula
        can_close = not self.plain.required if self.plain else context.can_close.get(goal)
        if can_close is None:
            can_close = context.can_close[goal] = context.algebra.settle(goal, allows_closing) is TRUE
        self.closing_mark = b"" if not can_close else b"]" if kind == ARRAY else b"}"

    def successor(self, formula: Formula, seen: Seen[Any]) -> Frame:
        """Shared, so that the items of a plain array all come back to the same states."""
        key = self.place, self.kind, formula, seen
        if (frame := self.context.links.get(key)) is None:
            frame = self.context.links[key] = Frame(self.context, self.kind, formula, self.place, seen)
        return frame

    def has_more(self) -> bool:
        if not self.closing_mark:
            return True  # The frame is live, and cannot end here.
        return (
            bool(self.item().marks)
            if self.kind == ARRAY
            else has_next_key(self.context, self.formula, self.goal, self.seen, self.plain)
        )

    def after_value(self) -> State:
        if (gap := self.context.after_value.get(self)) is None:
            marks = b"," * self.has_more() + self.closing_mark
            gap = self.context.after_value[self] = FrameGap(self.context.layout.inside, marks, self)
        return gap

    def shift(self, mark: int) -> State:
        context = self.context
        if (state := context.after_mark[mark].get(self)) is None:
            if mark == _QUOTE:
                state = KeyString(self).start()
            elif mark != _COMMA:
                is_mixed = self.formula.is_mixed
                state = self.place.resume(context.algebra.settle(self.formula, allows_closing) if is_mixed else TRUE)
            elif self.kind == ARRAY:
                state = ValueGap(context.layout.after_separator, self.item())
            else:
                state = FrameGap(context.layout.after_separator, b'"', self, is_after_comma=True)
            context.after_mark[mark][self] = state
        return state

    def member(self, key: str) -> ValueGap:
        """The state after a key's colon. Shared, so that what came before a member is not in the states within it."""
        context = self.context
        if (step := context.facts.get((self.formula, key))) is None:
            if self.plain:
                step = self.plain.next_member(context, key)
            else:
                now, rest = next_member(context.algebra, self.formula, key)
                step = now, rest, is_passed(key, rest)
            context.facts[self.formula, key] = step
        now, rest, is_barred = step
        seen = self.seen if is_barred else self.seen.plus(key)
        if (gap := context.links.get(link := (self.place, now, rest, seen))) is None:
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

    def keys(self) -> NextKeys:
        if self._keys is None:
            self._keys = next_keys(self.context, self.formula, self.goal, self.seen, self.plain)
        return self._keys

    def rest(self) -> bytes:
        """The members or items of a short completion, each with a comma before it."""
        context, comma = self.context, self.context.solver.style.comma.encode()
        if self.closing_mark:
            return b""
        if plain := self.plain:
            return b"".join(map(plain.texts.__getitem__, plain.required))
        if self.kind != ARRAY:
            return b"".join([member_text(context, key or "", goal) for key, goal, _ in self.short_witness().parts])
        if unique := unique_array(context, self.formula):
            return b"".join([comma + text for text in unique.values.unused(self.seen, unique.fewest)])
        return comma + self.short_witness().text.encode()

    def ending_with(self, state: State, rest: bytes) -> tuple[bytes, State]:
        """For `completion_step`, from a state of this frame that can read `rest` and then the closing bracket."""
        text = rest + (b"]" if self.kind == ARRAY else b"}")
        return passing(state, text) if self.formula.is_mixed else (text, self.place.resume(TRUE))

    def completion(self, gap: Gap, *, needs_comma: bool) -> tuple[bytes, State]:
        return self.ending_with(
            gap.past_spaces() if self.formula.is_mixed else gap,
            self.rest()[0 if needs_comma else len(self.context.solver.style.comma) :],
        )


class ValueGap(Gap):
    """Before a value. In an array that has just opened, the bracket may come instead."""

    __slots__ = ("opened", "value")

    def __init__(self, spaces: Spaces, value: Value, opened: Frame | None = None) -> None:
        self.spaces, self.marks = spaces, value.marks + opened.closing_mark if opened else value.marks
        self.value, self.opened, self._masks, self._bounds = value, opened, None, None

    @property
    def site(self) -> Hashable:
        place = self.value.place
        return None if isinstance(place, Slot) and place.before.is_made_up(place.seen) else self

    def shift(self, label: int) -> State:
        if label == _ARRAY_END and self.opened:
            return self.opened.shift(label)
        value = self.value
        return value.context.after_mark[label].get(value) or value.begin(label)

    def close(self) -> tuple[bytes, State]:
        if self.opened:
            return self.opened.completion(self, needs_comma=False)
        value, text = self.value, self.value.place.short_text() or self.value.short_text().encode()
        if value.formula.is_mixed or value.is_captured:
            return passing(self.past_spaces(), text)
        return text, value.place.resume(TRUE)


class FrameGap(Gap):
    """Before a key, a comma or a closing bracket."""

    __slots__ = ("_is_after_comma", "frame")

    def __init__(self, spaces: Spaces, marks: bytes, frame: Frame, *, is_after_comma: bool = False) -> None:
        self.spaces, self.marks, self._masks, self._bounds = spaces, marks, None, None
        self.frame, self._is_after_comma = frame, is_after_comma

    @property
    def site(self) -> Hashable:
        return None if self.frame.is_made_up(self.frame.seen) else self

    def shift(self, label: int) -> State:
        frame = self.frame
        return frame.context.after_mark[label].get(frame) or frame.shift(label)

    def close(self) -> tuple[bytes, State]:
        frame = self.frame
        if not self._is_after_comma:
            return frame.completion(self, needs_comma=_COMMA in self.marks)
        if (plain := frame.plain) is None:
            return b'"', self.shift(_QUOTE)
        if plain.required:
            return frame.completion(self, needs_comma=False)
        keys = frame.keys()
        member = min(map(plain.texts.__getitem__, keys.options.words or keys.stand_ins.values()), key=len)
        return member[len(frame.context.solver.style.comma) :] + b"}", frame.place.resume(TRUE)


class KeyString(Quoted):
    __slots__ = ("_keys", "_unlisted", "frame")

    keeps_text = True

    def __init__(self, frame: Frame) -> None:
        self._keys = keys = frame.keys()
        super().__init__(frame.context, keys.options)
        self.frame = frame
        # A stand-in serves masks alone, up to the next key. So far, it reads alike anywhere in a plain object.
        self._unlisted: Hashable = frame if keys.members is None else (frame.place, keys.members, frame.closing_mark)

    def after(self, label: str | Verdicts) -> State:
        links, is_text = self.context.links, isinstance(label, str)
        if (gap := links.get(link := (self if is_text else self._unlisted, label))) is None:
            gap = links[link] = ColonGap(self.frame, label if isinstance(label, str) else self._keys.stand_ins[label])
        return gap

    def mask_of_unlisted(self, scan: TextScan) -> SparseMask:
        context = self.context
        if (mask := context.links.get(link := (self._unlisted, scan))) is None:
            if len(scan.onward) != 1 or not self._takes_any_member(view := scan.onward[0][1]):
                mask = self._mask_with_stand_ins(scan)
            elif (mask := _ANY_MEMBER.get(view, key := (scan, context.layout, context.solver.style))) is None:
                mask = _ANY_MEMBER.put(view, key, self._mask_with_stand_ins(scan))
            context.links[link] = mask
        return mask

    def _takes_any_member(self, view: View) -> bool:
        """Whether the tokens below an unlisted key's quote fare as in any object, of any schema, that takes anything.

        `":[{"` does. `":0}` would not, as this object may still need a key.
        """
        plain, keys = self.frame.plain, self._keys
        if plain is None or keys.members is None or view.matching(_OUT_OF_MEMBER):
            return False
        return plain.texts.value_at(keys.stand_ins[()]) is TRUE

    def _mask_with_stand_ins(self, scan: TextScan) -> SparseMask:
        listed, dense, dependent = super().mask_of_unlisted(scan)
        # The next key must differ from this one, not from its stand-in.
        return listed, dense, dependent + b"".join([view.matching(_INTO_NEXT_KEY) for _, view in scan.onward])

    def cost(self, text: str) -> int:
        if plain := self.frame.plain:
            return 0 if text in plain.required else len(plain.texts[text])
        if any(part.key == text for part in self.frame.short_witness().parts):
            return 0
        return len(quoted(text)) + len(self.frame.member(text).value.short_text())

    def prices(self, words: Iterable[str], pricer: Pricer) -> list[int]:
        if (plain := self.frame.plain) is None:
            return super().prices(words, pricer)
        tokens, texts, required = pricer.tokens, plain.texts, dict.fromkeys(plain.required)
        rest = sum([tokens(texts[key]) for key in required]) + 1 + pricer.completion(self.frame.place.resume(TRUE))
        return [rest if word in required else rest + tokens(texts[word]) for word in words]

    def cheapest(self, word: str, pricer: Pricer) -> int:
        if (plain := self.frame.plain) is None:
            return self.dearest(pricer)
        return len(plain.texts[word]) + self._bytes_of_required(plain, pricer)

    def _bytes_of_required(self, plain: PlainObject, pricer: Pricer) -> int:
        members = sum(map(len, map(plain.texts.__getitem__, plain.required)))
        return members + 1 + pricer.completion(self.frame.place.resume(TRUE))

    def _find_dearest(self, pricer: Pricer) -> int:
        """Where it can, it counts bytes, which takes no tokenizing."""
        if not (plain := self.frame.plain or with_all_wanted(self.context, self.frame.formula)):
            return max(super()._find_dearest(pricer), pricer.completion(self.frame.shift(_QUOTE)))
        return max(map(len, map(plain.texts.__getitem__, self.options.words))) + self._bytes_of_required(plain, pricer)

    def unlisted_price(self, pricer: Pricer) -> int:
        return max(self.prices(self._keys.stand_ins.values(), pricer)) + self._margin()

    def _margin(self) -> int:
        """The most tokens that follow an unlisted key beyond those that follow its stand-in.

        Where more keys have to be made up, which ones depends on this one. If they are all of one class, that swaps one
        for another, and the rest takes no more tokens than bytes.
        """
        frame, stand_ins = self.frame, self._keys.stand_ins
        atoms = [] if frame.plain else list(leaves(frame.formula))
        if not any(type(atom) is SomeMember or (type(atom) is Size and atom.low > 1) for atom in atoms):
            return 0
        is_one_class = self.options.node is not None and self.options.node.terms == (ANYTHING,)
        if not is_one_class or any(type(part) in (AnyOf, SomeMember, Later) for part in conjuncts(frame.formula)):
            return UNKNOWN
        slot = frame.member(stand_ins[()]).value.place
        assert isinstance(slot, Slot)
        rest = slot.frame(TRUE)
        return len(self.context.short_witness(rest.goal, rest.kind, rest.seen).text.encode()) + BYTES_TO_DIFFER

    def bound_past(self, verdicts: Verdicts, view: View, pricer: Pricer) -> int:
        # The frames that share a stand-in's states have one completion only if they can close.
        after = self.after(verdicts if self.frame.closing_mark else self._keys.stand_ins[verdicts])
        bound = pricer.with_margin(self._margin(), after, view)
        if tokens := view.matching(_PAST_MEMBER[self.context.layout.after_separator.low]):
            # After a comma some other key has to come, and which are left depends on this one.
            price = UNKNOWN
            if self._keys.members is not None:
                price = max(
                    self.unlisted_price(pricer) + BYTES_TO_DIFFER, self.dearest(pricer) if self.options.words else 0
                )
            bound = max(bound, pricer.note(price, tokens))
        return bound

    def completion_from(self, start: State) -> tuple[bytes, State] | None:
        frame = self.frame
        if frame.plain or frame.closing_mark or not self.options.words:
            return None
        return frame.ending_with(start, frame.rest()[len(self.context.solver.style.comma) + 1 :])


class ColonGap(Gap):
    __slots__ = ("_then", "frame", "name")

    def __init__(self, frame: Frame, key: str) -> None:
        self.spaces, self.marks, self._masks, self._bounds = frame.context.layout.inside, b":", None, None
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
