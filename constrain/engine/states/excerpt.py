"""A substring of a passage.

A mask of it passes through a state for nearly every token that the passage has, and most are never seen again. So no
automaton is built: the passage's index and the vocabulary's trie are walked side by side.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from constrain.automata.passages import Passage, Run
from constrain.engine.protocol import Accept, Pricer, State
from constrain.engine.scan.masks import Dense, SparseMask, listed_or_dense, united
from constrain.engine.states.either import either
from constrain.engine.workspace import Workspace
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import Packed, View

_FEW_PLACES = 16  # Python follows this many sooner than numpy gets going.
_REST_OF_A_CHARACTER = 3


class _Scan(NamedTuple):
    listed: Packed
    dense: Dense
    """With `listed`, the tokens that end between characters."""
    unfinished: Packed
    exits: View | None
    """The nodes between characters, if anything may follow and some token goes on."""


class Excerpts:
    """What the states in one passage share."""

    def __init__(self, passage: Passage, may_be_empty: bool, workspace: Workspace) -> None:
        self.passage, self.may_be_empty, self._workspace = passage, may_be_empty, workspace
        self._scans: dict[tuple[Run, View, bool], _Scan] = workspace.table()

    def enter(self, then: State | None) -> State:
        return ExcerptState(self, self.passage.everywhere, then)

    def scan(self, run: Run, view: View, has_exits: bool) -> _Scan:
        if (scan := self._scans.get((run, view, has_exits))) is None:
            trie = view.trie
            walk = _walk_singly if (run[1] - run[0]) * len(view.nodes) <= _FEW_PLACES else _walk_together
            nodes, whole, unfinished = walk(self.passage, run, view)
            onward = [node for node in nodes if trie.subtree_end[node] > node + 1] if has_exits else []
            scan = _Scan(*listed_or_dense(trie, whole), unfinished, trie.view(onward) if onward else None)
            self._workspace.counted(scan[:3])
            self._scans[run, view, has_exits] = scan
        return scan


class ExcerptState(State):
    """`run` says where the text so far occurs. `then` follows wherever it can end; None is the end of the output."""

    __slots__ = ("_excerpts", "_run", "_then")

    def __init__(self, excerpts: Excerpts, run: Run, then: State | None) -> None:
        self._excerpts, self._run, self._then = excerpts, run, then

    @property
    def _can_end(self) -> bool:
        passage = self._excerpts.passage
        return (
            self._excerpts.may_be_empty if self._run == passage.everywhere else passage.is_between_characters(self._run)
        )

    @property
    def accepting(self) -> bool:
        return self._can_end and (self._then is None or self._then.accepting)

    @property
    def key(self) -> Hashable:
        return self._excerpts, self._run, self._then

    def step(self, byte: int) -> State | None:
        run = self._excerpts.passage.step(self._run, byte)
        inside = None if run is None else ExcerptState(self._excerpts, run, self._then)
        if self._then is None or not self._can_end or (after := self._then.step(byte)) is None:
            return inside
        return either([inside, after])

    def mask(self, view: View) -> SparseMask:
        scan = self._excerpts.scan(self._run, view, self._then is not None)
        inside = scan.listed + scan.unfinished, scan.dense, b""
        if self._then is None:
            return inside
        return united([inside, *map(self._then.mask, self._exits(view, scan))])

    def bound(self, view: View, pricer: Pricer) -> int:
        scan = self._excerpts.scan(self._run, view, self._then is not None)
        after = 0 if self._then is None else pricer.completion(self._then)
        bounds = [
            pricer.note(after, scan.listed, scan.dense),
            pricer.note(after + _REST_OF_A_CHARACTER, scan.unfinished),
            pricer.note(after + pricer.tokens(self._own_completion()), view.tokens),
        ]
        if self._then is not None:
            bounds += [self._then.bound(exit_view, pricer) for exit_view in self._exits(view, scan)]
        return max(bounds)

    def _exits(self, view: View, scan: _Scan) -> list[View]:
        exits = [view] * self._can_end + ([] if scan.exits is None else [scan.exits])
        if len(exits) < 2 or view.is_root:
            return exits
        return [view.trie.view(view.nodes + exits[1].nodes)]  # Or each passage in a row would double the walks.

    def _own_completion(self) -> bytes:
        return b"" if self._can_end else next(self._excerpts.passage.next_characters(self._run))[0]

    def completion_step(self) -> tuple[bytes, State]:
        return self._own_completion(), self._then or Accept()


def _walk_singly(passage: Passage, start: Run, view: View) -> tuple[list[int], Packed, Packed]:
    """The nodes below a view that end between characters, their tokens, and the tokens that end inside a character."""
    trie = view.trie
    first_child, child_byte, children = [column.data for column in trie.links]
    first_token, tokens = trie.first_token, trie.nodes.tokens.data
    nodes, whole, unfinished = [], b"", b""
    pending = [(node, start) for node in view.nodes]
    for node, run in pending:
        branches = child_byte[first_child[node] : first_child[node + 1]].tobytes()
        for byte in set(passage.following[run[0] : run[1]]):
            if (link := branches.find(byte)) < 0 or (after := passage.step(run, byte)) is None:
                continue
            pending.append((child := children[first_child[node] + link], after))
            if passage.is_between_characters(after):
                nodes.append(child)
                whole += tokens[first_token[child] : first_token[child + 1]]
            else:
                unfinished += tokens[first_token[child] : first_token[child + 1]]
    return nodes, whole, unfinished


def _walk_together(passage: Passage, start: Run, view: View) -> tuple[list[int], Packed, Packed]:
    """The same, a level of the trie at a time."""
    trie, nodes = view.trie, view.array
    lows, highs = np.full(len(nodes), start[0]), np.full(len(nodes), start[1])
    is_whole, is_unfinished = np.zeros((2, len(trie.nodes.byte)), bool)
    while len(nodes):
        links, counts = _ranges(trie.links.first_child, nodes)
        lows, highs = passage.step_all(lows.repeat(counts), highs.repeat(counts), trie.links.child_byte[links])
        (kept,) = (lows < highs).nonzero()
        nodes, lows, highs = trie.links.child[links[kept]], lows[kept], highs[kept]
        is_between = passage.are_between_characters(lows)
        is_whole[nodes[is_between]] = is_unfinished[nodes[~is_between]] = True

    def tokens_of(some: Ints) -> Packed:
        return trie.nodes.tokens[_ranges(trie.nodes.first_token, some)[0]].tobytes()

    (whole,), (unfinished,) = is_whole.nonzero(), is_unfinished.nonzero()
    return whole.tolist(), tokens_of(whole), tokens_of(unfinished)


def _ranges(firsts: Ints, nodes: Ints) -> tuple[Ints, Ints]:
    """The numbers from `firsts[node]` up to `firsts[node + 1]`, for one node after another, and how many each has."""
    stops = firsts[nodes + 1]
    counts = stops - firsts[nodes]
    offsets = (stops - counts.cumsum()).repeat(counts)
    return offsets + np.arange(len(offsets)), counts
