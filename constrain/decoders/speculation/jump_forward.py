"""Write forced text in its usual tokens, whatever the model would have chosen.

This changes the distribution: the model might have split the text otherwise, and gone on differently after that.
Invariant: it decides only how text is split that every valid output has at that place.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from constrain.decoders.base import Decoder
from constrain.decoders.drafters.speller import Speller
from constrain.decoders.protocol import Decoded, Decoding, Request
from constrain.decoders.sampling.greedy import Greedy
from constrain.decoders.sampling.stepwise import Pick, Stepwise
from constrain.decoders.speculation.speculative import Speculative
from constrain.engine import Cursor
from constrain.engine.lookahead import Lookahead
from constrain.errors import LimitError
from constrain.models.protocol import Logits
from tokenizer_index import Vocabulary
from tokenizer_index.trie import bit_flags


@dataclass(frozen=True)
class JumpForward(Decoder):
    """Like `Speculative`, but a draft of forced text is never rejected. The output is valid, but not that of `base`."""

    base: Stepwise = field(default_factory=Greedy)

    def __post_init__(self) -> None:
        if not isinstance(self.base, Stepwise):
            raise TypeError(f"JumpForward: base is {self.base!r}. Pass Greedy() or Sample().")

    def decode(self, request: Request) -> Decoding[Decoded]:
        # Forced tokens are still scored, in the calls that are made anyway, so that `logprob` is the model's own.
        return Speculative(base=_Jumping(self.base, request)).decode(request)


class _Jumping(Stepwise):
    def __init__(self, base: Stepwise, request: Request) -> None:
        self._base, self._lookahead, self._speller = base, Lookahead(request.start.dfa), Speller(request.model)

    def pick(self, logits: Logits, rng: np.random.Generator) -> int:
        return self._base.pick(logits, rng)

    def adjust(self, logits: Logits, written: Counter[int]) -> Logits:
        return self._base.adjust(logits, written)

    def step(self, cursor: Cursor, logits: Logits, vocabulary: Vocabulary, rng: np.random.Generator) -> Pick:
        try:
            token = self._forced_token(cursor, vocabulary)
            if token is not None and (following := cursor.after(token)) is not None:
                return Pick(token, following, "complete")
        except LimitError:
            pass  # The base meets the same limit, or gets by without that search.
        return self._base.step(cursor, logits, vocabulary, rng)

    def _forced_token(self, cursor: Cursor, vocabulary: Vocabulary) -> int | None:
        """None where a token can reach past the forced text: that choice is the model's."""
        if not (text := self._lookahead.forced_text(cursor.state)):
            return None
        row: NDArray[np.int32] = np.empty(vocabulary.bitmask_words, dtype=np.int32)
        cursor.fill_unbudgeted_bitmask(row)
        allowed = np.flatnonzero(bit_flags(row)).tolist()
        if any(len(vocabulary.tokens[token] or b"") > len(text) for token in allowed):
            return None
        return self._speller.first_token(text)
