"""The toy of `constrain.testing`, with a second model to draft for it."""

from constrain.testing import (
    BIGRAMS,
    BITS,
    LANGUAGE,
    PATTERN,
    TOY,
    bigram_model,
    masked_distribution,
    probability,
    true_distribution,
)
from constrain.testing import is_drawn_from as follows

__all__ = [
    "BIGRAMS",
    "BITS",
    "LANGUAGE",
    "PATTERN",
    "TOY",
    "bigram_model",
    "follows",
    "masked_distribution",
    "probability",
    "true_distribution",
]

DRAFT_BIGRAMS = {None: (0.2, 0.5, 0.3), 0: (0.6, 0.1, 0.3), 1: (0.1, 0.7, 0.2)}
TOY_DRAFT = bigram_model(DRAFT_BIGRAMS)
