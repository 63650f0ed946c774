"""Constrained adaptive rejection sampling (Parys et al., 2025).

Invariant: every attempt proposes each valid output in proportion to its probability under the model. So outputs are
independent draws from the true conditional distribution, and there is nothing to fall back on.
"""

from dataclasses import dataclass

from constrain.decoders.aligned.adaptive import Adaptive, Explorer
from constrain.decoders.protocol import Decoded, Decoding


@dataclass(frozen=True)
class Cars(Adaptive):
    """Exact samples from the model, given a valid output within `max_tokens`. It raises if it runs out of attempts."""

    def draw(self, explorer: Explorer) -> Decoding[Decoded]:
        for _ in range(self.max_attempts):
            if (decoded := (yield from explorer.attempt(is_exact=True))) is not None:
                return decoded
        raise self._out_of_attempts(explorer, "use Asap or Smc, which approximate")
