"""Draw tokens by weight, with and without replacement.

Invariant: a total is always a sum of what is left, never a difference, so a tiny remainder keeps its precision.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from constrain.models.protocol import Logits


class Urn:
    """The tokens whose log-weight is above minus infinity. It never changes."""

    def __init__(self, log_weights: Logits) -> None:
        self._log_weights = log_weights
        self._tokens = (log_weights > -np.inf).nonzero()[0]
        self._cumulative: NDArray[np.float64] = np.empty(0)
        self.log_total = -math.inf
        if len(self._tokens):
            scores = log_weights[self._tokens]
            highest = float(scores.max())
            self._cumulative = np.exp(scores - highest).cumsum()
            self.log_total = highest + math.log(self._cumulative[-1])

    def without(self, tokens: Sequence[int]) -> Urn:
        if not tokens:
            return self
        log_weights = self._log_weights.copy()
        log_weights[tokens] = -np.inf
        return Urn(log_weights)

    def heaviest(self, count: int) -> list[int]:
        tokens = self._tokens
        if len(tokens) > count:
            tokens = tokens[np.argpartition(self._log_weights[tokens], -count)[-count:]]
        return [int(token) for token in tokens]

    def draws(self, rng: np.random.Generator) -> Iterator[int]:
        """Every token once, each drawn by weight from those that are left. The first is cheap."""
        if not len(self._tokens):
            return
        first = int(self._tokens[self._cumulative.searchsorted(rng.random() * self._cumulative[-1], side="right")])
        yield first
        # Sorting by weight with Gumbel noise gives the order of successive draws.
        keys = self._log_weights[self._tokens] + rng.gumbel(size=len(self._tokens))
        yield from (token for token in self._tokens[np.argsort(-keys)].tolist() if token != first)

    def first_passing(self, passes: Callable[[int], object], rng: np.random.Generator) -> tuple[int | None, list[int]]:
        """A draw from among the tokens that pass, if there is one, and the tokens that failed before it."""
        failed: list[int] = []
        for token in self.draws(rng):
            if passes(token):
                return token, failed
            failed.append(token)
        return None, failed

    def weighted_draw(self, passes: Callable[[int], object], rng: np.random.Generator) -> tuple[int | None, float]:
        """The same draw, and the logarithm of an unbiased estimate of the weight of all tokens that pass.

        This is adaptive weighted rejection sampling (Lipkin et al., 2025). The first token stays in for the second
        round, and only the failures of the first round reduce the total: any other choice is biased.
        """
        token, failed = self.first_passing(passes, rng)
        if token is None:
            return None, -math.inf
        left = self.without(failed)
        _, failed_later = left.first_passing(passes, rng)
        return token, left.log_total - math.log(len(failed) + len(failed_later) + 1)
