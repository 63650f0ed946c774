"""Step terms over characters. The derivatives of a term are the states of its lazy DFA.

`edges` is the nondeterministic step, and `moves` the deterministic one. An open term also has a *condition*: the
language that the rest of the input must be in for it to match no characters here. To step past such a term is to step
its condition too, and to assert what remains of that.

Invariant: every result is a function of the term's structure alone, so the caches may forget anything.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce
from itertools import groupby
from operator import or_

from constrain.automata.algebra import (
    ANYTHING,
    EMPTY,
    NOTHING,
    ahead,
    chars,
    complement,
    concat,
    counted,
    intersection,
    join,
    sorted_texts,
    union,
)
from constrain.automata.charset import ANY_CHAR, NO_CHAR, CharSet, regions, single, singles
from constrain.automata.terms import (
    LOOKS_BEHIND,
    OPEN,
    UNBOUNDED,
    Ahead,
    Behind,
    Chars,
    Complement,
    Concat,
    Deferred,
    Indexed,
    Intersection,
    Repeat,
    Scope,
    Term,
    Texts,
    Union,
    Watchers,
    factors,
    into,
    node,
)
from constrain.guard import tick
from constrain.untracked import untracked

Edge = tuple[CharSet, Term]
Edges = tuple[Edge, ...]

CACHED_STATES = 1 << 12

# States that are near each other have most of their targets in common.
_join, _union, _intersection = [lru_cache(maxsize=CACHED_STATES // 4)(each) for each in (join, union, intersection)]


@lru_cache(maxsize=CACHED_STATES)
def moves(term: Term) -> Edges:
    """Disjoint sets, best example first, each with its own derivative. Other characters lead to `NOTHING`."""
    return untracked(_find_moves(term, ()))


@lru_cache(maxsize=CACHED_STATES)
def edges(term: Term) -> Edges:
    """Like `moves`, but the sets may overlap: a derivative is the union of the targets that hold its character."""
    return untracked(tuple(into(_find_edges, term, ())))


def derive(term: Term, code_point: int) -> Term:
    """The language of what may follow this character."""
    for charset, target in moves(term):
        if code_point in charset:
            return target
    return NOTHING


def nonempty(term: Term) -> Term:
    """The members of a closed term, less the empty text."""
    if not term.accepts_empty:
        return term
    if type(term) is Repeat and not term.body.accepts_empty:
        return counted(term.body, 1, term.high)
    return union(*[join(chars(charset), target) for charset, target in edges(term)])


def first_characters(term: Term) -> CharSet:
    return reduce(or_, dict.fromkeys(charset for charset, _ in edges(term)), NO_CHAR)


def matches(term: Term, text: str) -> bool:
    return after_text(term, text).accepts_empty


def after_text(term: Term, text: str) -> Term:
    for character in text:
        if term is NOTHING:
            break
        term = _derive_character(term, character)
    return term


@lru_cache(maxsize=CACHED_STATES)
def _derive_character(term: Term, character: str) -> Term:
    return derive(term, ord(character))


def char_sets(term: Term) -> set[CharSet]:
    """Sets whose minterms refine every move of every derivative."""
    found: set[CharSet] = set()
    for part in _subterms(term):
        if type(part) is Chars:
            found.add(part.charset)
        elif type(part) is Texts:
            found.update(singles("".join(part.texts)))
        elif isinstance(part, (Deferred, Indexed)):
            found.update(part.sets)
    return found


def _subterms(term: Term, having: int = 0) -> Iterator[Term]:
    seen, pending = {term}, [term]
    while pending:
        term = pending.pop()
        yield term
        for child in term.children():
            if child not in seen and child.traits & having == having:
                seen.add(child)
                pending.append(child)


def moves_in(term: Term, watchers: Watchers) -> Edges:
    return _watched_moves(term, watchers) if term.traits & LOOKS_BEHIND else moves(term)


def _edges_in(term: Term, watchers: Watchers) -> Iterable[Edge]:
    return _find_edges(term, watchers) if term.traits & LOOKS_BEHIND else edges(term)


@lru_cache(maxsize=CACHED_STATES // 4)
def _watched_moves(term: Term, watchers: Watchers) -> Edges:
    return untracked(_find_moves(term, watchers))


def _find_moves(term: Term, watchers: Watchers) -> Edges:
    tick()
    if type(term) is Intersection:
        combined = product([moves_in(part, watchers) for part in term.parts])
        return _by_target([(charset, _intersection(*targets)) for charset, targets in combined])
    if type(term) is Complement:
        return _by_target([(charset, complement(target)) for charset, target in total_moves(term.body, watchers)])
    if type(term) is Scope:
        return _scope_moves(term)
    if isinstance(term, Indexed):
        return _by_target(term.edges())
    found = _find_edges(term, watchers)
    if len(found) < 2:
        return tuple(found)
    sets, targets = zip(*found, strict=True)
    return _by_target(
        [
            (charset, targets[holders[0]] if len(holders) == 1 else _union(*[targets[index] for index in holders]))
            for charset, holders in regions(sets)
        ]
    )


def _by_target(disjoint: list[Edge]) -> Edges:
    sets: dict[Term, CharSet] = {}
    for charset, target in disjoint:
        if target is not NOTHING:
            sets[target] = sets[target] | charset if target in sets else charset
    return tuple(sorted(zip(sets.values(), sets, strict=True), key=_rank))


def _rank(edge: Edge) -> int:
    return edge[0].rank


def total_moves(term: Term, watchers: Watchers) -> Edges:
    """The moves, with one to `NOTHING` for the characters that have none."""
    found = moves_in(term, watchers)
    unused = ANY_CHAR
    for charset, _ in found:
        unused -= charset
    return (*found, (unused, NOTHING)) if unused else found


def product(steps: list[Edges]) -> list[tuple[CharSet, tuple[Term, ...]]]:
    """Each way to pick one edge from every list such that some character takes them all."""
    combined: list[tuple[CharSet, tuple[Term, ...]]] = [(ANY_CHAR, ())]
    for choices in steps:
        before, combined = combined, []
        for so_far, targets in before:
            tick()
            combined += [(both, (*targets, to)) for charset, to in choices if (both := charset & so_far).ranges]
    return combined


def _find_edges(term: Term, watchers: Watchers) -> list[Edge]:
    if type(term) is Concat and type(term.head) is Chars:
        return [(term.head.charset, term.tail)]
    found: list[Edge] = []
    pending, seen = [term], set()
    while pending:
        term = pending.pop()
        if term in seen:
            continue
        seen.add(term)
        if type(term) is Concat:
            head, tail = term.head, term.tail
            if type(head) is Chars:
                found.append((head.charset, tail))
                continue
            for charset, target in _edges_in(head, watchers):
                if (joined := term if target is head else _join(target, tail)) is not NOTHING:
                    found.append((charset, joined))
            if head.accepts_empty:
                pending.append(tail)
            elif head.traits & OPEN and (condition := condition_of(head, watchers)) is not NOTHING:
                found += _guarded(condition, tail, watchers)
        elif type(term) is Union:
            pending += term.parts
        elif type(term) is Chars:
            found.append((term.charset, EMPTY))
        elif type(term) is Repeat:
            found += _repeat_edges(term, watchers)
        elif type(term) is Texts:
            for first, texts in groupby(filter(None, term.texts), key=lambda text: text[0]):
                found.append((single(ord(first)), sorted_texts([text[1:] for text in texts])))
        elif type(term) is Deferred:
            pending.append(term.build(*term.arguments))
        elif isinstance(term, (Intersection, Complement, Scope, Indexed)):
            found += moves_in(term, watchers)
    return found


def _repeat_edges(term: Repeat, watchers: Watchers) -> list[Edge]:
    body, high = term.body, term.high if term.high == UNBOUNDED else term.high - 1
    rest = counted(body, term.low and term.low - 1, high)
    if type(body) is Chars:
        return [(body.charset, rest)]
    found = [(charset, _join(target, rest)) for charset, target in _edges_in(body, watchers)]
    if body.traits & OPEN and term.low > 1:
        # Where the body can match no characters, that can make up the required count.
        optional = counted(body, 0, high)
        skipping = _guarded(condition_of(body, watchers), body, watchers)
        found += [(charset, join(target, optional)) for charset, target in skipping]
    return [edge for edge in found if edge[1] is not NOTHING]


def _guarded(condition: Term, term: Term, watchers: Watchers) -> list[Edge]:
    """The edges of `term` on input that is in `condition`."""
    found: list[Edge] = []
    while condition is not NOTHING and term is not EMPTY:
        head, term = (term.head, term.tail) if type(term) is Concat else (term, EMPTY)
        if head.max_length:
            both = product([moves_in(condition, watchers), tuple(_edges_in(head, watchers))])
            found += [(charset, concat(ahead(remainder), target, term)) for charset, (remainder, target) in both]
        condition = intersection(condition, condition_of(head, watchers))
    return [edge for edge in found if edge[1] is not NOTHING]


def condition_of(term: Term, watchers: Watchers) -> Term:
    if term.accepts_empty:
        return ANYTHING
    if term.min_length or not term.traits & OPEN:
        return NOTHING
    if type(term) is Ahead:
        return term.remainder
    if type(term) is Behind:
        condition = condition_of(dict(watchers)[term], watchers)
        return complement(condition) if term.negated else condition
    if type(term) is Concat:
        return intersection(*[condition_of(factor, watchers) for factor in factors(term)])
    return union(*[condition_of(child, watchers) for child in term.children()])


def _can_end(term: Term, watchers: Watchers) -> bool:
    """Whether it matches no characters at the end of the input."""
    if term.accepts_empty or term.min_length or not term.traits & OPEN:
        return term.accepts_empty
    if type(term) is Behind:
        return _can_end(dict(watchers)[term], watchers) != term.negated
    if type(term) is Complement:
        return not _can_end(term.body, watchers)
    outcomes = [_can_end(part, watchers) for part in (factors(term) if type(term) is Concat else term.children())]
    return any(outcomes) if type(term) is Union else all(outcomes)


def close(term: Term) -> Term:
    """The texts that an open term matches when they are the whole input."""
    if not term.traits & OPEN:
        return term
    lookbehinds = sorted(lookbehinds_of(term), key=lambda lookbehind: lookbehind.fingerprint)
    return scope(term, tuple((lookbehind, lookbehind.prefix) for lookbehind in lookbehinds))


@lru_cache(maxsize=CACHED_STATES // 4)
def lookbehinds_of(term: Term) -> frozenset[Behind]:
    return frozenset(part for part in _subterms(term, having=LOOKS_BEHIND) if type(part) is Behind)


def scope(term: Term, watchers: Watchers) -> Term:
    """Close a term. The wrapper goes as far inside as it can, where it often turns out to be needless."""
    if not term.traits & OPEN:
        return term
    if type(term) is Union:
        return union(*[scope(part, watchers) for part in term.parts])
    if type(term) is Intersection:
        return intersection(*[scope(part, watchers) for part in term.parts])
    if type(term) is Complement:
        return complement(scope(term.body, watchers))
    if term.max_length == 0:
        return EMPTY if _can_end(term, watchers) else NOTHING
    conditions = []
    while type(term) is Concat and term.head.max_length == 0:
        conditions.append(scope(condition_of(term.head, watchers), watchers))
        term = term.tail
    if conditions:
        return intersection(*conditions, scope(term, watchers))
    needed = lookbehinds_of(term)
    watchers = tuple([watcher for watcher in watchers if watcher[0] in needed])
    return node(Scope, term, watchers, _can_end(term, watchers))


def _scope_moves(term: Scope) -> Edges:
    watchers = term.watchers
    lookbehinds = [lookbehind for lookbehind, _ in watchers]
    steps = [moves_in(term.body, watchers), *(total_moves(watcher, watchers) for _, watcher in watchers)]
    return _by_target(
        [
            (charset, scope(targets[0], tuple(zip(lookbehinds, targets[1:], strict=True))))
            for charset, targets in product(steps)
        ]
    )
