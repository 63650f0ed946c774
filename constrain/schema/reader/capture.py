"""Reading an item whose very value matters to the rest of its array, as under `uniqueItems`.

The item's own states know nothing of this. They are wrapped with the text so far, and end at a `Boundary`.
Masks go on past it as if the item were not remembered; the few tokens for which that could matter
are context-dependent.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator

from constrain.engine.protocol import Pricer, State
from constrain.engine.scan.masks import SparseMask
from constrain.errors import LimitError
from constrain.schema.logic.values import DEEPEST_COMPARED, too_deep_to_compare
from constrain.schema.reader.strings import StringState
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import Packed, View


class Boundary(State):
    """The end of a captured item. `resume` takes its text, and `stand_in` is the state that ignores it."""

    __slots__ = ("_dependent", "_stand_in", "resume")

    def __init__(
        self, resume: Callable[[bytes], State | None], stand_in: State | None, dependent: Callable[[View], Packed]
    ) -> None:
        self.resume, self._stand_in, self._dependent = resume, stand_in, dependent

    def step(self, byte: int) -> State:
        return _Overshot(self)

    def mask(self, view: View) -> SparseMask:
        listed, dense, dependent = self._stand_in.mask(view) if self._stand_in else (b"", (), b"")
        return listed, dense, dependent + self._dependent(view)

    def closing(self) -> tuple[bytes, State] | None:
        """The array's end, if that is its completion after any item. It spares working out what else could follow."""
        return None

    def completion_step(self) -> tuple[bytes, State]:
        """Only a bound asks, since a capture steps past its boundary. It needs one that is as long as any item's."""
        raise LimitError("uniqueItems", "the rest of the array depends on this item", "Simplify its conditions")


class _Overshot(Boundary):
    """A boundary that was only found by the byte after it, as a number's is."""

    __slots__ = ()

    def __init__(self, boundary: Boundary) -> None:
        self.resume = boundary.resume


class Capture(State):
    __slots__ = ("_depth", "inner", "text")

    remembers_text = True

    def __init__(self, inner: State, text: bytes) -> None:
        self.inner, self.text = inner, text
        self._depth: int = inner._depth + 1 if isinstance(inner, Capture) else 0
        if self._depth > DEEPEST_COMPARED:
            raise too_deep_to_compare()

    @property
    def key(self) -> Hashable:
        return self.inner.key, self.text

    def step(self, byte: int) -> State | None:
        inner = self.inner.step(byte)
        if type(inner) is _Overshot:
            after = inner.resume(self.text)
            return None if after is None else after.step(byte)
        return None if inner is None else self._with(inner, bytes([byte]))

    def mask(self, view: View) -> SparseMask:
        return self.inner.mask(view)

    def bound(self, view: View, pricer: Pricer) -> int:
        return self.inner.bound(view, pricer)

    def token_classes(self, view: View) -> Iterator[Ints]:
        is_in_string = isinstance(self.inner, StringState | Capture) and view.is_root
        return self.inner.token_classes(view) if is_in_string else iter(())

    def completion_step(self) -> tuple[bytes, State]:
        text, inner = self.inner.completion_step()
        if isinstance(inner, Boundary) and (closing := inner.closing()):
            return text + closing[0], closing[1]
        if (state := self._with(inner, text)) is None:
            raise LimitError("uniqueItems", "no way was found to finish the array", "Simplify its conditions")
        return text, state

    def _with(self, inner: State, more: bytes) -> State | None:
        return inner.resume(self.text + more) if isinstance(inner, Boundary) else Capture(inner, self.text + more)
