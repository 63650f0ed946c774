"""Draft what followed the same last tokens in earlier outputs, after STAND (Song et al., 2025).

One instance remembers across prompts, so its speed tells something of them. Share it only where that is acceptable.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import constrain
from constrain.decoders import Speculative
from constrain.decoders.drafters import Drafter

CONTEXTS = 4, 2, 1


class PhraseStore(Drafter):
    def __init__(self, size: int = 100_000) -> None:
        self.size, self.following = size, {}

    def begin(self, request: Any) -> None:
        self.stored = 0

    def guess(self, tokens: tuple[int, ...], cursor: Any) -> Iterator[int]:
        return iter(dict.fromkeys(self.following[tokens[-n:]] for n in CONTEXTS if tokens[-n:] in self.following))

    def observe(self, outputs: Sequence[tuple[int, ...]], rows: Any) -> None:
        written = outputs[0]
        for at in range(self.stored, len(written)):
            self.following.update({written[max(0, at - n) : at]: written[at] for n in CONTEXTS})
        self.stored = len(written)
        while len(self.following) > self.size:
            del self.following[next(iter(self.following))]


if __name__ == "__main__":
    model = constrain.load("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    decoder, sentence = Speculative(PhraseStore()), constrain.Text(stop=".", max_tokens=10)
    for country in "France", "Norway":
        output = constrain.generate(model, sentence, f"What is the capital of {country}?", decoder=decoder)
        print(output.model_calls, output.text)
