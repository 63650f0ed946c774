"""The bytes that each token id stands for."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from tokenizer_index.loaders import TokenTable, read_llama_cpp, read_sentencepiece, read_tiktoken, read_transformers
from tokenizer_index.trie import Trie

_Owner = TypeVar("_Owner")
_MOST_LIMITS = 8


class Vocabulary:
    """`tokens[i]` is the bytes of token i, or None for a control token, which is never text.

    `control` names control tokens. `strips_leading_space` is for tokenizers whose decoder drops one
    space from the start of a text, as SentencePiece does.
    """

    def __init__(
        self,
        tokens: Iterable[bytes | None],
        eos_ids: Iterable[int],
        control: Mapping[str, int] | None = None,
        *,
        strips_leading_space: bool = False,
    ) -> None:
        pieces = list(tokens)
        self.eos_ids = tuple(dict.fromkeys(map(int, eos_ids)))
        self.control = dict(control or {})
        self.strips_leading_space = strips_leading_space
        if not self.eos_ids:
            raise ValueError("eos_ids is empty: name at least one token that ends the output")
        for token in (*self.eos_ids, *self.control.values()):
            if not 0 <= token < len(pieces):
                raise ValueError(f"token id {token} is outside the vocabulary of {len(pieces)} tokens")
            pieces[token] = None
        for token, piece in enumerate(pieces):
            if piece is not None and not isinstance(piece, bytes):
                raise TypeError(f"tokens[{token}] is {piece!r}: give bytes, or None for a control token")
        # A token with no bytes could be repeated for ever, so it is not text either.
        self.tokens = tuple(piece or None for piece in pieces)

    @staticmethod
    def from_transformers(tokenizer: Any, *, eos_ids: Iterable[int] | None = None) -> Vocabulary:
        """The vocabulary of a transformers tokenizer. `eos_ids` replaces the tokenizer's own EOS."""
        _require(tokenizer, "convert_ids_to_tokens", "a transformers tokenizer, as from AutoTokenizer.from_pretrained")
        if eos_ids is None and tokenizer.eos_token_id is not None:
            eos_ids = [tokenizer.eos_token_id]
        return _load(read_transformers, tokenizer, eos_ids, edition=(len(tokenizer), *tokenizer.all_special_tokens))

    @staticmethod
    def from_tiktoken(encoding: Any, *, eos_ids: Iterable[int] | None = None) -> Vocabulary:
        """The vocabulary of a `tiktoken.Encoding`. By default its EOS tokens are told by their usual names."""
        _require(encoding, "decode_single_token_bytes", "a tiktoken.Encoding")
        return _load(read_tiktoken, encoding, eos_ids)

    @staticmethod
    def from_sentencepiece(processor: Any, *, eos_ids: Iterable[int] | None = None) -> Vocabulary:
        """The vocabulary of a `SentencePieceProcessor`, or of the model file at a path."""
        if isinstance(processor, str | os.PathLike):
            from sentencepiece import SentencePieceProcessor

            processor = SentencePieceProcessor(model_file=os.fspath(processor))
        _require(processor, "serialized_model_proto", "a SentencePieceProcessor, or the path of its model file")
        return _load(read_sentencepiece, processor, eos_ids, edition=hash(processor.serialized_model_proto()))

    @staticmethod
    def from_llama_cpp(llama: Any, *, eos_ids: Iterable[int] | None = None) -> Vocabulary:
        """The vocabulary of a `llama_cpp.Llama`. By default its EOS tokens are all at which llama.cpp stops."""
        _require(llama, "create_completion", "a llama_cpp.Llama")
        return _load(read_llama_cpp, llama, eos_ids)

    def __len__(self) -> int:
        return len(self.tokens)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self)} tokens>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("trie", "_stores")}

    @property
    def bitmask_words(self) -> int:
        """How many int32 words hold a bit for each token."""
        return (len(self.tokens) + 31) // 32

    @property
    def trie(self) -> Trie:
        trie: Trie = vars(self).get("trie") or vars(self).setdefault("trie", Trie(self.tokens))
        return trie

    def decode(self, token_ids: Iterable[int]) -> bytes:
        """The text of an output, from its first token. Control tokens add nothing."""
        ids = list(token_ids)
        if outside := [token for token in ids if not 0 <= token < len(self.tokens)]:
            raise IndexError(f"{outside[0]} is not a token id: ids run from 0 to {len(self.tokens) - 1}")
        text = b"".join(self.tokens[token] or b"" for token in ids)
        return text.removeprefix(b" ") if self.strips_leading_space else text


class Store:
    """What a vocabulary keeps under one limit on memory: a trie's views, and one object of each class that asks.

    The trie knows nothing of those objects, so to hold a view keeps neither them nor the vocabulary alive.
    """

    def __init__(self, trie: Trie) -> None:
        self.trie = trie
        self._owners: dict[type, Any] = {}

    def own(self, kind: type[_Owner]) -> _Owner:
        owner: _Owner = self._owners.get(kind) or self._owners.setdefault(kind, kind())
        return owner


def store_of(vocabulary: Vocabulary, most_bytes: int) -> Store:
    """Each limit has its own, so that one caller's small limit never empties another's cache."""
    stores: dict[int, Store] = vars(vocabulary).setdefault("_stores", {})
    if (store := stores.get(most_bytes)) is None:
        for oldest in list(stores)[1:-_MOST_LIMITS]:  # The first is most likely the usual one.
            stores.pop(oldest, None)
        store = stores.setdefault(most_bytes, Store(vocabulary.trie.twin()))
    return store


# Masks are memoised on the Vocabulary, so a tokenizer keeps giving the same one for as long as it lives.
_loaded: WeakKeyDictionary[Any, dict[Hashable, Vocabulary]] = WeakKeyDictionary()


def byte_vocabulary() -> Vocabulary:
    """One token for each byte, and EOS. It can spell everything."""
    return Vocabulary([*(bytes([byte]) for byte in range(256)), None], eos_ids=[256])


def _load(
    read: Callable[[Any], TokenTable], tokenizer: Any, eos_ids: Iterable[int] | None, edition: Hashable = None
) -> Vocabulary:
    """`edition` is a value that changes when the tokenizer is edited in place."""
    ends = None if eos_ids is None else tuple(dict.fromkeys(map(int, eos_ids)))
    known = _loaded.setdefault(tokenizer, {})
    if (edition, ends) not in known:
        table = read(tokenizer)
        if ends is None and not table.eos_ids:
            raise ValueError(f"{type(tokenizer).__name__}: it names no token that ends a text. Pass eos_ids=[...].")
        vocabulary = Vocabulary(
            table.tokens,
            table.eos_ids if ends is None else ends,
            table.control,
            strips_leading_space=table.strips_leading_space,
        )
        known.setdefault((edition, ends), vocabulary)  # Threads that load it at once all get the first.
    return known[edition, ends]


def _require(tokenizer: object, method: str, expected: str) -> None:
    if not hasattr(tokenizer, method):
        raise TypeError(f"tokenizer: {type(tokenizer).__name__} is the wrong type. Pass {expected}.")
