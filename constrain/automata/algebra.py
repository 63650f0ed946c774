"""Build terms in a simplified form.

Invariants: the only plain term without members is `NOTHING`; and unions and intersections are flat, sorted and free
of duplicates, which leaves each term a finite number of derivatives.
"""

from collections.abc import Callable, Hashable, Iterable
from itertools import filterfalse
from operator import attrgetter
from os.path import commonprefix

from constrain.automata.charset import ANY_CHAR, SURROGATE, CharSet, Range, single, singles
from constrain.automata.terms import (
    OPEN,
    UNBOUNDED,
    Ahead,
    Behind,
    Chars,
    Complement,
    Concat,
    Constant,
    Deferred,
    Intersection,
    Repeat,
    Scope,
    Term,
    Texts,
    Union,
    factors,
    node,
)

NOTHING: Term = node(Constant, False)
EMPTY: Term = node(Constant, True)
ONE_CHAR: Term = node(Chars, ANY_CHAR)
ANYTHING: Term = node(Repeat, ONE_CHAR, 0, UNBOUNDED)

LONGEST_SPELT = 4096  # Characters. A longer literal is split in halves, which are built when they are reached.

_fingerprint = attrgetter("fingerprint")
_by_counters = attrgetter("outline", "min_length", "max_length", "fingerprint")


def chars(charset: CharSet) -> Term:
    return node(Chars, charset) if charset else NOTHING


