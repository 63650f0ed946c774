"""Make, share and negate formulas, and restrict them to one kind of value.

`of_kind` leaves only and, or, `Later` and that kind's atoms: negation goes into the atoms and, lazily, on
into their children. Nothing is expanded into a normal form. Equal formulas are usually one object, which
is what makes memo tables hit; no answer depends on it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, TypeVar

from constrain.engine.workspace import Workspace
from constrain.guard import tick
from constrain.schema.logic.disjoint import overlaps
from constrain.schema.logic.formula import (
    FALSE,
    KIND_SETS,
    TRUE,
    AllOf,
    Among,
    AnyOf,
    Atom,
    Derived,
    DerivedMembers,
    Formula,
    ItemCount,
    Items,
    KeySet,
    Kinds,
    Later,
    Matches,
    Members,
    Not,
    Numbers,
    OneOf,
    Reference,
    Repeats,
    Required,
    Size,
    SomeMember,
    Unique,
    Words,
    conjuncts,
    disjuncts,
)
from constrain.schema.logic.holes import LongHoles
from constrain.schema.logic.pieces import Piece, point
from constrain.schema.logic.resolution import Resolution
from constrain.schema.logic.sets import LongSet, OrderedSet, Payloads, Seen
from constrain.schema.logic.values import ANY_KIND, ARRAY, NUMBER, OBJECT, STRING, WORDS, Constant, is_writable
from constrain.stack import Depth

_FORMULA_LEVELS_A_KEYWORD = 8
_Node = TypeVar("_Node", bound=Formula)


class Algebra:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.limits = workspace, workspace.limits
        self.depth = Depth(self.limits.depth)
        self.walk = Depth(self.limits.depth, _FORMULA_LEVELS_A_KEYWORD).call
        """For going into the parts of one formula."""
        self._shared: dict[tuple[Any, ...], Any] = workspace.table()
        self._restricted: dict[tuple[Formula, int], Formula] = workspace.table()
        self._negated: dict[Formula, Formula] = workspace.table()

    def make(self, node: Callable[..., _Node], *fields: Any) -> _Node:
        key = (node, *fields)
        made: _Node | None = self._shared.get(key)
        if made is None:
            made = self._shared[key] = node(*fields)
        return made

    def all_of(self, formulas: Iterable[Formula]) -> Formula:
        parts: dict[Formula, None] = {}
        kinds, is_mixed = ANY_KIND, False
        for formula in formulas:
            if not (kinds := kinds & formula.kinds):
                return FALSE
            is_mixed |= formula.is_mixed
            if type(formula) is AllOf:
                for part in formula.parts:
                    parts[part] = None
            else:
                parts[formula] = None
        if len(parts) < 2:
            return next(iter(parts), TRUE)
        return self._shared.get(key := (AllOf, *parts)) or self._join(key, kinds, is_mixed)

    def any_of(self, formulas: Iterable[Formula]) -> Formula:
        parts: dict[Formula, None] = {}
        kinds, is_mixed = 0, False
        for formula in formulas:
            if formula is TRUE:
                return TRUE
            kinds |= formula.kinds
            is_mixed |= formula.is_mixed
            if type(formula) is AnyOf:
                for part in formula.parts:
                    parts[part] = None
            else:
                parts[formula] = None
        if len(parts) < 2:
            return next(iter(parts), FALSE)
        return self._shared.get(key := (AnyOf, *parts)) or self._join(key, kinds, is_mixed)

    def _join(self, key: tuple[Any, ...], kinds: int, is_mixed: bool) -> Formula:
        tick()
        node, parts = key[0], key[1:]
        joined: Formula = node(parts, kinds, is_mixed)
        # To see this here spares the solver a proof that has to go through all of a recursive schema.
        if Not in map(type, parts):
            present, split = set(parts), conjuncts if node is AllOf else disjuncts
            for part in parts if node is AllOf else ():
                if type(part) is Derived and part.implies_source:
                    present.update(conjuncts(part.source))
            if any(present.issuperset(split(part.part)) for part in parts if type(part) is Not):
                joined = FALSE if node is AllOf else TRUE
        self._shared[key] = joined
        return joined

    def both(self, first: Formula, second: Formula) -> Formula:
        return first if second is TRUE else second if first is TRUE else self.all_of((first, second))

    def opposite(self, formula: Formula) -> Formula:
        """Negation of a formula over all kinds."""
        if formula is TRUE or formula is FALSE:
            return FALSE if formula is TRUE else TRUE
        if type(formula) is Kinds:
            return self.kinds(ANY_KIND ^ formula.kinds)
        return formula.part if type(formula) is Not else self.make(Not, formula)

    def kinds(self, kinds: int) -> Formula:
        return KIND_SETS[kinds]

    def among(self, values: Seen[Constant]) -> Formula:
        return self.make(_among, values) if values else FALSE

    def none_among(self, values: Seen[Constant]) -> Formula:
        return self.opposite(self.among(values))

    def later(self, rest: Formula) -> Formula:
        return rest if rest is TRUE or rest is FALSE else self.make(Later, rest)

    def size(self, kind: int, low: int, high: int | None) -> Formula:
        if high is not None and high < max(low, 0):
            return self.kinds(ANY_KIND ^ kind)
        return TRUE if low <= 0 and high is None else self.make(Size, kind, max(low, 0), high)

    def required(self, keys: tuple[str, ...]) -> Formula:
        return self.make(Required, keys) if keys else TRUE

    def members(
        self, named: dict[str, Formula], rules: tuple[tuple[KeySet, Formula], ...], invites_more: bool
    ) -> Formula:
        """What `properties` and its kin declare. Shared, as schemas that are written out in full repeat themselves."""
        key = Members, *named, *named.values(), rules, invites_more
        made: Formula = self._shared.setdefault(key, Members(named, rules, True, invites_more))
        return made

    def member(self, key: str, value: Formula) -> Formula:
        """If the key comes, its value satisfies the formula."""
        return TRUE if value is TRUE else self.make(_one_member, key, value)

    def items(self, prefix: tuple[Formula, ...], rest: Formula) -> Formula:
        return self.make(Items, prefix, rest) if prefix or rest is not TRUE else TRUE

    def contains(self, item: Formula, skip: int, low: int, high: int | None) -> Formula:
        if (high is not None and high < max(low, 0)) or (low > 0 and item is FALSE):
            return self.kinds(ANY_KIND ^ ARRAY)
        if item is FALSE or (low <= 0 and high is None):
            return TRUE
        return self.make(ItemCount, item, skip, max(low, 0), high)

    def value_at(self, atom: Members | DerivedMembers, key: str) -> Formula:
        if isinstance(atom, DerivedMembers):
            return atom.member(key)
        value = atom.named.get(key, TRUE)
        for keys, formula in atom.rules:
            if key not in keys.names and keys.has(key, surely=False):
                value = self.both(value, formula)
        return value

    def value_in_all(self, atoms: Sequence[Members | DerivedMembers], key: str) -> Formula:
        if len(atoms) == 1:
            return self.value_at(atoms[0], key)
        return self.all_of([self.value_at(atom, key) for atom in atoms])

    def replace(self, formula: Formula, substitute: Callable[[Formula], Formula | None]) -> Formula:
        """Rebuild the ands and ors. Where `substitute` gives None, a part is searched further, or kept."""
        return self._replace(formula, substitute, {})

    def _replace(
        self, formula: Formula, substitute: Callable[[Formula], Formula | None], done: dict[Formula, Formula]
    ) -> Formula:
        result = done.get(formula) or substitute(formula)
        if result is None and (type(formula) is AllOf or type(formula) is AnyOf):
            join = self.all_of if type(formula) is AllOf else self.any_of
            result = done[formula] = self.walk(join, (self._replace(part, substitute, done) for part in formula.parts))
        return result or formula

    def settle(self, formula: Formula, holds: Callable[[Any], bool]) -> Formula:
        """What is left for the enclosing value once the truth of each atom is known."""

        def decide(part: Formula) -> Formula | None:
            if type(part) is AllOf or type(part) is AnyOf:
                return None
            return part.rest if type(part) is Later else TRUE if holds(part) else FALSE

        return self._replace(formula, decide, {})

    def of_kind(self, formula: Formula, kind: int) -> Formula:
        if not formula.kinds & kind:
            return FALSE
        if type(formula) is Kinds or formula is TRUE:
            return TRUE
        if isinstance(formula, Atom):
            return formula if formula.kind == kind else TRUE
        if (restricted := self._restricted.get(key := (formula, kind))) is None:
            restricted = self._atoms_of_kind(formula, kind) if type(formula) is AllOf else None
            restricted = self._restricted[key] = restricted or self.walk(self._restrict, formula, kind)
        return restricted

    def _atoms_of_kind(self, formula: AllOf, kind: int) -> Formula | None:
        """For a type with its keywords, as most schemas are. None for any other formula."""
        atoms = []
        for part in formula.parts:
            if isinstance(part, Atom):
                if part.kind == kind:
                    atoms.append(part)
            elif type(part) is not Kinds:
                return None
        return atoms[0] if len(atoms) == 1 else self.all_of(atoms)

    def _restrict(self, formula: Formula, kind: int) -> Formula:
        if formula.is_mixed:
            if (resolved := self._restricted.get((formula, ANY_KIND))) is None:
                resolved = self._restricted[formula, ANY_KIND] = Resolution(self).resolved(formula)
            return self.replace(resolved, lambda part: None if part.is_mixed else self.of_kind(part, kind))
        if type(formula) is AllOf:
            return self.all_of(map(self.of_kind, formula.parts, repeat(kind)))
        if type(formula) is AnyOf:
            return self.any_of(map(self.of_kind, formula.parts, repeat(kind)))
        if type(formula) is Reference:
            return self.depth.call(self.of_kind, formula.target, kind)
        if type(formula) is Among:
            if kind == STRING and type(formula.values) is LongSet:
                return Words(Payloads(formula.values, STRING), False)
            return self._constants(kind, [payload for other, payload in formula.values.ordered if other == kind])
        if type(formula) is Not:
            if kind == NUMBER and type(formula.part) is Among:
                return self._other_numbers(formula.part.values)
            return self.negate(self.of_kind(formula.part, kind))
        if type(formula) is OneOf:
            return self._exactly_one([self.of_kind(part, kind) for part in formula.parts])
        return formula.derive(formula.source, kind) if type(formula) is Derived else formula

    def _other_numbers(self, values: Seen[Constant]) -> Formula:
        if isinstance(values, LongSet):
            return Numbers(Piece(excluded=LongHoles(values)))
        holes = frozenset([payload for kind, payload in values if kind == NUMBER])
        return self.make(Numbers, Piece(excluded=holes)) if holes else TRUE

    def _constants(self, kind: int, payloads: list[Any]) -> Formula:
        if kind == STRING:
            return self.make(
                Words,
                OrderedSet.of(payloads if is_writable("".join(payloads)) else filter(is_writable, payloads)),
                False,
            )
        if kind == NUMBER:
            return self.any_of(self.make(Numbers, point(number)) for number in payloads)
        if kind == ARRAY:
            return self.any_of(self._constant_array(items) for items in payloads)
        return self.any_of(self.make(self._constant_object, pairs) for pairs in payloads) if kind == OBJECT else TRUE

    def _constant_array(self, items: tuple[Constant, ...]) -> Formula:
        prefix = tuple([self.among(OrderedSet.of([item])) for item in items])
        return self.both(self.items(prefix, TRUE), self.size(ARRAY, len(items), len(items)))

    def _constant_object(self, pairs: OrderedSet[tuple[str, Constant]]) -> Formula:
        named = {key: self.among(OrderedSet.of([value])) for key, value in pairs.ordered}
        members = Members(named, ((KeySet(names=OrderedSet.of(named)), FALSE),), declares=True)
        return self.both(members, self.required(tuple(named)))

    def _exactly_one(self, branches: list[Formula]) -> Formula:
        branches = [branch for branch in branches if branch is not FALSE]
        return self.any_of(
            self.all_of([branch, *(self.negate(branches[other]) for other in others)])
            for branch, others in zip(branches, overlaps(branches), strict=True)
        )

    def negate(self, formula: Formula) -> Formula:
        """Negation within one kind."""
        if (negated := self._negated.get(formula)) is None:
            if type(formula) is AllOf:
                negated = self.walk(self.any_of, map(self.negate, formula.parts))
            elif type(formula) is AnyOf:
                negated = self.walk(self._none_of, formula.parts)
            else:
                negated = self.any_of(self._ways_to_fail(formula))
            self._negated[formula] = negated
        return negated

    def _none_of(self, parts: tuple[Formula, ...]) -> Formula:
        pieces = [part.piece for part in parts if type(part) is Numbers]
        if parts and len(pieces) == len(parts) and all(piece == point(piece.low or 0) for piece in pieces):
            return self.make(Numbers, Piece(excluded=frozenset([piece.low or 0 for piece in pieces])))
        return self.all_of(map(self.negate, parts))

    def _ways_to_fail(self, atom: Formula) -> Iterator[Formula]:
        match atom:
            case Numbers(piece):
                yield from (self.make(Numbers, other) for other in piece.complement())
            case Matches(pattern):
                yield self.make(Matches, pattern.complement())
            case Words(words, negated):
                yield self.make(Words, words, not negated)
            case Size(kind, low, high):
                yield self.size(kind, 0, low - 1) if low else FALSE
                yield FALSE if high is None else self.size(kind, high + 1, None)
            case Items(prefix, rest):
                for index, item in enumerate(prefix):
                    if item is not TRUE:
                        wrong = self.items((*[TRUE] * index, self.opposite(item)), TRUE)
                        yield self.both(self.size(ARRAY, index + 1, None), wrong)
                yield FALSE if rest is TRUE else self.contains(self.opposite(rest), len(prefix), 1, None)
            case ItemCount(item, skip, low, high):
                if low == 1:
                    yield self.items((TRUE,) * skip, self.opposite(item))
                elif low:
                    yield self.contains(item, skip, 0, low - 1)
                yield FALSE if high is None else self.contains(item, skip, high + 1, None)
            case Unique():
                yield self.make(Repeats, None)
            case Repeats():
                yield self.make(Unique)
            case Required(keys):
                yield from (self.member(key, FALSE) for key in keys)
            case SomeMember(keys, value):
                yield Members({}, ((keys, self.opposite(value)),))
            case Members(named, rules):
                for key, value in named.items():
                    if value is not TRUE:
                        yield self.both(self.required((key,)), self.member(key, self.opposite(value)))
                yield from (SomeMember(keys, self.opposite(value)) for keys, value in rules if value is not TRUE)
            case _:
                yield TRUE  # The generating reading's own atoms. They are negated only to prune, so too much is safe.


def _among(values: Seen[Constant]) -> Among:
    if type(values) is LongSet:  # Only the kinds that have one value need be exact.
        return Among(values, ANY_KIND ^ sum(kind for kind in WORDS if (kind, None) not in values))
    return Among(values, sum({kind for kind, _ in values}))


def _one_member(key: str, value: Formula) -> Members:
    return Members({key: value})
