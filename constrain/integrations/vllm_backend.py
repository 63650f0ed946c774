"""What the plugin puts in the place of vLLM's backends: admission of a request, and its grammar.

Invariant: a grammar never raises, which would stop the engine. It refuses a token, and vLLM fails that request.
"""

from __future__ import annotations

import json
import logging
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
from vllm.exceptions import VLLMValidationError
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar
from vllm.v1.structured_output.request import get_structured_output_key

from constrain.constraints.base import compile_and_keep
from constrain.engine import CompiledConstraint, Cursor
from constrain.errors import BudgetError, ConstraintError, InvalidError, UnsupportedError
from constrain.integrations.guarded_output import clear_tokens, fill_or_force
from constrain.integrations.request_forms import read_constraint
from constrain.integrations.serving import operator_limits, served_vocabulary
from tokenizer_index import Vocabulary

_log = logging.getLogger("constrain")
_vocabularies: dict[int, tuple[Any, Vocabulary]] = {}


def admit(params: Any, model_config: Any, structured_outputs_config: Any, tokenizer: Any) -> None:
    """In the place of `SamplingParams._validate_structured_outputs`."""
    if structured_outputs_config is None or (asked := params.structured_outputs) is None:
        return
    try:
        if tokenizer is None or model_config.is_diffusion:
            problem = "they need a tokenizer, and a model that writes from left to right"
            raise UnsupportedError("structured_outputs", problem, "Leave them out")
        if asked.json_object is False:
            raise InvalidError("json_object", "it is false, which names no constraint", "Leave structured_outputs out")
        for name in "stop", "ignore_eos":
            if getattr(params, name):
                raise UnsupportedError(name, "the output would not end where the constraint does", "Leave it out")
        if asked.whitespace_pattern is not None:
            raise UnsupportedError("whitespace_pattern", "JSON is spaced as json.dumps does", "Leave it out")
        compiled = _compiled(asked, model_config, tokenizer)
        compiled.matcher().fill_bitmask(np.empty(compiled.vocabulary.bitmask_words, np.int32))
    except ConstraintError as error:
        raise VLLMValidationError(str(error)) from None
    asked._backend = "constrain"


def start_grammar(manager: Any, request: Any) -> None:
    """In the place of `StructuredOutputManager.grammar_init`."""
    if request.structured_output_request is None:
        return
    if getattr(manager, "backend", False) is None:  # Up to 0.35, the backend makes the bitmask.
        manager.backend = _Backend(manager.vllm_config.model_config.get_vocab_size())
    grammar: Future[_Grammar] = manager.executor.submit(_Grammar, manager, request)
    if not manager._use_async_grammar_compilation:  # Every rank has to find it ready in the same step.
        grammar.exception()
    request.structured_output_request.grammar = grammar


def _compiled(asked: Any, model: Any, tokenizer: Any) -> CompiledConstraint:
    if id(tokenizer) not in _vocabularies:
        ends = model.try_get_generation_config().get("eos_token_id")
        vocabulary = served_vocabulary(tokenizer, model.get_vocab_size(), ends if type(ends) is list else [ends])
        _vocabularies.setdefault(id(tokenizer), (tokenizer, vocabulary))
    vocabulary = _vocabularies[id(tokenizer)][1]
    limits = operator_limits()
    (kind, text) = get_structured_output_key(asked)
    form, value = ("json", {"type": "object"}) if kind.name == "JSON_OBJECT" else (kind.name.lower(), text)
    constraint = read_constraint(form, json.loads(text) if form == "choice" else value, vocabulary.control, limits)
    return compile_and_keep(constraint, vocabulary, limits)


class _Backend:
    def __init__(self, width: int) -> None:
        self._width = width

    def allocate_token_bitmask(self, rows: int) -> torch.Tensor:
        return torch.full((rows, (self._width + 31) // 32), -1, dtype=torch.int32)

    def destroy(self) -> None:
        """It holds nothing."""


class _Grammar(StructuredOutputGrammar):
    def __init__(self, manager: Any, request: Any) -> None:
        config, params = manager.vllm_config, request.sampling_params
        self._compiled = _compiled(params.structured_outputs, config.model_config, manager.tokenizer)
        self._written, self._false_ends = request.output_token_ids, set(params.all_stop_token_ids)
        self._false_ends -= set(self._compiled.vocabulary.eos_ids)
        # EOS takes the last place. Reasoning may end among drafts, which are not in the output yet.
        self._room = min(params.max_tokens, config.model_config.max_model_len - request.num_prompt_tokens) - 1
        self._room -= config.num_speculative_tokens if manager.reasoner_cls else 0
        self._has_failed = False
        self.reset()

    def reset(self) -> None:
        """The constraint begins after any reasoning, and has the tokens that are left then."""
        try:
            self._cursors = [Cursor.start(self._compiled, max(0, self._room - len(self._written)))]
        except BudgetError:
            self._cursors = [Cursor.start(self._compiled, None)]

    def fill_bitmask(self, bitmask: torch.Tensor, batch_index: int) -> None:
        row, words = bitmask[batch_index].numpy(), self._compiled.vocabulary.bitmask_words
        try:
            if len(self._cursors) == 1:
                self.reset()
            row[words:] = 0
            fill_or_force(self._cursors[-1], row[:words])
            clear_tokens(self._false_ends, row[:words])
            if not row.any():
                raise UnsupportedError("stop_token_ids", "the constraint needs one of them here", "Leave it out")
        except Exception as error:
            self._fail(error)
            row[:] = -1  # The sampler needs something to pick.

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        cursors = self._following(tokens)
        if is_accepted := len(cursors) == len(tokens) or (cursors or self._cursors)[-1].is_finished:
            self._cursors += cursors
        return is_accepted

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return tokens[: len(self._following(tokens))]

    def rollback(self, num_tokens: int) -> None:
        del self._cursors[len(self._cursors) - num_tokens :]

    def is_terminated(self) -> bool:
        return self._cursors[-1].is_finished

    def _following(self, tokens: list[int]) -> list[Cursor]:
        """The cursor after each token, as far as they are allowed."""
        cursors = self._cursors[-1:]
        try:
            for token in tokens:
                if self._has_failed or cursors[-1].is_finished or token in self._false_ends:
                    break
                if not 0 <= token < len(self._compiled.vocabulary) or (after := cursors[-1].after(token)) is None:
                    break
                cursors.append(after)
        except Exception as error:
            self._fail(error)
        return cursors[1:]

    def _fail(self, error: Exception) -> None:
        if not self._has_failed:
            _log.warning("A request cannot be completed. %s", error)
        self._has_failed = True
