"""A model given as a function from token ids to scores: a toy, or a runtime that we have no adapter for."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from constrain.models.prompts import Message, checked_ids, plain_text
from constrain.models.protocol import Logits, Model, Output, Session, as_array
from tokenizer_index import Vocabulary


class FunctionModel(Model):
    """`logits` maps the token ids so far, the prompt's first, to one score for each token.

    Without `encode`, which maps text to token ids, a prompt has to be token ids or None.
    `context_length` bounds the prompt and the output together.

    The function is called once for each position, so scoring a draft saves nothing, and by default none is made.
    `reads_trees=True` stands in for a network that scores many positions at once: decoders draft as they would
    for one, and `model_calls` counts the passes that it would take.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        logits: Callable[[list[int]], Any],
        *,
        encode: Callable[[str], Sequence[int]] | None = None,
        context_length: int | None = None,
        reads_trees: bool = False,
    ) -> None:
        if not isinstance(vocabulary, Vocabulary) or not callable(logits):
            raise TypeError("FunctionModel: pass a Vocabulary, then a function from token ids to scores.")
        self.vocabulary = vocabulary
        self.reads_text, self.reads_trees = encode is not None, reads_trees
        self._logits, self._encode, self._context_length = logits, encode, context_length

    def encode(self, messages: Sequence[Message]) -> list[int]:
        text = plain_text(messages)
        if self._encode is not None:
            return checked_ids(self._encode(text), len(self.vocabulary), f"encode({text!r:.40})")
        if text:
            raise TypeError("prompt: this FunctionModel cannot read text. Pass token ids, or give it encode=...")
        return []

    def room(self, prompt_ids: Sequence[int]) -> int | None:
        return None if self._context_length is None else self._context_length - len(prompt_ids)

    def start(self, prompt_ids: Sequence[int]) -> Session:
        return _FunctionSession(self._logits, prompt_ids, len(self.vocabulary), self.reads_trees)


class _FunctionSession(Session):
    def __init__(
        self, function: Callable[[list[int]], Any], prompt_ids: Sequence[int], tokens: int, reads_trees: bool
    ) -> None:
        self._function, self._prompt_ids, self._tokens, self._reads_trees = function, prompt_ids, tokens, reads_trees

    def score(self, outputs: Sequence[Output]) -> Logits:
        calls_before = self.model_calls
        logits = super().score(outputs)
        if self._reads_trees:
            self.model_calls = calls_before + 1
        return logits

    def logits(self, output: Sequence[int]) -> Logits:
        self.model_calls += 1
        logits = as_array(self._function([*self._prompt_ids, *output])).astype(np.float64)
        if logits.ndim != 1 or len(logits) < self._tokens:
            raise ValueError(
                f"FunctionModel: the function returned shape {logits.shape}. "
                f"Return one score for each of the {self._tokens} tokens."
            )
        return logits
