"""Score the token trees of one prompt, or of many, in one forward pass of a causal network.

Each prompt has a lane of the cache: the prompt, then the nodes of its `TokenTree`. A token attends to the prompt
and its ancestors, and its position is its depth. A lone straight chain needs none of that, and is given no mask.

Invariant: a lane's slots hold its prompt up to `read`, and, once that is whole, exactly its tree.
A pass that fails leaves its lanes empty.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from constrain.models.chains import LONGEST_KEPT
from constrain.models.prompts import Illustrated, shared_length
from constrain.models.protocol import Batch, Logits, Output, ScoringSession, Session, as_array
from constrain.models.transformers import images
from constrain.models.transformers.architectures import TreeReading
from constrain.models.transformers.networks import evaluating, fingerprint, input_device
from constrain.models.transformers.slots import Placement, SlotCache
from constrain.models.transformers.token_tree import TokenTree

# A mask grows with the square of a prompt, so a longer one is read first, without.
_LONGEST_MASKED_PROMPT = 2048
# A pass costs about as much as this many more tokens in another, so more padding than that earns a pass of its own.
_TOKENS_WORTH_A_PASS = {"cpu": 32}
_TOKENS_WORTH_A_PASS_ELSEWHERE = 1024
_MOST_TOKENS_IN_A_SHARED_PASS = 8192


class KeptPrompt:
    """The keys and values of the last prompt that a network read. The next may begin in the same way."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.states: list[list[torch.Tensor]] = []
        self.fingerprint: Hashable = None


class _Lane(ScoringSession):
    def __init__(self, batch: "TreeBatch", number: int, prompt_ids: Sequence[int]) -> None:
        self.batch, self.number, self.prompt_ids = batch, number, list(prompt_ids)
        self.root = len(prompt_ids) - 1  # The slot of node 0.
        self.pictures = prompt_ids if isinstance(prompt_ids, Illustrated) else None
        self.shift = 0  # What images have added to the positions.
        self.forget()

    @property
    def shareable(self) -> list[int]:
        """The tokens of an image do not tell it from another."""
        return [] if self.pictures else self.prompt_ids

    def forget(self) -> None:
        self.tree, self.read, self.is_new = TokenTree(self.prompt_ids[-1]), 0, True

    def score(self, outputs: Sequence[Output]) -> Logits:
        return self.batch.score([(self, outputs)])[0]


class _Reading(NamedTuple):
    """One lane's share of a pass: the rest of its prompt, then some nodes."""

    lane: _Lane
    nodes: list[int]
    asked: list[int]

    @property
    def length(self) -> int:
        return self.lane.root - self.lane.read + len(self.nodes)

    @property
    def width(self) -> int:
        return self.lane.root + len(self.lane.tree.nodes)

    @property
    def is_plain(self) -> bool:
        """Whether the network's own causal mask and positions are the right ones."""
        tree = self.lane.tree
        return not self.lane.shift and tree.is_straight and self.nodes[0] + len(self.nodes) == len(tree.nodes)

    def tokens(self) -> list[int]:
        lane = self.lane
        return lane.prompt_ids[lane.read : lane.root] + [lane.tree.nodes[node].token for node in self.nodes]

    def columns(self, length: int) -> list[int]:
        """Where the asked nodes are among `length` tokens, of which the first are padding."""
        column = {node: index for index, node in enumerate(self.nodes, length - len(self.nodes))}
        return [column[node] for node in self.asked]


