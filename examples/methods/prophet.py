"""Prophet (Li et al., 2025): reveal all that is left, once the two best tokens are far apart on average."""

from collections.abc import Callable

import numpy as np

import constrain
from constrain.decoders import Diffusion


def prophet(eos: int, gap: float = 3.0) -> Callable:
    def priorities(logprobs: np.ndarray, positions: np.ndarray) -> np.ndarray:
        second, first = np.partition(logprobs, -2)[:, -2:].T
        is_open = (second > -np.inf) & (logprobs.argmax(1) != eos)  # Forced slots and padding would look certain.
        is_settled = is_open.any() and (first - second)[is_open].mean() >= gap
        return np.full(len(positions), np.inf) if is_settled else first

    return priorities


if __name__ == "__main__":
    model = constrain.load("answerdotai/ModernBERT-base", dtype="float32")
    rule = prophet(model.vocabulary.eos_ids[0])
    sentence, parts = (
        constrain.Regex(r"[A-Za-z ]+\."),
        ["The", constrain.Hole(1), " of France is", constrain.Hole(1), "."],
    )
    print(constrain.infill(model, sentence, parts, decoder=Diffusion(steps=2, remasking=rule)).text)
