"""The nodes of a formula over one JSON value.

An atom speaks of one kind of value and is true of every other kind, as a schema keyword is. The atoms of
arrays and objects speak of the items and members that are *still to come*: reading one rewrites them.
Nodes compare by identity. `Algebra` makes them, and shares equal ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from constrain import automata
from constrain.automata import Term
from constrain.schema.logic.pieces import ANY_SPELLING, BARE, Piece
from constrain.schema.logic.sets import OrderedSet, Payloads, Seen
from constrain.schema.logic.values import ANY_KIND, ARRAY, NUMBER, OBJECT, STRING, Constant


class Formula:
    __slots__ = ()

    kinds: int = ANY_KIND
    """No value of another kind satisfies the formula."""
    is_mixed: bool = False
    """Whether it has a `Later` in it."""


@dataclass(eq=False, slots=True)
class AllOf(Formula):
    parts: tuple[Formula, ...]
    kinds: int
    is_mixed: bool


@dataclass(eq=False, slots=True)
class AnyOf(Formula):
    parts: tuple[Formula, ...]
    kinds: int
    is_mixed: bool


TRUE: Formula = AllOf((), ANY_KIND, False)
FALSE: Formula = AnyOf((), 0, False)


@dataclass(eq=False, slots=True)
class OneOf(Formula):
    parts: tuple[Formula, ...]
    kinds: int


@dataclass(eq=False, slots=True)
class Not(Formula):
    part: Formula


@dataclass(eq=False, slots=True)
class Kinds(Formula):
    kinds: int


KIND_SETS: tuple[Formula, ...] = (FALSE, *map(Kinds, range(1, ANY_KIND)), TRUE)
"""The formula for each set of kinds."""


@dataclass(eq=False, slots=True)
class Among(Formula):
    values: Seen[Constant]
    kinds: int


@dataclass(eq=False, slots=True)
class Reference(Formula):
    """An edge that may lead back to the formula it is in. Its target is set once that has been translated."""

    target: Formula = field(default=FALSE, repr=False)


@dataclass(eq=False, slots=True)
class Derived(Formula):
    """A formula that is worked out from `source`, a kind at a time, when it is first needed."""

    source: Formula
    derive: Callable[[Formula, int], Formula]
    kinds: int = ANY_KIND
    implies_source: bool = False


@dataclass(eq=False, slots=True)
class Later(Formula):
    """What the rest of the enclosing array or object must satisfy.

    It lets alternatives share one stack: `(a and Later(x)) or (b and Later(y))` reads the value once.
    """

    rest: Formula
    is_mixed: bool = True


class Atom(Formula):
    __slots__ = ()
    kind: int


class Pattern(NamedTuple):
    """A set of strings, from below and from above. The two differ where regex dialects disagree."""

    surely: Term
    possibly: Term

    def complement(self) -> Pattern:
        return Pattern(automata.complement(self.possibly), automata.complement(self.surely))


@dataclass(eq=False, slots=True)
class Numbers(Atom):
    kind: ClassVar[int] = NUMBER  # type: ignore[misc]
    piece: Piece


WHOLE_NUMBERS, BARE_NUMBERS = (Numbers(Piece(step=1, spellings=spellings)) for spellings in (ANY_SPELLING, BARE))
INTEGERS, BARE_INTEGERS = (AllOf((KIND_SETS[NUMBER], atom), NUMBER, False) for atom in (WHOLE_NUMBERS, BARE_NUMBERS))
"""`type: integer`, and that of draft 4."""


@dataclass(eq=False, slots=True)
class Matches(Atom):
    kind: ClassVar[int] = STRING  # type: ignore[misc]
    pattern: Pattern


@dataclass(eq=False, slots=True)
class Words(Atom):
    """The string is one of these or, if `negated`, none of them."""

    kind: ClassVar[int] = STRING  # type: ignore[misc]
    words: OrderedSet[str] | Payloads
    negated: bool


@dataclass(eq=False, slots=True)
class Size(Atom):
    """The count of characters, items or members."""

    kind: int
    low: int
    high: int | None


@dataclass(eq=False, slots=True)
class Items(Atom):
    kind: ClassVar[int] = ARRAY  # type: ignore[misc]
    prefix: tuple[Formula, ...]
    rest: Formula

    def at(self, index: int) -> Formula:
        return self.prefix[index] if index < len(self.prefix) else self.rest


@dataclass(eq=False, slots=True)
class ItemCount(Atom):
    """How many items, past the first `skip`, satisfy `item`."""

    kind: ClassVar[int] = ARRAY  # type: ignore[misc]
    item: Formula
    skip: int
    low: int
    high: int | None


@dataclass(eq=False, slots=True)
class Unique(Atom):
    """No item to come equals an earlier one."""

    kind: ClassVar[int] = ARRAY  # type: ignore[misc]


@dataclass(eq=False, slots=True)
class Repeats(Atom):
    """Some item to come equals an earlier one. With `twin`, the item at that index equals the next one."""

    kind: ClassVar[int] = ARRAY  # type: ignore[misc]
    twin: int | None


class KeySet(NamedTuple):
    """The keys that are in all of `inside`, in none of `outside`, and not among `names`."""

    inside: tuple[Pattern, ...] = ()
    outside: tuple[Pattern, ...] = ()
    names: OrderedSet[str] = OrderedSet.of(())

    def terms(self, surely: bool) -> list[Term]:
        inside = [pattern.surely if surely else pattern.possibly for pattern in self.inside]
        return inside + [pattern.possibly if surely else pattern.surely for pattern in self.outside]

    def has(self, key: str, surely: bool) -> bool:
        """Whether the key is surely in the set or, if not `surely`, possibly."""
        if key in self.names:
            return False
        if not self.inside and not self.outside:
            return True
        return all(automata.matches(term, key) == (i < len(self.inside)) for i, term in enumerate(self.terms(surely)))


@dataclass(eq=False, slots=True)
class Members(Atom):
    """Each member satisfies its formula in `named`, and that of every rule which may cover its key."""

    kind: ClassVar[int] = OBJECT  # type: ignore[misc]
    named: Mapping[str, Formula]
    rules: tuple[tuple[KeySet, Formula], ...] = ()
    declares: bool = False
    """Whether it comes from `properties` and its kin, which tell the generating reading what keys to offer."""
    invites_more: bool = False
    """Whether the schema gives undeclared keys a schema, or `true`."""


@dataclass(eq=False, slots=True)
class DerivedMembers(Atom):
    """Like `Members`, with each member's formula worked out from its key."""

    kind: ClassVar[int] = OBJECT  # type: ignore[misc]
    names: tuple[str, ...]
    terms: tuple[Term, ...]
    """Keys that are not named, and that these terms do not tell apart, have the same formula."""
    member: Callable[[str], Formula]


