"""The items of an array that are compared with each other: `uniqueItems`, and its negation.

An item must differ from those before it, which is a formula like any other. What is special is its effect on
those after it. It can only spoil a witness of the rest by being in it, so just those values need a look.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache, partial

from constrain.automata.algebra import is_length_window
from constrain.engine.protocol import UNKNOWN, Pricer, State
from constrain.engine.states.exact_bytes import ExactBytes
from constrain.schema.logic import scalars
from constrain.schema.logic.formula import FALSE, TRUE, Formula, Items, Repeats, Size, conjuncts, leaves
from constrain.schema.logic.sets import NOTHING_SEEN, OrderedSet
from constrain.schema.logic.values import ARRAY, OBJECT, STRING, Constant, parse_constant
from constrain.schema.reader.capture import Boundary
from constrain.schema.reader.completions import UniqueArray, unique_array
from constrain.schema.reader.new_items import NewItem
from constrain.schema.reader.strings import BYTES_TO_DIFFER
from constrain.schema.reader.values import Container, Slot, Value
from tokenizer_index.caching import per_view
from tokenizer_index.kernels import UNLIMITED
from tokenizer_index.trie import Packed, View, pack, unpack

_PROMISE = Items((), TRUE)
"""Stands for "a later item will equal this one", which can only be said once this one has been read."""
_ANYTHING, _ONLY_SPACES, _INTO_STRING = re.compile(b""), re.compile(rb"\s*\Z"), re.compile(rb'\s*"')
_LONGEST_TOKEN = 1024
_MOST_NESTED_HOPES = 2  # A `NewItem` is read twice, and so is each one within it.
_QUOTE, _BRACE, _COMMA, _ARRAY_END = b'"{,]'


class ComparedSlot(Slot):
    """After an item that later ones are compared with. `allows` answers as if the item were not remembered."""

    __slots__ = ("_hopes_around", "_hopes_within", "_must_repeat", "_relied_on")

    def __init__(self, before: Container, rest: Formula) -> None:
        super().__init__(before, rest, before.seen)
        self.is_compared = True
        self._must_repeat = any(type(atom) is Repeats for atom in leaves(before.formula))
        self._relied_on: dict[Container, None] = {}
        """The rests of the array whose witnesses `allows` has trusted, and which the item might spoil."""
        outer = before.place
        while type(outer) is Slot:
            outer = outer.before.place
        self._hopes_around: int = outer._hopes_within if type(outer) is ComparedSlot else 0
        """How many `NewItem`s enclose this array."""
        self._hopes_within: int = self._hopes_around
        """The same for an array inside this item: one more if the item is a `NewItem` itself."""

    def value(self, now: Formula) -> Value:
        """The item, without the values that the rest of the array cannot spare."""
        context = self.before.context
        algebra = context.algebra
        if not self.allows(TRUE):
            return Value(context, FALSE, self)
        hopeful = algebra.any_of([now, algebra.both(self._repeatable(), algebra.later(_PROMISE))])
        value = self._value(hopeful)
        used = dict.fromkeys(item for rest in self._relied_on for item in _irreplaceable(rest, TRUE))
        if needed := OrderedSet.of(item for item in used if not self._can_spare(now, item)):
            return self._value(algebra.both(hopeful, algebra.none_among(needed)))
        return value

    def _value(self, formula: Formula) -> Value:
        context, seen = self.before.context, self.seen
        if not (formula.is_mixed or self._must_repeat) and self._hopes_around < _MOST_NESTED_HOPES:
            new, parts = context.algebra.none_among(seen), conjuncts(formula)
            if new in parts and any(context.solver.novelty.column(seen, kind) for kind in (ARRAY, OBJECT)):
                item = context.algebra.all_of([part for part in parts if part is not new])
                if (value := NewItem(context, item, seen, self, self._relaxed())).has_every_mark():
                    self._hopes_within = self._hopes_around + 1
                    return value
        return Value(context, formula, self, is_captured=True)

    def _relaxed(self) -> ComparedSlot:
        """The same slot in an array that has no earlier items. It serves all of them."""
        before, links = self.before.successor(self.before.formula, NOTHING_SEEN), self.before.context.links
        if (slot := links.get(link := (before, (ComparedSlot, self.rest)))) is None:
            slot = links[link] = ComparedSlot(before, self.rest)
            slot._hopes_within = slot._hopes_around + 1
        relaxed: ComparedSlot = slot
        return relaxed

    def allows(self, rest: Formula) -> bool:
        if _has_values_to_spare(frame := self.frame(rest)):
            return True
        self._relied_on[frame] = None
        return super().allows(rest)

    def short_text(self) -> bytes | None:
        array = unique_array(self.before.context, self.before.formula)
        return None if array is None else array.values.unused(self.seen, 1)[0]

    def _can_spare(self, now: Formula, item: Constant) -> bool:
        context = self.before.context
        slot = Slot(self.before, self.rest, self.seen.plus(item))
        only = context.algebra.both(now, context.algebra.among(OrderedSet.of([item])))
        return slot.allows(TRUE) and bool(Value(context, only, slot).marks)

    def _repeatable(self) -> Formula:
        """Values for this item that a later one can equal."""
        before, algebra = self.before, self.before.context.algebra
        if not self._must_repeat or (witness := before.witness()) is None:
            return FALSE
        head = max([len(atom.prefix) for atom in leaves(before.goal) if type(atom) is Items], default=0)
        witnesses = (
            before.witness(algebra.make(Repeats, twin)) for twin in range(1, max(head, len(witness.parts)) + 2)
        )
        return algebra.any_of(each.parts[0].goal for each in witnesses if each is not None)

    def state_after(self, rest: Formula) -> State:
        context = self.before.context
        kept = context.algebra.replace(rest, lambda part: FALSE if part is _PROMISE else None)

        def resume(text: bytes) -> State | None:
            if (self, key := (kept, text)) not in context.links:
                seen = context.solver.novelty.plus(self.seen, parse_constant(text))
                after = Slot(self.before, self.rest, seen).frame(kept)
                context.links[self, key] = (
                    after.after_value() if _has_values_to_spare(after) or after.witness() else None
                )
            state: State | None = context.links[self, key]
            return state

        if self._must_repeat:
            return Boundary(resume, None, _any_sequel)
        return _AfterItem(resume, self.frame(rest))


class _AfterItem(Boundary):
    """`rest` is the array as if it had not seen the item."""

    __slots__ = ("_array", "_rest")

    def __init__(self, resume: Callable[[bytes], State | None], rest: Container) -> None:
        super().__init__(resume, rest.after_value(), partial(_past_comma, _dependent_after(rest)))
        self._rest, self._array = rest, unique_array(rest.context, rest.formula)

    def closing(self) -> tuple[bytes, State] | None:
        return self._rest.after_value().completion_step() if self._rest.closing_mark else None

    def completion_step(self) -> tuple[bytes, State]:
        if self._rest.closing_mark:
            return b"", self._rest.after_value()
        return super().completion_step() if self._array is None else (b"", self._with_spare_values(self._array))

    def bound(self, view: View, pricer: Pricer) -> int:
        return pricer.once(self, view, self._bound)

    def _bound(self, view: View, pricer: Pricer) -> int:
        """Up to a comma, the item does not matter. Past it, the next item must be another one."""
        stand_in = self._rest.after_value()
        bound = pricer.note(pricer.completion(self), b"".join([gap.tokens for gap in _gaps(view)]))
        bound = max(bound, stand_in.bound(view, pricer))
        if not (past_comma := _past_comma(_ANYTHING, view)):
            return bound
        listed, dense, _ = stand_in.mask(view)
        unknown = set(unpack(past_comma).tolist())
        unknown &= unknown if dense else set(unpack(listed).tolist())
        unknown -= set(unpack(self._dependent(view)).tolist())
        if self._array is not None and unknown:
            price = pricer.completion(self._with_spare_values(self._array))
            for pattern, more in (_ONLY_SPACES, 0), (_INTO_STRING, self._longest_string()):
                tokens = unknown.intersection(unpack(_past_comma(pattern, view)).tolist())
                bound, unknown = max(bound, pricer.note(price + more, pack(tokens))), unknown - tokens
        return max(bound, pricer.note(UNKNOWN, pack(unknown)))

    def _with_spare_values(self, array: UniqueArray) -> State:
        """A completion with two values to spare: this item may take one, and the next item another."""
        comma = self._rest.context.solver.style.comma.encode()
        state = ExactBytes(b"]", self._rest.place.resume(TRUE))
        for text in reversed(array.values.unused(self._rest.seen, max(array.fewest, 1) + 2)):
            state = ExactBytes(comma + text, state)
        return state

    def _longest_string(self) -> int:
        """The most bytes that finish the next item, if that is a string."""
        context, item = self._rest.context, self._rest.item()
        strings = scalars.strings(context.algebra, item.goal(STRING)) if _QUOTE in item.marks else None
        if strings is None or strings.words or not is_length_window(strings.term):
            return UNKNOWN
        # Under a tight limit the earlier items become part of the pattern, and its witness may use their characters.
        width = 1 if strings.room == UNLIMITED else context.codec.longest
        return strings.term.min_length * width + context.codec.longest + BYTES_TO_DIFFER


def _has_values_to_spare(rest: Container) -> bool:
    """For a usual array that needs several more items. To count its unused values is quicker than a search for each."""
    if (array := unique_array(rest.context, rest.formula)) is None or array.fewest < 2:
        return False
    if any(
        type(atom) is Size and atom.high is not None and atom.high < array.fewest for atom in conjuncts(rest.formula)
    ):
        return False
    return len(array.values.unused(rest.seen, array.fewest + 1)) > array.fewest


def _irreplaceable(rest: Container, also: Formula) -> list[Constant]:
    """The items of a witness, unless there is another witness that has none of them."""
    if (witness := rest.witness(also)) is None or not witness.parts:
        return []
    algebra, items = rest.context.algebra, [parse_constant(part.text) for part in witness.parts]
    return (
        [] if rest.witness(algebra.both(also, algebra.items((), algebra.none_among(OrderedSet.of(items))))) else items
    )


def _has_two_witnesses(rest: Container, also: Formula) -> bool:
    """With no item in common. Two single items that served after an earlier item serve until one of them comes."""
    algebra, facts = rest.context.algebra, rest.context.facts
    if (known := facts.get(link := (_has_two_witnesses, rest.goal, also))) and not any(
        map(rest.seen.__contains__, known)
    ):
        return True
    if (first := rest.witness(also)) is None:
        return False
    items = [parse_constant(part.text) for part in first.parts]
    if (
        second := rest.witness(algebra.both(also, algebra.items((), algebra.none_among(OrderedSet.of(items)))))
    ) is None:
        return False
    if len(first.parts) == len(second.parts) == 1:
        facts[link] = items[0], parse_constant(second.text)
    return True


def _dependent_after(stand_in: Container) -> re.Pattern[bytes]:
    """After a comma: the texts that go so far into the next item that it matters which value this one has taken."""
    algebra, following = stand_in.context.algebra, stand_in.item()
    one_more = algebra.size(ARRAY, 1, None)

    def has_two(item: Formula) -> bool:
        """Whether the next item can be such a one, whichever value has been taken."""
        return _has_two_witnesses(stand_in, algebra.both(one_more, algebra.items((item,), TRUE)))

    deeper: dict[int, bytes] = {}  # For the marks that are beyond doubt: where doubt begins.
    if _QUOTE in following.marks:
        strings = scalars.strings(algebra, following.goal(STRING))
        if is_length_window(strings.term) and min(strings.room, strings.term.max_length) > _LONGEST_TOKEN:
            deeper[_QUOTE] = rb'".*"'  # However it starts, it can still be made new.
        elif has_two(algebra.kinds(STRING)):
            deeper[_QUOTE] = rb'".'
    if _BRACE in following.marks and has_two(algebra.both(algebra.kinds(OBJECT), algebra.size(OBJECT, 1, None))):
        deeper[_BRACE] = rb'\{\s*(?:\}|".)'
    starts = [deeper.get(mark) or re.escape(bytes([mark])) for mark in following.marks]
    if not deeper and following.marks and not (_has_values_to_spare(stand_in) or has_two(TRUE)):
        starts.append(rb"\Z")
    return _into_item(tuple(starts))


@lru_cache(maxsize=512)
def _into_item(starts: tuple[bytes, ...]) -> re.Pattern[bytes]:
    return re.compile(rb"\s*(?:%s)" % (b"|".join(starts) or rb"(?!)"), re.DOTALL)


@per_view
def _gaps(view: View) -> list[View]:
    """The view, and those that whitespace leads to. It spares a look at every token where a number ends."""
    gaps = [view]
    for gap in gaps:
        gaps += filter(None, map(gap.child, b" \t\n\r"))
    return gaps


def _past_comma(pattern: re.Pattern[bytes], view: View) -> Packed:
    """The tokens that go on with whitespace, a comma and a match."""
    return _past_mark(view, _COMMA, pattern)


@per_view
def _past_mark(view: View, mark: int, pattern: re.Pattern[bytes]) -> Packed:
    after = [child for gap in _gaps(view) if (child := gap.child(mark))]
    return b"".join([each.tokens * bool(pattern.match(b"")) + each.matching(pattern) for each in after])


def _any_sequel(view: View) -> Packed:
    spaces = b"".join([gap.tokens for gap in _gaps(view)[1:]])
    return spaces + _past_mark(view, _COMMA, _ANYTHING) + _past_mark(view, _ARRAY_END, _ANYTHING)
