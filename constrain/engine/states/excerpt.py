"""A substring of a passage, alone or as a member of a regular language too.

A mask of it passes through a state for nearly every token that the passage has, and most are never seen again. So no
automaton is built: the passage's index and the vocabulary's trie are walked side by side.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from constrain import automata
from constrain.automata import ANYTHING, Term
from constrain.automata.passages import Passage, Run
from constrain.engine.protocol import UNKNOWN, Accept, Pricer, State
from constrain.engine.scan.language import TermNode
from constrain.engine.scan.masks import Dense, SparseMask, listed_or_dense, united
from constrain.engine.states.either import either
from constrain.engine.states.text import TextState
from constrain.engine.workspace import Workspace
from constrain.guard import tick
from tokenizer_index.codec import BETWEEN
from tokenizer_index.trie import Packed, View

_FEW_PLACES = 16  # Python follows this many sooner than numpy gets going.
_REST_OF_A_CHARACTER = 3
_Numbers = NDArray[np.integer[Any]]


class _Place(NamedTuple):
    run: Run
    """Where the text so far occurs."""
    other: TextState | None
    """What the regular language makes of it. None once that takes any text."""

    @property
    def key(self) -> Hashable:
        return self.run, self.other and self.other.key


class _Scan(NamedTuple):
    listed: Packed
    dense: Dense
    """With `listed`, the tokens after which the text can end."""
    unfinished: Packed
    exits: View | None
    """The nodes where it can end, if anything may follow and some token goes on."""


class Excerpts:
    """The substrings of one passage that `other` takes. There is at least one."""

    def __init__(self, passage: Passage, other: TermNode, workspace: Workspace) -> None:
        self._passage, self._workspace = passage, workspace
        self._start = _Place(passage.everywhere, _unless_free(TextState(other, None)))
        self._scans: dict[Hashable, _Scan] = workspace.table()

    def enter(self, then: State | None) -> State:
        return ExcerptState(self, self._start, then)

    def can_end(self, place: _Place) -> bool:
        return self._passage.is_between_characters(place.run) if place.other is None else place.other.can_end

    def step(self, place: _Place, byte: int) -> _Place | None:
        if (run := self._passage.step(place.run, byte)) is None:
            return None
        if place.other is None:
            return _Place(run, None)
        if (other := place.other.step_inside(byte)) is None:
            return None
        return after if self._is_live(after := _Place(run, _unless_free(other))) else None

    def next_bytes(self, place: _Place) -> list[int]:
        return self._passage.next_bytes(place.run)

    def completion(self, place: _Place) -> bytes:
        if self.can_end(place):
            return b""
        if (term := self._term(place)) is not None:
            return (automata.witness(term, self._workspace.limits) or "").encode()
        byte, after = next(self._steps(place))
        return bytes([byte]) + self.completion(after)

    def _is_live(self, place: _Place) -> bool:
        """The passage can end anywhere, so a search is needed only where the other side cannot."""
        if place.other is None or place.other.can_end:
            return True
        term = self._term(place)
        return any(self._steps(place)) if term is None else automata.is_live(term, self._workspace.limits)

    def _term(self, place: _Place) -> Term | None:
        """What both sides take from here. None inside a character."""
        if place.other is None or place.other.partial != BETWEEN:
            return None
        return automata.intersection(self._passage.term(place.run), place.other.node.terms[0])

    def _steps(self, place: _Place) -> Iterator[tuple[int, _Place]]:
        return ((byte, after) for byte in self._passage.next_bytes(place.run) if (after := self.step(place, byte)))

    def scan(self, place: _Place, view: View, has_exits: bool) -> _Scan:
        if (scan := self._scans.get(key := (place.key, view, has_exits))) is None:
            trie, (low, high) = view.trie, place.run
            walk = self._walk_singly if (high - low) * len(view.nodes) <= _FEW_PLACES else self._walk_together
            ends, whole, unfinished = walk(place, view)
            onward = [node for node in ends if trie.subtree_end[node] > node + 1] if has_exits else []
            scan = _Scan(*listed_or_dense(trie, whole), unfinished, trie.view(onward) if onward else None)
            self._workspace.counted(scan[:3])
            self._scans[key] = scan
        return scan

    def _walk_singly(self, start: _Place, view: View) -> tuple[list[int], Packed, Packed]:
        """The nodes below a view where the text can end, their tokens, and the other tokens that stay inside."""
        trie = view.trie
        first_child, child_byte, children = [column.data for column in trie.links]
        first_token, tokens = trie.first_token, trie.tokens
        ends, whole, unfinished = [], b"", b""
        pending = [(node, start) for node in view.nodes]
        for node, place in pending:
            branches = child_byte[first_child[node] : first_child[node + 1]].tobytes()
            for byte in self._passage.next_bytes(place.run):
                if (link := branches.find(byte)) < 0 or (after := self.step(place, byte)) is None:
                    continue
                pending.append((child := children[first_child[node] + link], after))
                if self.can_end(after):
                    ends.append(child)
                    whole += tokens[first_token[child] : first_token[child + 1]]
                else:
                    unfinished += tokens[first_token[child] : first_token[child + 1]]
        return ends, whole, unfinished

    def _walk_together(self, start: _Place, view: View) -> tuple[list[int], Packed, Packed]:
        """The same, a level of the trie at a time. Each node has a run, and the number of one of `others`."""
        trie, passage, others = view.trie, self._passage, [start.other]
        nodes: _Numbers = view.array
        lows, highs, numbers = [np.full(len(nodes), each) for each in (*start.run, 0)]
        is_end, is_unfinished = np.zeros((2, len(trie.nodes.byte)), bool)
        while len(nodes):
            tick()
            links, counts = _ranges(trie.links.first_child, nodes)
            lows, highs = passage.step_all(lows.repeat(counts), highs.repeat(counts), trie.links.child_byte[links])
            (kept,) = (lows < highs).nonzero()
            nodes, lows, highs = trie.links.child[links[kept]], lows[kept], highs[kept]
            if start.other is None:
                can_end = passage.are_between_characters(lows)
            else:
                others, numbers = _step_all(others, numbers.repeat(counts)[kept], trie.nodes.byte[nodes])
                can_end = np.array([bool(other and other.can_end) for other in others], bool)[numbers]
                is_live = np.array([other is not None for other in others], bool)[numbers]
                for at in (is_live & ~can_end).nonzero()[0].tolist():
                    is_live[at] = self._is_live(_Place((int(lows[at]), int(highs[at])), others[numbers[at]]))
                nodes, lows, highs, numbers, can_end = [
                    each[is_live] for each in (nodes, lows, highs, numbers, can_end)
                ]
            is_end[nodes[can_end]] = is_unfinished[nodes[~can_end]] = True

        def tokens_of(some: _Numbers) -> Packed:
            return trie.nodes.tokens[_ranges(trie.nodes.first_token, some)[0]].tobytes()

        (ends,), (unfinished,) = is_end.nonzero(), is_unfinished.nonzero()
        return ends.tolist(), tokens_of(ends), tokens_of(unfinished)


class ExcerptState(State):
    """`then` follows wherever the text can end; None is the end of the output."""

    __slots__ = ("_excerpts", "_place", "_then")

    def __init__(self, excerpts: Excerpts, place: _Place, then: State | None) -> None:
        self._excerpts, self._place, self._then = excerpts, place, then

    @property
    def _can_end(self) -> bool:
        return self._excerpts.can_end(self._place)

    @property
    def accepting(self) -> bool:
        return self._can_end and (self._then is None or self._then.accepting)

    @property
    def key(self) -> Hashable:
        return self._excerpts, self._place.key, self._then

    def onward(self) -> tuple[list[int], State | None]:
        """The bytes that may go on with the excerpt, and the state that may read the next one instead."""
        return self._excerpts.next_bytes(self._place), self._then if self._can_end else None

    def step(self, byte: int) -> State | None:
        place = self._excerpts.step(self._place, byte)
        inside = None if place is None else ExcerptState(self._excerpts, place, self._then)
        if self._then is None or not self._can_end or (after := self._then.step(byte)) is None:
            return inside
        return either([inside, after])

    def mask(self, view: View) -> SparseMask:
        scan = self._excerpts.scan(self._place, view, self._then is not None)
        inside = scan.listed + scan.unfinished, scan.dense, b""
        if self._then is None:
            return inside
        return united([inside, *map(self._then.mask, self._exits(view, scan))])

    def bound(self, view: View, pricer: Pricer) -> int:
        scan = self._excerpts.scan(self._place, view, self._then is not None)
        after = 0 if self._then is None else pricer.completion(self._then)
        bounds = [
            pricer.note(after, scan.listed, scan.dense),
            pricer.note(UNKNOWN if self._place.other else after + _REST_OF_A_CHARACTER, scan.unfinished),
            pricer.note(pricer.completion(self), view.tokens) if view.tokens else 0,
        ]
        if self._then is not None:
            bounds += [self._then.bound(exit_view, pricer) for exit_view in self._exits(view, scan)]
        return max(bounds)

    def _exits(self, view: View, scan: _Scan) -> list[View]:
        exits = [view] * self._can_end + ([] if scan.exits is None else [scan.exits])
        if len(exits) < 2 or view.is_root:
            return exits
        return [view.trie.view(view.nodes + exits[1].nodes)]  # Or each passage in a row would double the walks.

    def completion_step(self) -> tuple[bytes, State]:
        return self._excerpts.completion(self._place), self._then or Accept()


def _unless_free(other: TextState) -> TextState | None:
    return None if other.node.terms[0] is ANYTHING else other


def _step_all(
    states: list[TextState | None], numbers: _Numbers, data: NDArray[np.uint8]
) -> tuple[list[TextState | None], _Numbers]:
    """Step the state of each number by its own byte, and number the results. A dead one is None."""
    pairs, places = np.unique(numbers << 8 | data, return_inverse=True)
    stepped = [(state := states[pair >> 8]) and state.step_inside(pair & 0xFF) for pair in pairs.tolist()]
    numbered: dict[Hashable, tuple[int, TextState | None]] = {}
    found = [numbered.setdefault(state and state.key, (len(numbered), state))[0] for state in stepped]
    return [state for _, state in numbered.values()], np.array(found, np.int64)[places]


def _ranges(firsts: _Numbers, nodes: _Numbers) -> tuple[_Numbers, _Numbers]:
    """The numbers from `firsts[node]` up to `firsts[node + 1]`, for one node after another, and how many each has."""
    stops = firsts[nodes + 1]
    counts = stops - firsts[nodes]
    offsets = (stops - counts.cumsum()).repeat(counts)
    return offsets + np.arange(len(offsets)), counts
