"""Warn of terminals that match the same text. As in Lark, `interegular` finds the pairs."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import interegular

from constrain import automata
from constrain.automata.scanning import cuts
from constrain.cfg.grammar import Terminal
from constrain.limits import Limits

_LONGEST_REGEX = 300  # interegular takes seconds on more.


def collisions(terminals: list[Terminal], limits: Limits) -> Iterator[str]:
    """Only patterns of equal priority collide: a keyword that is also a name is as it should be."""
    texts = {
        terminal: automata.union(*cuts(terminal.pattern, None, limits).values())
        for terminal in terminals
        if terminal.pattern is not None and terminal.regex is not None
    }
    machines = {terminal: _machine(terminal) for terminal in texts}
    for first, second in combinations(texts, 2):
        if first.priority != second.priority:
            continue
        one, other = machines[first], machines[second]
        if one is not None and other is not None and one.isdisjoint(other):
            continue
        # Our own automata give the example, and decide for the patterns that interegular reads otherwise than `re`.
        if example := automata.shortest(automata.nonempty(automata.intersection(texts[first], texts[second])), limits):
            yield f"{second.site}: {second.name} and {first.name} both match {example!r}"


def _machine(terminal: Terminal) -> Any:
    """None for a pattern that interegular cannot read, would misread, or would be slow on."""
    if terminal.pattern is None or terminal.regex is None:
        return None
    term, order = terminal.pattern
    is_wide = any(len(charset.ranges) > 20 for charset in automata.char_sets(term))
    if order or not term.is_plain or is_wide or len(terminal.regex) > _LONGEST_REGEX or term.counted_length > 20:
        return None
    try:
        return interegular.parse_pattern(terminal.regex).to_fsm()
    except Exception:  # Besides its own errors, it trips over some valid syntax, such as comments.
        return None
