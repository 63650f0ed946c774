"""Read chains of tokens with a transformers network, from copies of its own cache.

Invariant: a cache that has been handed out is never written to again. Keys and values are shared between copies, since
a layer replaces them as it grows.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from constrain.models.chains import ChainReader, Checkpoint, Read, Result
from constrain.models.prompts import Illustrated
from constrain.models.protocol import Logits, as_array
from constrain.models.transformers import architectures, images, stacking
from constrain.models.transformers.architectures import CACHE_NAMES, is_causal, rescaling_length
from constrain.models.transformers.networks import evaluating, fingerprint, input_device, without_adapter


class _State(NamedTuple):
    name: str
    """Under which the network takes and returns its cache."""

    cache: Any
    shift: int
    """What images have added to the positions."""


class CacheReader(ChainReader):
    def __init__(self, network: Any) -> None:
        self._network = network
        self._fingerprint: Hashable = None
        inner = without_adapter(network)
        config = network.config.get_text_config(decoder=True)
        self._is_causal, self._rescaling_length = is_causal(config), rescaling_length(config)
        self._has_cache = inner is not None and config.model_type not in architectures.UNCACHED
        forward = (network.get_base_model() if inner is None else inner).forward
        self._can_skip = "logits_to_keep" in inspect.signature(forward).parameters
        self._gives_positions = self._has_cache and architectures.needs_positions(inner)
        self.reads_chains = self._has_cache and architectures.reads_chains(inner)
        self.reads_rows = self.reads_chains and architectures.reads_rows(inner)

    def turn(self) -> AbstractContextManager[object]:
        return evaluating(self._network)

    def has_changed(self) -> bool:
        before, self._fingerprint = self._fingerprint, fingerprint(self._network)
        return before != self._fingerprint

    def joins(self, length: int, longer: int) -> bool:
        limit = self._rescaling_length
        return self._is_causal and (limit is None or (length > limit) == (longer > limit))

    def reach(self, checkpoint: Checkpoint, shared: int, length: int) -> int:
        read = len(checkpoint.tokens)
        if not (self.joins(read, length) or shared == read == length):
            return 0
        if _has_only(checkpoint.state.cache, DynamicLayer):  # It can be cut.
            return shared
        # Some layers ignore their state when they are given several tokens at once.
        takes_several = self.reads_rows or _has_only(checkpoint.state.cache, DynamicLayer, DynamicSlidingWindowLayer)
        return shared if shared == read and (takes_several or length <= read + 1) else 0

    def read(self, reads: Sequence[Read]) -> list[Result]:
        results: dict[int, Result] = {}
        # A row that is padded leaves no state, which only a row with drafts can do without.
        groups: dict[int, list[int]] = {}
        for index, read in enumerate(reads):
            is_shared = self.reads_rows and read.base is not None and stacking.can_stack(read.base.state.cache)
            size = len(read.tokens) - read.start
            groups.setdefault(-1 - index if not is_shared else 0 if read.wanted > 1 else size, []).append(index)
        for call, group in groups.items():
            some = [reads[index] for index in group]
            answers = self._read_rows(some) if len(some) > 1 else [self._read(*some)]
            results.update({index: Result(*answer, call) for index, answer in zip(group, answers, strict=True)})
        return [results[index] for index in range(len(reads))]

    def _read(self, read: Read) -> tuple[Any, Logits]:
        inputs: dict[str, Any] = {}
        state = self._resumed(read) if read.base and read.start >= images.extent(read.prompt) else None
        start, shift = (read.start, state.shift) if state else (0, 0)
        if state:
            inputs[state.name] = state.cache
        elif isinstance(read.prompt, Illustrated):
            inputs = images.inputs_for(self._network, read.prompt, len(read.tokens))
        if self._gives_positions and (state or not inputs):
            inputs["position_ids"] = self._tensor([range(start + shift, len(read.tokens) + shift)])
        result = self._forward(self._tensor([read.tokens[start:]]), read.wanted, **inputs)
        if not state and isinstance(read.prompt, Illustrated):
            shift = images.shift_of_positions(self._network)
        name = next((name for name in CACHE_NAMES if result.get(name) is not None), None)
        after = _State(name, result[name], shift) if name and self._has_cache else None
        return after, as_array(result.logits[0, -read.wanted :])

    def _read_rows(self, reads: Sequence[Read]) -> list[tuple[Any, Logits]]:
        """Each row's past is padded at its start, and its new tokens at their end."""
        states, sizes = [self._resumed(read) for read in reads], [len(read.tokens) - read.start for read in reads]
        past, width, name = max(read.start for read in reads), max(sizes), states[0].name
        tokens = [[*read.tokens[read.start :], *[read.tokens[-1]] * width][:width] for read in reads]
        inputs = {
            name: stacking.stacked([state.cache for state in states], past),
            "attention_mask": self._tensor([[0] * (past - read.start) + [1] * (read.start + width) for read in reads]),
        }
        if self._gives_positions:
            firsts = [read.start + state.shift for read, state in zip(reads, states, strict=True)]
            inputs["position_ids"] = self._tensor([range(first, first + width) for first in firsts])
        wanted = max(width - size + read.wanted for read, size in zip(reads, sizes, strict=True))
        result = self._forward(self._tensor(tokens), wanted, **inputs)
        answers = []
        for row, (read, state, size) in enumerate(zip(reads, states, sizes, strict=True)):
            end = result.logits.shape[1] - (width - size)
            cache = stacking.row_of(result[name], row, len(read.tokens)) if size == width else None
            logits = as_array(result.logits[row, end - read.wanted : end])
            answers.append((None if cache is None else state._replace(cache=cache), logits))
        return answers

    def _resumed(self, read: Read) -> _State:
        assert read.base is not None
        state: _State = read.base.state
        shared = [
            getattr(layer, name)
            for layer in _layers(state.cache)
            if isinstance(layer, DynamicLayer)
            for name in ("keys", "values")
        ]
        cache = copy.deepcopy(state.cache, {id(each): each for each in [*shared, self._network.config]})
        if read.start < len(read.base.tokens):
            cache.crop(read.start - len(read.base.tokens))
        return state._replace(cache=cache)

    def _forward(self, tokens: torch.Tensor, wanted: int, **inputs: Any) -> Any:
        """For the logits of at least the last `wanted` tokens."""
        inputs |= {"logits_to_keep": wanted} if self._can_skip else {}
        return self._network(input_ids=tokens, use_cache=self._has_cache, return_dict=True, **inputs)

    def _tensor(self, rows: Sequence[Sequence[int]]) -> torch.Tensor:
        return torch.tensor([list(row) for row in rows], device=input_device(self._network))


