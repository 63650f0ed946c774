"""The states that wait in whitespace for a mark of punctuation, or for the first byte of a value.

Most masks pass through several gaps, as the token `":"",` does. So this code saves calls where it can.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable

from constrain.engine.protocol import Pricer, State
from constrain.engine.scan.masks import Scan, SparseMask
from constrain.engine.states.lexeme import Lexeme
from constrain.schema.reader.whitespace import NUMBER_MARKS, NUMBER_START, Spaces, scan_to_marks, spaces
from tokenizer_index.caching import ViewTable
from tokenizer_index.trie import View

_SCANS: ViewTable[tuple[Spaces, bytes], Scan] = ViewTable()


class Gap(Lexeme):
    """Whitespace, then one of `marks`. Every state inside a value leads through the gap after it, so gaps remember.

    A subclass sets all four fields.
    """

    __slots__ = ("_bounds", "_masks", "marks", "spaces")

    spaces: Spaces
    marks: bytes
    _masks: dict[View, SparseMask] | None
    _bounds: dict[View, int] | None
    accepting = False

    @property
    def site(self) -> Hashable:
        return self

    @abstractmethod
    def close(self) -> tuple[bytes, State]:
        """Like `completion_step`, from the mark on."""

    def step(self, byte: int) -> State | None:
        if byte in self.marks:
            if self.spaces.low:
                return None
            return self.shift(NUMBER_START).step(byte) if byte in NUMBER_MARKS else self.shift(byte)
        left = self.spaces.after(byte)
        return self if left is self.spaces else None if left is None else PartGap(left, self)

    def read(self, data: bytes) -> State | None:
        left: Spaces | None = self.spaces
        for at, byte in enumerate(data):
            if byte in self.marks:
                if left.low:  # type: ignore[union-attr]
                    return None
                if byte in NUMBER_MARKS:
                    return self.shift(NUMBER_START).read(data[at:])
                return self.shift(byte).read(rest) if (rest := data[at + 1 :]) else self.shift(byte)
            if (left := left.after(byte)) is None:  # type: ignore[union-attr]
                return None
        return self if left is self.spaces else PartGap(left, self)  # type: ignore[arg-type]

    def scan(self, view: View) -> Scan:
        key = self.spaces, self.marks
        return _SCANS.get(view, key) or _SCANS.put(view, key, scan_to_marks(view, *key))

    def mask(self, view: View) -> SparseMask:
        if (masks := self._masks) and (mask := masks.get(view)):
            return mask
        scan: Scan = view.tables[_SCANS].get((self.spaces, self.marks)) or self.scan(view)
        if not scan.onward:
            return scan.mask
        listed, dense, dependent = scan.mask
        for label, exit_view in scan.onward:
            more_listed, more_dense, more_dependent = self.shift(label).mask(exit_view)
            listed += more_listed
            dense += more_dense
            dependent += more_dependent
        mask = listed, dense, dependent
        if masks:
            masks[view] = mask
        elif not view.is_root:  # The DFA keeps that one.
            self._masks = {view: mask}
        return mask

    def bound(self, view: View, pricer: Pricer) -> int:
        if (bounds := self._bounds) and view in bounds:
            # Where it is too high, the pricer has to be told again which tokens make it so.
            return bounds[view] if bounds[view] <= pricer.room else pricer.once(self, view, super().bound)
        scan: Scan = view.tables[_SCANS].get((self.spaces, self.marks)) or self.scan(view)
        bound = pricer.completion(self) if view.tokens or scan.inside else 0
        if bound > pricer.room:
            pricer.note(bound, view.tokens + scan.inside)
        for label, exit_view in scan.exits:
            if (further := self.shift(label).bound(exit_view, pricer)) > bound:
                bound = further
        if bounds:
            bounds[view] = bound
        elif scan.onward and not view.is_root:
            self._bounds = {view: bound}
        return bound

    def completion_step(self) -> tuple[bytes, State]:
        text, state = self.close()
        return b" " * self.spaces.low + text, state

    def past_spaces(self) -> State:
        return PartGap(spaces(b"", 0, 0), self) if self.spaces.low else self


class PartGap(Gap):
    """A gap some of whose whitespace has been read."""

    __slots__ = ("whole",)

    def __init__(self, left: Spaces, gap: Gap) -> None:
        self.spaces, self.marks, self._masks, self._bounds = left, gap.marks, None, None
        self.whole: Gap = gap.whole if type(gap) is PartGap else gap

    @property
    def key(self) -> Hashable:
        return self.spaces, self.whole

    @property
    def site(self) -> Hashable:
        return self.whole.site

    def shift(self, label: int) -> State:
        return self.whole.shift(label)

    def close(self) -> tuple[bytes, State]:
        return self.whole.close()