def literal(text: str) -> Term:
    if len(text) > LONGEST_SPELT and not SURROGATE.search(text):
        return join(lazy_literal(text[: len(text) // 2]), lazy_literal(text[len(text) // 2 :]))
    term = EMPTY
    for character in reversed(text):
        term = join(chars(single(ord(character))), term)
    return term


def lazy_literal(text: str) -> Term:
    """For a text without surrogates. It gets its nodes only where it is read."""
    return deferred(literal, text, lengths=(len(text), len(text)), sets=singles(text))


def any_text(texts: Iterable[str]) -> Term:
    return sorted_texts(sorted(filterfalse(SURROGATE.search, set(texts))))


def sorted_texts(texts: list[str]) -> Term:
    """`any_text` for distinct, sorted strings without surrogates."""
    if len(texts) < 2:
        return literal(texts[0]) if texts else NOTHING
    shared = commonprefix([texts[0], texts[-1]])  # noqa: RUF071  (these are not paths)
    return join(literal(shared), node(Texts, tuple([text[len(shared) :] for text in texts] if shared else texts)))


def deferred(build: Callable[..., Term], *arguments: Hashable, lengths: Range, sets: tuple[CharSet, ...]) -> Term:
    """Stand in for `build(*arguments)`: a plain term, with members, of which a walk will see only a little.

    The caller vouches for the `lengths` of its shortest and longest members, and for `sets` as its `char_sets`.
    """
    return node(Deferred, build, arguments, lengths, sets)


def concat(*terms: Term) -> Term:
    sequence = EMPTY
    for term in reversed(terms):
        sequence = join(term, sequence)
    return sequence


def join(head: Term, tail: Term) -> Term:
    """`concat` of two terms."""
    if head is EMPTY:
        return tail
    if tail is EMPTY:
        return head
    if head is NOTHING or tail is NOTHING:
        return NOTHING
    if type(head) is Concat:
        for factor in reversed(factors(head)):
            tail = join(factor, tail)
        return tail
    if type(head) is Chars:
        return node(Concat, head, tail)
    following, rest = (tail.head, tail.tail) if type(tail) is Concat else (tail, EMPTY)
    if following is ANYTHING:
        if head.accepts_empty:
            return tail
        if type(head) is Repeat and head.high > head.low:
            return join(counted(head.body, head.low, head.low), tail)
    elif head is ANYTHING:
        while tail.accepts_empty or (type(tail) is Concat and tail.head.accepts_empty):
            if type(tail) is not Concat:
                return ANYTHING
            tail = tail.tail
    elif type(head) is Repeat and type(following) is Repeat and head.body is following.body:
        return join(counted(head.body, head.low + following.low, head.high + following.high), rest)
    elif type(head) is Ahead and type(following) is Ahead:
        return join(ahead(intersection(head.remainder, following.remainder)), rest)
    return node(Concat, head, tail)


def repeat(term: Term, low: int, high: int | None) -> Term:
    """From `low` to `high` members of `term` in a row; None sets no upper bound."""
    if high is not None and high < low:
        return NOTHING
    return counted(term, max(low, 0), UNBOUNDED if high is None else high)


def counted(body: Term, low: int, high: int) -> Term:
    """`repeat` with ordered bounds, and `UNBOUNDED` or more for None."""
    if high > UNBOUNDED:
        high = UNBOUNDED
    if high == 0:
        return EMPTY
    if body.max_length == 0:
        return body if low else EMPTY
    if body.accepts_empty:
        low = 0
    if high == 1 and (low == 1 or body.accepts_empty):
        return body
    # Nested counters are one counter if the totals that they allow have no gaps.
    if type(body) is Repeat and (low == high or (low + 1) * body.low <= low * body.high + 1):
        return counted(body.body, low * body.low, high * body.high)
    return node(Repeat, body, low, high)


def union(*terms: Term) -> Term:
    parts: set[Term] = set()
    for term in terms:
        if type(term) is Union:
            parts.update(term.parts)
        else:
            parts.add(term)
    parts.discard(NOTHING)
    if len(parts) < 2:
        return parts.pop() if parts else NOTHING
    if ANYTHING in parts:
        return ANYTHING
    characters: list[Chars] = []
    outlines = set()
    for part in parts:
        outlines.add(part.outline)
        if type(part) is Chars:
            characters.append(part)
        elif type(part) is Complement and part.body in parts:
            return ANYTHING
    if len(outlines) < len(parts):
        merged = _merge_counters(parts)
        if len(merged) < len(parts):
            return union(*merged)
    if len(characters) > 1:
        charset = characters[0].charset
        for part in characters[1:]:
            charset |= part.charset
        return union(chars(charset), *parts.difference(characters))
    if EMPTY in parts and sum(part.accepts_empty for part in parts) > 1:
        return union(*parts.difference([EMPTY]))
    return node(Union, tuple(sorted(parts, key=_fingerprint)))


def _merge_counters(parts: set[Term]) -> list[Term]:
    """Unite alternatives that differ only in their counters, so that a state need not list every count."""
    kept: list[Term] = []
    for part in sorted(parts, key=_by_counters):
        merged = _merge_pair(kept[-1], part) if kept and kept[-1].outline == part.outline else None
        if merged is None:
            kept.append(part)
        else:
            kept[-1] = merged
    return kept


def _merge_pair(first: Term, second: Term) -> Term | None:
    """One sequence for the union of two, if one holds the other or they differ in one counter without a gap."""
    if type(first) is Scope and type(second) is Scope and first.watchers == second.watchers:
        merged = _merge_pair(first.body, second.body)
        return merged and node(Scope, merged, first.watchers, first.accepts_empty or second.accepts_empty)
    first_holds = second_holds = True
    differences, gapless = 0, False
    widened: list[Term] = []
    left, right = first, second
    while left is not right:
        mine, left = (left.head, left.tail) if type(left) is Concat else (left, EMPTY)
        theirs, right = (right.head, right.tail) if type(right) is Concat else (right, EMPTY)
        if mine is not theirs:
            (body, low, high), (other_body, other_low, other_high) = _as_counter(mine), _as_counter(theirs)
            if body is not other_body:
                return None
            if left is right and (left.head if type(left) is Concat else left) is ANYTHING:
                high = other_high = UNBOUNDED
            first_holds &= low <= other_low and other_high <= high
            second_holds &= other_low <= low and high <= other_high
            differences += 1
            gapless = low <= other_high + 1 and other_low <= high + 1
            if gapless and not first_holds and not second_holds:
                mine = counted(body, min(low, other_low), max(high, other_high))
        widened.append(mine)
    if first_holds or second_holds:
        return first if first_holds else second
    return concat(*widened, left) if differences == 1 and gapless else None


def _as_counter(term: Term) -> tuple[Term, int, int]:
    return (term.body, term.low, term.high) if type(term) is Repeat else (term, 1, 1)


def intersection(*terms: Term) -> Term:
    parts: set[Term] = set()
    for term in terms:
        if type(term) is Intersection:
            parts.update(term.parts)
        else:
            parts.add(term)
    parts.discard(ANYTHING)
    if len(parts) < 2:
        return parts.pop() if parts else ANYTHING
    shortest, longest, traits = 0, UNBOUNDED, 0
    runs: list[Term] = []
    for part in parts:
        traits |= part.traits
        if part.min_length > shortest:
            shortest = part.min_length
        if part.max_length < longest:
            longest = part.max_length
        if type(part) is Chars or (type(part) is Repeat and type(part.body) is Chars):
            runs.append(part)
        elif type(part) is Complement and _has_alternative_in(part.body, parts):
            return NOTHING
    if shortest > longest < UNBOUNDED:
        return NOTHING
    if longest == 0 and not traits & OPEN:
        return EMPTY if all(part.accepts_empty for part in parts) else NOTHING
    if len(runs) > 1:
        return intersection(_common_run(runs), *parts.difference(runs))
    if runs and is_length_window(runs[0]):
        window, others = runs[0], parts.difference(runs)
        if any(part.min_length >= window.min_length for part in others) and any(
            part.max_length <= window.max_length for part in others
        ):
            return intersection(*others)
    return node(Intersection, tuple(sorted(parts, key=_fingerprint)))


def _has_alternative_in(term: Term, parts: set[Term]) -> bool:
    return not parts.isdisjoint(term.parts) if type(term) is Union else term in parts


def _common_run(runs: list[Term]) -> Term:
    """The intersection of repeats of single characters."""
    charset = ANY_CHAR
    for run in runs:
        body = run.body if type(run) is Repeat else run
        assert type(body) is Chars
        charset &= body.charset
    return counted(chars(charset), max(run.min_length for run in runs), min(run.max_length for run in runs))


def is_length_window(term: Term) -> bool:
    """Whether it takes every text from `min_length` to `max_length` characters."""
    return term is ONE_CHAR or (type(term) is Repeat and term.body is ONE_CHAR)


def distance_bounds(term: Term) -> tuple[int, int]:
    """(a, b) such that any n characters can be finished in max(a - n, b) more, where that is plain to see."""
    for part in term.parts if type(term) is Union else (term,):
        head = part.head if type(part) is Concat else part
        if part.is_plain and head.max_length == UNBOUNDED and is_length_window(head):
            return part.min_length, part.min_length - head.min_length
    return UNBOUNDED, UNBOUNDED


def complement(term: Term) -> Term:
    if type(term) is Complement:
        return term.body
    if term is NOTHING:
        return ANYTHING
    if term is EMPTY or is_length_window(term):
        longer = NOTHING if term.max_length == UNBOUNDED else repeat(ONE_CHAR, term.max_length + 1, None)
        return union(repeat(ONE_CHAR, 0, term.min_length - 1), longer)
    return node(Complement, term)


def ahead(remainder: Term) -> Term:
    """The open term that asserts that all the input after it is in `remainder`."""
    if remainder is ANYTHING or remainder is NOTHING:
        return EMPTY if remainder is ANYTHING else NOTHING
    return node(Ahead, remainder)


def behind(prefix: Term, negated: bool = False) -> Term:
    """The open term that asserts that all the input before it is (or is not) in `prefix`."""
    if prefix is ANYTHING or prefix is NOTHING:
        return EMPTY if (prefix is ANYTHING) != negated else NOTHING
    return node(Behind, prefix, negated)
