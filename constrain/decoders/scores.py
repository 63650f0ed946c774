"""Arithmetic on logits, shared by the decoders."""

import numpy as np

from constrain.models.protocol import Logits


def log_total(logits: Logits, position: int) -> float:
    """The logarithm of the softmax's denominator, for the token at `position` of the output."""
    highest = float(logits.max())
    if not np.isfinite(highest):
        raise ValueError(
            f"model: its highest logit for token {position} of the output is {highest}. "
            "If it runs in float16, try bfloat16 or float32."
        )
    return highest + float(np.log(np.exp(logits - highest).sum(dtype=np.float64)))


def log_softmax(logits: Logits, position: int) -> Logits:
    return logits.astype(np.float64) - log_total(logits, position)
