"""Score the tokens of a finished output, and find where the constraint or the budget overruled the model."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from constrain.decoders.protocol import Decoded, Decoding, Overruled, Question
from constrain.decoders.scores import log_total
from constrain.engine import Cursor
from constrain.errors import LimitError
from constrain.models.bitmask import apply_bitmask
from constrain.models.protocol import Logits

ROWS_AT_ONCE = 64


def rescored(decoded: Decoded, cursors: Sequence[Cursor]) -> Decoding[Decoded]:
    """Ask about the tokens past the end of `logprobs`. `cursors` are those before each token, as far as known."""
    tokens, logprobs, eos_ids = tuple(decoded.token_ids), list(decoded.logprobs), cursors[0].vocabulary.eos_ids
    overruled = {(each.position, each.cause): each for each in decoded.overruled}
    while lengths := range(len(logprobs), len(tokens) + 1)[:ROWS_AT_ONCE]:
        rows = yield Question([tokens[:length] for length in lengths])
        for position, logits in zip(lengths, rows, strict=True):
            token = tokens[position] if position < len(tokens) else max(eos_ids, key=logits.__getitem__)
            total = log_total(logits, position)
            logprobs.append(float(logits[token]) - total)
            if position < len(cursors) and token != logits.argmax():
                for each in _refusals(cursors[position], position, logits - total):
                    overruled.setdefault((position, each.cause), each)
    in_order = sorted(overruled.values(), key=lambda each: each.position)
    return replace(decoded, logprob=sum(logprobs), logprobs=logprobs, overruled=in_order)


def _refusals(cursor: Cursor, position: int, logprobs: Logits) -> Iterator[Overruled]:
    with suppress(LimitError):
        best, allowed = int(logprobs.argmax()), int(masked(cursor, logprobs).argmax())
        if cursor.forbids(best):
            yield Overruled(position, best, float(logprobs[best]), "constraint")
        if not cursor.forbids(allowed) and cursor.unchecked_after(allowed) is None:
            yield Overruled(position, allowed, float(logprobs[allowed]), "budget")


def masked(cursor: Cursor, logits: Logits) -> Logits:
    """A copy, without the tokens that the constraint forbids whatever the budget."""
    row, left = np.empty(cursor.vocabulary.bitmask_words, dtype=np.int32), logits.copy()
    cursor.fill_unbudgeted_bitmask(row)
    apply_bitmask(left, row)
    return left


def cursors_after(cursor: Cursor, tokens: Iterable[int]) -> list[Cursor]:
    """The cursor after each token, up to one that is refused."""
    cursors = [cursor]
    with suppress(LimitError):
        for token in tokens:
            if (following := cursors[-1].after(token)) is None:
                break
            cursors.append(following)
    return cursors[1:]
