"""Forget the counters that the next few characters cannot reach, so that many states share one mask.

Invariant: a clamped term has the same members and the same live prefixes as the original, up to the horizon.
"""

from functools import lru_cache

from constrain.automata.algebra import ahead, complement, concat, counted, intersection, union
from constrain.automata.derivatives import scope
from constrain.automata.phrases import Phrases
from constrain.automata.terms import (
    UNBOUNDED,
    Ahead,
    Chars,
    Complement,
    Concat,
    Intersection,
    Repeat,
    Scope,
    Term,
    Union,
    factors,
    into,
)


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


def without_idle_maxima(term: Term, room: int) -> Term:
    r"""A term with the same members of up to `room` characters, without the maxima that those cannot pass.

    In 255 characters, `(.{1,63}\.){1,127}` has no room for a 128th round, so it need not count its rounds.
    """
    if not term.counted_length:
        return term

    def inner(part: Term) -> Term:
        return into(without_idle_maxima, part, room)

    match term:
        case Repeat():
            is_idle = (term.high + 1) * term.body.min_length > room
            return counted(inner(term.body), term.low, UNBOUNDED if is_idle else term.high)
        case Concat():
            return concat(*map(inner, factors(term)))
        case Union():
            return union(*map(inner, term.parts))
        case Intersection():
            return intersection(*map(inner, term.parts))
        case Complement():
            return complement(inner(term.body))
        case Ahead():
            return ahead(inner(term.remainder))
        case Scope():
            return scope(inner(term.body), term.watchers)
    return term
