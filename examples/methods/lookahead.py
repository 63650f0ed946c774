"""Lookahead decoding (Fu et al., 2024): Jacobi's drafts, and a pool of the n-grams that they have passed through."""

from collections.abc import Sequence
from typing import Any

import constrain
from constrain.decoders import Speculative
from constrain.decoders.drafters import Drafter


class Lookahead(Drafter):
    def begin(self, request: Any) -> None:
        self.window, self.pool = {}, {}

    def guess(self, tokens: tuple[int, ...], cursor: Any) -> list[int]:
        pooled = [self.pool[tokens[-n:]] for n in (2, 1) if tokens[-n:] in self.pool]
        logits = self.window.get(len(tokens), next(iter(self.window.values()), None))
        return pooled[:1] if logits is None else [*pooled[:1], next(cursor.options(logits)).token]

    def observe(self, outputs: Sequence[tuple[int, ...]], rows: Any) -> None:
        self.window = {}
        for output, row in zip(outputs, rows, strict=True):
            self.window.setdefault(len(output), row)
            self.pool[output[-2:]] = self.pool[output[-1:]] = int(row.argmax())


if __name__ == "__main__":
    model = constrain.load("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    decoder = Speculative(Lookahead(), max_draft=10, token_cost=0)
    output = constrain.generate(model, constrain.Regex("([0-9], ){5}"), "Count from 1.", decoder=decoder)
    print(output.model_calls, output.text)
