"""A logits hook for a denoising loop that someone else runs.

Tokens that are each possible can be impossible together, so a mask for each slot would not keep the output valid.
The hook finds one whole valid canvas, and leaves only its tokens.

Invariant: whichever masked slots the loop reveals from the returned logits, the canvas can still be finished.
"""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constrain.constraints.base import Constraint, check_parts, compile_and_keep
from constrain.constraints.json_schema import for_canvas
from constrain.decoders.diffusion.denoising import check_temperature
from constrain.decoders.diffusion.painting import Painting
from constrain.decoders.diffusion.steps import RevealRule, log_probabilities, step
from constrain.decoders.protocol import random_generator
from constrain.engine.compiled import dfa_of
from constrain.errors import UnsatisfiableError, UnsupportedError
from constrain.infilling.canvas import MASK, PAD, Canvas, Slots, tokens_in
from constrain.infilling.lattice import Lattice, Weights, any_filling
from constrain.infilling.start_up import load_kernels
from constrain.infilling.witnesses import Witnesses
from constrain.limits import Limits
from constrain.models.masked_tokens import check_mask_id, masked_vocabulary
from constrain.models.protocol import as_array
from constrain.models.widths import check_named, is_too_narrow
from tokenizer_index import Vocabulary

_KEPT_WITNESSES = 256


