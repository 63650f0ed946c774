"""Run a network that cannot read trees over one branch at a time, reading only the tokens that its cache lacks.

Invariant: the cache holds exactly the tokens in `_cached`. A cache that cannot be cut back to where
an output branches off is dropped, which costs time and changes no answer.
"""

import inspect
import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from transformers.cache_utils import DynamicLayer

from constrain.models.protocol import Logits, Output, Session, as_array
from constrain.models.transformers.architectures import CACHE_NAMES, is_causal, rescaling_length

_locks: "WeakKeyDictionary[Any, threading.RLock]" = WeakKeyDictionary()


class _CachingSession(Session):
    def __init__(self, network: Any, opening: Sequence[int]) -> None:
        self._network, self._opening = network, opening
        self._cached: list[int] = []
        self._cache: dict[str, Any] = {}  # As keyword arguments: at most one.
        config = network.config.get_text_config(decoder=True)
        self._is_causal, self._rescaling_length = is_causal(config), rescaling_length(config)

    def logits(self, output: Sequence[int]) -> Logits:
        logits: Logits = self._read(output, [len(output)])[0]
        return logits

    def score(self, outputs: Sequence[Output]) -> Logits:
        """One call for each branch. In sorted order, an output's prefixes come before it."""
        chains: list[list[Output]] = []
        for output in sorted(set(outputs)):
            if chains and self._continues(chains[-1][-1], output):
                chains[-1].append(output)
            else:
                chains.append([output])
        rows: dict[Output, Logits] = {}
        for chain in chains:
            rows.update(zip(chain, self._read(chain[-1], [len(output) for output in chain]), strict=True))
        return np.stack([rows[output] for output in outputs])

    def _continues(self, shorter: Output, longer: Output) -> bool:
        opening = len(self._opening)
        return longer[: len(shorter)] == shorter and self._read_alike(opening + len(shorter), opening + len(longer))

    def _read_alike(self, length: int, other_length: int) -> bool:
        """Whether passes over texts of these lengths make the same of the tokens that they share."""
        limit = self._rescaling_length
        return self._is_causal and (limit is None or (length > limit) == (other_length > limit))

    def _read(self, output: Sequence[int], lengths: list[int]) -> Logits:
        """The logits after the prefixes of `output` that have these rising lengths."""
        tokens, wanted = [*self._opening, *output], len(output) - lengths[0] + 1
        with evaluating(self._network):
            kept, cache = self._take_cache(tokens, len(tokens) - wanted)
            self.model_calls += 1
            result = self._forward(self._as_batch(tokens[kept:]), wanted, use_cache=True, return_dict=True, **cache)
        self._cache = {name: value for name, value in result.items() if name in CACHE_NAMES}
        self._cached = tokens if self._cache else []
        return as_array(result.logits[0, [length - len(output) - 1 for length in lengths]])

    @abstractmethod
    def _forward(self, tokens: torch.Tensor, wanted: int, **options: Any) -> Any:
        """Run the network, for the logits of at least the last `wanted` tokens."""

    def _as_batch(self, tokens: Sequence[int]) -> torch.Tensor:
        return torch.tensor([tokens], device=self._network.device)

    def _take_cache(self, tokens: list[int], most: int) -> tuple[int, dict[str, Any]]:
        """Hand over the cache, cut to at `most` a prefix of `tokens`, so that a failed call leaves none behind."""
        cached, cache = self._cached, self._cache
        self._cached, self._cache = [], {}
        if not self._read_alike(len(cached), len(tokens)):
            return 0, {}
        shared = min(shared_length(cached, tokens), most)
        if shared == len(cached) == len(tokens) - 1:
            return shared, cache
        states: Any = next(iter(cache.values()), None)
        if shared and _keeps_every_position(states):
            if shared < len(cached):
                states.crop(shared - len(cached))
            return shared, cache
        return 0, {}


class CausalSession(_CachingSession):
    def __init__(self, network: Any, prompt_ids: Sequence[int]) -> None:
        super().__init__(network, prompt_ids)
        self._can_skip = "logits_to_keep" in inspect.signature(network.forward).parameters

    def _forward(self, tokens: torch.Tensor, wanted: int, **options: Any) -> Any:
        return self._network(input_ids=tokens, **({"logits_to_keep": wanted} if self._can_skip else {}), **options)


class EncoderDecoderSession(_CachingSession):
    def __init__(self, network: Any, opening: Sequence[int], prompt_ids: Sequence[int]) -> None:
        super().__init__(network, opening)
        self._prompt_ids = prompt_ids
        self._encoded: Any = None

    def _forward(self, tokens: torch.Tensor, wanted: int, **options: Any) -> Any:
        if self._encoded is None:
            self._encoded = self._network.get_encoder()(input_ids=self._as_batch(self._prompt_ids), return_dict=True)
        return self._network(encoder_outputs=self._encoded, decoder_input_ids=tokens, **options)


def _keeps_every_position(cache: Any) -> bool:
    """Whether the cache can be cut, and extended by several tokens at once.

    `is_croppable` does not say: sliding windows and recurrent states claim it, yet forget what a cut needs.
    """
    layers = getattr(getattr(cache, "self_attention_cache", cache), "layers", ())
    return bool(layers) and all(type(layer) is DynamicLayer for layer in layers)


def shared_length(tokens: list[int], others: list[int]) -> int:
    """How many tokens two texts have in common at their start."""
    length = min(len(tokens), len(others))
    if tokens[:length] == others[:length]:
        return length
    return next(position for position in range(length) if tokens[position] != others[position])


@contextmanager
def evaluating(network: Any) -> Iterator[None]:
    """Run without gradients or dropout. A network that is being trained is given back as it was.

    Threads take turns: they share that switch, and some networks change themselves in a pass, as LongRoPE does.
    """
    with _locks.setdefault(network, threading.RLock()), torch.inference_mode():
        training = [module for module in network.modules() if module.training] if network.training else []
        try:
            for module in training:
                module.training = False
            yield
        finally:
            for module in training:
                module.training = True
