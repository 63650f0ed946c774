"""Draft what the constraint dictates, and each way on where it leaves few.

Forced text has several tokenizations, and the model picks among them. So even that is only a guess.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from constrain.decoders.drafters.protocol import Drafter, Drafting, DraftNode, Guess
from constrain.decoders.drafters.speller import Speller
from constrain.decoders.protocol import Request
from constrain.decoders.sampling.sample import Sample
from constrain.engine import Cursor, State
from constrain.engine.lookahead import Lookahead

_FORCED, _CHOSEN = 0.95, 0.9
_MOST_REMEMBERED = 4096


@dataclass(frozen=True)
class ForcedText(Drafter):
    """Keys and punctuation, the options of a boolean or a small enum, and the close of a string or a number."""

    def start(self, request: Request, sample: Sample | None) -> Drafting:
        return _Forcing(request)


class _Forcing(Drafting):
    def __init__(self, request: Request) -> None:
        self._lookahead, self._speller = Lookahead(request.start.dfa), Speller(request.model)
        self._named = request.start.alphabet.named
        self._known: dict[State, tuple[dict[int, float], bool]] = {}

    def guess(self, node: DraftNode, chance: float) -> Iterator[Guess]:
        if (state := node.cursor.state) not in self._known:  # The branches of a tree meet again.
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            self._known[state] = self._shares(node.cursor), self._lookahead.is_open(state)
        shares, is_open = self._known[state]
        if not is_open and max(shares.values(), default=0) > _CHOSEN:
            yield Guess(max(shares, key=shares.__getitem__), "forced", _FORCED)
            return
        kind, trust = _closing(node.text) if is_open else ("choice", _CHOSEN)
        left = 1.0
        for rank, token in enumerate(sorted(shares, key=lambda token: -shares[token])):
            part = trust * shares[token]
            yield Guess(token, (kind, rank, round(part / left, 1)), part / left, is_fallback=True)
            left -= part

    def _shares(self, cursor: Cursor) -> dict[int, float]:
        shares: dict[int, float] = defaultdict(float)
        for text, share in self._lookahead.continuations(cursor.state):
            if (token := self._speller.first_token(text)) is not None:
                shares[token] += share
        if self._named and not shares:
            return {token: 1.0 for token in cursor.completion[:1] if token in self._named}
        return shares


def _closing(text: bytes) -> tuple[str, float]:
    """The kind of place that free text has got to, and the chance that it ends there."""
    last = text[-1:]
    if last and last in b".!?)":
        return "sentence", 0.4
    if not last.isalnum() and last < b"\x80":
        return "mark", 0.03
    # Most values are a word or two, and one that is longer is far longer.
    return ("phrase", 0.7) if text[-80:].rpartition(b'"')[2].count(b" ") < 3 else ("prose", 0.1)
