"""A logits processor for mlx-lm.

mlx-lm works one step ahead of what it yields, so it also asks about the place after EOS, and drops that answer.
"""

from typing import Any

import mlx.core as mx
import numpy as np

from constrain.constraints import Constraint
from constrain.constraints.base import check_parts
from constrain.constraints.tools import in_own_form
from constrain.integrations.prefixes import PrefixTracker
from constrain.integrations.processing import check_budget, masked_scores, start_within
from constrain.limits import Limits
from constrain.models.widths import check_named, check_width
from constrain.templates.template import ChatTemplate
from tokenizer_index import Vocabulary

__all__ = ["LogitsProcessor"]


class LogitsProcessor:
    """Pass it last in `logits_processors=[...]`, to any number of calls or rows of a batch.

    `tokenizer` is the one that `mlx_lm.load` gives. Given the same `max_tokens` as the call, the output is complete in
    time.
    """

    def __init__(
        self, constraint: Constraint, tokenizer: Any, max_tokens: int | None = None, *, limits: Limits | None = None
    ) -> None:
        if not isinstance(constraint, Constraint):
            raise TypeError("constraint: pass a Regex, a Choice or a JsonSchema.")
        check_budget("max_tokens", max_tokens)
        check_parts(constraint, limits)
        is_wrapped = type(tokenizer).__module__.startswith("mlx_lm.")
        inner, ends = (tokenizer._tokenizer, sorted(tokenizer.eos_token_ids)) if is_wrapped else (tokenizer, None)
        self._vocabulary = Vocabulary.from_transformers(inner, eos_ids=ends)
        constraint = in_own_form(constraint, ChatTemplate.of(inner), self._vocabulary, for_host=True)
        self._start = start_within(constraint, self._vocabulary, limits, "max_tokens", max_tokens)
        self._tracker = PrefixTracker()

    def reset(self) -> None:
        """Take the next input as a new prompt, even if it extends an unfinished output."""
        self._tracker.reset()

    def __call__(self, tokens: Any, logits: Any) -> Any:
        if logits.size != (width := logits.shape[-1]):
            raise ValueError(f"logits: these have the shape {logits.shape}. Call the processor for one row at a time.")
        check_width(self._vocabulary, width)
        check_named(self._start.alphabet, width)
        row = np.array(tokens, dtype=np.int64).reshape(1, -1)
        if (positions := self._tracker.resume(row, [self._start], None)) is None:
            self._tracker.begin(row, positions := [self._start], None)
        if (cursor := positions[0]) is None:
            raise ValueError(f"tokens: {row[0, -1]} was masked, and has been taken. Put this processor last.")
        scores = masked_scores(cursor, np.array(logits.astype(mx.float32)).reshape(-1))
        return mx.array(scores).astype(logits.dtype).reshape(logits.shape)
