"""Models that score every masked slot of a canvas at once, behind the protocol of those that write left to right.

A decoder asks for a slot by a `Blank`. Asked about a plain output, the model scores the first of some masked slots
after it, so every decoder runs on it, at one call for each question.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from constrain.infilling.start_up import load_kernels
from constrain.models.masked_tokens import check_mask_id
from constrain.models.prompts import Message, plain_text
from constrain.models.protocol import Logits, Model, Output, Session, as_array
from tokenizer_index import Vocabulary

_SLOTS_AHEAD = 16  # With one masked slot alone, a model would take the text to end there.


class Blank(tuple[int, ...]):
    """A canvas in the model's own ids, with EOS as padding, and the slot of it that is asked about."""

    slot: int

    def __new__(cls, canvas: Sequence[int], slot: int) -> Blank:
        blank = super().__new__(cls, canvas)
        blank.slot = slot
        return blank


class MaskedModel(Model):
    """The network's scores for a position are `logit_shift` places before it."""

    mask_id: int
    logit_shift: int

    @abstractmethod
    def score_canvas(self, prompt_ids: Sequence[int], canvas: Sequence[int], slots: Sequence[int]) -> Logits:
        """A row of logits for each of some slots, from one model call."""

    def start(self, prompt_ids: Sequence[int]) -> Session:
        return _MaskedSession(self, prompt_ids)


class _MaskedSession(Session):
    def __init__(self, model: MaskedModel, prompt_ids: Sequence[int]) -> None:
        self._model, self._prompt_ids = model, prompt_ids

    def logits(self, output: Sequence[int]) -> Logits:
        room = self._model.room(self._prompt_ids)
        ahead = _SLOTS_AHEAD if room is None else min(_SLOTS_AHEAD, room + 1 - len(output))
        logits: Logits = self._call([*output, *[self._model.mask_id] * ahead], [len(output)])[0]
        return logits

    def score(self, outputs: Sequence[Output]) -> Logits:
        """Blanks that are asked about together have the same canvas."""
        slots = [output.slot for output in outputs if isinstance(output, Blank)]
        return self._call(outputs[0], slots) if slots else super().score(outputs)

    def _call(self, canvas: Sequence[int], slots: Sequence[int]) -> Logits:
        self.model_calls += 1
        return self._model.score_canvas(self._prompt_ids, canvas, slots)


class MaskedFunctionModel(MaskedModel):
    """`logits` maps the token ids of the prompt and the canvas to a row of scores for each of them."""

    reads_text = False

    def __init__(
        self, vocabulary: Vocabulary, logits: Callable[[list[int]], Any], mask_id: int, logit_shift: int
    ) -> None:
        check_mask_id(vocabulary, mask_id)
        self.vocabulary, self._logits, self.mask_id, self.logit_shift = vocabulary, logits, mask_id, logit_shift
        load_kernels()

    def encode(self, messages: Sequence[Message]) -> list[int]:
        if plain_text(messages):
            raise TypeError("prompt: a function cannot read text. Pass token ids.")
        return []

    def room(self, prompt_ids: Sequence[int]) -> None:
        return None

    def score_canvas(self, prompt_ids: Sequence[int], canvas: Sequence[int], slots: Sequence[int]) -> Logits:
        opening = prompt_ids or self.vocabulary.eos_ids[: self.logit_shift]
        scores = as_array(self._logits([*opening, *canvas]))
        if scores.ndim != 2 or len(scores) != len(opening) + len(canvas) or scores.shape[1] < len(self.vocabulary):
            raise ValueError(
                f"model: the function returned shape {scores.shape}. Return a row for each of the "
                f"{len(opening) + len(canvas)} positions, with a score for each of the {len(self.vocabulary)} tokens."
            )
        return scores[[len(opening) + slot - self.logit_shift for slot in slots]]
