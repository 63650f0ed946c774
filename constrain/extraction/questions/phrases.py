"""Find the most probable of many phrases, as whole answers and in whichever tokens.

The phrases are stretches of one buffer, so a text's quotes are never listed. After ` New`, say, the search holds the
places where the text has that, and weighs the tokens that go on from any of them.

Invariant: a phrase's probability is the sum over the spellings that the search followed.
With nothing pruned, it is exact.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from constrain.extraction.document import SourceText
from constrain.extraction.mentions.mention import Span
from constrain.extraction.questions.asking import Asking, Lead, ModelTokens, chance
from constrain.models.protocol import Output

KEPT = 4
"""How many phrases are wanted."""

NEGLIGIBLE = 0.03
"""A start is given up if it has less than this share of the best phrase's probability."""

AT_ONCE, MOST_STEPS = 4, 400


class _Moves(NamedTuple):
    tokens: NDArray[np.intp]
    places: list[list[int]]
    """For each token, where the phrases that take it start."""


class PhraseSet:
    """Each begins with a space. `starts` and `ends` say what a phrase that begins or ends at an offset stands for."""

    def __init__(self, buffer: bytes, starts: dict[int, int], ends: dict[int, int], speller: ModelTokens) -> None:
        self.starts, self.ends, self._buffer, self._speller = starts, ends, buffer, speller
        self._moves: dict[bytes, _Moves] = {}

    @staticmethod
    def of_words(document: SourceText, words: Sequence[Span], speller: ModelTokens) -> PhraseSet:
        """Any run of the words, with one space for any white space. It stands for its offsets in the text."""
        buffer, starts, ends, last = bytearray(), {}, {}, words[0][0]
        for start, end in words:
            buffer += b" " * (start > last)
            starts[len(buffer)] = start
            buffer += document[start, end].encode()
            ends[len(buffer)] = last = end
        return PhraseSet(bytes(buffer), starts, ends, speller)

    @staticmethod
    def of_list(texts: Sequence[str], speller: ModelTokens) -> PhraseSet:
        """Each stands for its index."""
        buffer, starts, ends = bytearray(), {}, {}
        for index, text in enumerate(texts):
            starts[len(buffer)] = index
            buffer += text.encode()
            ends[len(buffer)] = index
            buffer += b"\xff"
        return PhraseSet(bytes(buffer), starts, ends, speller)

    def moves(self, written: bytes, places: list[int]) -> _Moves:
        """The tokens that can follow. One may run on to the line break, as `.\\n` does."""
        if written not in self._moves:
            found, ids = defaultdict[bytes, list[int]](list), self._speller.ids
            for place in places:
                at = place + len(written) - 1
                rest = self._buffer[max(at, place) : at + self._speller.longest].partition(b"\xff")[0]
                rest = rest if written else b" " + rest
                for length in range(1, len(rest) + 1):
                    if (piece := rest[:length]) in ids:
                        found[piece].append(place)
                    if at + length in self.ends and piece + b"\n" in ids and at + length > place:
                        found[piece + b"\n"].append(place)
            tokens = [token for piece in found for token in ids[piece]]
            self._moves[written] = _Moves(np.array(tokens, np.intp), [found[one] for one in found for _ in ids[one]])
        return self._moves[written]


class _Start(NamedTuple):
    probability: float
    tokens: Output
    written: bytes
    places: list[int]


def most_probable(
    lead: Lead,
    phrases: PhraseSet,
    speller: ModelTokens,
    *,
    closers: NDArray[np.intp],
    allows: Callable[[Span], bool],
    may_begin: Callable[[int, bytes], bool] = lambda start, text: True,
    rival: float = 0.0,
    longest: int,
) -> Asking[list[tuple[float, list[Span]]]]:
    """Each with its probability, closer included, and its occurrences that are allowed.

    `rival` is the probability of another answer, beside which the phrases may all be negligible.
    """
    found: dict[bytes, tuple[float, list[Span]]] = {}
    waiting, steps = [_Start(1.0, (), b"", list(phrases.starts))], 0

    def close(written: bytes, places: list[int], probability: Callable[[], float]) -> None:
        ending = [place for place in places if len(written) > 1 and place + len(written) - 1 in phrases.ends]
        spans = [(phrases.starts[place], phrases.ends[place + len(written) - 1]) for place in ending]
        if (spans := list(filter(allows, spans))) and (total := found.get(written, (0.0,))[0] + probability()):
            found[written] = total, spans

    def least() -> float:
        best = sorted((probability for probability, _ in found.values()), reverse=True)
        return max([NEGLIGIBLE * rival, NEGLIGIBLE * max(best, default=0), *best[KEPT - 1 : KEPT], 1e-300])

    while steps < MOST_STEPS:
        bar = least()
        waiting = sorted((each for each in waiting if each.probability >= bar), key=lambda each: each.probability)
        now: list[_Start] = []
        while (
            waiting and len(now) < AT_ONCE and (not now or waiting[-1].probability >= NEGLIGIBLE * now[0].probability)
        ):
            start = waiting.pop()
            if len(start.written) < 2 or any(may_begin(phrases.starts[at], start.written[1:]) for at in start.places):
                now.append(start)
        if not now:
            break
        steps += len(now)
        for start, row in zip(now, (yield [lead.then(each.tokens) for each in now]), strict=True):
            close(start.written, start.places, lambda: start.probability * chance(row, closers))  # noqa: B023
            tokens, places = phrases.moves(start.written, start.places)
            chances = start.probability * np.exp(row[tokens].astype(np.float64))
            for index in np.flatnonzero(chances >= bar).tolist():
                token, probability = int(tokens[index]), float(chances[index])
                written = start.written + (speller.pieces[token] or b"")
                if written.endswith(b"\n"):
                    close(written[:-1], places[index], probability.__float__)
                elif len(start.tokens) < longest:
                    waiting.append(_Start(probability, (*start.tokens, token), written, places[index]))
    return sorted(found.values(), key=lambda each: -each[0])[:KEPT]
