"""What the logits processors for transformers, llama.cpp and MLX share. It imports none of those."""

import warnings

import numpy as np
from numpy.typing import NDArray

from constrain.api.job import small_budget_error
from constrain.constraints.base import Constraint, compile_and_keep
from constrain.constraints.overlong import check_ending
from constrain.decoders.options import is_count
from constrain.engine import Cursor
from constrain.errors import BudgetError, LimitError
from constrain.limits import Limits
from constrain.models.bitmask import apply_bitmask
from tokenizer_index import Vocabulary


def check_budget(argument: str, budget: object) -> None:
    """`argument` is the host's name for the budget."""
    if budget is not None and not is_count(budget):
        raise ValueError(f"{argument}: {budget!r} is not a positive integer. Pass one, or None.")


def start_within(
    constraint: Constraint, vocabulary: Vocabulary, limits: Limits | None, argument: str, budget: int | None
) -> Cursor:
    if budget is not None:
        check_ending(constraint, limits)
    try:
        return Cursor.start(compile_and_keep(constraint, vocabulary, limits), budget)
    except BudgetError as error:
        raise small_budget_error(argument, budget, error.needed) from None


def fill_or_empty(cursor: Cursor, row: NDArray[np.int32]) -> None:
    """Allow the tokens after which an ending fits, or none if a limit stops the search for them."""
    try:
        cursor.fill_bitmask(row)
    except LimitError as error:
        row[:] = 0
        warnings.warn(f"A token of the output was forced. {error}", RuntimeWarning, stacklevel=2)


def masked_scores(cursor: Cursor, scores: NDArray[np.single]) -> NDArray[np.single]:
    """A copy. If the host has banned every legal token, the constraint wins."""
    row = np.empty(cursor.vocabulary.bitmask_words, dtype=np.int32)
    fill_or_empty(cursor, row)
    masked = np.array(scores, dtype=np.single)
    apply_bitmask(masked, row)
    if (best := masked.max()) == -np.inf:
        masked[cursor.forced_token()] = 0.0
    elif not np.isfinite(best):  # The host would pick a masked token.
        raise ValueError(f"logits: an allowed token scores {best}. Check the weights, logit_bias and other processors.")
    return masked
