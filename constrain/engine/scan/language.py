"""A regular language as a lazy DFA over characters, with its scans of the vocabulary.

The kernel decodes bytes into characters itself, so no state is spent on UTF-8 or on escapes. A limit on
length stays outside the automaton as `room`, and a scan is shared by every state that has room enough.
An *observer* is a second language that is read beside the first and restricts nothing. A key is read as any string,
with `^x-` as an observer, so that where it closes the reader knows whether `patternProperties` applies.

Scans are kept on the vocabulary's views under the terms that they stand for, so schemas share them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from constrain import automata
from constrain.automata import ANYTHING, NOTHING, UNBOUNDED, CharSet, Term
from constrain.automata.algebra import is_length_window
from constrain.automata.search import longest_witness
from constrain.automata.stops import takes_any_start
from constrain.automata.terms import Intersection
from constrain.engine.scan.masks import Dense, Scan, by_label, listed_or_dense
from constrain.engine.scan.tables import KernelTable, Terms, table_for
from constrain.errors import LimitError
from constrain.limits import Limits
from constrain.locks import cached_property
from constrain.untracked import untracked
from tokenizer_index import kernels
from tokenizer_index.caching import ViewTable, per_view
from tokenizer_index.codec import BETWEEN, Codec, Partial
from tokenizer_index.kernels import BY_LENGTH, BY_STATE, NO_DETAIL, UNLIMITED, Ints
from tokenizer_index.trie import Packed, View

Verdicts = tuple[bool, ...]
"""For each observer of a language, whether the text is in it. The label of an exit."""

ScanKey = tuple[Terms, Codec, Partial, bool]
"""The terms, the codec, the unfinished character, and whether distances are exact."""

_Exit = tuple[int, int, Verdicts]
"""Its node, the node that the walk began at, and its label."""

_KEPT_NODES = 20_000
# The bit fields of an *arrival*, in which the kernel says where a token ends: the automaton's state, the codec's state,
# whether an unfinished character could still go several ways, and the characters read.
_STATE_SHIFT, _CODEC_STATE, _IS_UNDECIDED, _LONGEST_COUNTED = 40, 255 << 32, 1 << 10, 1023

_SCANS: ViewTable[ScanKey | tuple[ScanKey, int], TextScan] = ViewTable()
_CLASSES: ViewTable[tuple[ScanKey, int], list[Ints]] = ViewTable()
_BOUNDS: ViewTable[tuple[ScanKey, bool, bool], int] = ViewTable()


class TermNode:
    """A live state: the derivative of the language, then those of its observers."""

    __slots__ = ("distance", "language", "links", "terms", "verdicts")

    def __init__(self, language: Language, terms: Terms, distance: int) -> None:
        self.language, self.terms, self.distance = language, untracked(terms), distance
        self.verdicts = tuple([term.accepts_empty for term in terms[1:]]) if terms[0].accepts_empty else None
        self.links: dict[int, TermNode | None] = {}

    def step(self, code_point: int) -> TermNode | None:
        if code_point in (links := self.links):
            return links[code_point]
        node = self.language.node(tuple([automata.derive(term, code_point) for term in self.terms]))
        if len(links) < 256:
            links[code_point] = node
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
        terms, language = self.terms, self.language
        # Clamping a counter changes distances, which a limit on length depends on.
        if language.has_counters and (not language.is_limited or is_length_window(terms[0])):
            terms = tuple([automata.clamp(term, view.trie.height) for term in terms])
        key = terms, codec, partial, language.is_measured
        scan: TextScan = view.tables[_SCANS].get(key) or _SCANS.put(view, key, self._scan_anew(view, key, UNLIMITED))
        if room < scan.room_used:
            scan = _SCANS.get(view, (key, room)) or _SCANS.put(view, (key, room), self._scan_anew(view, key, room))
        return scan

    def token_classes(self, view: View, codec: Codec, partial: Partial, room: int = UNLIMITED) -> list[Ints]:
        """A scan forgets far counters. These must not: a completion, or an intersection, can depend on the count."""
        key = self.terms, codec, partial, self.language.is_measured
        room = min(room, self.scan(view, codec, partial).room_used) if room < UNLIMITED else room
        if (classes := _CLASSES.get(view, (key, room))) is None:
            count = self.language.run_kernel(view, key, room, BY_LENGTH if room < UNLIMITED else BY_STATE).tokens
            buffers = view.trie.buffers
            classes = _CLASSES.put(view, (key, room), by_label(buffers.tokens[:count], buffers.arrivals[:count]))
        return classes

    def bound(
        self,
        view: View,
        codec: Codec,
        partial: Partial,
        spell: Callable[[str], bytes],
        enough: int,
        *,
        in_bytes: bool = False,
    ) -> int:
        """The most tokens that finish a member, from here or after a token that stays inside the language.

        The term's structure gives a rough answer at once: in `a(bcd|e)f` no start leaves more than `cdf`. Only if that
        is more than `enough` is the vocabulary asked which states its tokens reach. `in_bytes` counts the bytes of a
        shortest member instead of the tokens of the witness.
        """
        term, language, unfinished = self.terms[0], self.language, codec.longest - 1
        if term is ANYTHING:
            return unfinished
        if term.is_plain and (rough := longest_witness(term) * language.width(spell) + unfinished) <= enough:
            return rough
        key = (term,), codec, partial, language.is_measured
        if (bound := _BOUNDS.get(view, (key, language.is_limited, in_bytes))) is None:
            bound = 0
            for each in [term] if is_length_window(term) else self._terms_reached(view, codec, partial):
                text = (automata.shortest if in_bytes else automata.witness)(each, language.limits) or ""
                bound = max(bound, len(spell(text)) if in_bytes else view.trie.most_tokens(spell(text)))
                if language.is_limited and len(text) > (distance := language.distance(each) or 0):
                    bound = max(bound, distance * codec.longest)  # Where the witness has no room, a shortest one comes.
            _BOUNDS.put(view, (key, language.is_limited, in_bytes), bound)
        return bound + unfinished

    def _terms_reached(self, view: View, codec: Codec, partial: Partial) -> set[Term]:
        """Those that a completion can start from, once a token's last character is whole."""
        run = self.language.run_kernel(view, (self.terms, codec, partial, self.language.is_measured), UNLIMITED)
        arrivals = view.trie.buffers.arrivals[: run.tokens]

        def terms_of(some: NDArray[np.int64]) -> set[Term]:
            return set(map(run.table.term, np.flatnonzero(np.bincount(some >> _STATE_SHIFT)).tolist()))

        undecided = terms_of(arrivals[arrivals & _IS_UNDECIDED != 0]) | ({self.terms[0]} if partial[0] else set())
        after_character = {target for term in undecided for _, target in automata.moves(term)}
        return {self.terms[0], *terms_of(arrivals), *after_character}

    def _scan_anew(self, view: View, key: ScanKey, room: int) -> TextScan:
        terms, codec, partial, _ = key
        is_window = len(terms) == 1 and is_length_window(terms[0]) and terms[0].max_length == UNBOUNDED
        is_usual = view.is_root and codec.tables.closes and partial == BETWEEN and view.trie.height < _LONGEST_COUNTED
        if is_window and is_usual and (terms[0].min_length or room < UNLIMITED):
            return _scan_of_lengths(view, codec, terms[0].min_length, room)
        run, buffers = self.language.run_kernel(view, key, room, NO_DETAIL), view.trie.buffers
        places = [(node, top, run.table.labels[label]) for node, top, label in buffers.exits[: run.exits].tolist()]
        listed, dense = listed_or_dense(view.trie, buffers.tokens[: run.tokens].tobytes())
        return TextScan(view, key[1], key[2], listed, dense, places, run.room_used)


