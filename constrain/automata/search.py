"""Find members of a language.

Plain terms answer from their structure. For the others a best-first search walks their pieces, except that far
bounds on the length are worked out rather than counted through.

Invariant: a search that returns text never reads what earlier searches have learnt, so the text depends on the term
alone. Liveness and distance have one right answer, and are shared.
"""

from collections.abc import Iterator
from functools import lru_cache
from heapq import heappop, heappush
from itertools import count, islice
from operator import attrgetter
from typing import TypeVar

from constrain.automata.algebra import ANYTHING, EMPTY, NOTHING, intersection, is_length_window
from constrain.automata.charset import ranked_character, single
from constrain.automata.derivatives import CACHED_STATES, after_text, moves
from constrain.automata.phrases import Phrases
from constrain.automata.pieces import Lengths, lengths, steps, weight
from constrain.automata.terms import (
    Chars,
    Concat,
    Deferred,
    Indexed,
    Intersection,
    Repeat,
    Term,
    Texts,
    Union,
    factors,
    into,
)
from constrain.automata.whole_dfa import whole_dfa
from constrain.errors import LimitError
from constrain.guard import tick
from constrain.limits import Limits
from constrain.stack import descend

_Value = TypeVar("_Value")
_Trail = dict[Term, tuple[int, Term, str]]
"""For each piece that a search has reached: its depth, the piece before it, and the text between them."""

_FAR = 256  # Characters that a search would rather not walk one by one.
_FEW_PARTS = 6
_LONG_SEARCH = 10_000  # States after which the whole DFA is worth a try.
_CYCLE_BUDGET = 4096  # States spent on finding that lengths repeat, before searching after all.

_liveness: dict[Term, bool] = {}
_distances: dict[Term, int] = {}


def _remember(table: dict[Term, _Value], term: Term, value: _Value) -> None:
    if len(table) >= 2 * CACHED_STATES:
        table.clear()
    table[term] = value


def is_live(term: Term, limits: Limits) -> bool:
    """Whether the language has a member."""
    if not term.traits or term.accepts_empty:
        return term is not NOTHING
    if type(term) is Phrases:
        return True
    known = _liveness.get(term)
    if known is None:
        if type(term) is Concat:
            known = all(is_live(factor, limits) for factor in factors(term))
        elif type(term) is Repeat:
            known = is_live(term.body, limits)
        elif type(term) is Union:
            known = _live_part(term, limits) is not None
        elif _phrases_first(term, limits) or _in_turn(term, limits):
            known = True
        elif _rules_out_a_phrase(term, limits):
            known = False
        elif (lengths_found := _far_lengths(term)) is not None:
            known = lengths_found.first(term.min_length, term.max_length) is not None
        elif (core := _without_far_maximum(term)) is not term and _decides(witness(core, limits), term):
            known = is_live(core, limits)
        else:
            known = _search(term, limits, exact=False, shared=True) is not None
        _remember(_liveness, term, known)
    return known


def _live_part(term: Union, limits: Limits) -> Term | None:
    easiest_first = sorted(term.parts, key=lambda part: (part.traits, part.min_length))
    return next((part for part in easiest_first if is_live(part, limits)), None)


def _split_phrases(term: Term) -> tuple[Phrases, Term] | None:
    """The parts of `phrases & others`."""
    if type(term) is Intersection:
        for phrases in term.parts:
            if type(phrases) is Phrases:
                return phrases, intersection(*[part for part in term.parts if part is not phrases])
    return None


def _phrases_first(term: Term, limits: Limits) -> tuple[str, Term] | None:
    """Like `_search`, if the missing phrases can simply come next. A search would try their orders."""
    if (split := _split_phrases(term)) is None:
        return None
    rest = after_text(split[1], text := split[0].witness())
    return (text, rest) if is_live(rest, limits) else None


def _in_turn(term: Term, limits: Limits) -> tuple[str, Term] | None:
    """Like `_search`, if the parts of a wide intersection can be satisfied one after another, as `a`, `b` and `c` can.

    Each step of a search would try every combination of their steps.
    """
    if type(term) is not Intersection or len(term.parts) <= _FEW_PARTS or term.min_length > _FAR:
        return None
    texts, parts = [], sorted(term.parts, key=attrgetter("min_length"))
    for _ in term.parts:
        waiting = next((part for part in parts if not part.accepts_empty), None)
        if waiting is None or waiting.traits or waiting is NOTHING:
            break
        texts.append(text := witness(waiting, limits) or "")
        parts = [after for part in parts if (after := _after_phrase(part, text)) is not ANYTHING]
        tick()
    return ("".join(texts), EMPTY) if all(part.accepts_empty for part in parts) else None


_after_phrase = lru_cache(maxsize=CACHED_STATES)(after_text)


def _rules_out_a_phrase(term: Term, limits: Limits) -> bool:
    """A search would see that only after trying every set of the others."""
    if (split := _split_phrases(term)) is None or len(alone := split[0].each_alone()) < 2:
        return False
    return not all(is_live(intersection(phrase, split[1]), limits) for phrase in alone)


