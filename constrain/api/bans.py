"""Have one value written again, so that it is not one that has been tried.

To forbid a first token would lose `"New Jersey"` with `"New York"`, and to forbid only the last would give
`"New York."`. So each token on the way loses just the probability that led to the banned value: if `New` has 0.9, and
`York"` 0.8 after it, `New` keeps 0.18 and competes with that. A token that can lead nowhere else keeps nothing.
The same value in other tokens is not foreseen: it is banned in its turn, once it has come.

Invariant: the weights only ever lower a token, and depend on nothing but the output so far.
"""

import numpy as np

from constrain.api.rewriting import ROWS_AT_ONCE, Fork, masked, walk
from constrain.decoders.protocol import Decoding, Question
from constrain.decoders.scores import log_total
from constrain.errors import LimitError
from constrain.models.protocol import Logits, Output
from tokenizer_index.trie import Packed, pack, unpack

IN_A_NUMBER = b"0123456789.eE+-"


class Bans:
    """For the value that follows a fork's lead."""

    def __init__(self, fork: Fork) -> None:
        self.fork = fork
        self.share_left = 1.0
        """Of the model's probability for the allowed values."""
        self._endings: dict[Output, Packed] = {}
        self._log_shares: dict[Output, dict[int, float]] = {}

    def add(self, tokens: Output, text: bytes) -> Decoding[None]:
        """Ban `text`, which is the lead and a value. `tokens` spell it, and may go on."""
        fork, kept = self.fork, tuple(self.fork.kept.token_ids)
        # Only the token after a number shows that it has ended.
        undecided, cursors, spelt = len(text) + text[-1:].isdigit(), [fork.cursor], 0
        for token, cursor in zip(tokens, walk(fork.cursor, tokens), strict=False):
            if (spelt := spelt + len(cursor.alphabet.text([token]))) >= undecided:
                break
            cursors.append(cursor)
        for first in reversed(range(0, len(cursors), ROWS_AT_ONCE)):
            lengths = range(first, len(cursors))[:ROWS_AT_ONCE]
            rows = yield Question([kept + tokens[:length] for length in lengths])
            for length, logits in zip(lengths[::-1], rows[::-1], strict=True):
                output = tokens[:length]
                ending = self._ending(text, len(fork.cursor.alphabet.text(output)))
                self._endings[output] = self._endings.get(output, b"") + ending
                try:
                    allowed = masked(cursors[length], fork.steer(output, logits.astype(np.float64)))
                except LimitError:
                    continue
                left = self._without_banned(output, allowed)
                share = log_total(left, length) - log_total(allowed, length) if left.max() > -np.inf else -np.inf
                if length:
                    self._log_shares.setdefault(output[:-1], {})[output[-1]] = share
                else:
                    self.share_left = float(np.exp(share))

    def steer(self, output: Output, logits: Logits) -> Logits:
        return self._without_banned(output, self.fork.steer(output, logits))

    def _without_banned(self, output: Output, logits: Logits) -> Logits:
        if output not in self._endings:
            return logits
        left, endings = logits.copy(), unpack(self._endings[output])
        for token, share in self._log_shares.get(output, {}).items():
            left[token] += share
        left[endings[endings < len(left)]] = -np.inf
        return left

    def _ending(self, text: bytes, written: int) -> Packed:
        """The tokens with which the value would end as `text` does."""
        *before, view = self.fork.views(rest := text[written:])
        if len(before) < len(rest):
            return b""
        if not text[-1:].isdigit():
            return view.tokens + view.tokens_below()
        after = filter(None, [view.child(byte) for byte in view.branches() if byte not in IN_A_NUMBER])
        vocabulary = self.fork.cursor.vocabulary
        others = [] if rest else [*vocabulary.eos_ids, *self.fork.cursor.alphabet.named]
        return b"".join([each.tokens + each.tokens_below() for each in after]) + pack(others)
