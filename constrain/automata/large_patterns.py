"""Choose the form in which a schema's string is searched and scanned, so that no mask takes seconds.

A plain term has cheap states, and a small one has few. Any other gets its whole DFA built, or is refused.
"""

from functools import lru_cache

from constrain.automata.algebra import is_length_window
from constrain.automata.derivatives import moves
from constrain.automata.terms import Intersection, Term
from constrain.automata.whole_dfa import whole_dfa
from constrain.errors import LimitError
from constrain.limits import Limits

_PROBED_LENGTH = 10
_FEW_STATES = 150  # The lazy DFA builds so many in about the time that a whole one takes.


def cheapest_form(term: Term, room: int, limits: Limits) -> tuple[Term, int]:
    """A term and a limit on its length that allow the same texts as these do."""
    if _is_cheap(term, min(_FEW_STATES, limits.pattern_states)):
        return term, room
    whole = whole_dfa(term, longest := min(room, term.max_length), limits.pattern_states)
    return (term, room) if whole is None else (whole, longest)


def scannable(term: Term, room: int, limits: Limits, where: str = "a combination of patterns") -> tuple[Term, int]:
    """`cheapest_form`, unless even that is too dear."""
    term, room = cheapest_form(term, room, limits)
    if not _is_cheap(term, limits.pattern_states):
        raise LimitError(
            where,
            f"its first {_PROBED_LENGTH} characters lead to more than {limits.pattern_states:,} states",
            "Simplify it, or accept masks that take seconds and pass a larger Limits(pattern_states=...)",
        )
    return term, room


def _is_cheap(term: Term, most: int) -> bool:
    if term.is_plain:
        return True
    parts = [part for part in term.parts if not is_length_window(part)] if type(term) is Intersection else [term]
    return (len(parts) == 1 and parts[0].is_plain) or _is_small(term, most)


@lru_cache(maxsize=4096)
def _is_small(term: Term, most: int) -> bool:
    seen, layer = {term}, [term]
    for _ in range(_PROBED_LENGTH):
        before, layer = layer, []
        for state in before:
            fresh = [target for _, target in moves(state) if target not in seen]
            seen.update(fresh)
            layer += fresh
            if len(seen) > most:
                return False
    return True
