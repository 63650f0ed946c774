"""Reveal first the slots whose two best tokens are furthest apart (Kim et al., 2025)."""

import numpy as np

import constrain
from constrain.decoders import Diffusion


def margin(logprobs: np.ndarray, positions: np.ndarray) -> np.ndarray:
    second, first = np.exp(np.partition(logprobs, -2)[:, -2:]).T
    return first - second


if __name__ == "__main__":
    model = constrain.load("answerdotai/ModernBERT-base", dtype="float32")
    sentence, parts = (
        constrain.Regex(r"[A-Za-z ]+\."),
        ["The", constrain.Hole(1), " of France is", constrain.Hole(1), "."],
    )
    print(constrain.infill(model, sentence, parts, decoder=Diffusion(steps=2, remasking=margin)).text)