class EncoderDecoderReader(CacheReader):
    """For one prompt, which the encoder reads once."""

    def __init__(self, network: Any, prompt_ids: Sequence[int]) -> None:
        super().__init__(network)
        self._prompt_ids, self._gives_positions = prompt_ids, False
        self._encoded: Any = None

    def _forward(self, tokens: torch.Tensor, wanted: int, **inputs: Any) -> Any:
        if not self._has_cache:
            return self._network(input_ids=self._tensor([self._prompt_ids]), decoder_input_ids=tokens, return_dict=True)
        if self._encoded is None:
            self._encoded = self._network.get_encoder()(input_ids=self._tensor([self._prompt_ids]), return_dict=True)
        inputs |= {"encoder_outputs": self._encoded, "decoder_input_ids": tokens}
        return self._network(use_cache=True, return_dict=True, **inputs)


def _layers(cache: Any) -> list[Any]:
    if hasattr(cache, "self_attention_cache"):
        return [*_layers(cache.self_attention_cache), *_layers(cache.cross_attention_cache)]
    return list(getattr(cache, "layers", ()))


def _has_only(cache: Any, *kinds: type) -> bool:
    """`is_croppable` will not do: sliding windows and recurrent states claim it, yet forget what a cut needs.

    A model's own class of cache may hold more than its layers.
    """
    layers, is_general = _layers(cache), type(cache).__module__ == DynamicLayer.__module__
    return is_general and bool(layers) and all(type(layer) in kinds for layer in layers)