class TextScan(Scan):
    """A scan that also knows the text that leads to each exit."""

    __slots__ = ("_closings", "_codec", "_partial", "_places", "_view", "room_used")

    def __init__(
        self,
        view: View,
        codec: Codec,
        partial: Partial,
        inside: Packed,
        dense: Dense,
        places: list[_Exit],
        room_used: int,
    ) -> None:
        by_label: dict[Verdicts, list[int]] = {}
        for node, _, label in places:
            by_label.setdefault(label, []).append(node)
        super().__init__(inside, tuple([(label, view.trie.view(nodes)) for label, nodes in by_label.items()]), dense)
        self._view, self._codec, self._partial, self._places = view, codec, partial, places
        self.room_used = room_used
        self._closings: dict[str, tuple[int, ...]] | None = None

    @property
    def nbytes(self) -> int:
        return super().nbytes + 250 * len(self._places)  # With their `closings`.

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
        return _without(self._view, self, closings)


@per_view
def _without(view: View, scan: TextScan, closings: frozenset[str]) -> TextScan:
    dropped = {node for text in closings for node in scan.closings.get(text, ())}
    places = [place for place in scan._places if place[0] not in dropped]
    return TextScan(view, scan._codec, scan._partial, scan.inside, scan.dense, places, scan.room_used)


