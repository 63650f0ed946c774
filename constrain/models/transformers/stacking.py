"""Join the caches of several rows into one for a shared pass, and take them apart again."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import pad
from transformers import DynamicCache

_KNOWN_LAYERS = "DynamicLayer", "LinearAttentionLayer", "LinearAttentionAndFullAttentionLayer"
_BY_POSITION, _BY_ROW = ("keys", "values"), ("conv_states", "recurrent_states")


def can_stack(cache: Any) -> bool:
    return type(cache) is DynamicCache and all(type(layer).__name__ in _KNOWN_LAYERS for layer in cache.layers)


def stacked(caches: Sequence[Any], length: int) -> Any:
    """The first cache, with the rows of all. Keys and values are padded at their start, to `length`."""
    for layers in zip(*(cache.layers for cache in caches), strict=True):
        for name in _BY_POSITION:
            if getattr(layers[0], name, None) is not None:
                rows = [getattr(layer, name) for layer in layers]
                setattr(layers[0], name, torch.cat([pad(row, (0, 0, length - row.shape[2], 0)) for row in rows]))
        for name in _BY_ROW:
            for index, state in getattr(layers[0], name, {}).items():
                if state is not None:
                    getattr(layers[0], name)[index] = torch.cat([getattr(layer, name)[index] for layer in layers])
        if hasattr(layers[0], "cumulative_length_linear"):
            layers[0].cumulative_length_linear.fill_(length)
    return caches[0]


def row_of(cache: Any, row: int, length: int) -> Any:
    """A cache of one row, which has read `length` tokens."""
    own = copy.copy(cache)
    own.layers = list(map(copy.copy, cache.layers))
    for layer in own.layers:
        for name in _BY_POSITION:
            if (states := getattr(layer, name, None)) is not None:
                setattr(layer, name, states[row : row + 1, :, -length:])
        for name in filter(vars(layer).__contains__, _BY_ROW):
            states = getattr(layer, name).items()
            setattr(
                layer, name, {index: None if each is None else each[row : row + 1].clone() for index, each in states}
            )
        if hasattr(layer, "cumulative_length_linear"):
            layer.cumulative_length_linear = torch.full_like(layer.cumulative_length_linear, length)
    return own
