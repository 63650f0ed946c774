"""Foresee that transformers' beam search will pad its result with rows that are no output.

It returns `num_return_sequences` rows however few its beams finish, and no logits processor has a say in the rest.

Invariant: this only warns.
"""

import warnings
from collections.abc import Iterable
from itertools import islice

import numpy as np
import transformers

from constrain.engine import Cursor
from constrain.errors import LimitError
from constrain.models.bitmask import apply_bitmask


def warn_of_padding(starts: Iterable[Cursor], config: transformers.GenerationConfig) -> None:
    if (config.num_beams or 1) == 1 or (wanted := config.num_return_sequences or 1) == 1:
        return
    if (found := min(_count_outputs(start, wanted) for start in starts)) < wanted:
        warnings.warn(
            f"num_return_sequences: it is {wanted}, and the beams can finish only {found} under the constraint, so "
            "transformers pads the result with rows that may be invalid. Ask for fewer, or use constrain.generate_many "
            "with Beam.",
            RuntimeWarning,
            stacklevel=3,
        )


def _count_outputs(start: Cursor, most: int) -> int:
    """The token sequences that the processor lets through, up to `most`. Each open beginning leads to one or more."""
    vocabulary, ended, beginnings = start.vocabulary, 0, [start]
    row = np.empty(vocabulary.bitmask_words, dtype=np.int32)
    while beginnings and ended + len(beginnings) < most:
        cursor = beginnings.pop()
        if cursor.is_finished or cursor.remaining == 0:
            ended += 1
            continue
        scores = np.zeros(len(vocabulary))
        try:
            cursor.fill_bitmask(row)
            apply_bitmask(scores, row)
            beginnings += islice(filter(None, map(cursor.after, np.flatnonzero(scores == 0))), most)
        except LimitError:  # The processor then follows the kept ending.
            ended += 1
    return min(most, ended + len(beginnings))
