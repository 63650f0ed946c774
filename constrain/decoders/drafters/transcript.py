"""A prompt and the output after it, as one text in which a search does not take longer as the output grows.

The output is indexed by its runs of four bytes. To find `in the`, only the places of the rarest of `in t`, `n th` and
` the` are tried. Searches ignore the case of ASCII letters.
"""

from collections.abc import Iterator
from itertools import chain, islice

from constrain.decoders.drafters.protocol import Node
from constrain.engine.alphabet import Alphabet

_RUN = 4
_MOST_TRIED = 512


class Transcript:
    def __init__(self, prompt: bytes, alphabet: Alphabet) -> None:
        self._alphabet, self._text = alphabet, b""
        self._prompt = prompt + b"\xfe"  # No text has this byte, so nothing is found across it.
        self._folded_prompt, self._folded = self._prompt.lower(), bytearray()
        self._runs: dict[bytes, list[int]] = {}
        self._tokens: dict[int, int] = {}

    def follow(self, node: Node) -> None:
        """Make this node's text the output. It mostly differs from the last one's in a few bytes at the end."""
        text, kept, back = node.text, min(len(node.text), len(self._text)), 4
        while not text.startswith(memoryview(self._text)[:kept]):
            kept, back = max(0, kept - back), 2 * back
        first_run = max(0, kept - _RUN + 1)
        for at in range(first_run, len(self._text) - _RUN + 1):
            self._runs[self._text[at : at + _RUN].lower()].pop()
        for at in range(first_run, len(text) - _RUN + 1):
            self._runs.setdefault(text[at : at + _RUN].lower(), []).append(at)
        self._text, self._folded[kept:] = text, text[kept:].lower()

        stop = len(text)
        for token in reversed(node.output):
            start = stop - len(self._alphabet.piece(token) or b"")
            if stop < kept and self._tokens.get(start) == token:
                break
            for at in range(start + 1, stop):
                self._tokens.pop(at, None)
            self._tokens[stop := start] = token

    def source(self, start: int, stop: int) -> bytes:
        start, split = max(0, start), len(self._prompt)
        return self._prompt[start:stop] + self._text[max(0, start - split) : max(0, stop - split)]

    def token_at(self, place: int) -> int | None:
        """The output's token that starts there, if one does."""
        at = place - len(self._prompt)
        return self._tokens.get(at) if at < len(self._text) else None

    def occurrences(self, sign: bytes) -> Iterator[int]:
        """Latest first, and with some text after them."""
        written = (at + len(self._prompt) for at in self._written(sign, len(self._text) - 1))
        return chain(written, _backwards(sign, self._folded_prompt, len(self._prompt) - (not self._text)))

    def last_written(self, sign: bytes) -> int:
        """As `rfind` in the output."""
        return next(self._written(sign, len(self._text)), -1)

    def _written(self, sign: bytes, stop: int) -> Iterator[int]:
        if len(sign) < _RUN:  # There are few of these, and a text soon has them again.
            return _backwards(sign, self._folded, stop)
        runs = [self._runs.get(sign[at : at + _RUN], ()) for at in range(len(sign) - _RUN + 1)]
        offset = min(range(len(runs)), key=lambda at: len(runs[at]))
        starts = (at - offset for at in islice(reversed(runs[offset]), _MOST_TRIED))
        return (at for at in starts if at >= 0 and self._folded.startswith(sign, at, stop))


def _backwards(sign: bytes, text: bytes | bytearray, stop: int) -> Iterator[int]:
    while stop >= 0 and (at := text.rfind(sign, 0, stop)) >= 0:
        yield at
        stop = at + len(sign) - 1
