"""Forget the counters that the next few characters cannot reach, so that many states share one mask.

Invariant: a clamped term has the same members and the same live prefixes as the original, up to the horizon.
"""

from functools import lru_cache

from constrain.automata.algebra import concat, counted, intersection, union
from constrain.automata.phrases import Phrases
from constrain.automata.terms import UNBOUNDED, Chars, Concat, Intersection, Repeat, Term, Union, into


def clamp(term: Term, horizon: int) -> Term:
    """A term that behaves like this one for `horizon` characters."""
    if term.counted_length <= horizon:
        return term
    return _clamp_beside_phrases(term, horizon) if term.traits else into(_clamp_counters, term, horizon)


def _clamp_beside_phrases(term: Term, horizon: int) -> Term:
    """Beside another condition, a far count can decide what is live. It does not if all that is asked for fits."""
    if type(term) is Intersection and len(term.parts) == 2:
        for phrases, run in term.parts, term.parts[::-1]:
            is_run = type(run) is Repeat and type(run.body) is Chars
            if is_run and type(phrases) is Phrases and run.max_length >= horizon + sum(map(len, phrases.missing)):
                return intersection(phrases, clamp(run, horizon))
    return term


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
