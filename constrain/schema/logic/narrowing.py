"""The generating reading's view of a formula: implied types, declared keys, and their order.

Invariant: a narrowed formula implies the original, and is an ordinary formula. Narrowing looks at all that
is asked of one value, with `allOf` merged and unions apart, and never goes under a negation. It narrows the
output and not the schema. Where closing an object would leave nothing, the keys that it needs stay.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator
from itertools import accumulate

from constrain.schema.logic.case import WitnessPart
from constrain.schema.logic.formula import (
    FALSE,
    TRUE,
    AllOf,
    Among,
    AnyOf,
    Atom,
    Derived,
    DerivedMembers,
    Formula,
    Items,
    KeySet,
    Kinds,
    Members,
    OneOf,
    OrderedKeys,
    Ranks,
    Reference,
    Required,
    Size,
    conjuncts,
    disjuncts,
    key_vocabulary,
    leaves,
)
from constrain.schema.logic.sets import NOTHING_SEEN, OrderedSet
from constrain.schema.logic.solver import Solver
from constrain.schema.logic.values import ANY_KIND, ARRAY, CONTAINERS, KINDS, OBJECT

_MOST_BRANCHES = 8
"""Beyond its first union, a value's unions are told apart only while they multiply to no more than this."""


class Narrower:
    def __init__(self, solver: Solver, *, implies_types: bool, key_order: str, closes_objects: bool) -> None:
        """`solver` is the narrower's own: it is asked about plain formulas in the middle of other searches."""
        self._solver, self.algebra = solver, solver.algebra
        self._implies_types, self._key_order, self._closes_objects = implies_types, key_order, closes_objects
        self._typings: dict[Formula, tuple[bool, int]] = solver.algebra.workspace.table()

    def narrowed(self, formula: Formula) -> Formula:
        if formula is TRUE or not formula.kinds & CONTAINERS:
            return formula
        return self.algebra.make(Derived, formula, self._of_kind, formula.kinds, True)

    def _of_kind(self, formula: Formula, kind: int) -> Formula:
        algebra = self.algebra
        is_stated, implied = self._typing(formula) if self._implies_types else (True, ANY_KIND)
        if not is_stated and not implied & kind and self._solver.value(algebra.both(algebra.kinds(implied), formula)):
            return FALSE
        restricted = algebra.of_kind(formula, kind)
        if not kind & CONTAINERS or restricted is TRUE:
            return restricted
        narrow = self._object if kind == OBJECT else self._array
        if type(restricted) is not AnyOf and AnyOf not in map(type, conjuncts(restricted)):
            return narrow(restricted)
        return algebra.any_of(map(narrow, self._branches(restricted, None)))

    def _typing(self, formula: Formula) -> tuple[bool, int]:
        """Whether the formula states its types, and the kinds that its keywords speak of."""
        if isinstance(formula, Atom):
            return False, formula.kind
        if type(formula) is Kinds or type(formula) is Among:
            return True, formula.kinds
        if type(formula) is Reference:
            return self.algebra.depth.call(self._typing, formula.target)
        if type(formula) is not AllOf and type(formula) is not AnyOf and type(formula) is not OneOf:
            return False, 0
        if type(formula) is AllOf and Kinds in map(type, formula.parts) and formula.kinds in KINDS:
            return True, formula.kinds
        if formula not in self._typings:
            typings = self.algebra.walk(list, map(self._typing, formula.parts))
            stated = [kinds for is_stated, kinds in typings if is_stated]
            kinds = ANY_KIND if type(formula) is AllOf and stated else 0
            if kinds:
                for more in stated:
                    kinds &= more
            else:
                for _, more in typings:
                    kinds |= more
            self._typings[formula] = bool(stated) if type(formula) is AllOf else len(stated) == len(typings), kinds
        return self._typings[formula]

    def _branches(self, formula: Formula, most: int | None) -> Iterator[Formula]:
        """The formula as alternatives, split at the unions whose branches declare keys or items."""
        for branch in disjuncts(formula):
            parts = conjuncts(branch)
            for at, part in enumerate(parts):
                if type(part) is AnyOf and (most is None or len(part.parts) <= most) and _declares(part):
                    for way in part.parts:
                        chosen = self.algebra.all_of([*parts[:at], way, *parts[at + 1 :]])
                        yield from self._branches(chosen, (most or _MOST_BRANCHES) // len(part.parts) or 1)
                    break
            else:
                yield branch

    def _array(self, branch: Formula) -> Formula:
        algebra, atoms = self.algebra, conjuncts(branch)
        items = [atom for atom in atoms if type(atom) is Items]
        needed: list[WitnessPart] = []
        if any(type(atom) is not Items and type(atom) is not Size for atom in atoms):
            if (witness := self._solver.witness(branch, ARRAY, NOTHING_SEEN)) is None:
                return FALSE
            needed = witness.parts
        head = max([len(atom.prefix) for atom in items], default=0)

        def item(index: int, parts: list[WitnessPart]) -> Formula:
            return self.admitting(algebra.all_of(atom.at(index) for atom in items), parts)

        prefix = tuple([item(index, needed[index : index + 1]) for index in range(head)])
        others = [atom for atom in atoms if type(atom) is not Items]
        return algebra.all_of([algebra.items(prefix, item(head, needed[head:])), *others])

    def admitting(self, formula: Formula, needed: list[WitnessPart]) -> Formula:
        """Narrowed, but with room for the witnesses that other conditions on the container need."""
        if not needed:
            return self.narrowed(formula)
        goals = dict.fromkeys([formula, *(part.goal for part in needed if formula.kinds & CONTAINERS)])
        return self.algebra.any_of(map(self.narrowed, goals))

    def _object(self, branch: Formula) -> Formula:
        algebra, atoms = self.algebra, conjuncts(branch)
        members = [atom for atom in atoms if type(atom) is Members]
        is_plain = all(type(atom) is Members or type(atom) is Required for atom in atoms)
        declaring = [
            atom for atom in (members if is_plain else leaves(branch)) if type(atom) is Members and atom.declares
        ]
        names = {key: None for atom in declaring for key in atom.named}
        patterns = tuple([pattern for atom in declaring for keys, _ in atom.rules for pattern in keys.inside])
        is_open = not self._closes_objects or not (names or patterns) or any(atom.invites_more for atom in members)
        required = {key: None for atom in atoms if type(atom) is Required for key in atom.keys}
        names |= required

        needed: list[WitnessPart] = []
        if not is_plain:
            closed = Members({}, ((KeySet(outside=patterns, names=OrderedSet.of(names)), FALSE),))
            witness = None if is_open else self._solver.witness(algebra.both(branch, closed), OBJECT, NOTHING_SEEN)
            if witness is None:
                if (witness := self._solver.witness(branch, OBJECT, NOTHING_SEEN)) is None:
                    return FALSE
                mentioned = key_vocabulary(leaves(branch))[0]
                is_open = is_open or any(part.key not in mentioned for part in witness.parts)
                names |= dict.fromkeys(
                    part.key for part in witness.parts if part.key is not None and part.key in mentioned
                )
            needed = witness.parts

        known_names, terms = key_vocabulary(members)
        all_names = names | known_names | {part.key or "": None for part in needed}
        undeclared = None if is_open else KeySet(outside=patterns)
        formulas = _MemberFormulas(self, members, needed, all_names, names, undeclared)
        shape = DerivedMembers(
            tuple(all_names), terms + tuple([pattern.surely for pattern in patterns]), formulas.__getitem__
        )
        ordered = {"strict": names, "declared": required}.get(self._key_order)
        order = OrderedKeys(_ranks(names, ordered), 0) if ordered else TRUE
        return algebra.all_of([shape, order, *(atom for atom in atoms if type(atom) is not Members)])


def _ranks(names: Collection[str], ordered: Container[str]) -> Ranks:
    earlier = accumulate(map(ordered.__contains__, names), initial=0)
    return Ranks(tuple(filter(ordered.__contains__, names)), dict(zip(names, earlier, strict=False)))


def _declares(formula: Formula) -> bool:
    return any(type(atom) is Items or (type(atom) is Members and atom.declares) for atom in leaves(formula))


class _MemberFormulas(dict[str, Formula]):
    """Of one narrowed object, by key. It keeps those of `named` keys only: the others come from the output."""

    __slots__ = ("_barred", "_declared", "_members", "_named", "_narrower", "_needed")

    def __init__(
        self,
        narrower: Narrower,
        members: list[Members],
        needed: list[WitnessPart],
        named: Container[str],
        declared: Container[str],
        barred: KeySet | None,
    ) -> None:
        """Keys that are `barred` cannot come, unless they are `declared`."""
        self._narrower, self._members, self._needed = narrower, members, {part.key: part for part in needed}
        self._named, self._declared, self._barred = named, declared, barred

    def __missing__(self, key: str) -> Formula:
        if self._barred is not None and key not in self._declared and self._barred.has(key, surely=False):
            return FALSE
        formula = self._narrower.algebra.value_in_all(self._members, key)
        if formula.kinds & CONTAINERS:
            formula = self._narrower.admitting(formula, [self._needed[key]] if key in self._needed else [])
        if key in self._named:
            self[key] = formula
        return formula
