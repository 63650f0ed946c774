"""States that read given bytes, which need not be text: the end of a healed prompt, or a control token."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from constrain.engine.alphabet import CLOSE_CONTROL, OPEN_CONTROL, Alphabet
from constrain.engine.protocol import Accept, Pricer, State
from constrain.engine.scan.masks import SparseMask, united
from tokenizer_index.trie import Packed, View, pack


def along(view: View, data: bytes) -> tuple[Packed, View | None]:
    """The tokens that spell a start of `data`, or all of it; and the view after it, if some token goes further."""
    listed = b""
    for byte in data:
        if (child := view.child(byte)) is None:
            return listed, None
        listed, view = listed + child.tokens, child
    return listed, None if view.is_leaf else view


class ExactBytes(State):
    __slots__ = ("_then", "data")

    def __init__(self, data: bytes, then: State) -> None:
        self.data, self._then = data, then

    @property
    def key(self) -> Hashable:
        return type(self), self.data, self._then

    def step(self, byte: int) -> State | None:
        if byte != self.data[0]:
            return None
        return ExactBytes(self.data[1:], self._then) if len(self.data) > 1 else self._then

    def mask(self, view: View) -> SparseMask:
        listed, end = along(view, self.data)
        return (listed, (), b"") if end is None else united([(listed, (), b""), self._then.mask(end)])

    def bound(self, view: View, pricer: Pricer) -> int:
        listed, end = along(view, self.data)
        bound = pricer.note(pricer.completion(self), view.tokens + listed)
        return bound if end is None else max(bound, self._then.bound(end, pricer))

    def completion_step(self) -> tuple[bytes, State]:
        return self.data, self._then


class ControlToken(ExactBytes):
    """It reads nothing that starts inside a token, so what comes before it need not find its exits."""

    __slots__ = ("_token",)

    def __init__(self, alphabet: Alphabet, name: str, then: State | None) -> None:
        self._token, data = alphabet.admit(name)
        super().__init__(data, then or Accept())

    def mask(self, view: View) -> SparseMask:
        return pack([self._token] if view.nodes[:1] == view.trie.root.nodes else []), (), b""

    def bound(self, view: View, pricer: Pricer) -> int:
        return pricer.note(pricer.completion(self), view.tokens + self.mask(view)[0])


class ControlTokens(State):
    """Any one of several. Each is an id with the bytes that it is read as."""

    __slots__ = ("_at", "_named", "_then")

    def __init__(self, named: Sequence[tuple[int, bytes]], then: State, at: int = 0) -> None:
        self._named, self._then, self._at = named, then, at

    def step(self, byte: int) -> State | None:
        if not self._at:
            return ControlTokens(self._named, self._then, 1) if byte == OPEN_CONTROL else None
        left = [each for each in self._named if each[1][self._at] == byte]
        return (
            None if not left else self._then if byte == CLOSE_CONTROL else ControlTokens(left, self._then, self._at + 1)
        )

    def mask(self, view: View) -> SparseMask:
        return pack([token for token, _ in self._named] if view.nodes[:1] == view.trie.root.nodes else []), (), b""

    def bound(self, view: View, pricer: Pricer) -> int:
        return pricer.note(pricer.completion(self), view.tokens + self.mask(view)[0])

    def completion_step(self) -> tuple[bytes, State]:
        return self._named[0][1][self._at :], self._then
