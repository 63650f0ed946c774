"""A key-value cache whose slots are written in any order, with a lane of slots for each row of a batch.

Invariant: a slot holds zeros, or what its lane's present occupant wrote. A mask hides a slot by adding to its
score, which would not hide a NaN that another row left there.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from transformers.cache_utils import Cache, DynamicLayer


class Placement(NamedTuple):
    """Where one forward pass keeps its tokens, and how many slots of each lane it sees."""

    lanes: slice | torch.Tensor
    width: int
    start: int = 0
    """The tokens take the slots from here to `width`, unless they are `scattered`."""

    scattered: tuple[torch.Tensor, torch.Tensor] | None = None
    """The lane and the slot of each token. Padding goes to slot `width`, which is out of sight."""


class _Layer(DynamicLayer):
    """Holds keys and values as [lane, head, slot, feature], with room to spare, so that a step copies nothing."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.stores: list[torch.Tensor] = []
        self.placement = Placement(slice(0), 0)
        self._lanes = 1

    def get_seq_length(self) -> int:
        return self.placement.start

    def update(self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        lanes, width, start, scattered = self.placement
        if not self.stores or self.stores[0].shape[2] <= width:
            self._grow((key_states, value_states), width + max(width // 4, 64))
        for store, states in zip(self.stores, (key_states, value_states), strict=True):
            if scattered is None:
                store[lanes, :, start:width] = states
            else:
                store[scattered[0].to(store.device), :, scattered[1].to(store.device)] = states.transpose(1, 2)
        if isinstance(lanes, torch.Tensor):
            lanes = lanes.to(key_states.device)
        return self.stores[0][lanes, :, :width], self.stores[1][lanes, :, :width]

    def open_lanes(self, lanes: int) -> None:
        if lanes > self._lanes:
            self._lanes = lanes
            if self.stores:
                self._grow(tuple(self.stores), self.stores[0].shape[2])

    def _grow(self, examples: tuple[torch.Tensor, ...], slots: int) -> None:
        larger = [like.new_zeros(self._lanes, like.shape[1], slots, like.shape[3]) for like in examples]
        for new, old in zip(larger, self.stores, strict=False):
            new[: len(old), :, : old.shape[2]] = old
        self.stores = larger


class SlotCache:
    def __init__(self, layers: int, lanes: int) -> None:
        self._layers, self._most_lanes = [_Layer() for _ in range(layers)], lanes
        self._cache = Cache(layers=list(self._layers))

    def placed(self, placement: Placement) -> Cache:
        """The cache to hand to the network for its next pass."""
        for layer in self._layers:
            layer.placement = placement
        return self._cache

    def move(self, lane: int, sources: list[int], first_target: int) -> None:
        index = torch.tensor(sources)
        for store in self._stores():
            index = index.to(store.device)
            store[lane, :, first_target : first_target + len(sources)] = store[lane].index_select(1, index)

    def reset(self, lane: int, donor: int, shared: int) -> None:
        """Empty a lane, but for the first `shared` slots, which it takes from the lane `donor`."""
        for layer in self._layers:  # A server with one request should not hold memory for all of its places.
            layer.open_lanes(min(self._most_lanes, 1 << lane.bit_length()))
        for store in self._stores():
            if donor != lane:
                store[lane, :, :shared] = store[donor, :, :shared]
            store[lane, :, shared:] = 0

    def copied(self, lane: int, length: int) -> list[list[torch.Tensor]]:
        """The first slots of a lane, for each layer."""
        return [[store[lane : lane + 1, :, :length].clone() for store in layer.stores] for layer in self._layers]

    def restore(self, lane: int, states: list[list[torch.Tensor]], length: int) -> None:
        for layer, own in zip(self._layers, states, strict=True):
            if own:  # A layer that uses another's keys has none.
                layer.placement = Placement(slice(lane, lane + 1), length)
                layer.update(own[0][:, :, :length], own[1][:, :, :length])

    def clear(self) -> None:
        """Empty every lane, and give the memory back."""
        for layer in self._layers:
            layer.stores = []

    def _stores(self) -> Iterator[torch.Tensor]:
        return (store for layer in self._layers for store in layer.stores)
