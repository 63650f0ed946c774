"""Let the model reason before its output, within a number of tokens.

The reasoning is decoded first, as free text. The output's decoder then gets a longer prompt, and needs to know nothing.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from constrain.constraints import Text
from constrain.constraints.base import compile_and_keep
from constrain.decoders.base import Decoder
from constrain.decoders.default import base_of, default_decoder
from constrain.decoders.diffusion import Diffusion
from constrain.decoders.options import is_count
from constrain.decoders.protocol import Decoding, Request, following_on
from constrain.decoders.sampling.stepwise import Stepwise
from constrain.engine import Cursor
from constrain.errors import UnsupportedError
from constrain.limits import Limits
from constrain.models.masked import MaskedModel
from constrain.models.protocol import Model, Output
from constrain.templates.turns import Thought


class Reasoning(NamedTuple):
    text: str
    tokens: Output
    """Up to where the output begins."""

    was_cut: bool


@dataclass(frozen=True)
class Reasoner:
    decoder: Decoder
    start: Cursor
    end: str
    closing: Output
    """What follows the marker `end`."""

    most: int
    """Tokens of free text."""

    @staticmethod
    def of(model: Model, thought: Thought, most: int, decoder: Decoder, limits: Limits | None) -> Reasoner:
        if isinstance(model, MaskedModel) or isinstance(decoder, Diffusion) or not model.continues_prompt:
            problem = "the output has to continue the reasoning from left to right"
            raise UnsupportedError("reasoning_tokens", problem, "Use a causal model, or leave the option out")
        compiled = compile_and_keep(Text(stop=thought.end, max_tokens=most), model.vocabulary, limits)
        closing_ids = tuple(model.tokenize(thought.closing.partition(thought.end)[2]))
        # A search, or a draw from the true distribution, would spend its effort on text that is not the output.
        decoder = decoder if isinstance(base_of(decoder), Stepwise) else default_decoder(model)
        return Reasoner(decoder, Cursor.start(compiled, None), thought.end, closing_ids, most)

    @property
    def longest(self) -> int:
        return self.most + len(self.end.encode()) + len(self.closing)

    def reason(self, request: Request) -> Decoding[Reasoning]:
        decoded = yield from following_on((), self.decoder.decode(replace(request, start=self.start)), settles=False)
        text = self.start.text(decoded.token_ids).decode().removesuffix(self.end)
        was_cut = any(self.most <= each.position < len(decoded.token_ids) for each in decoded.overruled)
        return Reasoning(text.strip(), (*decoded.token_ids, *self.closing), was_cut)


def check_reasoning_tokens(count: object) -> None:
    if count is not None and not is_count(count):
        raise ValueError(f"reasoning_tokens: {count!r:.60} is not a number of tokens. Pass 1 or more, or None.")
