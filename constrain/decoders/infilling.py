"""Fill the holes of a canvas from left to right, with a model that predicts the next token.

Invariant: a token is taken, and a hole closed, only with a witness for all the holes and fixed text after it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from constrain.decoders.diffusion.painting import Painting
from constrain.decoders.protocol import Decoded, Decoding, Question, Request
from constrain.decoders.sampling.stepwise import Stepwise
from constrain.decoders.scores import log_total
from constrain.infilling.canvas import Canvas, tokens_in
from constrain.models.protocol import Model, Output

_TRIES = 32  # Each one that fails is a bounded search.
_PLACEHOLDER = b"..."

# As the StarCoder, SantaCoder, Qwen and CodeGemma, DeepSeek Coder and Code Llama families name them.
_MARK_NAMES = (
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
    ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),
    ("▁<PRE>", "▁<SUF>", "▁<MID>"),
)
_END_NAMES = ("<|endoftext|>", "<file_sep>", "<|file_sep|>", "<|file_separator|>", "<|fim_pad|>", "▁<EOT>")


class MiddleMarks(NamedTuple):
    """The tokens of a model that was trained to fill in the middle."""

    prefix: int
    suffix: int
    middle: int
    ends: list[int]
    """Those that end a middle, apart from EOS."""
    placeholder: Output
    """Stands in the suffix for a later hole."""

    @staticmethod
    def of(model: Model) -> MiddleMarks | None:
        vocabulary, tokenizer = model.vocabulary, getattr(model, "tokenizer", None)
        # Some tokenizers do not mark them as special, which makes them text.
        named = {**getattr(tokenizer, "get_added_vocab", dict)(), **vocabulary.control}
        named = {name: token for name, token in named.items() if model.width is None or token < model.width}
        for names in _MARK_NAMES:
            if model.continues_prompt and all(name in named for name in names):
                ends = {named[name] for name in (*names, *_END_NAMES) if name in named}.difference(vocabulary.eos_ids)
                prefix, suffix, middle = (named[name] for name in names)
                return MiddleMarks(prefix, suffix, middle, sorted(ends), vocabulary.trie.tokenize(_PLACEHOLDER) or ())
        return None

    def lead_in(self, canvas: Canvas, hole: range) -> Output:
        """What the model reads before the tokens of a hole."""
        suffix, read = list[int](), hole.stop
        for later in canvas.holes[canvas.holes.index(hole) + 1 :]:
            suffix += *canvas.slots[read : later.start], *self.placeholder
            read = later.stop
        suffix += canvas.slots[read:]
        return self.prefix, *tokens_in(canvas.slots[: hole.start]), self.suffix, *suffix, self.middle


def fill_from_left(
    request: Request, painting: Painting, decoder: Stepwise, marks: MiddleMarks | None
) -> Decoding[Decoded]:
    logprob = 0.0
    for hole in painting.canvas.holes:
        before = marks.lead_in(painting.canvas, hole) if marks else tokens_in(painting.canvas.slots[: hole.start])
        closes = None if marks else _starts_next_text(painting)
        while (masked := painting.canvas.masked) and (at := masked[0]) in hole:
            output = (*before, *painting.canvas.slots[hole.start : at])
            (logits,) = yield Question([output])
            written = Counter(tokens_in(painting.canvas.slots[:at]))
            total, scores = log_total(logits, at), decoder.adjust(logits, written).copy()
            if marks:
                scores[painting.eos] = np.logaddexp.reduce(scores[[painting.eos, *marks.ends]])
                scores[marks.ends] = -np.inf
            painting.extend(scores, lambda candidates: decoder.pick(candidates, request.rng), _TRIES, closes)
            if (token := painting.canvas.slots[at]) >= 0:
                logprob += float(logits[token]) - total
    return painting.result(logprob)


def _starts_next_text(painting: Painting) -> Callable[[int], bool]:
    """A model that cannot see the text after a hole does not end there. It shows that it is done by starting on it."""
    alphabet = painting.dfa.alphabet
    following = alphabet.text(painting.canvas.gaps()[1][0].then)

    def starts(token: int) -> bool:
        piece = alphabet.text([token])
        shared = min(piece, following, key=len)
        return (
            piece.startswith(shared)
            and following.startswith(shared)
            and (shared == following != b"" or bool(shared.strip()))
        )

    return starts
