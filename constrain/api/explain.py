"""Tell, for each token of a finished output, what the model wanted and how much probability the constraint removed.

Invariant: the output is scored again after it is finished, so no decoder has to help and none is affected.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constrain.api.generation import Generation, WantedToken
from constrain.decoders.base import Decoder
from constrain.decoders.diffusion import Diffusion
from constrain.decoders.protocol import Request
from constrain.decoders.rescoring import ROWS_AT_ONCE
from constrain.decoders.scores import log_softmax
from constrain.engine import Cursor
from constrain.errors import LimitError, UnsupportedError
from constrain.models.bitmask import apply_bitmask
from constrain.models.protocol import Logits, Output, Session
from tokenizer_index import Vocabulary

CONTESTED = 0.1
"""The removed mass from which a position is worth showing."""

# A predicate is asked about the most probable tokens only. The others count as passing.
_MOST_TOKENS_CHECKED = 1000
_NEGLIGIBLE = 1e-6


def check_explainable(decoder: Decoder) -> None:
    if isinstance(decoder, Diffusion):
        problem = "it reads an output from left to right, and Diffusion writes in any order"
        raise UnsupportedError("explain", problem, "Pass decoder=Greedy() or Sample(), or leave the option out")


def explained(generation: Generation, request: Request, session: Session, before: Output = ()) -> Generation:
    """`before` stands between the session's prompt and the output."""
    tokens, masses, wanted = tuple(generation.token_ids), list[float](), list[WantedToken]()
    cursor: Cursor | None = request.start
    for logits in rows_for(session, before + tokens, len(before)):
        position = len(masses)
        taken = tokens[position : position + 1] or request.model.vocabulary.eos_ids
        logprobs = log_softmax(logits, position)
        is_kept = np.zeros(len(logits), dtype=bool)
        if cursor is not None:
            try:
                is_kept = _allowed(cursor, logprobs)
                cursor = _after(cursor, taken[0])
            except LimitError:  # From here a decoder follows its kept ending, and allows nothing else.
                cursor = None
        is_kept[list(taken)] = True
        masses.append(min(1.0, float(np.exp(logprobs[~is_kept]).sum())))
        best = int(logprobs.argmax())
        wanted.append(WantedToken(best, token_name(request.model.vocabulary, best), float(np.exp(logprobs[best]))))
    return replace(generation, removed_mass=masses, wanted_tokens=wanted)


def contested(generation: Generation) -> list[dict[str, Any]]:
    """The positions at which the constraint fought the model, as JSON data."""
    assert generation.removed_mass is not None
    assert generation.wanted_tokens is not None
    return [
        {"position": at, "removed_mass": round(mass, 4), "wanted": text, "probability": round(probability, 4)}
        for at, (mass, (_, text, probability)) in enumerate(
            zip(generation.removed_mass, generation.wanted_tokens, strict=True)
        )
        if mass >= CONTESTED
    ]


def token_name(vocabulary: Vocabulary, token: int) -> str:
    if token < len(vocabulary) and (piece := vocabulary.tokens[token]) is not None:
        return piece.decode(errors="backslashreplace")
    names = (name for name, each in vocabulary.control.items() if each == token)
    return next(names, "<EOS>" if token in vocabulary.eos_ids else f"<{token}>")


def rows_for(session: Session, tokens: Output, start: int) -> Iterator[Logits]:
    lengths = range(start, len(tokens) + 1)
    for first in range(0, len(lengths), ROWS_AT_ONCE):
        yield from session.score([tokens[:length] for length in lengths[first : first + ROWS_AT_ONCE]])


def _allowed(cursor: Cursor, logprobs: Logits) -> NDArray[np.bool_]:
    row: NDArray[np.int32] = np.empty(cursor.vocabulary.bitmask_words, dtype=np.int32)
    try:
        cursor.fill_bitmask(row)
    except LimitError:  # It searches for the endings of tokens that no decoder had to try.
        cursor.fill_unbudgeted_bitmask(row)
    masked = logprobs.copy()
    apply_bitmask(masked, row)
    is_allowed: NDArray[np.bool_] = masked > -np.inf
    if cursor.has_checks:
        likely = np.flatnonzero(masked > np.log(_NEGLIGIBLE))
        for token in likely[np.argsort(-masked[likely], kind="stable")[:_MOST_TOKENS_CHECKED]]:
            is_allowed[token] = cursor.after(token) is not None
    return is_allowed


def _after(cursor: Cursor, token: int) -> Cursor | None:
    # A decoder can find an ending that is shorter than any known here. Then the known ones say nothing more.
    return cursor.after(token) or cursor.without_budget().after(token)