def distance(term: Term, limits: Limits) -> int | None:
    """The length of a shortest member, or None if there is no member."""
    if not term.traits or term.accepts_empty:
        return None if term is NOTHING else term.min_length
    known = _distances.get(term)
    if known is not None or not is_live(term, limits):
        return known
    if type(term) is Concat:
        known = sum(distance(factor, limits) or 0 for factor in factors(term))
    elif type(term) is Repeat:
        known = term.low * (distance(term.body, limits) or 0)
    elif type(term) is Union:
        known = min(length for part in term.parts if (length := distance(part, limits)) is not None)
    elif (lengths_found := _far_lengths(term)) is not None:
        known = lengths_found.first(term.min_length, term.max_length) or 0
    elif (core := _without_far_maximum(term)) is not term:
        known = distance(core, limits) or 0
    else:
        found = _search(term, limits, exact=True, shared=True)
        assert found is not None
        text, last = found
        known = len(text) + (distance(last, limits) or 0)
    _remember(_distances, term, known)
    return known


def shortest(term: Term, limits: Limits) -> str | None:
    """A shortest member, in the most readable characters, or None if there is no member."""
    return _member(term, limits, exact=True)


def witness(term: Term, limits: Limits) -> str | None:
    """A short member, or None if there is none. It is found wherever `is_live` succeeds, which `shortest` is not."""
    return _member(term, limits, exact=False)


def _member(term: Term, limits: Limits, exact: bool) -> str | None:
    if term.accepts_empty:
        return ""
    if not is_live(term, limits):
        return None
    _check_length(term, limits)
    if type(term) is Chars:
        return chr(term.charset.example)
    if type(term) is Texts:
        return min(term.texts, key=len)
    if isinstance(term, Indexed) and (term.is_plain or not exact):
        return term.witness()
    if type(term) is Concat:
        return "".join([_member(factor, limits, exact) or "" for factor in factors(term)])
    if type(term) is Repeat:
        return (into(_member, term.body, limits, exact) or "") * term.low
    if type(term) is Deferred:
        return descend(_member, term.build(*term.arguments), limits, exact)
    return into(_chosen_member, term, limits, exact)


def _check_length(term: Term, limits: Limits) -> None:
    if term.min_length > limits.instance_length:
        raise LimitError.exceeded("instance_length", limits.instance_length, "the shortest text of a pattern")


@lru_cache(maxsize=1024)
def _chosen_member(term: Term, limits: Limits, exact: bool) -> str | None:
    if type(term) is Union:
        if term.traits and not exact:
            return _member(_live_part(term, limits) or NOTHING, limits, exact)
        parts = [part for part in term.parts if term.traits or part.min_length == term.min_length]
        return min((text for part in parts if (text := _member(part, limits, exact)) is not None), key=_readability)
    if (lengths_found := _far_lengths(term)) is not None:
        return lengths_found.member(distance(term, limits) or 0)
    if (core := _without_far_maximum(term)) is not term and _decides(text := _member(core, limits, exact), term):
        return text
    guess = None if exact else _phrases_first(term, limits) or _in_turn(term, limits)
    found = guess or _search(term, limits, exact, shared=False)
    return None if found is None else found[0] + (_member(found[1], limits, exact) or "")


@lru_cache(maxsize=4096)
def longest_witness(term: Term) -> int:
    """For a plain term: the most characters in the witness of any of its derivatives.

    `a(bcd|e)f` gives 3, for the `cdf` that is left after `ab`.
    """
    if type(term) is Union:
        return max([into(longest_witness, part) for part in term.parts])
    if type(term) is Repeat:
        return max(term.min_length, into(longest_witness, term.body) + max(0, term.low - 1) * term.body.min_length)
    if type(term) is not Concat:
        return term.longest_witness if isinstance(term, Indexed) else term.max_length
    longest = after = 0
    for factor in reversed(factors(term)):
        longest = max(longest, (1 if type(factor) is Chars else into(longest_witness, factor)) + after)
        after += factor.min_length
    return longest


def _readability(text: str) -> tuple[int, list[int]]:
    return len(text), [single(ord(character)).rank for character in text]


def _split_window(term: Term) -> tuple[Term, Term]:
    """The parts `core` and `window` of `core & .{low,high}`. The window of any other term is `ANYTHING`."""
    if type(term) is Intersection:
        for window in filter(is_length_window, term.parts):
            return intersection(*[part for part in term.parts if part is not window]), window
    return term, ANYTHING


def _far_lengths(term: Term) -> Lengths | None:
    """The lengths of the core, if the window's minimum is too far to walk to."""
    if term.min_length > _FAR:
        core, window = _split_window(term)
        if window.min_length > core.min_length + _FAR:
            return lengths(core, _CYCLE_BUDGET)
    return None


def _without_far_maximum(term: Term) -> Term:
    """The core, if the window only sets a maximum that is unlikely to matter; otherwise the term."""
    core, window = _split_window(term)
    return core if window.min_length <= core.min_length < window.max_length - _FAR else term


