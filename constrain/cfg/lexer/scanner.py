"""The terminals that are being read from one starting point, as a lazy automaton over bytes.

A scanner knows nothing of the parser's stack, so all contexts that expect the same terminals share one, with its steps
and its survey of the vocabulary.
"""

from __future__ import annotations

from itertools import count
from typing import NamedTuple

from constrain import automata
from constrain.automata import Term
from constrain.cfg.lexer.lexicon import Lookaround
from constrain.cfg.lexer.scans import not_in, scan_terminal
from constrain.engine.scan.language import TermNode
from constrain.engine.workspace import Workspace
from constrain.untracked import untracked
from tokenizer_index.caching import per_view
from tokenizer_index.codec import BETWEEN, UTF8, Partial
from tokenizer_index.kernels import UNLIMITED, Ints
from tokenizer_index.trie import Packed, View, pack, unpack

SKIPPED = -1
"""In place of a terminal's number: ignored text."""

Ending = tuple[int, Lookaround]
"""A terminal that has been read, and the lookaround after it."""

_NOT_ASCII = (1 << 256) - (1 << 128)
_WORTH_PRUNING = 40_000  # Bytes of undecided tokens. So many are never all taken by another terminal.
_FEW_NODES = 400  # Below a view. Stepping through these in Python is quicker than a kernel's scan for each terminal.
_KEY_STEP = 0x9E3779B97F4B  # More than any place's number, and odd, so that keys differ in their low bits.
BYTE_STRIDE = 257
"""Numbers this far apart leave room to add a byte, and differ in their low bits, which a dict hashes by."""

_keys, _numbers = count(_KEY_STEP, _KEY_STEP), count(0, BYTE_STRIDE)


class Endings:
    """Terminals that end together. `key`, added to the number of the place where they began, names the pair."""

    __slots__ = ("each", "key")

    def __init__(self, each: tuple[Ending, ...]) -> None:
        self.each, self.key = each, next(_keys)


Exit = tuple[Endings, View, Packed]
"""Terminals that end inside tokens, the nodes where they do, and the tokens that are undecided there."""


class Thread(NamedTuple):
    node: TermNode
    ending: Ending
    outline: Term | None
    """Has as prefixes all that can be read from here, where that is cheap to tell."""


class Scanner:
    __slots__ = ("endings", "first_bytes", "is_fresh", "number", "partial", "threads")

    def __init__(
        self,
        threads: tuple[Thread, ...],
        partial: Partial,
        is_fresh: bool,
        first_bytes: int = 0,
        endings: Endings | None = None,
    ) -> None:
        self.partial, self.is_fresh, self.endings = partial, is_fresh, endings
        self.number = next(_numbers)
        """Adding a byte to it gives a key of `Scanners.steps`."""
        self.first_bytes = first_bytes
        """A bit for each byte that it may take next."""
        self.threads = untracked(tuple([thread for thread in threads if thread.node.terms[0].max_length]))


class Survey(NamedTuple):
    """The tokens that a scanner's terminals hold whole, and the places inside the others where some of them end."""

    listed: Packed
    dense: tuple[Ints, ...]
    exits: tuple[Exit, ...]


_EMPTY_SURVEY = Survey(b"", (), ())


