"""COLD (Qin et al., 2022): Langevin steps on soft tokens under an energy, and then a pass from the left.

The steps need gradients, so they use the network itself. Only the pass is a decoder, and it keeps the constraint.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch

import constrain
from constrain.decoders import Decoder, Question


def log_probability(network: Any, prompt_ids: Sequence[int], soft: torch.Tensor) -> torch.Tensor:
    """`soft` has a distribution over tokens for each place."""
    table = network.get_input_embeddings().weight.detach()
    embedded = torch.cat([table[list(prompt_ids)], soft[:-1].to(table) @ table])
    logits = network(inputs_embeds=embedded[None], use_cache=False).logits[0, len(prompt_ids) - 1 :]
    return (soft * logits.log_softmax(-1)).sum()


@dataclass
class Cold(Decoder):
    keywords: Sequence[int]
    """Tokens that the text should hold somewhere."""

    length: int = 10
    steps: int = 30
    weight: float = 4.0
    step_size: float = 0.5
    noise: float = 0.1
    top_k: int = 20

    def relax(self, network: Any, prompt_ids: Sequence[int], start: torch.Tensor, rng: Any) -> tuple[Any, list[float]]:
        """The logits of the soft tokens, and the energy before each step."""
        logits, energies = start.clone().requires_grad_(), []
        optimizer = torch.optim.Adam([logits], lr=self.step_size)
        for step in range(self.steps):
            with torch.enable_grad():
                presence = logits.log_softmax(-1)[:, list(self.keywords)].max(0).values.sum()
                energy = -log_probability(network, prompt_ids, logits.softmax(-1)) - self.weight * presence
                (logits.grad,) = torch.autograd.grad(energy, logits)
            optimizer.step()
            logits.data += self.noise * (1 - step / self.steps) * torch.tensor(rng.standard_normal(logits.shape))
            energies.append(energy.item())
        return logits.detach(), energies

    def decode(self, request: Any) -> Generator:
        tokens, rows = (), []
        while len(rows) < self.length:  # The soft tokens start from the model's own free text.
            rows.append((yield Question([tokens]))[0])
            tokens += (int(rows[-1][: len(request.model.vocabulary)].argmax()),)
        start = torch.stack([torch.tensor(row, dtype=torch.float32) for row in rows])
        soft, _ = self.relax(request.model.network, request.prompt_ids, start, request.rng)
        tokens, cursor = (), request.start
        while not cursor.is_finished:
            (logits,) = yield Question([tokens], settled=tokens)
            options = list(islice(cursor.options(logits), self.top_k if len(tokens) < self.length else 1))
            options += [(token, 0, after) for token in {*self.keywords} - {*tokens} if (after := cursor.after(token))]
            wishes = soft[len(tokens)] if len(tokens) < self.length else logits
            token, _, cursor = max(options, key=lambda option: wishes[option[0]])
            tokens += (token,)
        return tokens[:-1]


if __name__ == "__main__":
    model = constrain.load("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    decoder = Cold(model.tokenizer.encode(" rain"), length=6, steps=8, step_size=1.0)
    sentence = constrain.Regex(r"[A-Z][a-z]*( [a-z]+){2,7}\.")
    print(constrain.generate(model, sentence, "Describe the day.", decoder=decoder, seed=0, max_tokens=12).text)
