"""States that read given bytes, which need not be text: the end of a healed prompt, or a control token."""

from __future__ import annotations

from constrain.engine.alphabet import Alphabet
from constrain.engine.protocol import Accept, SparseMask, State, united
from tokenizer_index.trie import View, pack


class ExactBytes(State):
    __slots__ = ("_data", "_then")

    def __init__(self, data: bytes, then: State) -> None:
        self._data, self._then, self.recipe = data, then, None

    def step(self, byte: int) -> State | None:
        if byte != self._data[0]:
            return None
        return ExactBytes(self._data[1:], self._then) if len(self._data) > 1 else self._then

    def mask(self, view: View) -> SparseMask:
        listed = b""
        for byte in self._data:
            if (child := view.child(byte)) is None:
                return listed, (), b""
            listed, view = listed + child.tokens, child
        return united([(listed, (), b""), self._then.mask(view)])

    def completion_step(self) -> tuple[bytes, State]:
        return self._data, self._then


class ControlToken(ExactBytes):
    __slots__ = ("_token",)

    needs_token_boundary = True

    def __init__(self, alphabet: Alphabet, name: str, then: State | None) -> None:
        self._token, data = alphabet.admit(name)
        super().__init__(data, then or Accept())

    def mask(self, view: View) -> SparseMask:
        return pack([self._token] if view.nodes[:1] == view.trie.root.nodes else []), (), b""