class Scanners:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._interned: dict[tuple[tuple[Thread, ...], Partial, bool], Scanner] = workspace.lasting_table()
        self._endings: dict[tuple[Ending, ...], Endings] = workspace.lasting_table()
        self._first_bytes: dict[TermNode, int] = workspace.lasting_table()
        self.steps: dict[int, Scanner | None] = workspace.lasting_table()
        self._surveys: dict[tuple[int, int], Survey] = workspace.lasting_table()

    def of(self, threads: tuple[Thread, ...], partial: Partial = BETWEEN, is_fresh: bool = True) -> Scanner:
        if (scanner := self._interned.get((threads, partial, is_fresh))) is None:
            first_bytes, known = 0 if partial == BETWEEN else _NOT_ASCII, self._first_bytes
            for thread in threads if partial == BETWEEN else ():
                first_bytes |= known.get(thread.node) or self._first(thread.node)
            ended = [thread.ending for thread in threads if thread.node.verdicts is not None and partial == BETWEEN]
            scanner = Scanner(threads, partial, is_fresh, first_bytes, self.endings(*ended) if ended else None)
            self._interned[threads, partial, is_fresh] = scanner
        return scanner

    def endings(self, *each: Ending) -> Endings:
        if (endings := self._endings.get(each)) is None:
            endings = self._endings[each] = Endings(each)
        return endings

    def step(self, scanner: Scanner, byte: int) -> Scanner | None:
        after = None
        if (edge := UTF8.edges[scanner.partial[0]].get(byte)) is not None:
            partial = edge[0], scanner.partial[1] + edge[1]
            threads = self._starting(scanner, 1 << byte)
            if partial[0]:
                threads = [each for each in threads if any(each.node.continuations(UTF8, partial, UNLIMITED))]
            else:
                threads = [Thread(to, *each[1:]) for each in threads if (to := each.node.step(partial[1]))]
            if threads:
                after = self.of(tuple(threads), partial if partial[0] else BETWEEN, is_fresh=False)
        self.steps[scanner.number + byte] = after
        return after

    def read_inside(self, scanner: Scanner, data: bytes) -> Scanner | None:
        """A short cut for bytes within which no terminal ends. None for any others, and for steps not yet known."""
        steps = self.steps
        for byte in data:
            after = steps.get(scanner.number + byte)
            if after is None or after.endings:
                return None
            scanner = after
        return scanner

    def survey(self, scanner: Scanner, view: View) -> Survey:
        if not scanner.first_bytes & next_bytes(view):
            return _EMPTY_SURVEY
        if (survey := self._surveys.get(key := (scanner.number, view.rank))) is None:
            survey = self._surveys[key] = (self._walk if has_few_nodes(view) else self._scan)(scanner, view)
            # The longer lists belong to the scans, which count them.
            own = [len(tokens) for _, _, tokens in survey.exits if len(tokens) < _WORTH_PRUNING]
            self._workspace.lasting_bytes += len(survey.listed) + sum(own)
        return survey

    def _walk(self, start: Scanner, view: View) -> Survey:
        trie, steps = view.trie, self.steps
        byte_at = trie.nodes.byte.data
        ids = trie.tokens
        first_token = trie.first_token
        subtree_end = trie.subtree_end
        inside: list[int] = []
        ends: list[tuple[Endings, int]] = []
        pending = [(start, node) for node in view.nodes]
        for scanner, parent in pending:
            node, last, first_bytes = parent + 1, subtree_end[parent], scanner.first_bytes
            while node < last:
                byte, end = byte_at[node], subtree_end[node]
                if first_bytes >> byte & 1 and (after := steps.get(scanner.number + byte) or self.step(scanner, byte)):
                    inside += ids[first_token[node] : first_token[node + 1]]
                    if end > node + 1:
                        if after.threads:
                            pending.append((after, node))
                        if after.endings:
                            ends.append((after.endings, node))
                node = end
        taken = set(inside)
        exits: dict[Endings, tuple[list[int], set[int]]] = {}
        for endings, node in ends:
            if not taken.issuperset(below := ids[first_token[node + 1] : first_token[subtree_end[node]]]):
                nodes, tokens = exits.setdefault(endings, ([], set()))
                nodes.append(node)
                tokens.update(below)
        kept = [(endings, trie.view(nodes), pack(tokens - taken)) for endings, (nodes, tokens) in exits.items()]
        return Survey(pack(inside), (), tuple(kept))

    def _scan(self, scanner: Scanner, view: View) -> Survey:
        scans = [
            (each, scan_terminal(each.node, scanner.partial, view, each.outline))
            for each in self.starting(scanner, view)
        ]
        rows = [(row, self._first_bytes.get(thread.node, -1)) for thread, scan in scans for row in scan.dense]
        exits: dict[View, tuple[tuple[Ending, ...], Packed]] = {}
        for (node, ending, _), (_, _, exit_view, undecided) in scans:
            # A keyword's exit is of no use where a name takes all the tokens that go on from it.
            for row, first_bytes in rows if len(undecided) < _WORTH_PRUNING else ():
                if undecided and first_bytes & self._first_bytes.get(node, -1):
                    undecided = not_in(row, unpack(undecided)).tobytes()
            if exit_view is not None and undecided:
                endings, earlier = exits.get(exit_view) or ((), b"")
                exits[exit_view] = (*endings, ending), earlier + undecided
        listed = b"".join([scan.listed for _, scan in scans])
        kept = [(self.endings(*endings), exit_view, tokens) for exit_view, (endings, tokens) in exits.items()]
        return Survey(listed, tuple([row for row, _ in rows]), tuple(kept))

    def starting(self, scanner: Scanner, view: View) -> list[Thread]:
        """The threads that may take the next byte of some token."""
        return self._starting(scanner, next_bytes(view))

    def _starting(self, scanner: Scanner, first_bytes: int) -> list[Thread]:
        """The threads that may take one of these bytes next."""
        if scanner.partial != BETWEEN:
            return list(scanner.threads)
        known = self._first_bytes
        return [each for each in scanner.threads if (known.get(each.node) or self._first(each.node)) & first_bytes]

    def _first(self, node: TermNode) -> int:
        mask = 0
        for charset, _ in automata.moves(node.terms[0]):
            mask |= charset.sketch
        if mask & _NOT_ASCII:
            mask |= _NOT_ASCII
        self._first_bytes[node] = mask
        return mask


def has_few_nodes(view: View) -> bool:
    nodes, subtree_end = view.nodes, view.trie.subtree_end
    return len(nodes) <= _FEW_NODES and sum([subtree_end[node] - node for node in nodes]) <= _FEW_NODES


@per_view
def next_bytes(view: View) -> int:
    """A bit for each byte that comes next in some token."""
    first_child, child_byte, _ = view.trie.links
    found = b"".join([child_byte.data[first_child.data[node] : first_child.data[node + 1]] for node in view.nodes])
    return sum([1 << byte for byte in set(found)])