class CanvasProcessor:
    """Call it at each step with the canvas's token ids, without the prompt, and their logits.

    `tokenizer` is a transformers tokenizer or a `Vocabulary`. `mask_id` defaults to the tokenizer's own. EOS is
    padding. At `temperature` 0 the hook keeps the most probable tokens, and otherwise it draws them.
    """

    def __init__(
        self,
        constraint: Constraint,
        tokenizer: Any,
        *,
        mask_id: int | None = None,
        temperature: float = 0.0,
        seed: int | None = None,
        limits: Limits | None = None,
    ) -> None:
        check_temperature(temperature)
        mask_id = getattr(tokenizer, "mask_token_id", None) if mask_id is None else mask_id
        if isinstance(mask_id, bool) or not isinstance(mask_id, Integral):
            raise ValueError(f"mask_id: {mask_id!r} is not a token id. Pass the id of the model's mask token.")
        if isinstance(tokenizer, Vocabulary):
            self._vocabulary = tokenizer
            check_mask_id(tokenizer, int(mask_id))
        else:
            self._vocabulary = masked_vocabulary(tokenizer, int(mask_id))
        check_parts(constraint, limits)
        self._witnesses = Witnesses(dfa_of(compile_and_keep(for_canvas(constraint), self._vocabulary, limits)))
        self._mask_id, self._temperature, self._rng = int(mask_id), temperature, random_generator(seed)
        self._recent: dict[Slots, None] = {}
        load_kernels()

    def __call__(self, canvas: Any, logits: Any) -> Any:
        """Logits like those given, for one canvas or a batch.

        A masked slot has one finite logit, which is the logarithm of the confidence in that token.
        """
        canvases, scores = self._read(canvas, logits)
        result = logits.detach().clone() if hasattr(logits, "clone") else np.array(logits, scores.dtype)
        for own, own_scores, own_result in zip(canvases, scores, result if result.ndim == 3 else [result], strict=True):
            painting, masked = self._painting(own), own.masked
            if not masked:
                continue
            table = log_probabilities(own_scores[masked], masked, self._vocabulary)
            rule = RevealRule(range(len(own.slots)), len(masked), math.inf, "confidence", self._temperature)
            chosen = step(painting, table, rule, self._rng)
            self._remember(painting.witness)
            tokens = [painting.eos if painting.witness[at] == PAD else painting.witness[at] for at in masked]
            confidence = [
                chosen.get(at, float(row[token])) for at, row, token in zip(masked, table, tokens, strict=True)
            ]
            own_result[masked] = -math.inf
            own_result[masked, tokens] = getattr(result, "new_tensor", np.array)(confidence)
        return result

    def marginals(self, canvas: Any, logits: Any) -> tuple[Weights, float]:
        """For one canvas: each slot's distribution given a valid output, and the log-probability of a valid output.

        Both take the slots to be independent, as one call of the model does. Padding is the first EOS.
        """
        canvases, scores = self._read(canvas, logits)
        if len(canvases) != 1:
            raise ValueError(f"canvas: this is a batch of {len(canvases)}. Pass one canvas at a time.")
        if (graph := self._witnesses.graph) is None:
            remedy = "Close the schema's objects and loosen long bounds, or pass larger Limits"
            raise UnsupportedError("marginals", "the constraint has too many states to sum over", remedy)
        (own,), eos = canvases, self._vocabulary.eos_ids[0]
        self._painting(own)
        table = log_probabilities(scores[0, own.masked], own.masked, self._vocabulary)
        lattice = Lattice(graph, self._witnesses.dfa.alphabet, own, table)
        marginals = np.zeros((len(own.slots), len(self._vocabulary)))
        marginals[range(len(own.slots)), [max(slot, 0) if slot != PAD else eos for slot in own.slots]] = 1
        marginals[own.masked] = np.exp(lattice.log_marginals())
        return marginals, lattice.log_total

    def text(self, canvas: Any) -> str:
        """The output on one finished canvas, without its padding."""
        slots = self._canvas(_as_ids(canvas).tolist()).slots
        if MASK in slots:
            raise ValueError(f"canvas: slot {slots.index(MASK)} is still masked. Run the loop to its end.")
        if not self._witnesses.is_valid(slots):
            remedy = "Take every token from the logits that the hook returns"
            raise UnsatisfiableError("canvas", "it is not a valid output", remedy)
        return self._witnesses.dfa.text(tokens_in(slots)).decode()

    def _read(self, canvas: Any, logits: Any) -> tuple[list[Canvas], Weights]:
        ids, scores = _as_ids(canvas), as_array(logits)
        width = scores.shape[-1] if scores.ndim else 0
        if ids.ndim not in (1, 2) or scores.shape[:-1] != ids.shape or is_too_narrow(self._vocabulary, width):
            raise ValueError(
                f"logits: shape {scores.shape} does not go with a canvas of shape {ids.shape} and "
                f"{len(self._vocabulary)} tokens. Pass a row of scores for each slot, and cut the prompt from both."
            )
        check_named(self._witnesses.dfa.alphabet, width)
        return list(map(self._canvas, np.atleast_2d(ids).tolist())), scores if ids.ndim == 2 else scores[None]

    def _canvas(self, ids: list[int]) -> Canvas:
        meanings = {**dict.fromkeys(self._vocabulary.eos_ids, PAD), self._mask_id: MASK}
        for at, token in enumerate(ids):
            if not isinstance(token, Integral) or not (token in meanings or 0 <= token < len(self._vocabulary)):
                raise ValueError(f"canvas[{at}]: {token!r:.60} is not a token id. Pass the ids of one canvas.")
        return Canvas(tuple([meanings.get(token, token) for token in ids]), (range(len(ids)),))

    def _painting(self, canvas: Canvas) -> Painting:
        """A canvas that was revealed from earlier answers has one of them as its witness, in whichever row."""
        witness = next(filter(canvas.agrees_with, reversed(self._recent)), None)
        graph, alphabet = self._witnesses.graph, self._witnesses.dfa.alphabet
        if witness is None and graph is not None and (witness := any_filling(graph, alphabet, canvas)) is None:
            problem = f"no valid output has its tokens and fits its {len(canvas.slots)} slots"
            raise UnsatisfiableError("canvas", problem, "Leave the prompt out of it, or make it longer")
        if witness is None:
            witness = self._witnesses.first(canvas, "canvas")
        return Painting(self._witnesses, canvas, witness)

    def _remember(self, witness: Slots) -> None:
        self._recent.pop(witness, None)
        self._recent[witness] = None
        if len(self._recent) > _KEPT_WITNESSES:
            del self._recent[next(iter(self._recent))]


def _as_ids(canvas: Any) -> NDArray[np.object_]:
    """Its entries are as they were given, so that one that is no token id can be named."""
    ids = np.array(canvas.tolist() if hasattr(canvas, "tolist") else canvas, object)
    if not ids.ndim:
        raise TypeError(f"canvas: {canvas!r:.60} is the wrong type. Pass a list, array or tensor of token ids.")
    return ids
