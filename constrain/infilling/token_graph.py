"""A constraint with few states, as a deterministic automaton over tokens.

Python walks the states byte by byte, and numba lifts that table to tokens. A *class* holds tokens that every state
treats alike, and an edge carries a *group* of classes: all that lead from one state to another. So a dynamic programme
reads the vocabulary once for each position, and then works on classes alone.

Invariant: a sequence of tokens is valid exactly if it leads from state 0 to an accepting state.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from constrain.engine.alphabet import OPEN_CONTROL
from constrain.engine.dfa import TokenDfa
from constrain.engine.protocol import State
from constrain.errors import LimitError
from constrain.guard import guarded
from constrain.infilling.futures import Futures
from constrain.limits import Limits
from tokenizer_index.kernels import DEAD, Ints, Nodes
from tokenizer_index.native import Matrix, Out, kernel

# Shares of the limits. Each denoising step passes over all the edges a few times for each slot.
_SHARE_OF_STATES, _SHARE_FOR_EDGES = 4, 2


class Rows(NamedTuple):
    """Lists of numbers, end to end."""

    starts: Ints
    members: Ints

    def row(self, number: int) -> Ints:
        return self.members[self.starts[number] : self.starts[number + 1]]


def owners(starts: Ints) -> Ints:
    """For each member of some lists that lie end to end, the number of its list."""
    return np.arange(len(starts) - 1, dtype=np.int32).repeat(np.diff(starts))


class GraphEdges(NamedTuple):
    """Those of a state are the range from `starts[state]` to `starts[state + 1]`."""

    starts: Ints
    source: Ints
    group: Ints
    target: Ints


class TokenGraph(NamedTuple):
    edges: GraphEdges
    is_accepting: NDArray[np.bool_]
    groups: Rows
    """The classes of each group."""
    classes: Rows
    """The tokens of each class."""
    class_of: Ints
    table: Ints
    """The state after each state and byte."""

    @property
    def nbytes(self) -> int:
        arrays = *self.edges, self.is_accepting, *self.groups, *self.classes, self.class_of, self.table
        return sum(array.nbytes for array in arrays)

    def after(self, data: bytes) -> Ints:
        """Where some bytes lead from each state. The last entry, which `DEAD` indexes, is `DEAD`."""
        states = np.append(np.arange(len(self.table), dtype=np.int32), np.int32(DEAD))
        for byte in data:
            states = np.where(states == DEAD, states, self.table[states, byte])
        return states


def build_graph(dfa: TokenDfa, futures: Futures, limits: Limits) -> TokenGraph | None:
    """None if it is larger than the limits allow. The states must not need `after_token`."""
    try:
        with dfa.lock:
            walked = guarded(limits, _walk, dfa.start, futures, limits)
    except LimitError:
        return None
    return None if walked is None else _lift(*walked, dfa, limits.search_steps // _SHARE_FOR_EDGES)


def _walk(start: State, futures: Futures, limits: Limits) -> tuple[Ints, NDArray[np.bool_]] | None:
    """The state after each state and byte, and which states accept."""
    states, numbers = [start], {futures.key(start): 0}
    rows, steps = [], 0
    if futures.is_endless(start):
        return None
    for state in states:
        row, alike = [DEAD] * 256, futures.alike_bytes(state)
        for choices in alike:
            if (after := state.step(choices[0])) is not None:
                if (target := numbers.setdefault(futures.key(after), len(states))) == len(states):
                    if futures.is_endless(after):
                        return None
                    states.append(after)
                for byte in choices:
                    row[byte] = target
        rows.append(row)
        steps += len(alike)
        if steps > limits.search_steps or len(states) > limits.automaton_states // _SHARE_OF_STATES:
            return None
    return np.array(rows, np.int32), np.array([state.accepting for state in states])


def _lift(table: Ints, is_accepting: NDArray[np.bool_], dfa: TokenDfa, most_edges: int) -> TokenGraph | None:
    signatures = np.zeros(len(dfa.vocabulary), np.uint64)
    _sign(dfa.trie.nodes, table, np.empty(dfa.trie.height + 1, np.int32), signatures)
    signatures[list(dfa.alphabet.named)] = np.arange(1, len(dfa.alphabet.named) + 1)
    _, examples, class_of = np.unique(signatures, return_index=True, return_inverse=True)
    pieces = [dfa.alphabet.piece(token) or b"" for token in examples.tolist()]
    spellings = _rows([np.frombuffer(piece, np.uint8).astype(np.int32).tobytes() for piece in pieces])

    groups: dict[bytes, int] = {}
    starts, edge_groups, targets = [0], [], []
    for state in range(len(table)):
        classes, arrivals, cuts = _sort_classes(table, spellings, state)
        packed, bounds = classes.tobytes(), (4 * cuts).tolist()
        edge_groups += [groups.setdefault(packed[low:high], len(groups)) for low, high in pairwise(bounds)]
        targets += arrivals.tolist()
        starts.append(len(targets))
        if len(targets) > most_edges:
            return None
    first_edges = np.array(starts, np.int32)
    edges = GraphEdges(first_edges, owners(first_edges), np.array(edge_groups, np.int32), np.array(targets, np.int32))
    by_class = np.argsort(class_of, kind="stable").astype(np.int32)
    tokens = Rows(np.cumsum([0, *np.bincount(class_of)], dtype=np.int32), by_class)
    return TokenGraph(edges, is_accepting, _rows(list(groups)), tokens, class_of.astype(np.int32), table)


def _rows(packed: list[bytes]) -> Rows:
    starts = np.cumsum([0, *[len(row) // 4 for row in packed]], dtype=np.int32)
    return Rows(starts, np.frombuffer(b"".join(packed), np.int32))


@kernel
def _sign(nodes: Nodes, table: Matrix[Ints], state_at_depth: Out[Ints], signatures: Out[NDArray[np.uint64]]) -> None:
    """Add to each token a 64-bit hash of every edge that it lies on. Tokens that no state reads stay at zero."""
    for start in range(len(table)):
        state_at_depth[0] = start
        node = 1
        while node < len(nodes.byte):
            depth, byte = nodes.depth[node], nodes.byte[node]
            state = table[state_at_depth[depth - 1], byte]
            if state == DEAD or byte == OPEN_CONTROL:  # Text never passes for a control token.
                node = nodes.subtree_end[node]
                continue
            state_at_depth[depth] = state
            for at in range(nodes.first_token[node], nodes.first_token[node + 1]):
                signatures[nodes.tokens[at]] += _mixed(np.uint64(start * len(table) + state + 1))
            node += 1


def _mixed(number: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    number = (number ^ number >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    number = (number ^ number >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return number ^ number >> np.uint64(31)


def _sort_classes(table: Ints, spellings: Rows, start: int) -> tuple[Ints, Ints, NDArray[np.intp]]:
    """The classes that a state reads, by where they lead; those places; and where each one's classes begin and end."""
    moves = np.empty(len(spellings.starts), np.int64)
    moves = np.sort(moves[: _moves(table, spellings, start, moves)])
    targets = np.concatenate([[DEAD], moves >> 32, [DEAD]])
    cuts = np.flatnonzero(targets[1:] != targets[:-1])
    return moves.astype(np.int32), targets.take(cuts[1:]), cuts


@kernel
def _moves(table: Matrix[Ints], spellings: Rows, start: int, moves: Out[NDArray[np.int64]]) -> int:
    """Write `target << 32 | class` for each class that a state reads. Returns their count."""
    found = 0
    for each in range(len(spellings.starts) - 1):
        state = start if spellings.starts[each] < spellings.starts[each + 1] else DEAD
        for at in range(spellings.starts[each], spellings.starts[each + 1]):
            state = table[state, spellings.members[at]]
            if state == DEAD:
                break
        if state != DEAD:
            moves[found] = state << 32 | each
            found += 1
    return found
