"""Which keys can come next in an object: those after which the rest is still satisfiable."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from constrain import automata
from constrain.automata import ANYTHING, Term
from constrain.engine.scan.language import Verdicts
from constrain.schema.logic.clusters import Clusters
from constrain.schema.logic.formula import (
    AnyOf,
    Formula,
    Members,
    Required,
    Shape,
    conjuncts,
    disjuncts,
    key_vocabulary,
    leaves,
)
from constrain.schema.logic.objects import ObjectCase, key_classes, new_keys
from constrain.schema.logic.scalars import Strings
from constrain.schema.logic.sets import NOTHING_SEEN, Seen
from constrain.schema.logic.solver import Witness
from constrain.schema.logic.values import OBJECT, is_writable
from constrain.schema.reader.context import Context
from constrain.schema.reader.strings import Options, with_used
from tokenizer_index.kernels import UNLIMITED


class NextKeys(NamedTuple):
    """Keys that the formula does not name fall into classes, and one key of each stands in for them all."""

    options: Options
    stand_ins: dict[Verdicts, str]
    members: Formula | None = None
    """Where no key affects another: what the formula says of members, which is the same all through the object."""


def has_next_key(context: Context, formula: Formula, goal: Formula, seen: Seen[str]) -> bool:
    keys = _free_keys(context, formula) or next_keys(context, formula, goal, seen)
    return bool(keys.stand_ins) or not all(map(seen.__contains__, keys.options.words))


def next_keys(context: Context, formula: Formula, goal: Formula, seen: Seen[str]) -> NextKeys:
    if (keys := context.facts.get((formula, goal, seen))) is None:
        if (free := _free_keys(context, formula)) and seen.isdisjoint(free.stand_ins.values()):
            keys = NextKeys(free.options.without(seen), free.stand_ins, free.members)
        else:
            keys = _search_keys(context, formula, goal, seen)
        context.facts[formula, goal, seen] = keys
    return keys


def _free_keys(context: Context, formula: Formula) -> NextKeys | None:
    """In the usual object no key affects another, so its keys are found once, and only the seen ones taken out."""
    if (formula, None) not in context.facts:
        parts, keys = conjuncts(formula), None
        if all(type(part) in (Members, Shape, Required) for part in parts):
            members = context.algebra.all_of([part for part in parts if type(part) is not Required])
            if (keys := context.facts.get((members, members, NOTHING_SEEN))) is None:
                keys = _search_keys(context, members, members, NOTHING_SEEN)
                context.facts[members, members, NOTHING_SEEN] = keys
            node, special = keys.options.node, keys.options.special
            is_declared = all(key in special for part in parts if type(part) is Required for key in part.keys)
            is_free = is_declared and (node is None or node.terms == (ANYTHING,))
            keys = NextKeys(keys.options, keys.stand_ins, members) if is_free else None
        context.facts[formula, None] = keys
    return context.facts[formula, None]  # type: ignore[no-any-return]


def _search_keys(context: Context, formula: Formula, goal: Formula, seen: Seen[str]) -> NextKeys:
    limits = context.limits
    names, terms = key_vocabulary(leaves(formula))
    classes = key_classes(terms, limits)
    stand_ins = {
        verdicts: key for verdicts, keys in classes.items() for key in islice(new_keys(keys, limits, names, seen), 1)
    }
    unseen = [name for name in names if name not in seen]
    live = _live_keys(context, goal, seen, [*unseen, *stand_ins.values()])

    stand_ins = {verdicts: key for verdicts, key in stand_ins.items() if key in live}
    words, special = [name for name in unseen if name in live], with_used(unseen, seen)
    strings = Strings(words, special, _union(terms, classes, stand_ins), UNLIMITED)
    if len(stand_ins) > 1:
        return NextKeys(Options.of(strings, terms, limits), stand_ins)
    return NextKeys(Options.of(strings, (), limits), dict(zip([()], stand_ins.values(), strict=False)))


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
    last = order.rank(witness.parts[0].key or "") if witness.parts else len(order.ranks)
    return [key for key in keys if order.position <= order.rank(key) <= last]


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
