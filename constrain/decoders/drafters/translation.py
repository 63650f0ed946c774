"""Let a draft model read a target's tokens, and speak in them.

Invariant: the target's own tokens are never split anew. It is the draft model that reads their text its own way.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from constrain.decoders.drafters.speller import Speller
from constrain.models.protocol import Model, Output
from tokenizer_index import Vocabulary
from tokenizer_index.trie import View

_BLOCK, _SLACK = 256, 32  # Tokens of an output that are split anew together, and how far the cut may move to a word.
_tables: WeakKeyDictionary[Vocabulary, WeakKeyDictionary[Vocabulary, NDArray[np.intp]]] = WeakKeyDictionary()


class TokenTranslation:
    def __init__(self, target: Model, draft: Model) -> None:
        self._target, self._draft, self._speller = target.vocabulary, draft.vocabulary, Speller(draft)
        # Models of one family often differ only in the control tokens at the end.
        self._shared = min(len(self._target), len(self._draft))
        self._readable = draft.embeddings or len(self._draft)
        self.is_alike = self._target.tokens[: self._shared] == self._draft.tokens[: self._shared]
        self._target_speller = Speller(target)
        self._names = {token: name for name, token in self._target.control.items()}
        self._blocks: dict[Output, list[int]] = {}
        known = _tables.setdefault(self._target, WeakKeyDictionary())
        if self._draft not in known:
            known[self._draft] = self._table()
        self.to_target = known[self._draft]
        """The longest token of the target that each token of the draft begins with, or -1."""

    def to_draft(self, tokens: Sequence[int]) -> list[int]:
        """A control token that the draft model lacks is left out."""
        if self.is_alike and max(tokens, default=0) < min(self._shared, self._readable):
            return list(tokens)
        pieces, control = self._target.tokens, self._draft.control
        result: list[int] = []
        for is_control, run in groupby(tokens, lambda token: pieces[token] is None):
            if is_control:
                result += [control[name] for token in run if (name := self._names.get(token, "")) in control]
            else:
                result += self._speller.tokens(b"".join(pieces[token] or b"" for token in run))
        return [token for token in result if token < self._readable]

    def output_to_draft(self, output: Output) -> Output:
        """Block by block, so that only the last goes to the draft's tokenizer again as the output grows."""
        translated, start = list[int](), 0
        for near in range(_BLOCK, len(output) - _SLACK, _BLOCK):
            block = output[start : (start := self._cut(output, near))]
            translated += self._blocks.get(block) or self._blocks.setdefault(block, self.to_draft(block))
        return (*translated, *self.to_draft(output[start:]))

    def _cut(self, output: Output, near: int) -> int:
        """Before a word, where every tokenizer splits. Failing that, between two characters."""
        pieces, between = self._target.tokens, near
        for at in range(near, near + _SLACK):
            piece = pieces[output[at]] or b""
            if piece[:1] == b" " and piece[1:2].isalpha():
                return at
            between = at if piece[:1] < b"\x80" or piece[:1] >= b"\xc0" else between
        return between

    def first_of_target(self, tokens: Iterable[int]) -> int | None:
        """The first target token of the text of some draft tokens, of which no more are read than it could span."""
        text = b""
        view: View | None = self._target.trie.root
        for token in tokens:
            piece = self._draft.tokens[token] or b""
            text += piece
            for byte in piece:
                view = view and view.child(byte)
            if not piece or view is None or view.is_leaf:
                break
        return self._target_speller.first_token(text)

    def _table(self) -> NDArray[np.intp]:
        ids = {piece: token for token, piece in enumerate(self._target.tokens) if piece}
        table = np.full(len(self._draft), -1, np.intp)
        for token, piece in enumerate(self._draft.tokens):
            if piece and self.is_alike and token < self._shared:
                table[token] = token
            elif piece:
                table[token] = next((ids[piece[:end]] for end in range(len(piece), 0, -1) if piece[:end] in ids), -1)
        for name, token in self._draft.control.items():
            table[token] = self._target.control.get(name, -1)
        for token in self._draft.eos_ids:
            if table[token] not in self._target.eos_ids:
                table[token] = self._target.eos_ids[0]
        return table
