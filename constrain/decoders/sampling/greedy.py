"""Take the most probable allowed token at each step. That need not give the most probable valid output."""

from dataclasses import dataclass

import numpy as np

from constrain.decoders.sampling.penalties import Penalized
from constrain.models.protocol import Logits


@dataclass(frozen=True, repr=False)
class Greedy(Penalized):
    """The most probable allowed token at each step; of equals, the one with the lowest id."""

    def pick(self, logits: Logits, rng: np.random.Generator) -> int:
        return int(logits.argmax())
