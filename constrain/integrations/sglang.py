"""The grammar backend that SGLang uses with `--grammar-backend constrain`.

Invariant: `accept_token` judges every token by itself, whatever the mask was, and its `ValueError` aborts one request.
Nothing else raises during decoding, as that would stop the scheduler.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from sglang.srt.constrained.base_grammar_backend import (
    BaseGrammarBackend,
    BaseGrammarObject,
    GrammarStats,
    InvalidGrammarObject,
    register_grammar_backend,
)
from sglang.srt.constrained.torch_ops.token_filter_torch_ops import set_token_filter_torch
from sglang.srt.runtime_context import get_serving
from sglang.srt.server_args import add_grammar_backend_choices
from sglang.srt.utils.device import is_pin_memory_available

from constrain.constraints.base import compile_and_keep
from constrain.engine import CompiledConstraint
from constrain.errors import ConstraintError
from constrain.integrations.request_forms import read_constraint
from constrain.integrations.serving import mask_logits, operator_limits, served_vocabulary
from constrain.limits import Limits
from tokenizer_index import Vocabulary

_NAME = "constrain"
_BYTES_AN_ENTRY = 200


def register() -> None:
    """SGLang calls this entry point in every process, whichever backend is selected."""
    register_grammar_backend(_NAME, _create_backend)
    add_grammar_backend_choices([_NAME])


def _create_backend(server_args: Any, tokenizer: Any, vocab_size: int, eos_ids: Iterable[int] | None) -> Any:
    from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend
    from sglang.srt.parser.reasoning_parser import ReasoningParser

    ends = [*(eos_ids or ()), *(getattr(tokenizer, "additional_stop_token_ids", None) or ())]
    backend = _Backend(served_vocabulary(tokenizer, vocab_size, ends), operator_limits())

    # SGLang lets reasoning come first only for the backends that it ships.
    serving = get_serving()
    if not serving.reasoning_parser:
        return backend
    parser = ReasoningParser(model_type=serving.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer)
    if not parser.detector.get_think_end_token_ids(tokenizer):
        return backend
    return ReasonerGrammarBackend(backend, parser, tokenizer, enable_strict_thinking=serving.enable_strict_thinking)


class _Masks:
    """SGLang asks a grammar for these, or the backend where a request only has its reasoning limited."""

    @staticmethod
    def allocate_vocab_mask(vocab_size: int, batch_size: int, device: object) -> torch.Tensor:
        shape = batch_size, (vocab_size + 31) // 32
        return torch.full(shape, -1, dtype=torch.int32, device="cpu", pin_memory=is_pin_memory_available())

    @staticmethod
    def move_vocab_mask(vocab_mask: torch.Tensor, device: str | torch.device) -> torch.Tensor:
        return vocab_mask.to(device, non_blocking=True)

    @staticmethod
    def apply_vocab_mask(logits: torch.Tensor, vocab_mask: torch.Tensor) -> None:
        mask_logits(logits, vocab_mask)


class _Backend(_Masks, BaseGrammarBackend):
    is_support_token_filter = True
    set_token_filter = staticmethod(set_token_filter_torch)

    def __init__(self, vocabulary: Vocabulary, limits: Limits) -> None:
        super().__init__()
        self._vocabulary, self._limits = vocabulary, limits

    def dispatch_json(self, key_string: str) -> Any:
        return self._grammar("json", "{}" if key_string == "$$ANY$$" else key_string)

    def dispatch_regex(self, key_string: str) -> Any:
        return self._grammar("regex", key_string)

    def dispatch_ebnf(self, key_string: str) -> Any:
        return self._grammar("grammar", key_string)

    def dispatch_structural_tag(self, key_string: str) -> Any:
        return self._grammar("structural_tag", key_string)

    def _grammar(self, form: str, text: str) -> Any:
        try:
            constraint = read_constraint(form, text, self._vocabulary.control, self._limits)
            compiled = compile_and_keep(constraint, self._vocabulary, self._limits)
            # Here, an error refuses the request before the model runs, and the work is off the scheduler's thread.
            compiled.matcher().fill_bitmask(torch.empty(self._vocabulary.bitmask_words, dtype=torch.int32).numpy())
        except ConstraintError as error:
            return InvalidGrammarObject(str(error))
        return _Grammar(compiled, self._limits, GrammarStats(dispatch_type=form))


class _Grammar(_Masks, BaseGrammarObject):
    def __init__(self, compiled: CompiledConstraint, limits: Limits, stats: Any) -> None:
        super().__init__()
        self._compiled, self._limits, self.grammar_stats = compiled, limits, stats
        self._matcher = compiled.matcher()
        self._mask_failure: str | None = None

    def copy(self) -> _Grammar:
        """A grammar at the start, for another request."""
        stats = GrammarStats(dispatch_type=self.grammar_stats.dispatch_type, is_cache_hit=True)
        return _Grammar(self._compiled, self._limits, stats)

    def memory_size_bytes(self) -> int:
        """The most that it grows to: SGLang asks only once, before the masks are worked out."""
        return self._limits.cache_entries * _BYTES_AN_ENTRY

    def fill_vocab_mask(self, vocab_mask: torch.Tensor, idx: int) -> None:
        try:
            self._matcher.fill_bitmask(vocab_mask[idx].numpy())
        except Exception as error:
            # The sampler needs something to pick, and whatever it picks will abort the request.
            vocab_mask[idx] = -1
            self._mask_failure = str(error)

    def accept_token(self, token: int) -> None:
        if self._mask_failure is not None:
            raise ValueError(self._mask_failure)
        try:
            # Tokens after the end are not output, but `rollback` counts them.
            is_allowed = self._matcher.advance(self._compiled.vocabulary.eos_ids[0] if self.is_terminated() else token)
        except Exception as error:
            raise ValueError(str(error)) from error
        if not is_allowed:
            raise ValueError(f"token {token}: the constraint does not allow it here.")
        self.current_token = token

    def try_accept_tokens(self, tokens: list[int]) -> bool:
        if self.is_terminated():
            return False
        before = self.current_token
        for taken, token in enumerate(tokens):
            try:
                self.accept_token(token)
            except ValueError:
                self.rollback(taken)
                self.current_token = before
                return False
        return True

    def rollback(self, k: int) -> None:
        if k:
            self._matcher.rollback(k)
            self._mask_failure = None

    def is_terminated(self) -> bool:
        return self._matcher.is_finished()
