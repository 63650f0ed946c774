"""Rewrite a formula as an array or object is read.

A step gives two formulas: one for the value that comes now, and one for the rest of the container. Where
the rest depends on the value, the first has `Later`s in it.
"""

from __future__ import annotations

from collections.abc import Callable

from constrain.schema.logic.algebra import Algebra
from constrain.schema.logic.formula import (
    FALSE,
    TRUE,
    AllOf,
    AnyOf,
    DerivedMembers,
    Formula,
    ItemCount,
    Items,
    Members,
    OrderedKeys,
    Repeats,
    Required,
    Size,
    SomeMember,
    Unique,
    conjuncts,
    disjuncts,
)
from constrain.schema.logic.sets import Seen
from constrain.schema.logic.values import ARRAY, Constant

Step = tuple[Formula, Formula]


def next_member(algebra: Algebra, formula: Formula, key: str) -> Step:
    def step(atom: Formula) -> Step:
        if type(atom) is Members:
            is_spent = len(atom.named) == 1 and not atom.rules and key in atom.named
            return algebra.value_at(atom, key), TRUE if is_spent else atom
        if type(atom) is Required:
            return TRUE, algebra.required(tuple([k for k in atom.keys if k != key])) if key in atom.keys else atom
        if type(atom) is DerivedMembers:
            return atom.member(key), atom
        if type(atom) is OrderedKeys:
            return TRUE, FALSE if atom.has_passed(key) else algebra.make(
                OrderedKeys, atom.ranks, atom.position_after(key)
            )
        if type(atom) is SomeMember and atom.keys.has(key, surely=True):
            return algebra.any_of([atom.value, algebra.later(atom)]), TRUE
        return TRUE, _one_fewer(algebra, atom) if type(atom) is Size else atom

    return _distribute(algebra, formula, step, {})


def next_item(algebra: Algebra, formula: Formula, seen: Seen[Constant]) -> Step:
    def step(atom: Formula) -> Step:
        if type(atom) is Items:
            return atom.at(0), algebra.items(atom.prefix[1:], atom.rest) if atom.prefix else atom
        if type(atom) is ItemCount:
            return _count_item(algebra, atom)
        if type(atom) is Unique:
            return algebra.none_among(seen), atom
        if type(atom) is Repeats:
            return algebra.any_of([algebra.among(seen), algebra.later(atom)]), TRUE
        return TRUE, _one_fewer(algebra, atom) if type(atom) is Size else atom

    return _distribute(algebra, formula, step, {})


def is_passed(key: str, formula: Formula) -> bool:
    """Whether the order of keys keeps this one from coming, so that nobody need remember that it came."""
    for branch in disjuncts(formula):
        orders = [part for part in conjuncts(branch) if type(part) is OrderedKeys]
        if not orders or not all(order.has_passed(key) for order in orders):
            return False
    return True


def allows_closing(atom: Formula) -> bool:
    """The truth of an atom when nothing more comes."""
    if type(atom) is Size or type(atom) is ItemCount:
        return not atom.low
    return type(atom) not in (Required, SomeMember, Repeats)


def _one_fewer(algebra: Algebra, size: Size) -> Formula:
    return FALSE if size.high == 0 else algebra.size(size.kind, size.low - 1, size.high and size.high - 1)


def _count_item(algebra: Algebra, atom: ItemCount) -> Step:
    if atom.skip:
        return TRUE, algebra.contains(atom.item, atom.skip - 1, atom.low, atom.high)
    counted = algebra.contains(atom.item, 0, atom.low - 1, None if atom.high is None else atom.high - 1)
    counts = algebra.both(atom.item, algebra.later(algebra.of_kind(counted, ARRAY)))
    # Without an upper bound, it does no harm to leave a fitting item uncounted.
    passes = algebra.both(TRUE if atom.high is None else algebra.opposite(atom.item), algebra.later(atom))
    return algebra.any_of([counts, passes]), TRUE


def _distribute(algebra: Algebra, formula: Formula, step: Callable[[Formula], Step], done: dict[Formula, Step]) -> Step:
    if type(formula) is not AllOf and type(formula) is not AnyOf:
        return step(formula)
    if formula not in done:
        if type(formula) is AllOf and AnyOf not in map(type, formula.parts):
            steps = list(map(step, formula.parts))
        else:
            steps = algebra.walk(list, (_distribute(algebra, part, step, done) for part in formula.parts))
        if type(formula) is AllOf:
            done[formula] = algebra.all_of([now for now, _ in steps]), algebra.all_of([rest for _, rest in steps])
        else:
            done[formula] = _either(algebra, steps)
    return done[formula]


def _either(algebra: Algebra, steps: list[Step]) -> Step:
    rests_by_now: dict[Formula, list[Formula]] = {}
    for now, rest in steps:
        if now is not FALSE and rest is not FALSE:
            rests_by_now.setdefault(now, []).append(rest)
    merged = {now: algebra.any_of(rests) for now, rests in rests_by_now.items()}
    if len(set(merged.values())) == 1:
        return algebra.any_of(merged), next(iter(merged.values()))
    return algebra.any_of([algebra.both(now, algebra.later(rest)) for now, rest in merged.items()]), TRUE
