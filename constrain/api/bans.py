"""Have one value written again, so that it is not one that has been tried.

To forbid a first token would lose `"New Jersey"` with `"New York"`, and to forbid only the last would give
`"New York."`. So each token on the way loses just the probability that led to the banned value: if `New` has 0.9, and
`York"` 0.8 after it, `New` keeps 0.18 and competes with that. A token that can lead nowhere else keeps nothing.
The same text in other tokens is not foreseen: it is banned in its turn, once it has come. There can be very many such
spellings, so after a few no token may complete a banned text, however it was reached.

Invariant: the weights only ever lower a token, and within one decoding depend on nothing but the output so far.
"""

from contextlib import suppress

import numpy as np

from constrain.api.rewriting import Fork
from constrain.decoders.protocol import Decoding, Question
from constrain.decoders.rescoring import ROWS_AT_ONCE, cursors_after, masked
from constrain.decoders.scores import log_total
from constrain.errors import LimitError
from constrain.models.protocol import Logits, Output
from tokenizer_index.trie import Packed, pack, unpack

IN_A_NUMBER = b"0123456789.eE+-"
_MOST_RESPELLINGS = 6

# What else can come next. `\u` and `\/` are left out, as they only spell in another way what one byte can start.
_NEXT = [bytes([byte]) for byte in range(256) if byte != ord("\\")] + [b"\\%c" % byte for byte in b'"\\bfnrt']


class Bans:
    """For the value that follows a fork's lead."""

    def __init__(self, fork: Fork) -> None:
        self.fork = fork
        self.share_left = 1.0
        """Of the model's probability for the allowed values."""
        self._endings: dict[Output, Packed] = {}
        self._texts: dict[bytes, bool] = {}
        """The starts that decide the banned values, and whether each is a number."""
        self._respellings = 0
        self._log_shares: dict[Output, dict[int, float]] = {}

    def add(self, tokens: Output, text: bytes) -> Decoding[None]:
        """Ban `text`, which is the lead and a value. `tokens` spell it, and may go on."""
        fork, kept = self.fork, tuple(self.fork.kept.token_ids)
        is_number = text[-1:].isdigit()  # Only the token after it shows that it has ended.
        text = text if is_number else self._deciding_start(text)
        self._respellings += text in self._texts
        self._texts[text] = is_number
        undecided, cursors, spelt = len(text) + is_number, [fork.cursor], 0
        for token, cursor in zip(tokens, cursors_after(fork.cursor, tokens), strict=False):
            if (spelt := spelt + len(cursor.alphabet.text([token]))) >= undecided:
                break
            cursors.append(cursor)
        for first in reversed(range(0, len(cursors), ROWS_AT_ONCE)):
            lengths = range(first, len(cursors))[:ROWS_AT_ONCE]
            rows = yield Question([kept + tokens[:length] for length in lengths])
            for length, logits in zip(lengths[::-1], rows[::-1], strict=True):
                output = tokens[:length]
                ending = self._ending(text[len(fork.cursor.alphabet.text(output)) :], is_number)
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
        packed = self._endings.get(output)
        if self._respellings >= _MOST_RESPELLINGS:
            written = self.fork.cursor.alphabet.text(output)
            ahead = [(text, is_number) for text, is_number in self._texts.items() if text.startswith(written)]
            packed = b"".join([self._ending(text[len(written) :], is_number) for text, is_number in ahead])
        if packed is None:
            return logits
        left, endings = logits.copy(), unpack(packed)
        for token, share in self._log_shares.get(output, {}).items():
            left[token] += share
        left[endings[endings < len(left)]] = -np.inf
        return left

    def _deciding_start(self, text: bytes) -> bytes:
        """The shortest start from which only banned values can follow: of `"yes"` in an enum, perhaps `"y`.

        Otherwise each of the many ways to split an option into tokens would have to be tried.
        """
        with suppress(LimitError):
            while len(start := text[:-1]) > len(self.fork.lead):
                banned = {text, *(each for each, is_number in self._texts.items() if not is_number)}
                others = (each for each in _NEXT if start + each not in banned)
                if self.fork.cursor.reads_any(start, others):
                    break
                text = start
        return text

    def _ending(self, rest: bytes, is_number: bool) -> Packed:
        """The tokens that write all of `rest` and, if it is a number, end it."""
        *before, view = self.fork.cursor.vocabulary.trie.root.along(rest)
        if len(before) < len(rest):
            return b""
        if not is_number:
            return view.tokens + view.tokens_below()
        after = filter(None, [view.child(byte) for byte in view.branches() if byte not in IN_A_NUMBER])
        vocabulary = self.fork.cursor.vocabulary
        others = [] if rest else [*vocabulary.eos_ids, *self.fork.cursor.alphabet.named]
        return b"".join([each.tokens + each.tokens_below() for each in after]) + pack(others)
