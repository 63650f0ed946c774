"""Soft preferences that reweigh a model's outputs: a reward on the text, and a second model's probability.

Invariant: a potential is a logarithm below infinity. Minus infinity rules an output out.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from constrain.decoders.protocol import Request
from constrain.decoders.scores import log_softmax
from constrain.errors import BudgetError, UnsupportedError
from constrain.models.prompts import Prompt, as_messages, as_token_ids
from constrain.models.protocol import Logits, Model, Output
from constrain.models.widths import check_embedded, check_named

Reward: TypeAlias = Callable[[str], float]


def checked_reward(name: str, reward: Reward, text: str) -> float:
    score: Any = reward(text)
    if isinstance(score, bool | np.bool_) or not hasattr(score, "__float__") or not float(score) < math.inf:
        raise ValueError(
            f"Smc: {name} gave {score!r:.60} for {text[-60:]!r}. Return a logarithm: 0 changes nothing, "
            "and -math.inf rules the text out. For a rule that is true or false, use Check."
        )
    return float(score)


class Expert:
    """A second model that reads the same outputs, after a prompt of its own or else the first model's."""

    def __init__(self, model: Model, prompt: Prompt | None, weight: float, request: Request) -> None:
        vocabulary = request.model.vocabulary
        if model.vocabulary.tokens != vocabulary.tokens:
            problem = "its vocabulary differs from the model's"
            raise UnsupportedError("Smc.expert", problem, "Use the same tokenizer, or score the text in reward=...")
        prompt_ids = request.prompt_ids if prompt is None else as_token_ids(prompt, len(vocabulary))
        if prompt_ids is None:
            prompt_ids = model.encode(as_messages(prompt))
        check_embedded(prompt_ids, model.embeddings, "Smc.expert_prompt")
        check_named(request.start.alphabet, model.width)
        room, budget = model.room(prompt_ids), request.start.remaining
        if room is not None and (budget is None or room < budget):
            problem = f"its context leaves room for {max(0, room)} tokens after its prompt, and max_tokens is {budget}"
            raise BudgetError("Smc.expert", problem, "Lower max_tokens, or shorten the prompt")
        self._session, self._weight, self._tokens = model.start(prompt_ids), weight, len(vocabulary)

    def log_factors(self, outputs: Sequence[Output]) -> list[Logits]:
        """For each output, what the expert multiplies each next token's probability by."""
        rows = zip(self._session.score(outputs), outputs, strict=True)
        return [self._weight * log_softmax(logits, len(output))[: self._tokens] for logits, output in rows]
