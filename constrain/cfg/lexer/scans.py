"""What one terminal makes of the tokens below a view.

A name can end after each of its letters, but a token that stays inside it is allowed already. So a scan keeps only the
exits below which some token is still undecided, which is a few hundred in place of the whole trie.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from constrain import automata
from constrain.automata import Term
from constrain.engine.protocol import Scan
from constrain.engine.scan.language import Node, start_node
from tokenizer_index.codec import BETWEEN, UTF8, Partial
from tokenizer_index.kernels import UNLIMITED, Ints
from tokenizer_index.trie import Packed, View, unpack


class TerminalScan(NamedTuple):
    listed: Packed
    dense: tuple[Ints, ...]
    exit: View | None
    undecided: Packed
    """The tokens that may be allowed if the terminal ends at the exit."""


def scan_terminal(node: Node, partial: Partial, view: View, outline: Term | None) -> TerminalScan:
    """`outline`, if given, has as prefixes all the texts that can be read from here."""
    term = automata.clamp(node.terms[0], view.trie.height)
    key = term, partial, outline, "terminal"
    scan: TerminalScan | None = view.memo.get(key)
    if scan is None:
        count, exit_count, _ = node.language.run_kernel(view, ((term,), UTF8, partial, True), UNLIMITED)
        buffers = view.trie.buffers
        inside, exits = buffers.tokens[:count].tobytes(), buffers.exits[:exit_count, 0].copy()
        listed, dense = Scan.store(view, inside)
        scan = TerminalScan(listed, dense, None, b"")
        if exit_count and len(exits := exits[view.trie.nodes.subtree_end[exits] > exits + 1]):
            row = dense[0] if dense else view.trie.bitmask(inside)
            scan = TerminalScan(listed, dense, *_useful_exits(exits, row, view, _candidates(view, outline, node)))
        view.remember(key, scan, len(listed) + len(scan.undecided) + sum(row.nbytes for row in dense))
    return scan


def are_set(row: Ints, tokens: Ints) -> NDArray[np.bool_]:
    return np.asarray(row[tokens >> 5] >> (tokens & 31) & 1, np.bool_)


def _useful_exits(exits: Ints, inside: Ints, view: View, candidates: Ints) -> tuple[View | None, Packed]:
    nodes = view.trie.nodes
    lows = candidates.searchsorted(nodes.first_token[exits + 1])
    highs = candidates.searchsorted(nodes.first_token[nodes.subtree_end[exits]])
    sizes = highs - lows
    ends = sizes.cumsum()
    if not ends[-1]:
        return None, b""
    tokens = nodes.tokens[candidates[np.arange(ends[-1]) + (highs - ends).repeat(sizes)]]
    is_undecided = ~are_set(inside, tokens)
    if not len(useful := exits.repeat(sizes)[is_undecided]):
        return None, b""
    return view.trie.view(useful.tolist()), tokens[is_undecided].tobytes()


def _candidates(view: View, outline: Term | None, node: Node) -> Ints:
    """The tokens below a view that fit the outline, by their place in the trie's order."""
    trie = view.trie
    holder = trie.root if outline is None else view
    places: Ints | None = holder.memo.get((outline, "candidates"))
    if places is None:
        if outline is None:
            places = np.arange(len(trie.nodes.tokens), dtype=np.int32)
        else:
            start = start_node(outline, node.language.limits)
            assert start is not None
            count = start.language.run_kernel(view, (start.terms, UTF8, BETWEEN, True), UNLIMITED)[0]
            places = np.sort(_places(view)[unpack(trie.buffers.tokens[:count].tobytes())])
        holder.remember((outline, "candidates"), places, places.nbytes)
    return places


def _places(view: View) -> Ints:
    """Each token's place in the trie's order."""
    trie = view.trie
    places: Ints | None = trie.root.memo.get("places")
    if places is None:
        places = np.zeros(32 * len(trie.no_tokens), np.int32)
        places[trie.nodes.tokens] = np.arange(len(trie.nodes.tokens))
        trie.root.remember("places", places, places.nbytes)
    return places
