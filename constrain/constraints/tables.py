"""Regular languages that come as tables of states: a user's FSM, and the substrings of a passage.

A state becomes a term only when it is reached, so such a language combines like any other and costs no more
space than its table.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from hashlib import blake2b
from typing import Any

from constrain import automata
from constrain.automata import EMPTY, NOTHING, CharSet, Term
from constrain.automata.charset import one_of, single
from constrain.automata.tables import tabulate
from constrain.errors import InvalidError, UnsupportedError
from constrain.limits import Limits


class _Substrings:
    def __init__(self, passage: str) -> None:
        self.rows, self._longest = _suffix_automaton(passage), len(passage)
        self._sets = tuple([single(ord(character)) for character in self.rows[0]])
        self._name = blake2b(passage.encode(), digest_size=8).hexdigest()

    def __repr__(self) -> str:
        return f"passage {self._name}"  # Terms are ordered by this, so it is the same in every process.

    def term(self, state: int) -> Term:
        if not self.rows[state]:
            return EMPTY
        return automata.deferred(_unfold, self, state, lengths=(0, self._longest), sets=self._sets)


def _unfold(substrings: _Substrings, state: int) -> Term:
    steps = substrings.rows[state].items()
    return automata.union(EMPTY, *[automata.concat(automata.literal(each), substrings.term(to)) for each, to in steps])


def substrings_term(passage: str) -> Term:
    return _Substrings(passage).term(0)


def _suffix_automaton(passage: str) -> list[dict[str, int]]:
    """Blumer's construction: fewer than 2n states and 3n edges, whose paths from state 0 are the substrings.

    A state stands for the substrings that end at the same places. Its link leads to their next shorter suffix.
    """
    rows: list[dict[str, int]] = [{}]
    links, longest, whole = [-1], [0], 0

    def add_state(row: dict[str, int], link: int, length: int) -> int:
        rows.append(row)
        links.append(link)
        longest.append(length)
        return len(rows) - 1

    for character in passage:
        suffix, whole = whole, add_state({}, 0, longest[whole] + 1)
        while suffix >= 0 and character not in rows[suffix]:
            rows[suffix][character] = whole
            suffix = links[suffix]
        if suffix < 0:
            continue
        target = links[whole] = rows[suffix][character]
        if longest[target] > longest[suffix] + 1:  # Only its shorter substrings end here too, so it splits.
            shorter = links[whole] = links[target] = add_state(dict(rows[target]), links[target], longest[suffix] + 1)
            while suffix >= 0 and rows[suffix].get(character) == target:
                rows[suffix][character] = shorter
                suffix = links[suffix]
    return rows


def fsm_term(fsm: Any) -> Term:
    """The FSM is read through its attributes, so interegular is not imported."""
    if not all(hasattr(fsm, name) for name in ("alphabet", "states", "initial", "finals", "map")):
        remedy = "Pass one such as interegular.parse_pattern(pattern).to_fsm()"
        raise InvalidError("Regex.from_fsm", f"{type(fsm).__name__} is not an interegular FSM", remedy)
    sets = _symbol_sets(fsm.alphabet)

    def moves_of(state: Hashable) -> list[tuple[CharSet, Hashable]]:
        return [(sets[key], target) for key, target in fsm.map.get(state, {}).items() if sets.get(key)]

    limits = Limits(automaton_states=len(fsm.states) + 1)  # The table is there already.
    return tabulate(fsm.initial, moves_of, lambda state: state in fsm.finals or None, limits).get(True, NOTHING)


def _symbol_sets(alphabet: Mapping[Any, Hashable]) -> dict[Hashable, CharSet]:
    """The characters for each of the FSM's transition keys."""
    characters: dict[Hashable, str] = {}
    others = []
    for symbol, key in alphabet.items():
        if isinstance(symbol, str) and len(symbol) == 1:
            characters[key] = characters.get(key, "") + symbol
        elif repr(symbol) == "anything_else":
            others.append(key)
        elif not isinstance(symbol, str):  # Longer strings come from case folding, and match no one character.
            raise UnsupportedError(
                "Regex.from_fsm", f"the symbol {symbol!r} is not a character", "Use an FSM over text"
            )
    sets = {key: one_of(text) for key, text in characters.items()}
    for key in others:
        sets[key] = ~one_of("".join(characters.values())) | one_of(characters.get(key, ""))
    return sets
