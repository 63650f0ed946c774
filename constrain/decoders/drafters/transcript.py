"""A prompt and the output after it, as one text in which a search does not take longer as the output grows.

The output is indexed by its runs of four bytes. To find `in the`, only the places of the rarest of `in t`, `n th` and
` the` are tried. Searches ignore the case of ASCII letters.
"""

from collections.abc import Iterator
from itertools import chain, islice

from constrain.decoders.drafters.protocol import DraftNode
from constrain.engine.alphabet import Alphabet

_RUN = 4
_MOST_TRIED = 512


class Transcript:
    def __init__(self, prompt: bytes, alphabet: Alphabet) -> None:
        self._alphabet, self._text = alphabet, b""
        self.source = bytearray(prompt + b"\xfe")  # No text has this byte, so nothing is found across it.
        self.folded, self._start = self.source.lower(), len(self.source)
        self._runs: dict[bytes, list[int]] = {}
        self._tokens: dict[int, int] = {}

    def follow(self, node: DraftNode) -> None:
        """Make this node's text the output. It mostly differs from the last one's in a few bytes at the end."""
        text, kept, back = node.text, min(len(node.text), len(self._text)), 4
        while not text.startswith(memoryview(self._text)[:kept]):
            kept, back = max(0, kept - back), 2 * back
        first_run = max(0, kept - _RUN + 1)
        for at in range(first_run, len(self._text) - _RUN + 1):
            self._runs[self._text[at : at + _RUN].lower()].pop()
        for at in range(first_run, len(text) - _RUN + 1):
            self._runs.setdefault(text[at : at + _RUN].lower(), []).append(at)
        self._text = text
        self.source[self._start + kept :], self.folded[self._start + kept :] = text[kept:], text[kept:].lower()

        stop = len(text)
        for token in reversed(node.output):
            start = stop - len(self._alphabet.piece(token) or b"")
            if stop < kept and self._tokens.get(start) == token:
                break
            for at in range(start + 1, stop):
                self._tokens.pop(at, None)
            self._tokens[stop := start] = token

    def token_at(self, place: int) -> int | None:
        """The output's token that starts there, if one does."""
        return self._tokens.get(place - self._start) if place < len(self.source) else None

    def occurrences(self, sign: bytes) -> Iterator[int]:
        """Latest first, and with some text after them."""
        stop = len(self.folded) - 1
        return chain(self._written(sign, stop), _backwards(sign, self.folded, 0, min(stop, self._start)))

    def last_written(self, sign: bytes) -> int:
        """The latest place in the output, or -1."""
        return next(self._written(sign, len(self.folded)), -1)

    def _written(self, sign: bytes, stop: int) -> Iterator[int]:
        if len(sign) < _RUN:  # There are few of these, and a text soon has them again.
            return _backwards(sign, self.folded, self._start, stop)
        rarest, offset = None, 0
        for at in range(len(sign) - _RUN + 1):
            if not (places := self._runs.get(sign[at : at + _RUN])):
                return iter(())
            if rarest is None or len(places) < len(rarest):
                rarest, offset = places, at
        starts = (self._start + at - offset for at in islice(reversed(rarest or ()), _MOST_TRIED) if at >= offset)
        return (at for at in starts if self.folded.startswith(sign, at, stop))


def _backwards(sign: bytes, text: bytearray, start: int, stop: int) -> Iterator[int]:
    while (at := text.rfind(sign, start, stop)) >= 0:
        yield at
        stop = at + len(sign) - 1
