"""The rest of a usual object or array, put together from texts that are each found once.

The solver can complete any container, but its answers for two places need have nothing in common. These are made of
the same parts everywhere, so their length is a sum, and a bound on it takes no search.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple

from constrain.schema.logic.formula import (
    FALSE,
    TRUE,
    DerivedMembers,
    Formula,
    Items,
    Members,
    OrderedKeys,
    Required,
    Size,
    Unique,
    conjuncts,
    leaves,
)
from constrain.schema.logic.objects import AtomsByKey
from constrain.schema.logic.sets import OrderedSet, Seen
from constrain.schema.logic.values import Constant, is_writable, parse_constant, quoted
from constrain.schema.reader.context import Context


class MemberTexts(dict[str, bytes]):
    """For each key: the comma, the key and a short value, as in `, "age": 0`. Empty for one that has no value."""

    __slots__ = ("_atoms", "_context", "_index", "members")

    def __init__(self, context: Context, atoms: list[Members | DerivedMembers]) -> None:
        self._context, self.members = context, context.algebra.all_of(atoms)
        self._atoms, self._index = atoms, AtomsByKey(atoms) if len(atoms) > 1 else None

    def __missing__(self, key: str) -> bytes:
        text = self[key] = member_text(self._context, key, self.value_at(key))
        return text

    def value_at(self, key: str) -> Formula:
        return self._context.algebra.value_in_all(self._index.about(key) if self._index else self._atoms, key)


def member_text(context: Context, key: str, value: Formula) -> bytes:
    style, text = context.solver.style, context.short_text(value)
    return b"" if text is None else (style.comma + quoted(key) + style.colon + text).encode()


def _member_texts(context: Context, atoms: list[Members | DerivedMembers]) -> MemberTexts:
    if (texts := context.facts.get(link := (MemberTexts, *atoms))) is None:
        texts = context.facts[link] = MemberTexts(context, atoms)
    return texts


class PlainObject:
    """The rest of an object in which no member has a say in another's value, or in whether another must come."""

    __slots__ = ("declares_required", "keys", "order", "required", "texts")

    def __init__(self, texts: MemberTexts, required: tuple[str, ...], order: OrderedKeys | None) -> None:
        self.texts, self.order = texts, order
        self.required = required
        """In the order in which they are written."""
        self.keys: Any = None
        """The keys that may come, once they are known."""
        self.declares_required = False
        """True once all the required keys are known to be declared. The rest of the object is then spared the check."""

    def next_member(self, context: Context, key: str) -> tuple[Formula, Formula, bool]:
        """As `steps.next_member` and `steps.is_passed` would answer, for a key that may come."""
        algebra, required, order = context.algebra, self.required, self.order
        if key in required:
            at = required.index(key)
            required = required[:at] + required[at + 1 :]
        if order is not None:
            order = algebra.make(OrderedKeys, order.ranks, order.position_after(key))
        rest = algebra.all_of((self.texts.members, order or TRUE, algebra.required(required)))
        if rest not in context.plain_objects:
            after = context.plain_objects[rest] = PlainObject(self.texts, required, order)
            after.declares_required = self.declares_required
        return self.texts.value_at(key), rest, order is not None and order.has_passed(key)


def plain_object(context: Context, formula: Formula) -> PlainObject | None:
    if formula not in context.plain_objects:
        context.plain_objects[formula] = _as_plain(context, formula)
    plain: PlainObject | None = context.plain_objects[formula]
    return plain


def _as_plain(context: Context, formula: Formula) -> PlainObject | None:
    atoms, required, order = [], tuple[str, ...](), None
    for part in conjuncts(formula):
        if type(part) is DerivedMembers or type(part) is Members:
            atoms.append(part)
        elif type(part) is Required:
            required = tuple(dict.fromkeys(required + part.keys)) if required else part.keys
        elif type(part) is OrderedKeys and order is None:
            order = part
        else:
            return None
    if order is not None and len(required) > 1:
        required = tuple(sorted(required, key=order.rank))
    return PlainObject(_member_texts(context, atoms), required, order)


def with_all_wanted(context: Context, formula: Formula) -> PlainObject | None:
    """For an object whose choices are only of which keys come: the one that needs every key that any choice does.

    Once a member has been read, the completion under `anyOf: [{required: [a]}, {required: [b]}]` is part of that one's.
    """
    atoms, wanted = [], list[str]()
    for part in conjuncts(formula):
        if type(part) is DerivedMembers or type(part) is Members:
            atoms.append(part)
            continue
        for atom in leaves(part):
            bars_keys = type(atom) is Members and not atom.rules and {*atom.named.values()} <= {FALSE}
            if type(atom) is Required:
                wanted += filter(is_writable, atom.keys)
            elif not (bars_keys or type(atom) is OrderedKeys or (type(atom) is Size and atom.low <= 1)):
                return None
    return PlainObject(_member_texts(context, atoms), tuple(dict.fromkeys(wanted)), None)


class DistinctValues:
    """Short values of one formula, all different, in a fixed order. Each is found when it is first needed."""

    def __init__(self, context: Context, formula: Formula) -> None:
        self._context, self._formula = context, formula
        self._found: list[tuple[Constant, bytes]] = []

    def unused(self, seen: Seen[Constant], most: int) -> list[bytes]:
        return list(islice((text for value, text in self._all() if value not in seen), most))

    def _all(self) -> Iterator[tuple[Constant, bytes]]:
        algebra = self._context.algebra
        for at in count():
            if at == len(self._found):
                earlier = OrderedSet.of([value for value, _ in self._found])
                if (text := self._context.short_text(algebra.both(self._formula, algebra.none_among(earlier)))) is None:
                    return
                self._found.append((parse_constant(text), text.encode()))
            yield self._found[at]


class UniqueArray(NamedTuple):
    """The rest of an array whose items all have one formula, and must differ.

    Its completion takes the first values that are unused. With `0` seen and two more to come, that is `, 1, 2]`.
    Whatever value is read next, it takes no other than the first three.
    """

    values: DistinctValues
    fewest: int


def unique_array(context: Context, formula: Formula) -> UniqueArray | None:
    parts = conjuncts(formula)
    rests = [part.rest for part in parts if type(part) is Items and not part.prefix]
    lows = [part.low for part in parts if type(part) is Size]
    if len(parts) != len(rests) + len(lows) + 1 or Unique not in map(type, parts):
        return None
    if (values := context.facts.get(link := (DistinctValues, *rests))) is None:
        values = context.facts[link] = DistinctValues(context, context.algebra.all_of(rests))
    return UniqueArray(values, max(lows, default=0))
