"""Reveal a canvas step by step.

Invariant: a slot that has been revealed never changes, and the finished canvas has been read by the engine.
"""

from __future__ import annotations

import codecs
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from itertools import count, takewhile

from constrain.decoders.base import Decoder
from constrain.decoders.diffusion.painting import Painting
from constrain.decoders.diffusion.steps import NAMED_ORDERS, Remasking, RevealRule, log_probabilities, step
from constrain.decoders.options import is_count, is_within
from constrain.decoders.protocol import Decoded, Decoding, Question, Request
from constrain.engine.cursor import Cursor
from constrain.engine.dfa import TokenDfa
from constrain.errors import UnsupportedError
from constrain.infilling.canvas import MASK, PAD, Canvas, tokens_in
from constrain.infilling.witnesses import Witnesses
from constrain.models.masked import Blank, MaskedModel
from constrain.models.protocol import Model

_SLOTS_A_STEP = 4
_LEAST_TEMPERATURE = 1e-4


@dataclass(frozen=True)
class Diffusion(Decoder):
    """Fill a canvas of `max_tokens` slots in any order, for a masked model.

    A step reveals its share of the slots over `steps` model calls, by default four slots each; or, with `threshold`,
    those whose confidence reaches it, and at least one. Blocks of `block` slots are finished from left to right.
    `remasking` says which slots come first: those of highest "confidence", of lowest "entropy", or "random" ones.
    A function gets the masked slots' log-probabilities and positions, and returns priorities; infinity reveals now.
    At `temperature` 0 a step takes the most probable tokens, and otherwise draws them. `on_step` is called after each
    step with the text of each slot, or None where it is still masked.
    """

    steps: int | None = None
    _: KW_ONLY
    threshold: float | None = None
    block: int | None = None
    remasking: Remasking = "confidence"
    temperature: float = 0.0
    on_step: Callable[[list[str | None]], object] | None = None

    def __post_init__(self) -> None:
        for name, value in ("steps", self.steps), ("block", self.block):
            if value is not None and not is_count(value):
                raise ValueError(f"{name}: {value!r} is not a count. Pass 1 or more.")
        if self.threshold is not None and not is_within(self.threshold, 0, 1):
            raise ValueError(f"threshold: {self.threshold!r} is not a probability. Pass one such as 0.9.")
        if self.threshold is not None and self.steps is not None:
            raise ValueError("threshold: it decides how many steps there are. Pass either it or steps.")
        if not callable(self.remasking) and self.remasking not in NAMED_ORDERS:
            raise ValueError(
                f'remasking: {self.remasking!r} is not a choice. Pass "confidence", "entropy", "random" or a function.'
            )
        check_temperature(self.temperature)
        if self.on_step is not None and not callable(self.on_step):
            raise TypeError(f"on_step: {self.on_step!r:.60} cannot be called. Pass a function of one list.")

    def decode(self, request: Request) -> Decoding[Decoded]:
        start = request.start
        check_request(request.model, start)
        assert start.remaining is not None
        canvas = Canvas.blank(start.remaining)
        witness = (*start.completion, *[PAD] * (start.remaining - len(start.completion)))
        return self.denoise(request, Painting(Witnesses(start.dfa), canvas, witness))

    def denoise(self, request: Request, painting: Painting) -> Decoding[Decoded]:
        """Fill the masked slots of any canvas."""
        model, logprob = request.model, 0.0
        assert isinstance(model, MaskedModel)
        masked = painting.canvas.masked
        size = self.block or len(masked) or 1
        blocks = [range(masked[at], masked[at : at + size][-1] + 1) for at in range(0, len(masked), size)]
        steps_left = self.steps or math.ceil(len(masked) / _SLOTS_A_STEP)
        threshold = math.inf if self.threshold is None else math.log(self.threshold) if self.threshold else -math.inf
        for number, block in enumerate(blocks):
            share = max(1, steps_left // (len(blocks) - number))
            for taken in count():
                before, masked = painting.canvas, painting.canvas.masked
                if not (left := sum(at in block for at in masked)):
                    break
                logits = yield _question(before, model)
                table = log_probabilities(logits, masked, model.vocabulary)
                wanted = math.ceil(left / (share - taken)) if self.threshold is None else 1
                step(
                    painting, table, RevealRule(block, wanted, threshold, self.remasking, self.temperature), request.rng
                )
                steps_left -= 1
                for row, at in enumerate(masked):
                    if (token := painting.canvas.slots[at]) != MASK:
                        logprob += float(table[row, painting.eos if token == PAD else token])
                if self.on_step is not None:
                    self.on_step(_texts(painting.canvas, painting.dfa))
        return painting.result(logprob)


def check_temperature(temperature: object) -> None:
    if not (is_within(temperature, 0, 0) or is_within(temperature, _LEAST_TEMPERATURE)):
        raise ValueError(
            f"temperature: {temperature!r} is out of range. Pass 0, or a number from {_LEAST_TEMPERATURE}."
        )


def check_request(model: Model, start: Cursor) -> None:
    if not isinstance(model, MaskedModel):
        remedy = "Use Greedy() or Sample(), or load a masked model, with mask_id=... if it is not recognised"
        raise UnsupportedError("Diffusion", "this model writes from left to right", remedy)
    if start.has_checks:
        problem = "it judges text from left to right, and Diffusion writes in any order"
        raise UnsupportedError("Check", problem, "Pass decoder=Greedy() or Sample(), or leave the Check out")


def _question(canvas: Canvas, model: MaskedModel) -> Question:
    """Padding inside the text is left out: the model would take it for the end."""
    end = max(at for at, slot in enumerate(canvas.slots) if slot != PAD)
    shown = [slot for at, slot in enumerate(canvas.slots) if slot != PAD or at > end]
    ids = [{MASK: model.mask_id, PAD: model.vocabulary.eos_ids[0]}.get(slot, slot) for slot in shown]
    settled = tokens_in(takewhile(lambda slot: slot != MASK, shown))
    return Question([Blank(ids, at) for at, slot in enumerate(shown) if slot == MASK], settled)


def _texts(canvas: Canvas, dfa: TokenDfa) -> list[str | None]:
    """A character that takes several slots is shown in its last, once it is whole."""
    texts: list[str | None] = []
    characters = codecs.getincrementaldecoder("utf-8")("replace")
    is_first = True
    for slot in canvas.slots:
        if slot == MASK:
            characters.reset()
            texts.append(None)
        elif slot == PAD:
            texts.append("")
        else:
            texts.append(characters.decode(dfa.text([slot]) if is_first else dfa.alphabet.text([slot])))
        is_first &= slot == PAD
    return texts
