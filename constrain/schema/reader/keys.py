"""Which keys can come next in an object: those after which the rest is still satisfiable."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable
from itertools import filterfalse, islice
from typing import NamedTuple

from constrain import automata
from constrain.automata import ANYTHING, Term
from constrain.engine.scan.language import Verdicts
from constrain.schema.logic.clusters import Clusters
from constrain.schema.logic.formula import (
    AnyOf,
    Formula,
    conjuncts,
    disjuncts,
    key_vocabulary,
    leaves,
)
from constrain.schema.logic.key_classes import key_classes, new_keys
from constrain.schema.logic.objects import ObjectCase
from constrain.schema.logic.scalars import Strings
from constrain.schema.logic.sets import NOTHING_SEEN, Seen
from constrain.schema.logic.solver import Witness
from constrain.schema.logic.values import OBJECT, is_writable
from constrain.schema.reader.completions import PlainObject, plain_object
from constrain.schema.reader.context import Context
from constrain.schema.reader.many_keys import FEW_KEYS, KeyTrie
from constrain.schema.reader.strings import StringOptions, with_used
from tokenizer_index.kernels import UNLIMITED


class NextKeys(NamedTuple):
    """Keys that the formula does not name fall into classes, and one key of each stands in for them all."""

    options: StringOptions
    stand_ins: dict[Verdicts, str]
    members: Formula | None = None
    """Where no key affects another: what the formula says of members, which is the same all through the object."""
    trie: KeyTrie | None = None
    """Of the words, if they are many."""


_NO_STAND_INS: dict[Verdicts, str] = {}


def has_next_key(context: Context, formula: Formula, goal: Formula, seen: Seen[str], plain: PlainObject | None) -> bool:
    if plain is None or (keys := _plain_keys(context, plain, seen)) is None:
        algebra = context.algebra
        return context.solver.witness(algebra.both(goal, algebra.size(OBJECT, 1, None)), OBJECT, seen) is not None
    return bool(keys.stand_ins) or next(seen.missing_from(keys.options.words), None) is not None


def next_keys(
    context: Context, formula: Formula, goal: Formula, seen: Seen[str], plain: PlainObject | None
) -> NextKeys:
    if plain and (keys := _plain_keys(context, plain, seen)) and seen.isdisjoint(keys.stand_ins.values()):
        return NextKeys(keys.options.without(seen, keys.trie), keys.stand_ins, keys.members) if seen else keys
    if (found := context.facts.get((formula, goal, seen))) is None:
        found = context.facts[formula, goal, seen] = _search_keys(context, formula, goal, seen)
    return found


def _plain_keys(context: Context, plain: PlainObject, seen: Seen[str]) -> NextKeys | None:
    """No key affects another, so they are found once for the whole object. The seen ones are still among them."""
    keys: NextKeys | None = plain.keys or _window(context, plain)
    plain.keys = keys
    return None if keys is None or (seen and keys.members is None) else keys


def _window(context: Context, plain: PlainObject) -> NextKeys | None:
    """Where keys are ordered, the next is one that has not been passed, up to the first that is required."""
    members, order = plain.texts.members, plain.order
    if (known := context.facts.get(link := (members, order and order.ranks))) is None:
        options, stand_ins, *_ = _search_keys(context, members, members, NOTHING_SEEN)
        is_free = options.node is None or options.node.terms == (ANYTHING,)
        words = tuple(options.words)
        keys = NextKeys(options._replace(words=words), stand_ins, members if is_free else None)
        if order is None:
            known = keys._replace(trie=_trie(words)), (), ()
        else:
            ranked = sorted(words, key=order.rank)
            known = keys, tuple(filter(order.is_ordered, ranked)), tuple(filterfalse(order.is_ordered, ranked))
        context.facts[link] = known
    keys, ordered, others = known
    _, special, node, room = keys.options
    plain.declares_required = plain.declares_required or all(map(special.__contains__, plain.required))
    if not plain.declares_required:
        return None
    if order is None:
        return keys
    first, last = bisect_left(ordered, order.position, key=order.rank), order.reach(plain.required)
    listed = others[: bisect_right(others, last, key=order.rank)] if others else ()
    due = ordered[first : bisect_right(ordered, last, first, key=order.rank)]
    listed, trie = listed + due, _trie(listed + due) if listed else None
    if last < len(order.ranks.ordered):  # Keys that are not declared come after those.
        return NextKeys(StringOptions(listed, special, None, room), _NO_STAND_INS, keys.members, trie)
    return NextKeys(StringOptions(listed, special, node, room), keys.stand_ins, keys.members, trie)


def _trie(words: Collection[str]) -> KeyTrie | None:
    return KeyTrie(sorted(words)) if len(words) > FEW_KEYS else None


def _search_keys(context: Context, formula: Formula, goal: Formula, seen: Seen[str]) -> NextKeys:
    limits = context.limits
    names, terms = key_vocabulary(leaves(formula))
    classes = key_classes(terms, limits)
    stand_ins = {
        verdicts: key for verdicts, keys in classes.items() for key in islice(new_keys(keys, limits, names, seen), 1)
    }
    unseen = [name for name in names if name not in seen]
    candidates = [*unseen, *stand_ins.values()]
    if (plain := plain_object(context, goal)) and not plain.required and not plain.order:
        value, value_at = context.solver.value, plain.texts.value_at
        live = {key for key in candidates if value(value_at(key)) is not None and is_writable(key)}
    else:
        live = _live_keys(context, goal, seen, candidates)

    stand_ins = {verdicts: key for verdicts, key in stand_ins.items() if key in live}
    words, special = [name for name in unseen if name in live], with_used(unseen, seen)
    strings = Strings(words, special, _union(terms, classes, stand_ins), UNLIMITED)
    if len(stand_ins) > 1:
        return NextKeys(StringOptions.of(strings, terms, limits), stand_ins)
    return NextKeys(StringOptions.of(strings, (), limits), dict(zip([()], stand_ins.values(), strict=False)))


def _union(terms: tuple[Term, ...], classes: dict[Verdicts, Term], live: Iterable[Verdicts]) -> Term:
    """The keys of the live classes, as a plain term where that is easy."""
    left = set(live)
    if len(left) == len(classes):
        return ANYTHING
    parts = []
    covered: set[Verdicts] = set()
    for index, term in enumerate(terms):
        if (inside := {verdicts for verdicts in classes if verdicts[index]}) <= left:
            parts.append(term)
            covered |= inside
    return automata.union(*parts, *(keys for verdicts, keys in classes.items() if verdicts in left - covered))


def _live_keys(context: Context, goal: Formula, seen: Seen[str], keys: list[str]) -> set[str]:
    """Each witness vouches for many keys at once. Only a formula with a choice in it needs a search for each."""
    solver, live, open_branches = context.solver, set[str](), []
    wanted = set(keys) if type(goal) is AnyOf else ()
    for branch in disjuncts(goal):
        if len(live) < len(keys) and (witness := solver.witness(branch, OBJECT, seen)) is not None:
            case = witness.case
            assert isinstance(case, ObjectCase)
            # Of many closed alternatives, each is asked about its own keys alone.
            own = case.declared_if_closed() if live else None
            asked = keys if own is None else [key for key in own if key in wanted]
            live.update(_addable(context, witness, [key for key in asked if key not in live] if live else keys))
            if case.wanted or case.low > len(case.required) or any(type(part) is AnyOf for part in conjuncts(branch)):
                open_branches.append((branch, witness))
    for branch, known in open_branches:
        doubtful = [key for key in keys if key not in live]
        if clusters := Clusters.of(context.algebra, branch):
            doubtful = [key for key in doubtful if solver.witness(clusters.around(key), OBJECT, seen, first=key)]
            live.update(_in_order(known, doubtful))
        for key in doubtful:
            if key not in live and (witness := solver.witness(branch, OBJECT, seen, first=key)) is not None:
                live.update(_addable(context, witness, [other for other in keys if other not in live]))
    return live


def _in_order(witness: Witness, keys: list[str]) -> list[str]:
    """The keys that may come before all of the witness."""
    assert isinstance(witness.case, ObjectCase)
    if (order := witness.case.order) is None:
        return keys
    last = order.reach(part.key or "" for part in witness.parts)
    return [key for key in keys if order.rank(key) <= last and not order.has_passed(key)]


def _addable(context: Context, witness: Witness, keys: list[str]) -> list[str]:
    """The keys that the witness has, or could be given, and that could be its next."""
    case, keys = witness.case, _in_order(witness, keys)
    assert isinstance(case, ObjectCase)
    if not case.has_room(len(witness.parts) + 1):
        planned = {part.key for part in witness.parts}
        return [key for key in keys if key in planned]
    if (has_value := context.facts.get(members := tuple(case.members))) is None:
        has_value = context.facts[members] = {}
    for key in keys:
        if key not in has_value:
            has_value[key] = is_writable(key) and context.solver.value(case.value_at(key)) is not None
    return [key for key in keys if has_value[key]]
