"""PC-Sampler (Huang et al., 2025): weigh a slot's confidence by how rare its token is, and how far left it stands."""

from collections.abc import Callable, Sequence

import numpy as np

import constrain
from constrain.decoders import Diffusion


def pc_sampler(corpus_ids: Sequence[int], eos: int, decay: float = 0.25, cap: float = 10.0) -> Callable:
    def priorities(logprobs: np.ndarray, positions: np.ndarray) -> np.ndarray:
        counts = 1 + np.bincount(corpus_ids, minlength=logprobs.shape[1])
        best = logprobs.argmax(1)
        rarity = -np.log(counts[best] / counts.sum()) * (best != eos)  # Padding looks certain, and says nothing.
        return np.exp(-decay * positions) * np.minimum(np.exp(logprobs.max(1)) * rarity, cap)

    return priorities


if __name__ == "__main__":
    model = constrain.load("answerdotai/ModernBERT-base", dtype="float32")
    rule = pc_sampler(model.tokenizer.encode(__doc__ * 100), model.vocabulary.eos_ids[0])
    sentence, parts = (
        constrain.Regex(r"[A-Za-z ]+\."),
        ["The", constrain.Hole(1), " of France is", constrain.Hole(1), "."],
    )
    print(constrain.infill(model, sentence, parts, decoder=Diffusion(steps=2, remasking=rule)).text)
