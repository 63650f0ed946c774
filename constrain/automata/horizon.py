"""Forget the counters that the next few characters cannot reach, so that many states share one mask.

Invariant: a clamped term has the same members and the same live prefixes as the original, up to the horizon.
"""

from functools import lru_cache

from constrain.automata.algebra import concat, counted, union
from constrain.automata.terms import UNBOUNDED, Concat, Repeat, Term, Union, into


def clamp(term: Term, horizon: int) -> Term:
    """A term that behaves like this one for `horizon` characters. Only plain terms change."""
    return term if term.traits or term.counted_length <= horizon else into(_clamp_counters, term, horizon)


@lru_cache(maxsize=16384)
def _clamp_counters(term: Term, horizon: int) -> Term:
    if type(term) is Repeat:
        body = clamp(term.body, horizon)
        out_of_reach = horizon // (body.min_length or 1) + 1  # This many members are longer than the horizon.
        return counted(body, min(term.low, out_of_reach), UNBOUNDED if term.high >= out_of_reach else term.high)
    if type(term) is Union:
        return union(*[clamp(part, horizon) for part in term.parts])
    heads = []
    while type(term) is Concat and term.counted_length > horizon:
        heads.append(clamp(term.head, horizon))
        term = term.tail
    return concat(*heads, clamp(term, horizon))
