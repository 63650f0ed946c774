"""Shift the logits before each pick: against tokens that the output already has, and by a fixed bias.

Invariant: every shift is finite, so the mask alone decides which tokens can be picked.
A shift depends only on the output so far, so drafts change nothing.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, fields

import numpy as np

from constrain.decoders.options import check_options, is_whole_number, is_within
from constrain.decoders.sampling.stepwise import Stepwise
from constrain.models.protocol import Logits

_LARGEST = 1e12  # Far past where a shift decides everything, and far short of where one overflows.
_SHIFT = "a number from -1e12 to 1e12"


@dataclass(frozen=True, kw_only=True)
class Penalized(Stepwise):
    """The options that `Greedy` and `Sample` share. They count the output's tokens, and not the prompt's."""

    repetition_penalty: float = 1.0
    """Divides the logit of a token that the output has, or multiplies it if it is negative. It applies first."""

    frequency_penalty: float = 0.0
    """Is taken from a token's logit for each time that the output has it."""

    presence_penalty: float = 0.0
    """Is taken from a token's logit once, if the output has it."""

    logit_bias: Mapping[int, float] | None = field(default=None, hash=False)
    """Is added to the logits of these token ids."""

    def __post_init__(self) -> None:
        bias = {} if self.logit_bias is None else self.logit_bias
        is_bias = isinstance(bias, Mapping) and all(map(is_whole_number, bias)) and all(map(_is_shift, bias.values()))
        check_options(
            self,
            repetition_penalty=(
                is_within(self.repetition_penalty, 1 / _LARGEST, _LARGEST),
                "a number from 1e-12 to 1e12, such as 1.1",
            ),
            frequency_penalty=(_is_shift(self.frequency_penalty), _SHIFT),
            presence_penalty=(_is_shift(self.presence_penalty), _SHIFT),
            logit_bias=(is_bias, f"a dict that gives token ids {_SHIFT}, such as {{13: -100}}"),
        )
        object.__setattr__(self, "logit_bias", {int(token): float(by) for token, by in bias.items()} or None)

    def __repr__(self) -> str:
        """Its own options, and then the penalties that are set."""
        shared = fields(Penalized)
        shown = [*fields(self)[len(shared) :], *(each for each in shared if getattr(self, each.name) != each.default)]
        return f"{type(self).__name__}({', '.join(f'{each.name}={getattr(self, each.name)!r}' for each in shown)})"

    def check_tokens(self, count: int) -> None:
        """Refuse a bias for a token that a vocabulary of `count` lacks."""
        if (highest := max(self.logit_bias or [0])) >= count:
            problem = f"logit_bias names token {highest}, and the model's ids end at {count - 1}"
            raise ValueError(f"{type(self).__name__}: {problem}. Pass ids from this model's tokenizer.")

    def adjust(self, logits: Logits, written: Counter[int]) -> Logits:
        if not (self.frequency_penalty or self.presence_penalty or self.logit_bias or self.repetition_penalty != 1):
            return logits
        adjusted, tokens = logits.astype(np.float64), np.fromiter(written, np.intp)
        seen, counts = adjusted[tokens], np.fromiter(written.values(), np.float64)
        seen = np.where(seen > 0, seen / self.repetition_penalty, seen * self.repetition_penalty)
        adjusted[tokens] = seen - self.frequency_penalty * counts - self.presence_penalty
        if self.logit_bias:
            adjusted[list(self.logit_bias)] += list(self.logit_bias.values())
        return adjusted


def _is_shift(value: object) -> bool:
    return is_within(value, -_LARGEST, _LARGEST)
