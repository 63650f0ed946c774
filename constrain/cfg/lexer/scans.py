"""What one terminal makes of the tokens below a view.

A name can end after each of its letters, but a token that stays inside it is allowed already. So a scan keeps only the
exits below which some token is still undecided, which is a few hundred in place of the whole trie.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from constrain import automata
from constrain.automata import Term
from constrain.engine.scan.language import TermNode, start_node
from constrain.engine.scan.masks import listed_or_dense
from constrain.limits import Limits
from constrain.untracked import untracked
from tokenizer_index.caching import ViewTable, per_view
from tokenizer_index.codec import BETWEEN, SEALED, UTF8, Partial
from tokenizer_index.kernels import NO_DETAIL, UNLIMITED, Ints
from tokenizer_index.trie import Packed, View, bit_flags


class TerminalScan(NamedTuple):
    listed: Packed
    dense: tuple[Ints, ...]
    exit: View | None
    undecided: Packed
    """The tokens that may be allowed if the terminal ends at the exit."""


_ROUGH_ENOUGH = 16  # Bytes for the rest of a terminal. A longer estimate is worth a scan to tighten.
_MANY_EXITS = 10_000  # For more, a table of the whole trie is quicker than a search for each.
_FEW_STATES = 300

_SCANS: ViewTable[tuple[Term, Partial, Term | None], TerminalScan] = ViewTable()
_CANDIDATES: ViewTable[Term | None, Ints] = ViewTable()


def scan_terminal(node: TermNode, partial: Partial, view: View, outline: Term | None) -> TerminalScan:
    """`outline`, if given, has as prefixes all the texts that can be read from here."""
    term = automata.clamp(node.terms[0], view.trie.height)
    if (scan := _SCANS.get(view, key := (term, partial, outline))) is None:
        count, exit_count, *_ = node.language.run_kernel(view, ((term,), UTF8, partial, True), UNLIMITED, NO_DETAIL)
        buffers = view.trie.buffers
        inside, exits = buffers.tokens[:count].tobytes(), buffers.exits[:exit_count, 0].copy()
        listed, dense = listed_or_dense(view.trie, inside)
        scan = TerminalScan(listed, dense, None, b"")
        if exit_count and len(exits := exits[view.trie.nodes.subtree_end[exits] > exits + 1]):
            row = dense[0] if dense else view.trie.bitmask(inside)
            candidates = _candidates(view, outline if dense else None, node)  # For few tokens it would not pay.
            scan = TerminalScan(listed, dense, *_useful_exits(exits, row, view, candidates))
        _SCANS.put(view, untracked(key), scan)
    return scan


def longest_rest(node: TermNode, partial: Partial, view: View) -> int:
    """The most bytes that finish a terminal, after a token that stays inside it."""
    if (rest := _longest_rest(node.terms[0], node.language.limits)) is None:
        rest = node.bound(view, SEALED, partial, str.encode, _ROUGH_ENOUGH, in_bytes=True)
    return rest


@lru_cache(maxsize=4096)
def _longest_rest(start: Term, limits: Limits) -> int | None:
    """After any text at all. None if that is much, or there are too many states to tell."""
    terms, seen, most = [start], {start}, 0
    for term in terms:
        if not term.is_plain or len(terms) > _FEW_STATES:
            return None
        for charset, target in automata.moves(term):
            unfinished = len(chr(charset.ranges[-1][1]).encode()) - 1
            if target.min_length > _ROUGH_ENOUGH:
                return None
            most = max(most, unfinished + len(shortest_text(target, limits)))
            if target not in seen:
                seen.add(target)
                terms.append(target)
    return most


@lru_cache(maxsize=4096)
def shortest_text(term: Term, limits: Limits) -> bytes:
    return (automata.shortest(term, limits) or "").encode()


def not_in(row: Ints, tokens: Ints) -> Ints:
    """Those of the tokens that a bitmask lacks."""
    return tokens[~are_set(row, tokens)]


def are_set(row: Ints, tokens: Ints) -> NDArray[np.bool_]:
    if len(tokens) > 4 * len(row):
        return bit_flags(row).take(tokens)
    return (row.take(tokens >> 5) >> (tokens & 31) & 1).astype(np.bool_)


def _useful_exits(exits: Ints, inside: Ints, view: View, candidates: Ints) -> tuple[View | None, Packed]:
    """The exits that have a candidate below them which is not inside, and those candidates."""
    nodes = view.trie.nodes
    if len(exits) < _MANY_EXITS:
        starts, stops = nodes.first_token[exits + 1], nodes.first_token[nodes.subtree_end[exits]]
        candidates = candidates[candidates.searchsorted(starts.min()) : candidates.searchsorted(stops.max())]
        left = candidates[~are_set(inside, nodes.tokens.take(candidates))]
        lows, highs = left.searchsorted(starts).astype(np.int32), left.searchsorted(stops).astype(np.int32)
    else:
        left = candidates[~are_set(inside, nodes.tokens.take(candidates))]
        before = np.zeros(len(nodes.tokens) + 1, np.int32)
        before[left + 1] = 1
        before = before.cumsum(dtype=np.int32).take(nodes.first_token)
        lows, highs = before.take(exits + 1), before.take(nodes.subtree_end.take(exits))
    if not len(useful := np.flatnonzero(lows < highs)):
        return None, b""
    # Subtrees are nested or apart, so the outermost ones hold each token once.
    useful = useful[exits[useful].argsort()]
    lows, highs = lows[useful], np.maximum.accumulate(highs[useful])
    lows[1:] = np.maximum(lows[1:], highs[:-1])
    sizes = highs - lows
    ends = sizes.cumsum()
    places = left.take(np.arange(ends[-1]) + (highs - ends).repeat(sizes))
    return view.trie.view(exits[useful].tolist()), nodes.tokens.take(places).tobytes()


def _candidates(view: View, outline: Term | None, node: TermNode) -> Ints:
    """The tokens below a view that fit the outline, each once, by their place in the trie's order."""
    trie = view.trie
    holder = trie.root if outline is None else view
    if (places := _CANDIDATES.get(holder, outline)) is None:
        if outline is None:
            places = np.arange(len(trie.nodes.tokens), dtype=np.int32)
        else:
            # A scan takes whole subtrees only where its language cannot end, so it is given a rare last character.
            start = start_node(automata.concat(outline, automata.literal("\0")), node.language.limits)
            assert start is not None
            count = start.language.run_kernel(view, (start.terms, UTF8, BETWEEN, True), UNLIMITED, NO_DETAIL).tokens
            fits = np.zeros(len(trie.nodes.tokens), np.bool_)  # A token below several nodes is found several times.
            fits[_places(trie.root).take(trie.buffers.tokens[:count])] = True
            places = np.flatnonzero(fits).astype(np.int32)
        _CANDIDATES.put(holder, outline, places)
    return places


@per_view
def _places(root: View) -> Ints:
    """Each token's place in the trie's order."""
    places = np.zeros(32 * len(root.trie.no_tokens), np.int32)
    places[root.trie.nodes.tokens] = np.arange(len(root.trie.nodes.tokens))
    return places
