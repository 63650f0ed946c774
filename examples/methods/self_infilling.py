"""Self-infilling (Zheng et al., 2024): where the model is unsure, settle how the text ends, and then fill the middle.

It takes a model that sees the text after a hole: a masked one, or one that was trained to fill in the middle.
`infill` keeps the beginning, the hole and the end completable together.
"""

from typing import Any

import constrain
from constrain import Hole
from constrain.decoders import Greedy


def self_infill(model: Any, constraint: Any, prompt: Any, anchor: str, threshold: float = 0.5, hole: int = 6) -> str:
    """The end begins with `anchor`, as that of a function does with `return`."""
    greedy = constrain.generate(model, constraint, prompt, decoder=Greedy(), explain=True, max_tokens=4 * hole)
    for position, wanted in enumerate(greedy.wanted_tokens):
        beginning = model.vocabulary.decode(greedy.token_ids[:position]).decode(errors="ignore")
        if wanted.probability >= threshold or anchor in beginning:
            continue
        try:
            sketch = constrain.infill(model, constraint, [beginning, Hole(hole), anchor, Hole(hole)], prompt).text
            return constrain.infill(
                model, constraint, [beginning, Hole(hole), sketch[sketch.rindex(anchor) :]], prompt
            ).text
        except constrain.ConstraintError:  # The anchor is out of the holes' reach from here.
            continue
    return greedy.text


if __name__ == "__main__":
    model = constrain.load("answerdotai/ModernBERT-base", dtype="float32")
    body = constrain.Regex(r"[a-z]+ = a [-+*] b; return [a-z]+")
    print(self_infill(model, body, "def add(a, b):", anchor="; return", threshold=0.9, hole=5))
