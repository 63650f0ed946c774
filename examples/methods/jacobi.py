"""Jacobi decoding (Santilli et al., 2023): draft what the model chose at each place in the last call."""

from collections.abc import Sequence
from typing import Any

import constrain
from constrain.decoders import Speculative
from constrain.decoders.drafters import Drafter


class Jacobi(Drafter):
    def begin(self, request: Any) -> None:
        self.rows = {}

    def guess(self, tokens: tuple[int, ...], cursor: Any) -> list[int]:
        if not self.rows:
            return []
        # A place that has not been scored yet starts from any allowed token.
        logits = self.rows.get(len(tokens), self.rows[min(self.rows)])
        return [next(cursor.options(logits)).token]

    def observe(self, outputs: Sequence[tuple[int, ...]], rows: Any) -> None:
        self.rows = {len(output): row for output, row in zip(outputs, rows, strict=True)}


if __name__ == "__main__":
    model = constrain.load("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    decoder = Speculative(Jacobi(), max_draft=6, token_cost=0)  # It learns from wrong drafts, so none is spared.
    output = constrain.generate(model, constrain.Regex("([0-9], ){5}"), "Count from 1.", decoder=decoder)
    print(output.model_calls, output.text)
