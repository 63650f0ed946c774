"""The regular language of a user's FSM.

A state becomes a term only when it is reached, so the language combines like any other and costs no more space than
its table.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from constrain.automata import NOTHING, CharSet, Term
from constrain.automata.charset import one_of
from constrain.automata.tables import tabulate
from constrain.errors import InvalidError, UnsupportedError
from constrain.limits import Limits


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
