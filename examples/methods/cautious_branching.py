"""Cautious branching (Wang et al., 2025): where the model is unsure, keep the best of some whole values."""

from collections.abc import Generator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

import constrain
from constrain.decoders import Decoder, Question

VALUE_ENDS, LONGEST_VALUE = b'",]}\n', 8


def entropy(logits: np.ndarray) -> float:
    weights = np.exp(logits - logits.max())
    shares = weights[weights > 0] / weights.sum()
    return float(-(shares * np.log(shares)).sum())


@dataclass
class Cautious(Decoder):
    threshold: float = 0.8
    """Of the entropy after the mask, in nats."""

    width: int = 3

    def decode(self, request: Any) -> Generator:
        tokens, cursor = (), request.start
        while not cursor.is_finished:
            (logits,) = yield Question([tokens], settled=tokens)
            is_unsure = entropy(cursor.masked(logits)) > self.threshold
            trials = [[option] for option in islice(cursor.options(logits), self.width if is_unsure else 1)]
            while is_unsure and (growing := [trial for trial in trials if is_open(trial)]):
                rows = yield Question([(*tokens, *(option.token for option in trial)) for trial in growing])
                for trial, row in zip(growing, rows, strict=True):
                    trial.append(next(trial[-1].cursor.options(row)))
            # A sum would favour the shortest value, so this is the mean, of probabilities from before the mask.
            best = max(trials, key=lambda trial: np.mean([option.logprob for option in trial]))
            tokens, cursor = (*tokens, *(option.token for option in best)), best[-1].cursor
        return tokens[:-1]


def is_open(trial: list) -> bool:
    token, _, cursor = trial[-1]
    return not cursor.is_finished and len(trial) < LONGEST_VALUE and not set(cursor.text([token])) & set(VALUE_ENDS)


if __name__ == "__main__":
    model = constrain.load("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    schema = {"properties": {"city": {"type": "string"}}, "required": ["city"]}
    print(constrain.generate_json(model, schema, "Maria moved to Oslo.", decoder=Cautious(), max_tokens=24))