def _decides(member_of_core: str | None, term: Term) -> bool:
    return member_of_core is None or len(member_of_core) <= term.max_length


def _without_slack(term: Term) -> Term:
    """The core, if it is plain and the window takes its shortest members; otherwise the term."""
    if type(term) is Intersection and len(term.parts) == 2:
        core, window = _split_window(term)
        if not core.traits and core.min_length >= window.min_length:
            return core
    return term


def _search(start: Term, limits: Limits, exact: bool, shared: bool) -> tuple[str, Term] | None:
    """A text that leads to a piece whose members are known, and that piece.

    If `exact`, this is A*, and a shortest member starts with the text. Otherwise it is greedy.
    """
    trail: _Trail = {start: (0, start, "")}
    order = count()
    queue = [(0, 0, 0, 0, start)]
    is_too_long = start.min_length > limits.instance_length  # Then it is worth only a glance for a quick answer.
    budget = min(limits.automaton_states, _CYCLE_BUDGET) if is_too_long else limits.automaton_states
    # When a search gets long depends on what earlier ones have learnt, so its text must not be the answer.
    spent, may_build = 0, shared
    while queue:
        tick()
        *_, piece = heappop(queue)
        depth = trail[piece][0]
        settled = _without_slack(piece)
        known = shared and (piece in _distances if exact else _liveness.get(piece, False))
        if known or not settled.traits or piece.accepts_empty:
            return _retrace(trail, piece, exact), settled
        for text, target in steps(piece):
            reached = depth + len(text)
            if target in trail and (not exact or trail[target][0] <= reached):
                continue
            if _liveness.get(target) is False:
                continue  # Dead pieces lead to no others that matter, so skipping them changes no path.
            trail[target] = (reached, piece, text)
            effort = _effort(target)
            if exact:
                remaining = _distances.get(target, target.min_length) if shared else target.min_length
                heappush(queue, (reached + remaining, -reached, effort, next(order), target))
            else:
                heappush(queue, (effort, target.min_length, reached, next(order), target))
            spent += weight(target)
        if may_build and spent > _LONG_SEARCH:
            may_build = False
            if (whole := whole_dfa(start, start.max_length, limits.pattern_states)) is not None:
                if whole is NOTHING or whole.min_length > start.max_length:
                    break
                return "", whole
        if spent > budget:
            _check_length(start, limits)
            raise LimitError.exceeded("automaton_states", limits.automaton_states, "finding a text that fits patterns")
    for piece in trail:
        _remember(_liveness, piece, False)
    return None


def _retrace(trail: _Trail, last: Term, exact: bool) -> str:
    """The text that led to `last`. The pieces on the way are recorded as live, with their distances if known."""
    remaining = _distances.get(last, last.min_length)
    texts: list[str] = []
    piece = last
    while True:
        _, earlier, text = trail[piece]
        _remember(_liveness, piece, True)
        if exact:
            _remember(_distances, piece, remaining)
        if earlier is piece:
            return "".join(reversed(texts))
        texts.append(text)
        remaining += len(text)
        piece = earlier


def _effort(piece: Term) -> int:
    """A guess at the work left. Progress in any one part of an intersection lowers it."""
    parts = piece.parts if type(piece) is Intersection else (piece,)
    return sum([part.characters_left if type(part) is Phrases else part.min_length for part in parts])


_Prefix = tuple["_Prefix", str] | None
"""A text as a linked list from its last character, so that a long one is not copied at each step."""


def members(term: Term, max_length: int | None, limits: Limits) -> Iterator[str]:
    """Each member once, lazily: shorter ones first, then in the order of `CharSet.example`."""
    order = count()
    # One entry for each move that has characters left to try; its first field is the length that they lead to.
    queue: list[tuple[int, int, int, int, _Prefix, Iterator[int], Term]] = []
    prefix: _Prefix = None
    depth = 0
    while True:
        tick()
        if term.accepts_empty and (max_length is None or depth <= max_length):
            yield _spell(prefix)
        for charset, target in moves(term):
            remaining = distance(target, limits)
            if remaining is not None and (max_length is None or depth + 1 + remaining <= max_length):
                later: Iterator[int] = islice(charset.ranks(), 1, None)
                heappush(queue, (depth + 1 + remaining, -depth - 1, charset.rank, next(order), prefix, later, target))
        if not queue:
            return
        length, negated_depth, rank, _, earlier, later, term = heappop(queue)
        if length > limits.instance_length:
            raise LimitError.exceeded("instance_length", limits.instance_length, "the next text of a pattern")
        if (next_rank := next(later, None)) is not None:
            heappush(queue, (length, negated_depth, next_rank, next(order), earlier, later, term))
        prefix, depth = (earlier, ranked_character(rank)), -negated_depth


def _spell(prefix: _Prefix) -> str:
    characters = []
    while prefix is not None:
        prefix, character = prefix
        characters.append(character)
    return "".join(reversed(characters))
