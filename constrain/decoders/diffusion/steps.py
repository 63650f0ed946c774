"""One denoising step: choose tokens for masked slots from one call's logits, and reveal some of them.

With a token graph, the step finds one whole valid canvas and reveals a part of it. Without one, it proposes tokens
singly, as each of two tokens can be possible while both together are not.

Invariant: a step reveals at least one slot.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from constrain.decoders.diffusion.painting import Painting
from constrain.decoders.scores import log_total
from constrain.infilling.canvas import MASK
from constrain.infilling.lattice import Lattice, Weights, draw
from constrain.infilling.token_graph import TokenGraph
from constrain.models.protocol import Logits
from tokenizer_index import Vocabulary

NAMED_ORDERS = "confidence", "entropy", "random"
Remasking = Literal["confidence", "entropy", "random"] | Callable[[Weights, NDArray[np.intp]], ArrayLike]

_FLOOR = -1e4  # For a token that the model rules out. It is taken only where nothing else is valid.
_REFUSALS = 12  # In one step. After them, slots are revealed from the left, where the mask is known.
_TRIES_FROM_LEFT = 4


class RevealRule(NamedTuple):
    """A step reveals `wanted` slots of `block`, in the order of `remasking`, and any that reach `threshold`."""

    block: range
    wanted: int
    threshold: float
    """As a logarithm."""
    remasking: Remasking
    temperature: float


def log_probabilities(logits: Logits, slots: list[int], vocabulary: Vocabulary) -> Weights:
    """A finite score for each slot and token. The first EOS has the probability of them all."""
    size, eos_ids = len(vocabulary), list(vocabulary.eos_ids)
    table = np.full((len(slots), size), _FLOOR, logits.dtype)
    for scores, row, slot in zip(logits, table, slots, strict=True):
        np.maximum(scores[:size] - log_total(scores, slot), _FLOOR, out=row[: len(scores)])
    ends = np.logaddexp.reduce(table[:, eos_ids], axis=1)
    table[:, eos_ids] = _FLOOR
    table[:, eos_ids[0]] = ends
    return table


def step(painting: Painting, table: Weights, rule: RevealRule, rng: np.random.Generator) -> dict[int, float]:
    """`table` has a row for each masked slot. Returns the logarithm of the confidence in each slot that it chose."""
    weights = table / table.dtype.type(rule.temperature) if rule.temperature not in (0, 1) else table
    if (graph := painting.witnesses.graph) is not None:
        return _exact_step(painting, graph, weights, rule, rng)
    return _additive_step(painting, table, weights, rule, rng)


def _exact_step(
    painting: Painting, graph: TokenGraph, weights: Weights, rule: RevealRule, rng: np.random.Generator
) -> dict[int, float]:
    masked = painting.canvas.masked
    lattice = Lattice(graph, painting.dfa.alphabet, painting.canvas, weights)
    filling = lattice.sample(rng) if rule.temperature else lattice.best()
    assert filling is not None, "the witness is a filling"
    confidence = lattice.log_marginals_of(filling)
    ranks = -confidence if rule.remasking == "confidence" else _ranks(rule, lattice.log_marginals, masked, rng)
    order = [row for row in np.argsort(ranks, kind="stable").tolist() if masked[row] in rule.block]
    later = [row for row in order[rule.wanted :] if confidence[row] >= rule.threshold or ranks[row] == -np.inf]
    chosen = order[: rule.wanted] + later
    painting.witness = filling
    for at in (masked[row] for row in chosen):
        painting.canvas = painting.canvas.with_token(at, filling[at])
    return {masked[row]: float(confidence[row]) for row in chosen}


def _additive_step(
    painting: Painting, table: Weights, weights: Weights, rule: RevealRule, rng: np.random.Generator
) -> dict[int, float]:
    rows = {at: row for row, at in enumerate(painting.canvas.masked) if at in rule.block}
    ranks = None if rule.remasking == "confidence" else _ranks(rule, lambda: table, painting.canvas.masked, rng)
    refused: dict[int, list[int]] = {at: [] for at in rows}
    chosen: dict[int, float] = {}

    def pick(scores: Weights) -> int:
        return draw(scores, rng) if rule.temperature else int(scores.argmax())

    def candidates(at: int) -> Weights:
        scores: Weights = weights[rows[at]].copy()
        scores[refused[at]] = -np.inf
        return scores

    def proposal(at: int) -> tuple[float, int, int]:
        token = pick(candidates(at))
        return float(-table[rows[at], token] if ranks is None else ranks[rows[at]]), at, token

    queue, refusals = sorted(map(proposal, rows)), 0
    while queue and refusals < _REFUSALS:
        rank, at, token = heapq.heappop(queue)
        confidence = float(table[rows[at], token])
        is_due = len(chosen) < rule.wanted or confidence >= rule.threshold or rank == -np.inf
        if painting.canvas.slots[at] != MASK or not is_due:
            continue
        if painting.propose(at, token):
            chosen[at] = confidence
            continue
        refusals += 1
        refused[at].append(token)
        if len(refused[at]) < table.shape[1]:
            heapq.heappush(queue, proposal(at))
    while len(chosen) < rule.wanted and (left := painting.canvas.masked[:1]) and (at := left[0]) in rows:
        painting.extend(candidates(at), pick, _TRIES_FROM_LEFT)
        token = painting.canvas.slots[at]
        chosen[at] = float(table[rows[at], token if token >= 0 else painting.eos])
    return chosen


def _ranks(rule: RevealRule, table: Callable[[], Weights], slots: list[int], rng: np.random.Generator) -> Weights:
    """The lowest is revealed first."""
    if not callable(rule.remasking):
        if rule.remasking == "random":
            return rng.random(len(slots))
        return np.array([-(np.exp(row) * np.maximum(row, _FLOOR)).sum() for row in table()])
    priorities = np.asarray(rule.remasking(table().copy(), np.array(slots)), dtype=np.float64)
    if priorities.shape != (len(slots),) or np.isnan(priorities).any():
        raise ValueError(
            f"remasking: it returned shape {priorities.shape}, or a NaN. Return {len(slots)} numbers, one a slot."
        )
    return -priorities
