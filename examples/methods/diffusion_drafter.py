"""DiffuSpec (Li et al., 2025): a masked model drafts the rest of the output in one call, valid throughout."""

from typing import Any

import constrain
from constrain.decoders import Diffusion, Speculative
from constrain.decoders.drafters import Drafter


class DiffusionDrafter(Drafter):
    """The draft is text, so the two models may have different tokenizers."""

    def __init__(self, masked_model: Any, constraint: Any, prompt: str | None, slots: int = 32) -> None:
        self.masked_model, self.constraint, self.prompt, self.slots = masked_model, constraint, prompt, slots

    def begin(self, request: Any) -> None:
        self.token_of = {piece: token for token, piece in enumerate(request.model.vocabulary.tokens) if piece}
        self.draft: bytes | None = None

    def guess(self, tokens: tuple[int, ...], cursor: Any) -> list[int]:
        text = cursor.text(tokens)
        if self.draft is None or not self.draft.startswith(text):
            parts = [text.decode(errors="ignore"), constrain.Hole(self.slots)]
            options = {"decoder": Diffusion(steps=1), "schema_in_prompt": False}
            try:
                self.draft = constrain.infill(
                    self.masked_model, self.constraint, parts, self.prompt, **options
                ).text.encode()
            except constrain.ConstraintError:  # No ending fits the slots yet.
                return []
        rest = self.draft[len(text) :]
        return [self.token_of[rest[:n]] for n in range(min(len(rest), 24), 0, -1) if rest[:n] in self.token_of][:2]


if __name__ == "__main__":
    model = constrain.load("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    masked_model = constrain.load("answerdotai/ModernBERT-base", dtype="float32")
    answer, prompt = constrain.Regex(r"The capital of France is [A-Z][a-z]+\."), "What is the capital of France?"
    decoder = Speculative(DiffusionDrafter(masked_model, answer, prompt, slots=8))
    output = constrain.generate(model, answer, prompt, decoder=decoder)
    print(output.model_calls, output.text)
