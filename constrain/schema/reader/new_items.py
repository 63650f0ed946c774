"""Read an array or object that must differ from many earlier ones, at a cost that does not grow with their number.

After `{"id": 1, ...}`, `{"id": 2, ...}` and `{"id": 3, ...}`, the next item is read as if its `id` had to be new, which
keeps its formula plain. Should the text come to `{"id": 2,` after all, that reading dies. The text is then read again
under a formula that tells it from its *rivals*, the items whose `id` is 2.

Beside the hopeful reading runs one that knows no earlier item. What only that one allows is context-dependent.
"""

from __future__ import annotations

from typing import NamedTuple

from constrain.engine.protocol import Pricer, State
from constrain.engine.scan.masks import SparseMask, flags, ids_of, united
from constrain.schema.logic.formula import TRUE, Formula
from constrain.schema.logic.novelty import ScalarColumn, ValuePath, at_path
from constrain.schema.logic.sets import NOTHING_SEEN, Seen
from constrain.schema.logic.values import ARRAY, OBJECT, Constant, parse_constant
from constrain.schema.reader.capture import Boundary, Capture
from constrain.schema.reader.context import Context, Place
from constrain.schema.reader.numbers import NumberState
from constrain.schema.reader.values import Value
from tokenizer_index.trie import Packed, View, pack

_KIND_OF_MARK = {ord("["): ARRAY, ord("{"): OBJECT}
_FEW_SCALARS = 3


class NewItem(Value):
    """A value of the formula `item` that is none of `seen`. Its `formula` is the hopeful one."""

    __slots__ = ("_item", "_relaxed", "_seen")

    def __init__(self, context: Context, item: Formula, seen: Seen[Constant], place: Place, relaxed: Place) -> None:
        """`relaxed` is the same place in an array that has no earlier items."""
        hopeful = context.algebra.both(item, context.solver.novelty.plainly_new(seen))
        super().__init__(context, hopeful, place, is_captured=True)
        self._item, self._seen, self._relaxed = item, seen, relaxed

    def has_every_mark(self) -> bool:
        """Whether there is hope for each kind of container that an item can be."""
        marks = self._value(self._item, self._relaxed).marks
        return all(mark in self.marks for mark in _KIND_OF_MARK if mark in marks)

    def begin(self, mark: int) -> State:
        if mark not in _KIND_OF_MARK:
            return super().begin(mark)
        if (state := self.context.after_mark[mark].get(self)) is None:
            start = self._against(self._seen, (), bytes([mark]))
            assert start is not None
            state = self.context.after_mark[mark][self] = start
        return state

    def _against(self, rivals: Seen[Constant], used: tuple[ValuePath, ...], text: bytes) -> State | None:
        """The state after some text that can become no earlier item but these."""
        algebra = self.context.algebra
        column = self.context.solver.novelty.column(rivals, _KIND_OF_MARK[text[0]], used)
        if column is None or not column.stands_alone(algebra, self._item):
            exact = self._read(algebra.none_among(rivals), self.place, text)
            return exact.resume(text) if isinstance(exact, Boundary) else exact and Capture(exact, text)
        hope = _Hope(self, rivals, used, column)
        if (hopeful := self._read(column.avoided(algebra), self.place, text)) is None:
            return self.without_hope(hope, text)
        if isinstance(hopeful, Boundary):
            return hopeful.resume(text)
        return _hopeful(hopeful, text, self._read(TRUE, self._relaxed, text), hope)

    def without_hope(self, hope: _Hope, text: bytes) -> State | None:
        """The state after some text that can no longer avoid a column."""
        links = self.context.links
        if (link := (self, (hope.used, text))) not in links:
            reached = self._within_reach(hope.column, text)
            rivals = hope.rivals if reached is None else reached.sources(hope.rivals)
            links[link] = self._against(rivals, (*hope.used, hope.column.path), text)
        state: State | None = links[link]
        return state

    def _within_reach(self, column: ScalarColumn, text: bytes) -> ScalarColumn | None:
        """With only the scalars that the text can come to have; None if they are many. Usually it has one already."""
        reached = column._replace(scalars=NOTHING_SEEN)
        while (state := self._read(reached.avoided(self.context.algebra), self._relaxed, text)) is not None:
            if len(reached.scalars) == _FEW_SCALARS:
                return None
            whole = text
            while not isinstance(state, Boundary):
                more, state = state.completion_step()
                whole += more
            reached = reached._replace(scalars=reached.scalars.plus(at_path(parse_constant(whole), column.path)))
        return reached

    def _read(self, also: Formula, place: Place, text: bytes) -> State | None:
        algebra = self.context.algebra
        value = self._value(algebra.all_of([self._item, algebra.kinds(_KIND_OF_MARK[text[0]]), also]), place)
        return value.begin(text[0]).read(text[1:]) if value.marks else None

    def _value(self, formula: Formula, place: Place) -> Value:
        if (value := self.context.links.get(link := (place, (NewItem, formula)))) is None:
            value = self.context.links[link] = Value(self.context, formula, place)
        known: Value = value
        return known


