"""Draw each token from the model's distribution, renormalised over the allowed tokens.

Invariant: temperature and the cut-offs see only allowed tokens, so they always leave one. The result
follows the locally masked distribution, which is not the model's distribution given a valid output.
"""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import NDArray

from constrain.decoders.options import check_options, is_count, is_within
from constrain.decoders.sampling.penalties import Penalized
from constrain.models.protocol import Logits


@dataclass(frozen=True, repr=False)
class Sample(Penalized):
    """Sampling after the mask. Penalties apply first, then the options in their order. No cut-off splits a tie."""

    temperature: float = 1.0
    """Divides the logits. Zero is greedy."""

    _: KW_ONLY
    top_k: int | None = None
    """Keep this many of the most probable tokens."""

    top_p: float = 1.0
    """Keep the fewest tokens that hold this share of the probability."""

    min_p: float = 0.0
    """Keep the tokens that are at least this share as probable as the most probable one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_options(
            self,
            temperature=(is_within(self.temperature, 0), "a finite number, at least 0"),
            top_k=(self.top_k is None or is_count(self.top_k), "1 or more, or None"),
            top_p=(is_within(self.top_p, 0, 1) and self.top_p > 0, "a number above 0, at most 1"),
            min_p=(is_within(self.min_p, 0, 1), "a number from 0 to 1"),
        )

    def pick(self, logits: Logits, rng: np.random.Generator) -> int:
        tokens, probabilities = self.distribution(logits)
        cumulative = probabilities.cumsum()
        return int(tokens[cumulative.searchsorted(rng.random() * cumulative[-1])])

    def distribution(self, logits: Logits) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """The tokens that can be drawn from masked logits, and their probabilities."""
        if self.temperature == 0:
            return np.array([logits.argmax()]), np.ones(1)
        tokens = np.flatnonzero(logits > -np.inf)
        scores = logits[tokens].astype(np.float64)
        if self.top_k is not None and self.top_k < len(tokens):
            kept = scores >= np.partition(scores, -self.top_k)[-self.top_k]
            tokens, scores = tokens[kept], scores[kept]
        with np.errstate(over="ignore"):  # A tiny temperature overflows to minus infinity, which is right.
            weights = np.exp((scores - scores.max()) / self.temperature)  # The largest is 1.
        lightest = self.min_p
        if self.top_p < 1:
            descending = np.sort(weights)[::-1]
            cumulative = descending.cumsum()
            lightest = max(lightest, descending[cumulative.searchsorted(self.top_p * cumulative[-1])])
        kept = (weights >= lightest) & (weights > 0)
        tokens, weights = tokens[kept], weights[kept]
        return tokens, weights / weights.sum()
