"""States that read given bytes, which need not be text: the end of a healed prompt, or a control token."""

from __future__ import annotations

from collections.abc import Hashable

from constrain.engine.alphabet import Alphabet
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
