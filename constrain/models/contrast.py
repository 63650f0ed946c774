"""A model set against a weaker reading: a smaller model (Li et al., 2023), or a prompt without its document.

The second is context-aware decoding (Shi et al., 2024), and with an adaptive strength AdaCAD (Wang et al., 2025).

Invariant: a token that the model allows stays possible. The papers drop those far below the model's best, which may be
one that the constraint forbids. Here the gain is bounded instead, and that holds under any mask.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import accumulate
from numbers import Real
from typing import Any, Literal

import numpy as np

from constrain.errors import InvalidError, UnsupportedError
from constrain.models.loading import load
from constrain.models.masked import MaskedModel
from constrain.models.pass_cost import pass_cost
from constrain.models.prompts import Illustrated, Message
from constrain.models.protocol import Batch, Logits, Model, Output, ScoringSession, Session

_FLOOR = -100.0  # For the logarithm of no probability.


class Contrast(Model):
    """Scores a token by `log p + strength * (log p - log q)`, for any decoder.

    p is `model`, and q is `weaker`, or the same model. With `without`, a string or a compiled pattern, q reads the
    prompt less the tokens that match. `strength="adaptive"` is the Jensen-Shannon divergence of p and q, in bits.
    A token never overtakes one that p finds over `1 / plausible` times as likely; 0 sets no such bound.
    """

    _model: Model
    _weaker: Model
    _without: re.Pattern[str] | None
    _strength: float | str
    _most: float
    """The bound on what a token gains or loses."""

    def __init__(
        self,
        model: Any,
        weaker: Any = None,
        *,
        without: str | re.Pattern[str] | None = None,
        strength: float | Literal["adaptive"] = 0.5,
        plausible: float = 0.01,
    ) -> None:
        if weaker is None and without is None:
            raise InvalidError("Contrast", "it has no weaker reading", "Pass a smaller model, or without=the_document")
        if without is not None and not (without and isinstance(getattr(without, "pattern", without), str)):
            raise InvalidError("Contrast, without", f"{without!r:.60} is no text", "Pass a string or a pattern")
        if strength != "adaptive" and not (isinstance(strength, Real) and 0 <= float(strength) < math.inf):
            raise InvalidError("Contrast, strength", f"it is {strength!r:.60}", 'Pass a number from 0, or "adaptive"')
        if not (isinstance(plausible, Real) and 0 <= plausible <= 1):
            raise InvalidError("Contrast, plausible", f"it is {plausible!r:.60}", "Pass a number from 0 to 1")
        self._model = strong = load(model)
        self._weaker = weak = strong if weaker is None else load(weaker)
        if weak.vocabulary.tokens != strong.vocabulary.tokens:
            raise UnsupportedError("Contrast, weaker", "its vocabulary differs", "Use a model with the same tokenizer")
        if isinstance(strong, MaskedModel) or isinstance(weak, MaskedModel):
            raise UnsupportedError("Contrast", "a masked model cannot be contrasted", "Use one that writes in order")
        self._without = re.compile(re.escape(without)) if isinstance(without, str) else without
        self._strength, self._most = strength, -math.log(plausible) / 2 if plausible else math.inf
        self.vocabulary, self.template, self.pass_cost = strong.vocabulary, strong.template, pass_cost(strong)
        self.reads_text, self.continues_prompt = strong.reads_text, strong.continues_prompt
        self._has_tokenizer = strong._has_tokenizer
        self.reads_trees = strong.reads_trees and weak.reads_trees
        self.reads_chains = all(each.reads_trees or each.reads_chains for each in (strong, weak))
        self.width = min(filter(None, [strong.width, weak.width]), default=None)
        self.embeddings = min(filter(None, [strong.embeddings, weak.embeddings]), default=None)

    def encode(self, messages: Sequence[Message]) -> list[int]:
        return self._model.encode(messages)

    def encode_chat(self, *arguments: Any, **options: Any) -> list[int]:
        return self._model.encode_chat(*arguments, **options)

    def encode_plain(self, text: str) -> list[int]:
        return self._model.encode_plain(text)

    def tokenize(self, text: str) -> list[int]:
        return self._model.tokenize(text)

    def room(self, prompt_ids: Sequence[int]) -> int | None:
        rooms = [each.room(prompt_ids) for each in (self._model, self._weaker)]
        return min([each for each in rooms if each is not None], default=None)

    def start(self, prompt_ids: Sequence[int]) -> Session:
        return _Pair(self, self._weaker.start(self._shortened(prompt_ids)), self._model.start(prompt_ids))

    def batch(self, size: int) -> Batch | None:
        strong, weak = self._model.batch(size), self._weaker.batch(size)
        return None if strong is None or weak is None else _Pairs(self, weak, strong)

    def _shortened(self, prompt_ids: Sequence[int]) -> Sequence[int]:
        if self._without is None:
            return prompt_ids
        if isinstance(prompt_ids, Illustrated):
            raise UnsupportedError("Contrast, without", "the prompt has images", "Contrast with a weaker model")
        names = {token: name.encode() for name, token in self.vocabulary.control.items()}
        pieces = [self.vocabulary.tokens[token] or names.get(token, b"") for token in prompt_ids]
        text = b"".join(pieces).decode(errors="surrogateescape")
        is_cut = np.zeros(sum(map(len, pieces)), bool)
        for found in self._without.finditer(text):
            start, end = (len(text[:at].encode(errors="surrogateescape")) for at in found.span())
            is_cut[start:end] = True
        if not is_cut.any():
            raise InvalidError("Contrast, without", "the prompt does not hold it", "Pass the text as it stands there")
        spans = zip(prompt_ids, pieces, accumulate(map(len, pieces)), strict=True)
        return [token for token, piece, end in spans if not is_cut[end - len(piece) : end].any()]

    def _combined(self, weak: Logits, strong: Logits) -> Logits:
        width = min(strong.shape[1], weak.shape[1])
        own = _normalised(strong[:, :width])
        p, q = np.maximum(own, _FLOOR), np.maximum(_normalised(weak[:, :width]), _FLOOR)
        strength: Any = self._strength
        if strength == "adaptive":
            middle = np.logaddexp(p, q) - math.log(2)
            strength = (np.exp(p) * (p - middle) + np.exp(q) * (q - middle)).sum(1, keepdims=True) / math.log(4)
        combined: Logits = own + np.clip(strength * (p - q), -self._most, self._most)
        return combined


def _normalised(rows: Logits) -> Logits:
    shifted = rows - rows.max(axis=1, keepdims=True)
    logprobs: Logits = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return logprobs


class _Pair(ScoringSession):
    def __init__(self, contrast: Contrast, weak: Session, strong: Session) -> None:
        self._contrast, self.weak, self.strong = contrast, weak, strong

    def score(self, outputs: Sequence[Output]) -> Logits:
        return self.answer(self.weak.score(outputs), self.strong.score(outputs))

    def answer(self, weak: Logits, strong: Logits) -> Logits:
        self.model_calls = self.strong.model_calls
        return self._contrast._combined(weak, strong)


class _Pairs(Batch):
    def __init__(self, contrast: Contrast, weak: Batch, strong: Batch) -> None:
        self._contrast, self._weak, self._strong = contrast, weak, strong

    def start(self, prompt_ids: Sequence[int]) -> Session:
        weak = self._weak.start(self._contrast._shortened(prompt_ids))
        return _Pair(self._contrast, weak, self._strong.start(prompt_ids))

    def release(self, session: Any) -> None:
        self._weak.release(session.weak)
        self._strong.release(session.strong)

    def score(self, questions: Sequence[tuple[Any, Sequence[Output]]]) -> list[Logits]:
        weak = self._weak.score([(pair.weak, outputs) for pair, outputs in questions])
        strong = self._strong.score([(pair.strong, outputs) for pair, outputs in questions])
        return [pair.answer(*rows) for (pair, _), *rows in zip(questions, weak, strong, strict=True)]
