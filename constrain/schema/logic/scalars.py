"""Turn a formula over strings or over numbers into the set that it describes."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from constrain import automata
from constrain.automata import ANY_CHAR, ANYTHING, NOTHING, Term
from constrain.automata.large_patterns import cheapest_form
from constrain.automata.terms import Chars, Repeat
from constrain.errors import LimitError
from constrain.limits import Limits
from constrain.schema.logic.algebra import Algebra
from constrain.schema.logic.formula import (
    FALSE,
    TRUE,
    AllOf,
    AnyOf,
    Formula,
    Matches,
    Numbers,
    Size,
    Words,
    conjuncts,
    leaves,
)
from constrain.schema.logic.pieces import Piece
from constrain.schema.logic.sets import Payloads, Remainders
from constrain.stack import descend
from tokenizer_index.kernels import UNLIMITED

_SHORT_RUN = 16


class Strings(NamedTuple):
    """`words`, and the members of `term` that have at most `room` characters and are not `special`."""

    words: Sequence[str]
    special: Collection[str]
    term: Term
    room: int

    def shortest(self, limits: Limits) -> str | None:
        if self.term is NOTHING:
            return min(self.words, key=len, default=None)
        other = next(others(self.term, self.room, self.special, limits), None)
        return min([*self.words, *([] if other is None else [other])], key=len, default=None)


ANY_STRING = Strings((), frozenset(), ANYTHING, UNLIMITED)


def others(term: Term, room: int, taken: Container[str], limits: Limits) -> Iterator[str]:
    """Members of a term, a short one first, but for those that are taken."""
    # Any member is far easier to find than a shortest one.
    first = automata.witness(term, limits)
    if first is None:
        return
    if first not in taken and len(first) <= room:
        yield first
    for text in _members(term, room, limits):
        if text not in taken and text != first:
            yield text


def _members(term: Term, room: int, limits: Limits) -> Iterator[str]:
    first = _first_members(term, room, limits)
    yield from first
    if len(first) == 4:
        yield from islice(automata.members(term, room, limits), 4, None)


@lru_cache(maxsize=4096)
def _first_members(term: Term, room: int, limits: Limits) -> tuple[str, ...]:
    return tuple(islice(automata.members(term, room, limits), 4))


def strings(algebra: Algebra, formula: Formula) -> Strings:
    if formula is TRUE:
        return ANY_STRING
    if type(formula) is Words and not formula.negated:
        return Strings(formula.words.ordered, _as_special([formula]), NOTHING, UNLIMITED)
    listed = [atom for atom in leaves(formula) if type(atom) is Words]
    if not listed:
        return Strings((), frozenset(), *_language(formula, algebra.limits))
    # A word that the whole formula rules out needs no look: a unique array's past can be long.
    allowing = [atom for atom in listed if not atom.negated or atom not in conjuncts(formula)]
    candidates = list(dict.fromkeys([word for atom in allowing for word in atom.words.ordered]))
    term, room = _language(without_words(algebra, formula), algebra.limits)
    return Strings(accepted(formula, candidates), _as_special(listed), term, room)


def _as_special(atoms: list[Words]) -> Collection[str]:
    sets = [atom.words for atom in atoms]
    if Payloads in map(type, sets):
        return Remainders(*sets)
    return sets[0] if len(sets) == 1 else frozenset().union(*sets)


def without_words(algebra: Algebra, formula: Formula) -> Formula:
    """The formula as it reads for strings that it does not list."""
    return algebra.replace(formula, lambda part: (TRUE if part.negated else FALSE) if type(part) is Words else None)


def has_string(text: str, atom: Formula) -> bool:
    return bool(accepted(atom, [text]))


def accepted(formula: Formula, words: list[str]) -> list[str]:
    match formula:
        case Words(listed, negated):
            return [word for word in words if (word in listed) != negated]
        case Size(_, low, high):
            return [word for word in words if len(word) >= low and (high is None or len(word) <= high)]
        case Matches(pattern):
            return [word for word in words if automata.matches(pattern.surely, word)]
        case AllOf(parts):
            for part in sorted(parts, key=lambda part: type(part) is not Words):
                words = accepted(part, words)
            return words
        case AnyOf(parts):
            found: set[str] = set()
            for part in parts:
                found.update(part.words if type(part) is Words and not part.negated else descend(accepted, part, words))
            return [word for word in words if word in found]
    raise AssertionError(formula)


def _language(formula: Formula, limits: Limits) -> tuple[Term, int]:
    """A term, and a limit on length that is kept out of it."""
    sizes = [part for part in conjuncts(formula) if type(part) is Size]
    term = automata.intersection(*[term_of(part) for part in conjuncts(formula) if type(part) is not Size])
    low = max([size.low for size in sizes], default=0)
    room = min([UNLIMITED, *(size.high for size in sizes if size.high is not None)])
    if low > room or term.min_length > room:
        return NOTHING, UNLIMITED
    if type(term) is Repeat and type(term.body) is Chars and _SHORT_RUN < term.max_length < UNLIMITED:
        # In `.{1,40}` each count is a state to scan from. `.+` with room for 40 loops, and takes subtrees whole.
        if low > (room := min(room, int(term.max_length))):
            return NOTHING, UNLIMITED
        term = automata.repeat(term.body, max(low, term.low), None)
    if low > term.min_length:
        term = automata.intersection(term, automata.repeat(automata.chars(ANY_CHAR), low, None))
    return cheapest_form(term, UNLIMITED if term.max_length <= room else room, limits)


def term_of(formula: Formula) -> Term:
    match formula:
        case Matches(pattern):
            return pattern.surely
        case Size(_, low, high):
            return automata.repeat(automata.chars(ANY_CHAR), low, high)
        case AllOf(parts):
            return automata.intersection(*map(term_of, parts))
        case AnyOf(parts):
            return automata.union(*descend(list, map(term_of, parts)))
    raise AssertionError(formula)


def number_pieces(formula: Formula, limits: Limits) -> tuple[Piece, ...]:
    if type(formula) is Numbers:
        return (formula.piece,)
    if type(formula) is AnyOf:
        return descend(_distinct, (piece for part in formula.parts for piece in number_pieces(part, limits)))
    found: tuple[Piece, ...] = (Piece(),)
    for factor in sorted([number_pieces(part, limits) for part in conjuncts(formula)], key=len):
        # A point can only meet its own value, which keeps two long `enum`s from costing their product.
        points: dict[object, list[Piece]] = {}
        for piece in factor:
            points.setdefault(piece.low if piece.is_point else None, []).append(piece)
        ranges = points.pop(None, [])
        partners = [(mine, [*points.get(mine.low, ()), *ranges] if mine.is_point else factor) for mine in found]
        if sum(len(theirs) for _, theirs in partners) > limits.search_steps:
            raise LimitError.exceeded("search_steps", limits.search_steps, "combining conditions on a number")
        found = _distinct(mine.meet(other) for mine, theirs in partners for other in theirs)
    return found


def _distinct(found: Iterable[Piece | None]) -> tuple[Piece, ...]:
    return tuple(dict.fromkeys(filter(None, found)))
