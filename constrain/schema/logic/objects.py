"""Satisfy a conjunction of object atoms.

Keys that no atom names, and that no pattern tells apart, are interchangeable. So the search tries each
named key, and only one new key from each such class.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice

from constrain.automata import Term
from constrain.locks import cached_property
from constrain.schema.logic.case import Case, Values, WitnessPart
from constrain.schema.logic.formula import (
    FALSE,
    TRUE,
    Among,
    DerivedMembers,
    Formula,
    Members,
    OrderedKeys,
    Reference,
    Required,
    SomeMember,
    conjuncts,
    key_vocabulary,
    leaves,
)
from constrain.schema.logic.key_classes import key_classes, new_keys
from constrain.schema.logic.sets import OrderedSet, Seen
from constrain.schema.logic.values import CONTAINERS, Constant, is_writable

_FEW_ATOMS = 8


def _tags(formula: Formula) -> Sequence[Constant]:
    """A list of scalars that has all of the formula's values, if it plainly has one."""
    parts = (
        each for part in conjuncts(formula) for each in conjuncts(part.target if type(part) is Reference else part)
    )
    lists = [part.values.ordered for part in parts if type(part) is Among and not part.kinds & CONTAINERS]
    return min(lists, key=len, default=())


class AtomsByKey:
    """Finds the atoms that speak of a key without a look at each, as an `allOf` can have thousands."""

    def __init__(self, atoms: list[Members | DerivedMembers]) -> None:
        self._atoms = atoms
        self._naming: dict[str, list[int]] = {}
        self._about_any: list[int] = []
        for at, atom in enumerate(atoms):
            if type(atom) is Members and not atom.rules:
                for key in atom.named:
                    self._naming.setdefault(key, []).append(at)
            else:
                self._about_any.append(at)

    def about(self, key: str) -> list[Members | DerivedMembers]:
        return [self._atoms[at] for at in sorted([*self._naming.get(key, ()), *self._about_any])]


