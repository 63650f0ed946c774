"""The symbols that a constraint is read in: a vocabulary's bytes, and its control tokens written as bytes too.

A control token is read as its name between two bytes that UTF-8 never uses: `<|tool|>` as `\\xff<|tool|>\\xfe`. Only a
state that waits for that token takes the first of them, and a text token that holds it is never read. So text cannot
pass for a control token, and states and completions need no second kind of symbol.
"""

from __future__ import annotations

from collections.abc import Iterable

from constrain.errors import UnsupportedError
from tokenizer_index import Vocabulary
from tokenizer_index.vocabulary import Store

OPEN_CONTROL, CLOSE_CONTROL = 0xFF, 0xFE
_BRACKETS = bytes([OPEN_CONTROL, CLOSE_CONTROL])


def as_text(data: bytes) -> bytes:
    """With each control token written as its name."""
    return data.translate(None, _BRACKETS)


class Alphabet:
    """A vocabulary's text tokens, and the control tokens that one constraint has named."""

    __slots__ = ("named", "store", "trie", "vocabulary")

    def __init__(self, vocabulary: Vocabulary, store: Store | None = None) -> None:
        self.vocabulary, self.store = vocabulary, store or Store(vocabulary.trie)
        self.trie = self.store.trie
        self.named: dict[int, bytes] = {}

    def admit(self, name: str) -> tuple[int, bytes]:
        """The id of a control token, and the bytes that it is read as from now on."""
        token = self.vocabulary.control[name]
        if token in self.vocabulary.eos_ids:
            raise UnsupportedError(
                repr(name),
                "this names an EOS token, which ends the output and is never part of it",
                f"Leave it out, as every output ends with EOS, or write Choice([{name!r}]) for these characters",
            )
        return token, self.named.setdefault(token, _BRACKETS[:1] + name.encode() + _BRACKETS[1:])

    def piece(self, token: int) -> bytes | None:
        """What a token is read as. None if no state may read it."""
        piece = self.vocabulary.tokens[token]
        return self.named.get(token) if piece is None or OPEN_CONTROL in piece else piece

    def spell(self, data: bytes) -> tuple[int, ...] | None:
        """The fewest tokens that are read as `data`; None if there are none."""
        trie = self.trie
        text, *marked = data.split(_BRACKETS[:1])
        tokens = trie.tokenize(text)
        for part in marked:
            name, _, text = part.partition(_BRACKETS[1:])
            if tokens is None or (more := trie.tokenize(text)) is None:
                return None
            tokens += (self.vocabulary.control[name.decode()], *more)
        return tokens

    def most_tokens(self, data: bytes) -> int:
        """The most that `spell` takes for `data`, or for any end of it that a token can start."""
        if not self.named:
            return self.trie.most_tokens(data)
        text, *marked = data.split(_BRACKETS[:1])
        between = [text, *[part.partition(_BRACKETS[1:])[2] for part in marked]]
        return len(marked) + sum(map(self.trie.most_tokens, between))

    def text(self, tokens: Iterable[int]) -> bytes:
        return as_text(b"".join([self.piece(token) or b"" for token in tokens]))