class TreeBatch(Batch):
    def __init__(
        self,
        network: Any,
        reading: TreeReading,
        size: int,
        *,
        empty_prompt: Sequence[int],
        kept: KeptPrompt | None = None,
    ) -> None:
        self._kept = kept or KeptPrompt()
        self._fingerprint: Hashable = None
        self._network, self._how, self._empty_prompt = network, reading, empty_prompt
        self._device, self._dtype = input_device(network), network.dtype
        self._tokens_worth_a_pass = _TOKENS_WORTH_A_PASS.get(self._device.type, _TOKENS_WORTH_A_PASS_ELSEWHERE)
        self._slots = SlotCache(reading.layers, size)
        self._size, self._free = size, set(range(size))
        self._held: dict[int, list[int]] = {}  # The prompt that each lane's slots begin with, even once it is free.

    def start(self, prompt_ids: Sequence[int]) -> Session:
        number = min(self._free)
        self._free.remove(number)
        return _Lane(self, number, prompt_ids or self._empty_prompt)

    def release(self, session: Session) -> None:
        assert isinstance(session, _Lane)
        self._free.add(session.number)

    def score(self, questions: Sequence[tuple[Session, Sequence[Output]]]) -> list[Logits]:
        asked = {session: outputs for session, outputs in questions if isinstance(session, _Lane)}
        answers: dict[_Lane, Logits] = {}
        new = [lane for lane in asked if lane.is_new]
        try:
            with evaluating(self._network):
                for wave in self._waves(list(asked)):
                    for group in self._groups([self._plan(lane, asked[lane]) for lane in wave]):
                        answers.update(zip((reading.lane for reading in group), self._read(group), strict=True))
                if opened := [lane for lane in new if lane.shareable]:
                    self._keep(opened[-1])
        except BaseException:
            for lane in asked:
                lane.forget()
                self._held.pop(lane.number, None)
            if len(asked) + len(self._free) == self._size:  # Memory may have run out, and no lane needs any now.
                self._slots.clear()
                self._held.clear()
            raise
        return [answers[lane] for lane in asked]

    def _waves(self, lanes: list[_Lane]) -> list[list[_Lane]]:
        """New prompts wait for the first of them, if they can then copy enough from it."""
        new = [lane for lane in lanes if lane.is_new]
        others = new[1:]
        gains = (shared_length(new[0].shareable, lane.shareable) - self._donor(lane)[1] for lane in others)
        if sum(max(gain, 0) for gain in gains) > self._tokens_worth_a_pass:
            return [[lane for lane in lanes if lane not in others], others]
        return [lanes]

    def _plan(self, lane: _Lane, outputs: Sequence[Output]) -> _Reading:
        is_new, lane.is_new = lane.is_new, False
        if is_new:
            donor, lane.read = self._donor(lane)
            self._slots.reset(lane.number, donor, lane.read)
            if (length := self._kept_length(lane)) > lane.read:
                self._slots.restore(lane.number, self._kept.states, length)
                lane.read = length
            self._held[lane.number] = lane.prompt_ids[: lane.read]
        growth = lane.tree.grow(outputs)
        if growth.moved:
            self._slots.move(lane.number, [lane.root + node for node in growth.moved], lane.root + growth.first_moved)
        reading = _Reading(lane, sorted({0, *growth.unread}) if is_new else growth.unread, growth.asked)
        if (is_new and lane.pictures) or (lane.root - lane.read > _LONGEST_MASKED_PROMPT and not reading.is_plain):
            placement = Placement(slice(lane.number, lane.number + 1), lane.root, lane.read)
            inputs = images.inputs_for(self._network, lane.pictures, lane.root) if lane.pictures else {}
            inputs = inputs or self._straight_positions(placement, 1)
            self._forward(
                placement, input_ids=self._tensor([lane.prompt_ids[lane.read : -1]]), logits_to_keep=1, **inputs
            )
            lane.read, lane.model_calls = lane.root, lane.model_calls + 1
            lane.shift = images.shift_of_positions(self._network) if lane.pictures else 0
        return reading

    def _kept_length(self, lane: _Lane) -> int:
        if self._fingerprint is None:
            self._fingerprint = fingerprint(self._network)
        is_current = self._kept.fingerprint == self._fingerprint
        return shared_length(self._kept.tokens, lane.shareable[:-1]) if is_current else 0

    def _keep(self, lane: _Lane) -> None:
        kept, length = self._kept, min(lane.root, LONGEST_KEPT)
        kept.tokens, kept.states = [], []  # In this order, an interruption leaves nothing half kept.
        kept.states, kept.fingerprint = self._slots.copied(lane.number, length), self._fingerprint
        kept.tokens = lane.prompt_ids[:length]

    def _straight_positions(self, placement: Placement, rows: int) -> dict[str, Any]:
        positions = [list(range(placement.start, placement.width))] * rows
        return {"position_ids": self._tensor(positions)} if self._how.needs_positions else {}

    def _donor(self, lane: _Lane) -> tuple[int, int]:
        """The lane that holds most of this prompt's start, and how much: rows often share instructions and a schema."""
        lengths = ((number, shared_length(held, lane.shareable[:-1])) for number, held in self._held.items())
        return max(lengths, key=lambda found: (found[1], found[0] == lane.number), default=(lane.number, 0))

    def _groups(self, readings: list[_Reading]) -> Iterator[list[_Reading]]:
        """One group, unless some rows read far more than others, as a new prompt does."""
        waiting = sorted(readings, key=lambda reading: -reading.length)
        while waiting:
            longest = waiting[0].length
            count = min(len(waiting), max(1, _MOST_TOKENS_IN_A_SHARED_PASS // longest))
            savings = [(longest - waiting[cut].length) * (count - cut) for cut in range(count)]
            if max(savings) > self._tokens_worth_a_pass:
                count = savings.index(max(savings))
            yield sorted(waiting[:count], key=lambda reading: reading.lane.number)
            del waiting[:count]

    def _read(self, group: list[_Reading]) -> list[Logits]:
        length, width = max(reading.length for reading in group), max(reading.width for reading in group)
        numbers = [reading.lane.number for reading in group]
        are_adjacent = numbers[-1] - numbers[0] == len(numbers) - 1
        lanes = slice(numbers[0], numbers[-1] + 1) if are_adjacent else self._tensor(numbers)
        if all(reading.is_plain and (reading.length, reading.width) == (length, width) for reading in group):
            placement = Placement(lanes, width, width - length)
            inputs = self._straight_positions(placement, len(group))
        else:
            slots, inputs = self._layout(group, length, width)
            placement = Placement(lanes, width, width - length, (self._tensor(numbers)[:, None], slots))
        tokens = [reading.tokens() for reading in group]
        asked = [reading.columns(length) for reading in group]
        kept = sorted({column for columns in asked for column in columns})
        logits = self._forward(
            placement,
            input_ids=self._tensor([row[:1] * (length - len(row)) + row for row in tokens]),
            logits_to_keep=len(kept) if kept[0] + len(kept) == length else self._tensor(kept),
            **inputs,
        ).flatten(0, 1)
        place = {column: index for index, column in enumerate(kept)}
        rows = [row * len(kept) + place[column] for row, columns in enumerate(asked) for column in columns]
        scores = as_array(logits if rows == list(range(len(logits))) else logits[rows])
        for lane, _, _ in group:
            lane.read, lane.model_calls = lane.root, lane.model_calls + 1
            self._held[lane.number] = lane.shareable
        return np.split(scores, np.cumsum([len(columns) for columns in asked[:-1]], dtype=int))

    def _layout(self, group: list[_Reading], length: int, width: int) -> tuple[torch.Tensor, dict[str, Any]]:
        """The slot of each token, and the positions and masks that tell the network the shape of the trees."""
        slots = np.full((len(group), length), width)
        sight = np.zeros((len(group), length, width), dtype=np.bool_)
        sight[:, :, 0] = True  # Padding too must attend to something.
        depths = np.zeros((len(group), width + 1), dtype=np.int64)  # The position of each slot.
        for row, reading in enumerate(group):
            lane, nodes, _ = reading
            real = slice(length - reading.length, length)
            slots[row, real] = [*range(lane.read, lane.root), *(lane.root + node for node in nodes)]
            sight[row, real, : lane.root] = np.arange(lane.root) <= slots[row, real, None]
            sight[row, length - len(nodes) :, lane.root : reading.width] = lane.tree.sight(nodes)
            depths[row, : lane.root] = np.arange(lane.root)
            depths[row, lane.root : reading.width] = lane.root + np.array(lane.tree.depths)
        positions = np.take_along_axis(depths, slots, axis=1)
        masks = {
            name: self._mask(
                sight if window is None else sight & (depths[:, None, :-1] > positions[..., None] - window)
            )
            for name, window in self._how.windows.items()
        }
        mask = masks if len(masks) > 1 else next(iter(masks.values()))
        positions += np.array([[reading.lane.shift] for reading in group])
        return self._tensor(slots), {"position_ids": self._tensor(positions), "attention_mask": mask}

    def _mask(self, sight: NDArray[np.bool_]) -> torch.Tensor:
        seen = self._tensor(sight[:, None])
        return torch.full_like(seen, torch.finfo(self._dtype).min, dtype=self._dtype).masked_fill_(seen, 0)

    def _forward(self, placement: Placement, **inputs: Any) -> torch.Tensor:
        inputs[self._how.cache_name] = self._slots.placed(placement)
        logits: torch.Tensor = self._network(**inputs, use_cache=True, return_dict=True).logits
        return logits

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, device=self._device)