def _scan_of_lengths(root: View, codec: Codec, fewest: int, room: int) -> TextScan:
    """Any text of some lengths, as `minLength` and `maxLength` ask. It is cut from the scan of any text at all."""
    whole, lengths, exits = _lengths(root, codec)
    places = [place for length, place in exits if fewest <= length <= room]
    if room == UNLIMITED:
        return TextScan(root, codec, BETWEEN, whole.inside, whole.dense, places, max(whole.room_used, fewest))
    row = np.packbits(lengths <= min(room, _LONGEST_COUNTED), bitorder="little").view(np.int32)
    return TextScan(root, codec, BETWEEN, b"", (row,), places, room)


@per_view
def _lengths(root: View, codec: Codec) -> tuple[TextScan, NDArray[np.int16], list[tuple[int, _Exit]]]:
    """The scan of any text, the characters that each token inside it begins, and those before each of its exits."""
    node, buffers = start_node(ANYTHING, Limits()), root.trie.buffers
    assert node is not None
    whole = node.scan(root, codec, BETWEEN)
    count = node.language.run_kernel(root, (node.terms, codec, BETWEEN, True), UNLIMITED, BY_LENGTH).tokens
    lengths, arrivals = np.full(32 * len(root.trie.no_tokens), _LONGEST_COUNTED + 1, np.int16), buffers.arrivals[:count]
    lengths[buffers.tokens[:count]] = (arrivals & _LONGEST_COUNTED) + (arrivals & _CODEC_STATE != 0)
    before = {exit_node: len(text) for text, nodes in whole.closings.items() for exit_node in nodes}
    return whole, lengths, [(before[place[0]], place) for place in whole._places]


class KernelRun(NamedTuple):
    """What a run of the kernel wrote into the trie's buffers."""

    tokens: int
    exits: int
    room_used: int
    table: KernelTable
    """It knows what the numbers in the exits and the arrivals stand for."""