class ObjectCase(Case):
    def __init__(self, solver: Values, atoms: Collection[Formula], seen: Seen[str], first: str | None) -> None:
        """`seen` keys cannot come again. `first`, if given, comes next."""
        super().__init__(solver, atoms)
        self.seen = seen
        self.members: list[Members | DerivedMembers] = []
        self.wanted: list[SomeMember] = []
        self.required: dict[str, None] = {} if first is None else {first: None}
        self.order: OrderedKeys | None = None
        self._values: dict[str, Formula] = {}
        for atom in atoms:
            if type(atom) is Members or type(atom) is DerivedMembers:
                self.members.append(atom)
            elif type(atom) is Required:
                self.required.update(dict.fromkeys(atom.keys))
            elif type(atom) is SomeMember:
                self.wanted.append(atom)
            elif type(atom) is OrderedKeys:
                self.order = atom if first is None else OrderedKeys(atom.ranks, max(atom.position, atom.rank(first)))

    def value_at(self, key: str) -> Formula:
        if len(self.members) == 1:
            return self.algebra.value_at(self.members[0], key)
        if (value := self._values.get(key)) is not None:
            return value
        members = self._index.about(key) if len(self.members) > _FEW_ATOMS else self.members
        value = self._values[key] = self.algebra.value_in_all(members, key)
        return value

    @cached_property
    def _index(self) -> AtomsByKey:
        return AtomsByKey(self.members)

    def declared_if_closed(self) -> Sequence[str] | None:
        """A list that has every key that can come, if there plainly is one."""
        for atom in self.members:
            for keys, value in atom.rules if type(atom) is Members else ():
                if value is FALSE and not keys.inside and not keys.outside:
                    return keys.names.ordered
        return None

    def can_come(self, key: str) -> bool:
        is_passed = self.order is not None and self.order.has_passed(key)
        return key not in self.seen and not is_passed and is_writable(key)

    def can_start(self, key: str) -> bool:
        """False if the key plainly cannot come next."""
        if (order := self.order) is not None and (order.has_passed(key) or order.rank(key) > self._reach):
            return False
        return self.value_at(key) is not FALSE

    @cached_property
    def _reach(self) -> int:
        assert self.order is not None
        return self.order.reach(sorted(self.required, key=self.order.rank))

    def solve(self) -> list[WitnessPart] | None:
        if not self.has_room(max(self.low, len(self.required))) or not all(map(self.can_come, self.required)):
            return None
        chosen = {}
        for key in self.required:
            if (text := self.solver.value(goal := self.value_at(key))) is None:
                return None
            chosen[key] = WitnessPart(key, goal, text)
        found = self._assign(chosen) if self.wanted else chosen
        if found is None or (len(found) < self.low and not self._pad(found)):
            return None
        order = self.order
        return list(found.values()) if order is None else [found[key] for key in sorted(found, key=order.rank)]

    def keeps(self, parts: list[WitnessPart], atom: Formula) -> bool:
        if type(atom) is Required:
            return all(map(self.required.__contains__, atom.keys))
        if type(atom) is SomeMember:
            return atom.value is TRUE and any(atom.keys.has(key, surely=True) for key in self.required)
        if type(atom) is not Members:
            return super().keeps(parts, atom)
        for key, _, text in parts:
            if atom.rules or key in atom.named:
                value = self.algebra.value_at(atom, key or "")
                if value is not TRUE and not self.solver.is_value(text, value):
                    return False
        return True

    def tightened(self, parts: list[WitnessPart]) -> list[WitnessPart]:
        return [WitnessPart(key, self.algebra.both(goal, self.value_at(key or "")), text) for key, goal, text in parts]

    def judge(self, atom: Formula) -> bool | None:
        if type(atom) is Required:
            if all(key in self.required for key in atom.keys):
                return True
            if any(self._is_barred(key) for key in atom.keys):
                return False
        elif type(atom) is Members and len(atom.named) == 1 and not atom.rules:
            ((key, value),) = atom.named.items()
            if self._is_barred(key):
                return True
            if key in self.required:
                return self._judge_value(self.value_at(key), value)
        return super().judge(atom)

    def _judge_value(self, goal: Formula, value: Formula) -> bool | None:
        algebra = self.algebra
        if self.solver.value(algebra.both(goal, value)) is None:
            return False
        if len(_tags(goal)) == 1 and self.solver.value(algebra.both(goal, algebra.opposite(value))) is None:
            return True
        return None

    def tag_split(self, clauses: Collection[Formula]) -> list[Formula]:
        """One way for each value of a required key that the clauses keep asking about, as `if` lists do."""
        asked = (key for clause in clauses for atom in leaves(clause) if type(atom) is Members for key in atom.named)
        for key, count in Counter(key for key in asked if key in self.required).most_common():
            if 1 < len(tags := _tags(self.value_at(key))) <= 2 * count:
                return [self.algebra.member(key, self.algebra.among(OrderedSet.of([tag]))) for tag in tags]
        return []

    def _is_barred(self, key: str) -> bool:
        return not self.can_come(key) or self.value_at(key) is FALSE

    def _part(self, key: str, goal: Formula) -> WitnessPart | None:
        text = self.solver.value(goal)
        return None if text is None else WitnessPart(key, goal, text)

    @cached_property
    def _vocabulary(self) -> tuple[dict[str, None], Sequence[Term]]:
        names, terms = key_vocabulary(self.atoms)
        return names, list(key_classes(terms, self.algebra.limits).values())

    def _assign(self, chosen: dict[str, WitnessPart]) -> dict[str, WitnessPart] | None:
        """Find a member for each `SomeMember`, depth first."""
        if len(self.wanted) > 1 and not all(next(self._members_for(each, chosen), None) for each in self.wanted):
            return None  # Found late, this would fail anew for every way to serve the others.
        stack = [self._members_for(self.wanted[0], chosen)]
        while stack:
            if (extended := next(stack[-1], None)) is None:
                stack.pop()
            elif len(stack) == len(self.wanted):
                return extended
            else:
                stack.append(self._members_for(self.wanted[len(stack)], extended))
        return None

    def _members_for(self, wanted: SomeMember, chosen: dict[str, WitnessPart]) -> Iterator[dict[str, WitnessPart]]:
        if wanted.value is TRUE and any(wanted.keys.has(key, surely=True) for key in chosen):
            yield chosen
            return
        for key in chain(chosen, self._other_keys(chosen) if self.has_room(len(chosen) + 1) else ()):
            if wanted.keys.has(key, surely=True):
                self.solver.spend()
                goal = chosen[key].goal if key in chosen else self.value_at(key)
                if (part := self._part(key, self.algebra.both(goal, wanted.value))) is not None:
                    yield chosen | {key: part}

    def _other_keys(self, chosen: dict[str, WitnessPart]) -> Iterator[str]:
        """Each named key that can be added, and one new key of each class."""
        names, classes = self._vocabulary
        yield from (key for key in names if key not in chosen and self.can_come(key))
        for keys in classes:
            yield from islice(new_keys(keys, self.algebra.limits, names, self.seen, chosen), 1)

    def _pad(self, chosen: dict[str, WitnessPart]) -> bool:
        names, classes = self._vocabulary
        keys = (key for key in names if key not in chosen and self.can_come(key))
        named: Iterator[WitnessPart] = filter(None, (self._part(key, self.value_at(key)) for key in keys))
        if self.solver.seeks_shortest:
            named = iter(sorted(named, key=lambda part: len(part.key or "") + len(part.text)))
        for part in chain(named, *[self._new_parts(each, chosen) for each in classes]):
            chosen[part.key or ""] = part
            if len(chosen) >= self.low:
                return True
            self.foresee(len(chosen), self.low, steps=self.low - len(names))
        return False

    def _new_parts(self, keys: Term, chosen: dict[str, WitnessPart]) -> Iterator[WitnessPart]:
        for key in new_keys(keys, self.algebra.limits, self._vocabulary[0], self.seen, chosen):
            self.solver.spend()
            if (part := self._part(key, self.value_at(key) if self.members else TRUE)) is None:
                return
            yield part