@dataclass(eq=False, slots=True)
class SomeMember(Atom):
    kind: ClassVar[int] = OBJECT  # type: ignore[misc]
    keys: KeySet
    value: Formula


@dataclass(eq=False, slots=True)
class Required(Atom):
    kind: ClassVar[int] = OBJECT  # type: ignore[misc]
    keys: tuple[str, ...]


@dataclass(eq=False, slots=True)
class Ranks:
    """The keys of an object that keep their order, and for each declared key how many of those precede it."""

    ordered: tuple[str, ...]
    of_key: Mapping[str, int]


@dataclass(eq=False, slots=True)
class OrderedKeys(Atom):
    """The ordered keys before `position` cannot come any more. Any key passes over those that are declared before it.

    With `a` and `c` ordered, `b` may come after `c`, but `a` may not come after `b`.
    """

    kind: ClassVar[int] = OBJECT  # type: ignore[misc]
    ranks: Ranks
    position: int

    def rank(self, key: str) -> int:
        return self.ranks.of_key.get(key, len(self.ranks.ordered))

    def is_ordered(self, key: str) -> bool:
        return (rank := self.rank(key)) < len(self.ranks.ordered) and self.ranks.ordered[rank] == key

    def has_passed(self, key: str) -> bool:
        return self.rank(key) < self.position and self.is_ordered(key)

    def position_after(self, key: str) -> int:
        return max(self.position, self.rank(key) + self.is_ordered(key))

    def reach(self, needed: Iterable[str]) -> int:
        """The highest rank of a key that can come next, if these still have to. They are sorted by rank."""
        return next(map(self.rank, filter(self.is_ordered, needed)), len(self.ranks.ordered))


def conjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.parts if type(formula) is AllOf else (formula,)


def disjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.parts if type(formula) is AnyOf else (formula,)


def leaves(formula: Formula) -> Iterator[Formula]:
    """What is joined by and and or, each once, in order."""
    pending, seen = [formula], set()
    while pending:
        part = pending.pop()
        if part not in seen:
            seen.add(part)
            if type(part) is AllOf or type(part) is AnyOf:
                pending += part.parts[::-1]
            else:
                yield part


def key_vocabulary(atoms: Iterable[Formula]) -> tuple[dict[str, None], tuple[Term, ...]]:
    """The keys that object atoms name, and the terms by which they tell other keys apart."""
    names: list[str] = []
    terms: list[Term] = []
    for atom in atoms:
        if type(atom) is Members:
            names += atom.named
            for keys, _ in atom.rules:
                names += keys.names.ordered
                terms += keys.terms(surely=False)
        elif type(atom) is Required:
            names += atom.keys
        elif type(atom) is DerivedMembers:
            names += atom.names
            terms += atom.terms
        elif type(atom) is SomeMember:
            names += atom.keys.names.ordered
            terms += atom.keys.terms(surely=True)
    return dict.fromkeys(names), tuple(dict.fromkeys(terms))
