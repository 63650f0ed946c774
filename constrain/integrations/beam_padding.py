"""Foresee that transformers' beam search will pad its result with rows that are no output.

It returns `num_return_sequences` rows however few its beams finish, and no logits processor has a say in the rest.

Invariant: this only warns. Where the host's settings cannot be read, it does nothing.
"""

import inspect
import warnings
from collections.abc import Iterable
from itertools import islice

import numpy as np
import transformers

from constrain.engine import Progress
from constrain.errors import LimitError
from constrain.models.bitmask import apply_bitmask


def warn_of_padding(starts: Iterable[Progress]) -> None:
    config = _host_config()
    if config is None or (config.num_beams or 1) == 1 or (wanted := config.num_return_sequences or 1) == 1:
        return
    if (found := min(_count_outputs(start, wanted) for start in starts)) < wanted:
        warnings.warn(
            f"num_return_sequences: it is {wanted}, and the beams can finish only {found} under the constraint, so "
            "transformers pads the result with rows that may be invalid. Ask for fewer, or use constrain.generate_many "
            "with Beam.",
            RuntimeWarning,
            stacklevel=3,
        )


def _host_config() -> transformers.GenerationConfig | None:
    """The settings of the `generate` that calls us. A processor is not given them, so they are read off the stack."""
    frame = inspect.currentframe()
    while frame is not None:
        if "generation_config" in frame.f_code.co_varnames:
            config = frame.f_locals.get("generation_config")
            if isinstance(config, transformers.GenerationConfig):
                return config
        frame = frame.f_back
    return None


def _count_outputs(start: Progress, most: int) -> int:
    """The token sequences that the processor lets through, up to `most`. Each open beginning leads to one or more."""
    vocabulary, ended, beginnings = start.dfa.vocabulary, 0, [start]
    row = np.empty(vocabulary.bitmask_words, dtype=np.int32)
    while beginnings and ended + len(beginnings) < most:
        progress = beginnings.pop()
        if progress.is_finished or progress.remaining == 0:
            ended += 1
            continue
        scores = np.zeros(len(vocabulary))
        try:
            progress.fill_fitting_bitmask(row)
            apply_bitmask(scores, row)
            beginnings += islice(filter(None, map(progress.after, np.flatnonzero(scores == 0))), most)
        except LimitError:  # The processor then follows the kept ending.
            ended += 1
    return min(most, ended + len(beginnings))