class Language:
    """The states that a term and its observers have reached, and the kernel's table of them.

    Every constraint that has the term shares it, and it has no lock. A thread takes the table out while it uses it,
    and one that finds none builds another.
    """

    def __init__(self, terms: Terms, is_limited: bool, limits: Limits) -> None:
        self._terms, self.is_limited, self.limits = terms, is_limited, limits
        # Exact distances cost a search unless the term is plain, and only a limit on length needs them.
        self.is_measured = is_limited or terms[0].is_plain
        self.has_counters = any(term.counted_length for term in terms)
        parts = terms[0].parts if type(terms[0]) is Intersection else ()
        self._takes_any_start = bool(parts) and all(map(takes_any_start, parts))
        self._nodes: dict[Terms, TermNode | None] = {}
        self._spare_table: deque[KernelTable] = deque(maxlen=1)
        self._widths: dict[Callable[[str], bytes], int] = {}

    @cached_property
    def way_out(self) -> bytes | None:
        """A text that completes every state, if there plainly is one: it is so for the phrases of `Contains`."""
        text = automata.witness(self._terms[0], self.limits) if self._takes_any_start else None
        return None if text is None else text.encode()

    def width(self, spell: Callable[[str], bytes]) -> int:
        """The most bytes that one character of a plain witness takes."""
        if spell not in self._widths:
            examples = [chr(charset.example) for charset in automata.char_sets(self._terms[0])]
            self._widths[spell] = max(map(len, map(spell, examples)), default=1)
        return self._widths[spell]

    def distance(self, term: Term) -> int | None:
        """None for a dead term."""
        if self.is_measured:
            return automata.distance(term, self.limits)
        return 0 if self.way_out is not None or automata.is_live(term, self.limits) else None

    def node(self, terms: Terms) -> TermNode | None:
        if terms[0] is NOTHING:
            return None
        nodes = self._nodes
        if terms not in nodes:
            if len(nodes) > _KEPT_NODES:
                self._forget()
            distance, nodes = self.distance(terms[0]), self._nodes
            nodes.setdefault(terms, None if distance is None else TermNode(self, terms, min(distance, UNLIMITED // 2)))
        return nodes[terms]

    def _forget(self) -> None:
        nodes, self._nodes = self._nodes, {}
        for node in filter(None, list(nodes.values())):
            node.links = {}

    def _live_distance(self, terms: Terms) -> int | None:
        return None if (node := self.node(terms)) is None else node.distance

    def run_kernel(self, view: View, key: ScanKey, room: int, detail: int = BY_STATE) -> KernelRun:
        """Scan into the trie's buffers."""
        try:
            table = self._spare_table.pop()
        except IndexError:
            table = table_for(self._terms)
        try:
            return self._run(table, view, key, room, detail)
        finally:
            if len(table.states) <= _KEPT_NODES:
                self._spare_table.append(table)

    def _run(self, table: KernelTable, view: View, key: ScanKey, room: int, detail: int) -> KernelRun:
        terms, codec, partial, _ = key
        start, trie = table.index(terms), view.trie
        missing, batch, built, buffers = [start], 8, 0, trie.buffers
        while True:
            # Building a little past what is missing saves runs of the kernel.
            built += table.build(missing, len(missing) + batch, self._live_distance)
            if built > self.limits.automaton_states:
                raise LimitError.exceeded("automaton_states", self.limits.automaton_states, "the mask of a pattern")
            buffers.path[0] = start, *partial, 0
            count, exit_count, unbuilt, room_used = kernels.scan(
                trie.nodes, trie.summaries, view.array, codec.tables, table.automaton, room, detail, buffers
            )
            if not unbuilt:
                return KernelRun(count, exit_count, room_used, table)
            missing = np.unique(buffers.unbuilt[:unbuilt]).tolist()
            batch = min(4 * batch, 256)


def forget_token_classes(root: View) -> None:
    """They take far more room than scans, and only precomputing and tight budgets need them."""
    _CLASSES.drop(root)


@lru_cache(maxsize=256)
def _language(terms: Terms, is_limited: bool, limits: Limits) -> Language:
    return Language(terms, is_limited, limits)


def start_node(term: Term, limits: Limits, room: int = UNLIMITED, observers: Terms = ()) -> TermNode | None:
    """The first state of a language, or None if it has no member within `room` characters."""
    terms = (term, *observers)
    node = _language(terms, room < UNLIMITED, limits).node(terms)
    return node if node is not None and node.distance <= room else None
