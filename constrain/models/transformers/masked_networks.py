"""Masked transformers networks: encoders such as BERT, and diffusion models such as LLaDA and Dream.

Invariant: every text token and EOS of the vocabulary has a logit, and the mask token is neither.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from constrain.infilling.start_up import load_kernels
from constrain.models.masked import MaskedModel
from constrain.models.masked_tokens import masked_vocabulary
from constrain.models.protocol import Logits, as_array
from constrain.models.transformers.autoregressive import TransformersModel, named_ends
from constrain.models.transformers.networks import evaluating, input_device

CONVENTIONS = {"llada": (126336, 0), "dream": (151666, 1)}
"""By model type: the mask id, and the shift of the logits."""


def adapt(network: Any, tokenizer: Any, *, templated: Any, mask_id: int | None, logit_shift: int | None) -> MaskedModel:
    usual_id, usual_shift = CONVENTIONS.get(network.config.model_type.lower(), (None, 0))
    named = mask_id, getattr(network.config, "mask_token_id", None), usual_id, tokenizer.mask_token_id
    if (mask_id := next((each for each in named if each is not None), None)) is None:
        raise ValueError("mask_id: neither the model nor its tokenizer names a mask token. Pass its id to load(...).")
    is_encoder = type(network).__name__.endswith("ForMaskedLM") and usual_id is None
    adapter = EncoderModel if is_encoder else DiffusionModel
    shift = usual_shift if logit_shift is None else logit_shift
    return adapter(network, tokenizer, templated=templated, mask_id=mask_id, logit_shift=shift)


class DiffusionModel(MaskedModel, TransformersModel):
    """The canvas follows the prompt, and the network has learnt to pad it with EOS."""

    _closing: Sequence[int] = ()

    def __init__(self, network: Any, tokenizer: Any, *, templated: Any, mask_id: int, logit_shift: int) -> None:
        self.network, self.tokenizer, self.mask_id, self.logit_shift = network, tokenizer, mask_id, logit_shift
        self._templated = templated
        config = network.config.get_text_config()
        self.vocabulary = masked_vocabulary(tokenizer, mask_id, named_ends(network))
        self._read_sizes(config)
        if mask_id >= config.vocab_size:
            raise ValueError(f"mask_id: {mask_id} is beyond the model's {config.vocab_size} tokens. Pass its own.")
        self._context_length = self._context_length or getattr(config, "max_sequence_length", None)
        load_kernels()

    def room(self, prompt_ids: Sequence[int]) -> int | None:
        """One slot is kept for a decoder that asks for EOS after the last token."""
        taken = len(self._opened(prompt_ids)) + len(self._closing) + 1
        return None if self._context_length is None else self._context_length - taken

    def score_canvas(self, prompt_ids: Sequence[int], canvas: Sequence[int], slots: Sequence[int]) -> Logits:
        with evaluating(self.network):
            return as_array(self._scores(prompt_ids, canvas, slots))

    def _scores(self, prompt_ids: Sequence[int], canvas: Sequence[int], slots: Sequence[int]) -> torch.Tensor:
        opening = self._opened(prompt_ids)
        tokens = torch.tensor([[*opening, *canvas, *self._closing]], device=input_device(self.network))
        scores: torch.Tensor = self.network(input_ids=tokens).logits
        return scores[0, [len(opening) + slot - self.logit_shift for slot in slots]]

    def _opened(self, prompt_ids: Sequence[int]) -> Sequence[int]:
        return self._never_empty(prompt_ids)


class EncoderModel(DiffusionModel):
    """A masked language model. It reads a text between marks such as [CLS] and [SEP], and has never seen one padded.

    So padding is left out of its input. It would give the end of the text no probability, and fill every slot with
    whatever is valid, so the end is scored as an average token of its slot.
    """

    def __init__(self, network: Any, tokenizer: Any, **options: Any) -> None:
        super().__init__(network, tokenizer, **options)
        framed, plain = tokenizer.encode("a"), tokenizer.encode("a", add_special_tokens=False)
        start = framed.index(plain[0])
        self._opening, self._closing = framed[:start], framed[start + len(plain) :]
        if self._context_length is not None:  # RoBERTa cannot use its first two positions, as its tokenizer knows.
            self._context_length = min(self._context_length, tokenizer.model_max_length)

    def encode_plain(self, text: str) -> list[int]:
        return [*self._opening, *self.tokenize(text)]

    def _scores(self, prompt_ids: Sequence[int], canvas: Sequence[int], slots: Sequence[int]) -> torch.Tensor:
        eos, length = self.vocabulary.eos_ids[0], len(canvas)
        while canvas[length - 1] == eos:
            length -= 1
        scores = super()._scores(prompt_ids, canvas[:length], slots)
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        scores[:, eos] = (scores.softmax(-1) * scores.masked_fill(scores.isneginf(), 0)).sum(-1)
        return scores

    def _opened(self, prompt_ids: Sequence[int]) -> Sequence[int]:
        return prompt_ids or self._opening or self._never_empty(prompt_ids)
