"""Let the model write a value of its own, up to the end of the line."""

import json
import math
from typing import NamedTuple

import numpy as np

from constrain.engine.protocol import completion_text
from constrain.extraction.questions.asking import Asking, Lead, ModelTokens, chance
from constrain.extraction.slot import ValueSlot
from constrain.guard import guarded
from constrain.models.protocol import Output


class FreeValue(NamedTuple):
    json: str
    probability: float
    is_cut: bool


def write_freely(
    lead: Lead, slot: ValueSlot, speller: ModelTokens, *, quote: bytes, banned: Output, longest: int
) -> Asking[FreeValue | None]:
    """Greedily, among the tokens that the slot takes. `quote` is empty for a number. It may not begin as `banned`."""
    if (at := slot.after(quote)) is None:
        return None
    tokens: Output = ()
    data, logprob = b"", 0.0
    while len(tokens) < longest:
        (row,) = yield [lead.then(tokens)]
        can_end = bool(data) and (at.after(quote) if quote else slot.after_value(data.decode())) is not None
        ending = math.log(chance(row, speller.line_ends) or 1e-300)
        for token in map(int, np.argsort(-row[: len(speller.pieces)])):
            if can_end and row[token] <= ending:
                return FreeValue((quote + data + quote).decode(), math.exp(logprob + ending), False)
            line, is_last, _ = (speller.pieces[token] or b"").partition(b"\n")
            piece = _escaped(line if data else line.lstrip())
            is_idle = not piece and (bool(tokens) or not line)
            if is_idle or (*tokens, token) == banned or (after := at.after(piece)) is None:
                continue
            tokens, data, logprob, at = (*tokens, token), data + piece, logprob + float(row[token]), after
            if is_last and quote and at.after(quote):
                return FreeValue((quote + data + quote).decode(), math.exp(logprob), False)
            break
        else:
            if can_end:
                return FreeValue((quote + data + quote).decode(), math.exp(logprob + ending), False)
            break
    if not data:
        return None
    text = (quote + data + guarded(slot.limits, completion_text, at.state, {})).decode()
    return FreeValue(text[: json.JSONDecoder().raw_decode(text)[1]], math.exp(logprob), True)


def _escaped(piece: bytes) -> bytes:
    """A token may end inside a character, so its bytes pass through as Latin-1."""
    return json.dumps(piece.decode("latin-1"), ensure_ascii=False)[1:-1].encode("latin-1")
