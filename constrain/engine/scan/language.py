"""A regular language as a lazy DFA over characters, with its scans of the vocabulary.

The kernel decodes bytes into characters itself, so no state is spent on UTF-8 or on escapes. A limit on
length stays outside the automaton as `room`, and a scan is shared by every state that has room enough.
Scans are kept on the vocabulary's views under the terms that they stand for, so schemas share them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from constrain import automata
from constrain.automata import NOTHING, CharSet, Term
from constrain.automata.algebra import distance_bounds, is_length_window
from constrain.automata.terms import Intersection
from constrain.engine.protocol import Scan
from constrain.engine.scan.token_classes import by_label
from constrain.errors import LimitError
from constrain.guard import tick
from constrain.limits import Limits
from tokenizer_index import kernels
from tokenizer_index.codec import CLOSE, Codec, Partial, character_kinds
from tokenizer_index.kernels import BY_LENGTH, BY_STATE, DEAD, NO_DETAIL, UNBUILT, UNLIMITED, Automaton, Ints
from tokenizer_index.trie import Packed, View

Verdicts = tuple[bool, ...]
"""For each observer of a language, whether the text is in it. The label of an exit."""

_KEPT_NODES = 20_000
_PROBED_LENGTH = 10


class Node:
    """A live state: the derivative of the language, then those of its observers."""

    __slots__ = ("distance", "index", "language", "links", "terms", "verdicts")

    def __init__(self, language: Language, terms: tuple[Term, ...], distance: int, index: int) -> None:
        self.language, self.terms, self.distance, self.index = language, terms, distance, index
        self.verdicts = tuple([term.accepts_empty for term in terms[1:]]) if terms[0].accepts_empty else None
        self.links: dict[int, Node | None] = {}

    def step(self, code_point: int) -> Node | None:
        if code_point in self.links:
            return self.links[code_point]
        self.language.trim()
        node = self.language.node(tuple([automata.derive(term, code_point) for term in self.terms]))
        if len(self.links) < 256:
            self.links[code_point] = node
        return node

    def continuations(self, codec: Codec, partial: Partial, room: int) -> Iterator[tuple[int, Term]]:
        """Characters that an unfinished one can become, one for each derivative that has a completion in `room`."""
        candidates = CharSet.of(codec.candidates(partial))
        for charset, target in automata.moves(self.terms[0]):
            if common := charset & candidates:
                distance = self.language.distance(target)
                if distance is not None and distance < room:
                    yield common.example, target

    def scan(self, view: View, codec: Codec, partial: Partial, room: int = UNLIMITED) -> TextScan:
        key = self._scan_key(view, codec, partial)
        scan: TextScan = view.memo.get(key) or self._scan_anew(view, key, UNLIMITED)
        if room < scan.room_used:
            scan = view.memo.get((key, room)) or self._scan_anew(view, key, room)
        return scan

    def token_classes(self, view: View, codec: Codec, partial: Partial, room: int = UNLIMITED) -> list[Ints]:
        key = self._scan_key(view, codec, partial)
        room = min(room, self.scan(view, codec, partial).room_used) if room < UNLIMITED else room
        classes: list[Ints] | None = view.memo.get((key, room, "groups"))
        if classes is None:
            count = self.language.run_kernel(view, key, room, BY_LENGTH if room < UNLIMITED else BY_STATE)[0]
            buffers = view.trie.buffers
            classes = by_label(buffers.tokens[:count], buffers.arrivals[:count])
            view.remember((key, room, "groups"), classes, 4 * count + 100 * len(classes))
        return classes

    def _scan_key(self, view: View, codec: Codec, partial: Partial) -> ScanKey:
        terms, horizon, language = self.terms, view.trie.height, self.language
        # Clamping a counter changes distances, which a limit on length depends on.
        if language.has_counters and (not language.is_limited or is_length_window(terms[0])):
            terms = tuple([automata.clamp(term, horizon) for term in terms])
        return terms, codec, partial, language.is_measured

    def _scan_anew(self, view: View, key: ScanKey, room: int) -> TextScan:
        count, exit_count, room_used = self.language.run_kernel(view, key, room, NO_DETAIL)
        buffers = view.trie.buffers
        labels = self.language.labels
        places = [(node, top, labels[label]) for node, top, label in buffers.exits[:exit_count].tolist()]
        listed, dense = Scan.store(view, buffers.tokens[:count].tobytes())
        scan = TextScan(view, key[1], key[2], listed, dense, places, room_used)
        return view.remember(key if room == UNLIMITED else (key, room), scan, scan.size + 100 * exit_count)


ScanKey = tuple[tuple[Term, ...], Codec, Partial, bool]


class TextScan(Scan):
    """A scan that also knows the text that leads to each exit."""

    __slots__ = ("_closings", "_codec", "_partial", "_places", "_view", "inside", "room_used")

    def __init__(
        self,
        view: View,
        codec: Codec,
        partial: Partial,
        inside: Packed,
        dense: tuple[Ints, ...],
        places: list[tuple[int, int, Verdicts]],
        room_used: int,
    ) -> None:
        by_label: dict[Verdicts, list[int]] = {}
        for node, _, label in places:
            by_label.setdefault(label, []).append(node)
        super().__init__(inside, tuple([(label, view.trie.view(nodes)) for label, nodes in by_label.items()]), dense)
        self._view, self._codec, self._partial, self._places = view, codec, partial, places
        self.inside, self.room_used = inside, room_used
        self._closings: dict[str, tuple[int, ...]] | None = None

    @property
    def closings(self) -> dict[str, tuple[int, ...]]:
        """The characters that tokens can add before they close the text, and the nodes where they do."""
        if self._closings is None:
            found: dict[str, list[int]] = {}
            for node, top, _ in self._places:
                text = self._codec.decode(self._partial, self._view.trie.path(top, node)[:-1])
                found.setdefault(text, []).append(node)
            # The cycle collector stops tracking a tuple of numbers, and never a list.
            self._closings = {text: tuple(nodes) for text, nodes in found.items()}
        return self._closings

    def without(self, closings: frozenset[str]) -> TextScan:
        """This scan, less the exits after certain characters."""
        view = self._view
        scan: TextScan | None = view.memo.get((self, closings))
        if scan is None:
            dropped = {node for text in closings for node in self.closings.get(text, ())}
            places = [place for place in self._places if place[0] not in dropped]
            scan = TextScan(view, self._codec, self._partial, self.inside, self.dense, places, self.room_used)
            view.remember((self, closings), scan, len(scan.listed) + 8 * len(places))
        return scan


class Language:
    """The states that a term and its observers have reached, and the kernel's table of them."""

    def __init__(self, terms: tuple[Term, ...], is_limited: bool, limits: Limits) -> None:
        self._terms, self.is_limited, self.limits = terms, is_limited, limits
        # Exact distances cost a search unless the term is plain, and only a limit on length needs them.
        self.is_measured = is_limited or terms[0].is_plain
        self.has_counters = any(term.counted_length for term in terms)
        self.labels: list[Verdicts] = []
        self._nodes: dict[tuple[Term, ...], Node | None] = {}
        self._by_index: list[Node] = []
        self._table: _Table | None = None

    def distance(self, term: Term) -> int | None:
        """None for a dead term."""
        if self.is_measured:
            return automata.distance(term, self.limits)
        return 0 if automata.is_live(term, self.limits) else None

    def node(self, terms: tuple[Term, ...]) -> Node | None:
        if terms[0] is NOTHING:
            return None
        if terms not in self._nodes:
            distance, node = self.distance(terms[0]), None
            if distance is not None:
                node = Node(self, terms, min(distance, UNLIMITED // 2), len(self._by_index))
                self._by_index.append(node)
            self._nodes[terms] = node
        return self._nodes[terms]

    def trim(self) -> None:
        if len(self._nodes) > _KEPT_NODES:
            for node in self._by_index:
                node.links.clear()
            self._nodes, self._by_index, self._table = {}, [], None

    def run_kernel(self, view: View, key: ScanKey, room: int, detail: int = BY_STATE) -> tuple[int, int, int]:
        """Scan into the trie's buffers. Returns the counts of tokens and exits, and the room that was used."""
        terms, codec, partial, _ = key
        self.trim()
        table = self._table = self._table or _Table(self._terms)
        start, buffers = self.node(terms), view.trie.buffers
        assert start is not None
        missing, batch, built = [start], 8, 0
        while True:
            # Building a little past what is missing saves runs of the kernel.
            built += self._build(table, missing, len(missing) + batch)
            if built > self.limits.automaton_states:
                raise LimitError.exceeded("automaton_states", self.limits.automaton_states, "the mask of a pattern")
            buffers.path[0] = start.index, *partial, 0
            count, exit_count, unbuilt, room_used = kernels.scan(
                view.trie.nodes,
                view.trie.summaries,
                view.array,
                codec.tables,
                table.automaton,
                room,
                detail,
                buffers,
            )
            if not unbuilt:
                return count, exit_count, room_used
            missing = [self._by_index[index] for index in np.unique(buffers.unbuilt[:unbuilt]).tolist()]
            batch = min(4 * batch, 256)

    def _build(self, table: _Table, missing: list[Node], most: int) -> int:
        queue, built = deque(missing), 0
        while queue and built < most:
            node = queue.popleft()
            if table.has_row(node.index):
                continue
            tick()
            columns = [table.targets_by_class(term) for term in node.terms]
            targets = {terms: self.node(terms) for terms in zip(*columns, strict=True)}
            live = [target for target in targets.values() if target is not None]
            if node.verdicts is not None and node.verdicts not in self.labels:
                self.labels.append(node.verdicts)
            table.reserve(len(self._by_index))
            automaton = table.automaton
            table.set_row(
                node.index, [to.index if (to := targets[terms]) else DEAD for terms in zip(*columns, strict=True)]
            )
            for each in (node, *live):
                automaton.distances[each.index] = each.distance
            automaton.tails[node.index] = [min(bound, UNLIMITED) for bound in distance_bounds(node.terms[0])]
            automaton.labels[node.index] = DEAD if node.verdicts is None else self.labels.index(node.verdicts)
            queue += live
            built += 1
        return built


class _Table:
    """The kernel's arrays for one language, over the classes of characters that it tells apart."""

    def __init__(self, terms: tuple[Term, ...]) -> None:
        classes = automata.partition(set().union(*map(automata.char_sets, terms)))
        self._examples = [charset.example for charset in classes]
        self._classes_in: dict[CharSet, list[int]] = {}
        starts = sorted((low, number) for number, charset in enumerate(classes) for low, _ in charset.ranges)
        interval_start = np.array([*(low for low, _ in starts), CLOSE], np.int32)
        interval_class = np.array([number for _, number in starts], np.int32)
        self.automaton = Automaton(
            ascii_class=interval_class[np.searchsorted(interval_start, np.arange(128), "right") - 1],
            interval_start=interval_start,
            interval_class=interval_class,
            targets=np.empty((16, len(classes)), np.int32),
            labels=np.full(16, UNBUILT, np.int32),
            distances=np.zeros(16, np.int32),
            loops=np.zeros((16, 3), np.int64),
            tails=np.zeros((16, 2), np.int32),
        )

    def set_row(self, index: int, targets: list[int]) -> None:
        automaton = self.automaton
        automaton.targets[index] = targets
        if index in targets:
            stays = automaton.targets[index] == index
            ascii_bits = int.from_bytes(
                np.packbits(stays[automaton.ascii_class], bitorder="little").tobytes(), "little"
            )
            first_other = np.searchsorted(automaton.interval_start, 128, "right") - 1
            automaton.loops[index] = character_kinds(
                ascii_bits, bool(stays[automaton.interval_class[first_other:]].all())
            )

    def has_row(self, index: int) -> bool:
        return index < len(self.automaton.labels) and self.automaton.labels[index] != UNBUILT

    def reserve(self, count: int) -> None:
        old = self.automaton
        if count > len(old.labels):
            self.automaton = old._replace(
                targets=np.concatenate([old.targets, np.empty((count, len(self._examples)), np.int32)]),
                labels=np.concatenate([old.labels, np.full(count, UNBUILT, np.int32)]),
                distances=np.concatenate([old.distances, np.zeros(count, np.int32)]),
                loops=np.concatenate([old.loops, np.zeros((count, 3), np.int64)]),
                tails=np.concatenate([old.tails, np.zeros((count, 2), np.int32)]),
            )

    def targets_by_class(self, term: Term) -> list[Term]:
        targets = [NOTHING] * len(self._examples)
        for charset, target in automata.moves(term):
            if (classes := self._classes_in.get(charset)) is None:
                classes = [number for number, example in enumerate(self._examples) if example in charset]
                self._classes_in[charset] = classes
            for number in classes:
                targets[number] = target
        return targets


@lru_cache(maxsize=256)
def _language(terms: tuple[Term, ...], is_limited: bool, limits: Limits) -> Language:
    return Language(terms, is_limited, limits)


def start_node(term: Term, limits: Limits, room: int = UNLIMITED, observers: tuple[Term, ...] = ()) -> Node | None:
    """The first state of a language, or None if it has no member within `room` characters."""
    terms = (term, *observers)
    node = _language(terms, room < UNLIMITED, limits).node(terms)
    return node if node is not None and node.distance <= room else None


def check_size(term: Term, limits: Limits, where: str = "a combination of patterns") -> None:
    """Refuse a term whose every state needs a search, if a mask would need too many of its states."""
    parts = [part for part in term.children() if not is_length_window(part)] if type(term) is Intersection else [term]
    needs_search = len(parts) > 1 or not all(part.is_plain for part in parts)
    if needs_search and not _is_small(term, limits.pattern_states):
        raise LimitError(
            where,
            f"its first {_PROBED_LENGTH} characters lead to more than {limits.pattern_states:,} states",
            "Simplify it, or accept masks that take seconds and pass a larger Limits(pattern_states=...)",
        )


@lru_cache(maxsize=4096)
def _is_small(term: Term, most: int) -> bool:
    seen, layer = {term}, [term]
    for _ in range(_PROBED_LENGTH):
        before, layer = layer, []
        for state in before:
            fresh = [target for _, target in automata.moves(state) if target not in seen]
            seen.update(fresh)
            layer += fresh
            if len(seen) > most:
                return False
    return True
