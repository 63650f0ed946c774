"""The logits processor that vLLM loads with `--logits-processors constrain.integrations.vllm:LogitsProcessor`.

Invariant: after admission nothing raises, as that would stop the engine for every request.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.worker.gpu.sample import logits_processor

from constrain.constraints import Regex
from constrain.constraints.base import compile_and_keep
from constrain.constraints.tokens import UnknownTokenError
from constrain.engine import CompiledConstraint, Cursor
from constrain.errors import BudgetError, InvalidError, UnsupportedError
from constrain.integrations.guarded_output import GuardedOutput
from constrain.integrations.request_forms import FORMS, after_reasoning, read_constraint
from constrain.integrations.serving import mask_logits, operator_limits, served_vocabulary
from constrain.limits import Limits
from tokenizer_index import Vocabulary
from tokenizer_index.vocabulary import byte_vocabulary

__all__ = ["LogitsProcessor"]

_PREFIX = "constrain_"
_AFTER = f"{_PREFIX}after"
_LONGEST_MARKER = 256
_FORM_KEYS = [_PREFIX + form for form in FORMS]


class LogitsProcessor(logits_processor.LogitsProcessor):
    """Constrains each request that has a `constrain_...` key in its `extra_args`, or `vllm_xargs` over HTTP."""

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        model = vllm_config.model_config
        if (tokenizer := cached_tokenizer_from_config(model)) is None:
            raise ValueError("--skip-tokenizer-init: constrain needs the model's tokenizer. Leave this option out.")
        ends = model.try_get_generation_config().get("eos_token_id")
        self._vocabulary = served_vocabulary(tokenizer, req_states.vocab_size, ends if type(ends) is list else [ends])
        self._limits, self._longest_sequence, self._slots = operator_limits(), model.max_model_len, req_states
        self._outputs: dict[int, GuardedOutput] = {}

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        if not (arguments := _own_arguments(sampling_params)):
            return
        if sampling_params.structured_outputs is not None:
            remedy = "Send no structured_outputs, response_format or forced tool_choice with it"
            raise UnsupportedError("structured_outputs", "the request already has a constrain_... key", remedy)
        if sampling_params.stop:
            remedy = "Leave it out: the constraint ends the output"
            raise UnsupportedError("stop", "it could cut the output short of a valid ending", remedy)
        with suppress(UnknownTokenError):  # Only the engine has the tokenizer.
            matcher = _compile(arguments, _any_bytes(), operator_limits()).matcher()
            matcher.fill_bitmask(np.empty(_any_bytes().bitmask_words, np.int32))
            matcher.completion_tokens()

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        """A request that resumes after preemption comes here again, and catches up in `apply`."""
        self._outputs.pop(req_idx, None)
        if not (arguments := _own_arguments(sampling_params)):
            return False
        room = min(sampling_params.max_tokens, self._longest_sequence - int(self._slots.prompt_len.np[req_idx]))
        stop_ids = sampling_params.stop_token_ids or ()
        self._outputs[req_idx] = GuardedOutput(lambda: self._start(arguments, room), self._vocabulary, stop_ids)
        return True

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        if not (slots := [slot for slot in ctx.idx_mapping_np.tolist() if slot in self._outputs]):
            return logits
        self._catch_up(slots)
        row_slots, inputs = ctx.expanded_idx_mapping.tolist(), ctx.input_ids.tolist()
        rows = [row for row, slot in enumerate(row_slots) if slot in self._outputs]
        indices = torch.tensor(rows, device=logits.device)
        own_logits = logits[indices]
        for index, highest in enumerate(own_logits.amax(dim=-1).tolist()):
            if not highest < np.inf:  # The sampler could then pick any token, EOS too.
                self._outputs[row_slots[rows[index]]].abandon(f"The model's highest logit is {highest}.")
                own_logits[index] = 0.0
        masks, filled = np.empty((len(rows), self._vocabulary.bitmask_words), np.int32), 0
        for slot, its_rows in groupby(rows, row_slots.__getitem__):
            # Each of a request's rows after the first is fed one more draft token.
            drafts = [inputs[row] for row in its_rows][1:]
            self._outputs[slot].fill_bitmasks(drafts, masks[filled : filled + len(drafts) + 1])
            filled += len(drafts) + 1
        mask_logits(own_logits, masks)
        logits[indices] = own_logits
        return logits

    def _start(self, arguments: Mapping[str, object], room: int) -> Cursor:
        compiled = _compile(arguments, self._vocabulary, self._limits)
        try:
            return Cursor.start(compiled, room - 1)  # EOS takes the last place.
        except BudgetError:
            return Cursor.start(compiled, None)

    def _catch_up(self, slots: list[int]) -> None:
        """Read the tokens that vLLM has committed since the last step, in one copy from the device."""
        history, totals = self._slots.all_token_ids.gpu, self._slots.total_len.gpu.tolist()
        starts = self._slots.prompt_len.np.tolist()
        unread = [history[slot, starts[slot] + self._outputs[slot].length : totals[slot]] for slot in slots]
        tokens = iter(torch.cat(unread).tolist())
        for slot, part in zip(slots, unread, strict=True):
            self._outputs[slot].extend(islice(tokens, len(part)))


def _own_arguments(sampling_params: Any) -> dict[str, object]:
    """Unknown keys with our prefix are included, so that a misspelt one is refused and not ignored."""
    arguments = sampling_params.extra_args or {}
    return {key: value for key, value in arguments.items() if str(key).lower().startswith(_PREFIX)}


def _compile(arguments: Mapping[str, object], vocabulary: Vocabulary, limits: Limits) -> CompiledConstraint:
    keys = [key for key in arguments if key != _AFTER]
    if len(keys) != 1 or keys[0] not in _FORM_KEYS:
        remedy = f"Send exactly one of {', '.join(_FORM_KEYS)}"
        raise InvalidError("extra_args", f"{list(arguments)!r:.200} does not name one constraint", remedy)
    constraint = read_constraint(keys[0].removeprefix(_PREFIX), arguments[keys[0]], vocabulary.control, limits)
    if _AFTER in arguments:
        if not isinstance(marker := arguments[_AFTER], str) or not 0 < len(marker) <= _LONGEST_MARKER:
            remedy = f"Send the string that ends the reasoning, of 1 to {_LONGEST_MARKER} characters"
            raise InvalidError(_AFTER, f"{marker!r:.60} is not a marker", remedy)
        constraint = after_reasoning(marker) + Regex(r"\n{0,2}") + constraint
    return compile_and_keep(constraint, vocabulary, limits)


@cache
def _any_bytes() -> Vocabulary:
    """Admission is not told the tokenizer, so it checks a constraint against one that can spell everything."""
    return byte_vocabulary()