class _Hope(NamedTuple):
    """That an item avoids one column of its rivals. Those at the `used` paths have been given up."""

    item: NewItem
    rivals: Seen[Constant]
    used: tuple[ValuePath, ...]
    column: ScalarColumn


class _Hopeful(Capture):
    __slots__ = ("_hope", "_relaxed")

    def __init__(self, inner: State, text: bytes, relaxed: State, hope: _Hope) -> None:
        super().__init__(inner, text)
        self._relaxed, self._hope = relaxed, hope

    def step(self, byte: int) -> State | None:
        if (inner := self.inner.step(byte)) is not None:
            return self._with(inner, bytes([byte]))
        if self._relaxed.step(byte) is None:
            return None
        return self._hope.item.without_hope(self._hope, self.text + bytes([byte]))

    def mask(self, view: View) -> SparseMask:
        masks = [self.inner.mask(view)]
        judged = masks.copy()
        for byte, child in self._past_old_number(view):
            relaxed = self._relaxed.step(byte)
            if relaxed is not None:
                judged += relaxed.mask(child), (child.tokens, (), b"")
                masks += (state.mask(child), (child.tokens, (), b"")) if (state := self.step(byte)) else ()
        listed, dense, dependent = united(masks)
        return listed, dense, dependent + _only_in(self._relaxed.mask(view), united(judged), view)

    def bound(self, view: View, pricer: Pricer) -> int:
        states = [(self.step(byte), child) for byte, child in self._past_old_number(view)]
        return max([self.inner.bound(view, pricer), *(state.bound(child, pricer) for state, child in states if state)])

    def _past_old_number(self, view: View) -> list[tuple[int, View]]:
        """Hundreds of tokens end a number with whitespace, which is too many to read one by one."""
        if not view.is_root or not isinstance(self.inner, NumberState) or self.inner.node.verdicts is not None:
            return []
        return [(byte, child) for byte in b" \t\n\r" if (child := view.child(byte))]

    def _with(self, inner: State, more: bytes) -> State | None:
        if isinstance(inner, Boundary):
            return inner.resume(self.text + more)
        return _hopeful(inner, self.text + more, self._relaxed.read(more), self._hope)


def _hopeful(inner: State, text: bytes, relaxed: State | None, hope: _Hope) -> State:
    """The generating reading lets a listed number have more digits than others, which can end the relaxed reading."""
    return Capture(inner, text) if relaxed is None else _Hopeful(inner, text, relaxed, hope)


def _only_in(wide: SparseMask, narrow: SparseMask, view: View) -> Packed:
    if list(map(id, wide[1])) != list(map(id, narrow[1])):
        return ids_of(flags(view.trie, wide) & ~flags(view.trie, narrow)).tobytes()
    if wide[0] == narrow[0] and wide[2] == narrow[2]:
        return b""
    tokens = set(memoryview(wide[0] + wide[2]).cast("i")).difference(memoryview(narrow[0] + narrow[2]).cast("i"))
    return pack(sorted(tokens))
