"""Grammar-aligned decoding (Park et al., 2024): mask, and weigh each token by a learned bound on its future.

Invariant: without a `Check` there is always an output. Overruns are learned like anything else that is invalid, so
the chance of having to fall back on known endings tends to zero, and the limit is the true conditional distribution.
"""

from dataclasses import dataclass, field

from constrain.decoders.aligned.adaptive import Adaptive, Explorer
from constrain.decoders.options import check_options, is_count
from constrain.decoders.protocol import Decoded, Decoding
from constrain.decoders.sampling.sample import Sample
from constrain.errors import LimitError


@dataclass(frozen=True)
class Asap(Adaptive):
    """Samples that start out as `Sample`'s, and tend to the model's true distribution over one `generate_many`."""

    max_overruns: int | None = field(default=16, kw_only=True)
    """After so many attempts that run past `max_tokens`, the output is drawn as `Sample` does. None never does that."""

    def __post_init__(self) -> None:
        super().__post_init__()
        is_valid = self.max_overruns is None or is_count(self.max_overruns)
        check_options(self, max_overruns=(is_valid, "1 or more, or None"))

    def draw(self, explorer: Explorer) -> Decoding[Decoded]:
        # No ending is known to pass a predicate, or to be new.
        overruns = None if explorer.request.start.has_checks or explorer.seen else self.max_overruns
        try:
            for _ in range(min(overruns or self.max_attempts, self.max_attempts)):
                if (decoded := (yield from explorer.attempt(is_exact=False))) is not None:
                    return decoded
            raise self._out_of_attempts(explorer, "make a Check's prefix refuse the texts that cannot become valid")
        except LimitError:
            if overruns is None:
                raise
        decoded = yield from Sample(self.temperature).decode(explorer.request)
        if explorer.seen is not None:
            explorer.seen.add(explorer.request.start.text(decoded.token_ids))
        return decoded
