"""Recursive rejection sampling: turn draws from a draft distribution into one draw from the target's.

Invariant: the result follows the target exactly, provided that `Draws` holds the distribution that was sampled, and
every token drawn from it, in order. From "Recursive Speculative Decoding" (Jeon et al., 2024).
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Probabilities: TypeAlias = NDArray[np.float64]
"""One for each token of the vocabulary."""


class Draws(NamedTuple):
    tokens: list[int]
    distribution: Probabilities


def spread(tokens: NDArray[np.intp], probabilities: Probabilities, size: int) -> Probabilities:
    return np.bincount(tokens, probabilities, size).astype(np.float64, copy=False)


def draw_siblings(distribution: Probabilities, most: int, rng: np.random.Generator) -> Draws:
    """Draw without replacement."""
    left, tokens = distribution.copy(), []
    for _ in range(min(most, int(np.count_nonzero(left)))):
        tokens.append(_draw(left, rng))
        left[tokens[-1]] = 0
    return Draws(tokens, distribution)


def verify(target: Probabilities, draws: Draws, rng: np.random.Generator) -> int:
    draft = draws.distribution.copy()
    for token in draws.tokens:
        draft /= draft.sum()
        if rng.random() * draft[token] < target[token]:
            return token
        residual = np.maximum(target - draft, 0)
        if not residual.any():  # The two differ by rounding alone.
            break
        target = residual / residual.sum()
        draft[token] = 0  # Only now: the residual is against the distribution that this token came from.
    return _draw(target, rng)


def _draw(weights: Probabilities, rng: np.random.Generator) -> int:
    cumulative = weights.cumsum()
    cumulative /= cumulative[-1]
    return int(cumulative.searchsorted(rng.random(), side="right"))
