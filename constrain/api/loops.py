"""Leave a loop that has used the budget up: go back to its first round, close that one value, and write the rest.

Thirty zeros or two equal order lines can be right, and nothing in the text tells them from a loop. What does tell is
that the model never stops. So a repetition counts only if it is still going on where the budget overrules the model.

Invariant: an output that the model ends by itself is never changed, and every cut is reported.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from constrain.api.interventions import Intervention, departures
from constrain.api.repetition import WayOut, ends_in_repetition, find_loop
from constrain.api.rewriting import Attempt, Fork, scored, write_on
from constrain.decoders.base import Decoder
from constrain.decoders.default import base_of
from constrain.decoders.protocol import Decoded, Decoding, Question, Request, resume
from constrain.decoders.rescoring import cursors_after
from constrain.decoders.sampling.stepwise import Stepwise
from constrain.engine.alphabet import Alphabet
from constrain.models.protocol import Output

_MOST_LOOPS = 8  # In one output. Each can cost a whole budget of tokens.
_LONG = 0.1  # As a share of the output.
_TOKENS_A_LOOK, _TOKENS_LOOKED_AT = 8, 256


def close_loops(attempt: Attempt, decoder: Decoder, request: Request, shown: int = 0) -> Decoding[Attempt]:
    """The first `shown` tokens cannot be taken back."""
    closed: list[tuple[int, Intervention]] = []
    for _ in range(_MOST_LOOPS):
        if (way_out := _way_out(attempt, _stops(attempt, decoder), shown)) is None:
            break
        fork, offset, intervention = way_out
        if (rest := (yield from write_on(decoder, request, fork, fork.steer))) is None:
            break
        closed = [*(each for each in closed if each[0] < offset), (offset, intervention)]
        decoded = replace(fork.joined(rest.token_ids, rest.overruled), finish=rest.finish)
        attempt = replace(attempt, decoded=decoded, mended=tuple(each for _, each in closed))
    return (yield from scored(attempt)) if closed else attempt


def _way_out(attempt: Attempt, offsets: Iterable[int], shown: int) -> tuple[Fork, int, Intervention] | None:
    for loop in filter(None, (find_loop(attempt.outline, offset) for offset in offsets)):
        for way in loop.exits:
            if (fork := _fork(attempt, way, shown)) is not None:
                return fork, way.offset, Intervention(way.path, "loop", loop.repeated)
    return None


def _stops(attempt: Attempt, decoder: Decoder) -> Iterator[int]:
    """Where the budget may have ended a loop."""
    forced = [each for each in attempt.decoded.overruled if each.cause == "budget"]
    firsts: dict[str, int] = {}
    for _, offset, *_ in departures(forced, attempt.decoded.token_ids, attempt.text, attempt.start.alphabet):
        firsts.setdefault(attempt.outline.pointer_at(offset), offset)
    yield from firsts.values()
    if attempt.decoded.finish != "complete" and not isinstance(base_of(decoder), Stepwise):
        # A search sees the end of the budget coming, and may close a long value before it is overruled.
        values = [value for _, value in attempt.outline.parts]
        while values := [value for value in values if value.end - value.start > len(attempt.text) * _LONG]:
            yield from (value.end - 1 for value in values)
            values = [member for value in values for member in value.members]


def _fork(attempt: Attempt, way: WayOut, shown: int) -> Fork | None:
    """None if the value may not end there."""
    fork = attempt.fork(way.offset, way.closer, settled=shown)
    if fork is None or (tokens := fork.cursor.alphabet.spell(fork.lead)) is None:
        return None
    return fork if len(cursors_after(fork.cursor, tokens)) == len(tokens) else None


class HoldingBack:
    """For a stream: settle nothing while the text repeats, so that most of a loop can still be taken back."""

    def __init__(self, alphabet: Alphabet) -> None:
        self._alphabet, self._looked_at, self._is_repeating = alphabet, 0, False
        self.shown: Output = ()

    def around(self, decoding: Decoding[Decoded]) -> Decoding[Decoded]:
        step = resume(decoding)
        while isinstance(step, Question):
            if len(step.settled) >= self._looked_at + _TOKENS_A_LOOK and not (self._is_repeating and step.is_forced):
                latest = self._alphabet.text(step.settled[-_TOKENS_LOOKED_AT:]).decode(errors="ignore")
                self._looked_at, self._is_repeating = len(step.settled), ends_in_repetition(latest)
            if not self._is_repeating and len(step.settled) > len(self.shown):
                self.shown = step.settled
            step = resume(decoding, (yield Question(step.outputs, self.shown)))
        return step
