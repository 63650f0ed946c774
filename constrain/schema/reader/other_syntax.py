"""Read an object in a `Syntax`, under the same formula as its JSON.

The formula is rewritten member by member, as in the JSON reader, so every keyword holds. Where the rest of an object
depends on the value that is being read, each way is an alternative of its own. Numbers, and whatever needs a memory of
earlier values, go to the JSON reader.

Invariant: a state is made only for a formula that has a value.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import product

from constrain import automata
from constrain.automata import ANY_CHAR, ANYTHING, UNBOUNDED, Term
from constrain.automata.algebra import is_length_window
from constrain.engine.protocol import Accept, Fragment, State
from constrain.engine.scan.language import start_node
from constrain.engine.states.combinators import both
from constrain.engine.states.either import LazyState
from constrain.engine.states.markup import Markup, MarkupPiece, first_possible, spaces
from constrain.errors import UnsatisfiableError, UnsupportedError
from constrain.guard import tick
from constrain.schema.logic import scalars
from constrain.schema.logic.formula import (
    TRUE,
    AllOf,
    AnyOf,
    Formula,
    Later,
    Repeats,
    Size,
    SomeMember,
    Unique,
    key_vocabulary,
    leaves,
)
from constrain.schema.logic.key_classes import key_classes
from constrain.schema.logic.sets import NOTHING_SEEN, Seen
from constrain.schema.logic.solver import Solver
from constrain.schema.logic.steps import Step, allows_closing, next_item, next_member
from constrain.schema.logic.values import ANY_KIND, ARRAY, CONTAINERS, KINDS_IN, NUMBER, OBJECT, STRING, WORDS
from constrain.schema.syntax import BARE_KEY, KEY, Syntax, Wrapping
from tokenizer_index.kernels import UNLIMITED

_IN_PYTHON = {"true": "True", "false": "False", "null": "None"}
_UNESCAPED = r"[^'\\]*"
_CHARACTER = r"""[^'\\]|\\[\\'"nrt]|\\x[0-9a-f]{2}|\\u(?:[0-9a-ce-f][0-9a-f]|d[0-7])[0-9a-f]{2}"""
_BARE_KEY_LENGTH = 64
_REMEDY = 'Simplify the schema, or pass Tools(..., format="hermes")'


class OtherSyntax:
    def __init__(
        self, solver: Solver, syntax: Syntax, as_json: Callable[[Formula, State | None], State], formula: Formula
    ) -> None:
        self._solver, self._algebra, self._limits = solver, solver.algebra, solver.algebra.limits
        self._syntax, self._as_json = syntax, as_json
        self._markup = Markup(solver.algebra.workspace, syntax.texts())
        self._states: dict[Hashable, State] = solver.algebra.workspace.table()
        self._formula = self._algebra.of_kind(formula, OBJECT)
        solver.algebra.workspace.intersects |= bool(syntax.excluded)
        if not solver.of_kind(self._formula, OBJECT):
            raise UnsatisfiableError("#", "the arguments of a call are an object, and no object is valid", "Allow one")
        if self._needs_memory(self._formula):
            problem = "it counts keys that are not declared, which this model's form of a call cannot tell apart"
            raise UnsupportedError("#", problem, _REMEDY)

    def enter(self, then: State | None) -> State:
        return self._once(self._members, self._formula, NOTHING_SEEN, True, True, then or Accept())

    def _once(self, make: Callable[..., State | None], *arguments: Hashable) -> State:
        """Shared and made on first use, so that the items of an array come back to the same state."""

        def live() -> State:
            if (state := make(*arguments)) is None:
                problem = "a value would have to hold the marker that ends it in this model's form of a call"
                raise UnsupportedError("#", problem, _REMEDY)
            return state

        return self._states.setdefault((make, *arguments), LazyState(live))

    def _members(self, formula: Formula, seen: Seen[str], is_first: bool, is_top: bool, then: State) -> State | None:
        witness = self._solver.witness(formula, OBJECT, seen)
        due = witness.parts[0].key if witness and witness.parts else None
        ways = []
        for key, others in sorted(self._keys(formula, seen, is_top), key=lambda pair: pair[0] != due):
            after = seen if others else seen.plus(key)
            for value, rest in self._ways(next_member(self._algebra, formula, key), OBJECT, after):
                following = self._once(self._members, rest, after, False, is_top, then)
                ways += (self._argument if is_top else self._member)(key, others, value, following)
        separator = "" if is_first else self._syntax.separator if is_top else ", "
        return self._closed_or(formula, then, separator, ways)

    def _items(self, formula: Formula, is_first: bool, then: State) -> State | None:
        ways: list[State | None] = []
        for value, rest in self._ways(next_item(self._algebra, formula, NOTHING_SEEN), ARRAY, NOTHING_SEEN):
            following, tags = self._once(self._items, rest, False, then), self._syntax.item
            ways += (
                self._argument("", None, value, following, tags)
                if tags
                else [self._once(self._literal, value, following)]
            )
        return self._closed_or(formula, then, "" if is_first or self._syntax.item else ", ", ways)

    def _closed_or(self, formula: Formula, then: State, separator: str, ways: list[State | None]) -> State | None:
        more = first_possible(ways)
        can_close = self._algebra.settle(formula, allows_closing) is TRUE
        return first_possible(
            [then if can_close else None, more and self._markup.state(self._markup.pieces(separator), more)]
        )

    def _keys(self, formula: Formula, seen: Seen[str], is_top: bool) -> Iterator[tuple[str, Term | None]]:
        """Each named key; and an example of each class of other keys, with the class."""
        names, terms = key_vocabulary(leaves(formula))
        yield from ((name, None) for name in names if name not in seen)
        if is_top and "".join(self._syntax.literal[0][1]).count(KEY) > 1:  # No automaton can write any key twice.
            return
        bare = automata.intersection(
            automata.python_regex(BARE_KEY),
            automata.repeat(automata.chars(ANY_CHAR), 1, _BARE_KEY_LENGTH),
            automata.complement(automata.any_text([*names, *seen])),
        )
        for keys in key_classes(terms, self._limits).values():
            if (example := automata.witness(others := automata.intersection(keys, bare), self._limits)) is not None:
                yield example, others

    def _ways(self, step: Step, kind: int, seen: Seen[str]) -> list[Step]:
        """Pairs of a value and the rest of its container that are both possible, the shortest first."""
        found = []
        for value, later in self._without_later(step[0]):
            rest = self._algebra.both(step[1], later)
            if (text := self._solver.value(value)) and (ending := self._solver.of_kind(rest, kind, seen)):
                found.append((len(text) + len(ending), value, rest))
        return [(value, rest) for _, value, rest in sorted(found, key=lambda each: each[0])]

    def _without_later(self, formula: Formula) -> list[Step]:
        tick()
        if type(formula) is Later:
            return [(TRUE, formula.rest)]
        if not formula.is_mixed or not isinstance(formula, AllOf | AnyOf):
            return [(formula, TRUE)]
        parts, all_of = list(map(self._without_later, formula.parts)), self._algebra.all_of
        if type(formula) is AnyOf:
            return [way for part in parts for way in part]
        return [(all_of(now for now, _ in ways), all_of(rest for _, rest in ways)) for ways in product(*parts)]

    def _argument(
        self, key: str, others: Term | None, value: Formula, then: State, syntax: Syntax | None = None
    ) -> list[State | None]:
        markup, slots, syntax = self._markup, {KEY: others or automata.literal(key)}, syntax or self._syntax
        ways: dict[int, list[State | None]] = {kind: [] for kind in self._kinds(value)}
        for wrapping in syntax.raw if STRING in ways else ():
            after = tuple(markup.pieces(wrapping.after.lstrip(), slots))
            string = self._once(self._raw, value, wrapping, after, then)
            ways[STRING].append(markup.state(markup.pieces(wrapping.before.rstrip(), slots), string))
        for kinds, wrapping in syntax.literal:
            if fitting := [kind for kind in ways if kind & kinds]:
                after_value = markup.state(markup.pieces(wrapping.after, slots), then)
                literal = self._once(self._literal, self._only(value, kinds), after_value)
                ways[fitting[0]].append(markup.state(markup.pieces(wrapping.before, slots), literal))
        return [way for each in ways.values() for way in each]

    def _raw(self, value: Formula, wrapping: Wrapping, after: tuple[MarkupPiece, ...], then: State) -> State | None:
        """The line break on either side may be left out, unless the string has one of its own there."""
        before = wrapping.before[len(wrapping.before.rstrip()) :]
        behind = wrapping.after[: len(wrapping.after) - len(wrapping.after.lstrip())]
        text = automata.intersection(self._strings(value), _without(wrapping.stop))
        if behind:
            text = _with_margin(text, automata.concat(text, margin := automata.literal(behind)), (ANYTHING, margin))
        if before:
            text = _with_margin(text, automata.concat(margin := automata.literal(before), text), (margin, ANYTHING))
        return self._markup.state([text, *after], then)

    def _member(self, key: str, others: Term | None, value: Formula, then: State) -> list[State | None]:
        quote, name = self._syntax.quote, others or automata.literal(key)
        spellings: list[list[MarkupPiece]]
        if quote != "'":
            is_bare = others or automata.matches(automata.python_regex(BARE_KEY), key)
            spellings = [self._markup.pieces(f"{mark}{KEY}{mark}", {KEY: name}) for mark in ["", quote][not is_bare :]]
        elif others:
            spellings = [self._markup.pieces(f"{mark}{KEY}{mark}", {KEY: others}) for mark in "'\""]
        else:
            spellings = [[automata.any_text([repr(key), json.dumps(key, ensure_ascii=False)])]]
        literal = self._once(self._literal, value, then)
        return [self._markup.state([*pieces, *self._markup.pieces(": ")], literal) for pieces in spellings]

    def _literal(self, formula: Formula, then: State) -> State | None:
        return first_possible(way for kind in self._kinds(formula) for way in self._of_kind(formula, kind, then))

    def _of_kind(self, formula: Formula, kind: int, then: State) -> Iterator[State | None]:
        markup, quote, restricted = self._markup, self._syntax.quote, self._algebra.of_kind(formula, kind)
        if kind in WORDS:
            words = [WORDS[kind], *[_IN_PYTHON[WORDS[kind]]] * self._syntax.takes_python_words]
            yield markup.state([automata.any_text(words)], then)
        elif kind & CONTAINERS and self._syntax.item:
            if self._needs_memory(restricted):
                raise UnsupportedError("#", "it compares items or counts keys, which nested tags cannot", _REMEDY)
            opened = (
                (self._items, restricted, True)
                if kind == ARRAY
                else (self._members, restricted, NOTHING_SEEN, True, True)
            )
            yield markup.state([spaces()], self._once(*opened, then))
        elif kind == NUMBER:
            yield self._as_json(self._only(formula, kind), then)
        elif quote == '"' or (kind & CONTAINERS and self._needs_memory(restricted)):
            yield self._json_without_excluded(self._only(formula, kind), then)
        elif kind == STRING and quote == "'":
            yield self._as_json(self._only(formula, kind), then)
            yield markup.state([self._in_single_quotes(formula)], then)
        elif kind == STRING:
            text = automata.intersection(self._strings(formula), _without(quote))
            yield markup.state(markup.pieces(f"{quote}{KEY}{quote}", {KEY: text}), then)
        else:
            opener, closer = map(automata.literal, "[]" if kind == ARRAY else "{}")
            closed = markup.state([spaces(), closer], then)
            if kind == ARRAY:
                yield markup.state([opener], self._once(self._items, restricted, True, closed))
            else:
                yield markup.state([opener], self._once(self._members, restricted, NOTHING_SEEN, True, False, closed))

    def _json_without_excluded(self, formula: Formula, then: State) -> State | None:
        if not self._syntax.excluded or (allowed := start_node(_without(*self._syntax.excluded), self._limits)) is None:
            return self._as_json(formula, then)
        fragment = both(Fragment(partial(self._as_json, formula), bytes), allowed, self._algebra.workspace)
        return fragment and fragment.enter(then)

    def _in_single_quotes(self, formula: Formula) -> Term:
        """A string with a pattern can have escapes only in double quotes."""
        words = scalars.strings(self._algebra, self._algebra.of_kind(formula, STRING)).words
        text, mark = self._strings(formula), automata.literal("'")
        inner = automata.intersection(text, automata.python_regex(_UNESCAPED))
        if text is ANYTHING or is_length_window(text):
            most = None if text.max_length >= UNBOUNDED else text.max_length
            inner = automata.repeat(automata.python_regex(_CHARACTER), text.min_length, most)
        listed = [repr(word) for word in words if "\\U" not in repr(word)]
        return automata.union(automata.concat(mark, inner, mark), automata.any_text(listed))

    def _strings(self, formula: Formula) -> Term:
        words, special, term, room = scalars.strings(self._algebra, self._algebra.of_kind(formula, STRING))
        if special:
            term = automata.intersection(term, automata.complement(automata.any_text(special)))
        if room < UNLIMITED:
            term = automata.intersection(term, automata.repeat(automata.chars(ANY_CHAR), 0, room))
        term = automata.union(term, automata.any_text(words))
        return automata.intersection(term, _without(*self._syntax.excluded)) if self._syntax.excluded else term

    def _kinds(self, formula: Formula) -> list[int]:
        """Those that have a value, the shortest first."""
        texts = {kind: self._solver.of_kind(self._algebra.of_kind(formula, kind), kind) for kind in KINDS_IN[ANY_KIND]}
        return sorted([kind for kind in texts if texts[kind]], key=lambda kind: len(texts[kind] or ""))

    def _only(self, formula: Formula, kinds: int) -> Formula:
        return self._algebra.both(self._algebra.kinds(kinds), formula)

    def _needs_memory(self, formula: Formula) -> bool:
        """These states keep no text, so they see neither an item nor an undeclared key come again."""
        atoms = list(leaves(formula))
        if any(type(atom) is Unique or type(atom) is Repeats for atom in atoms):
            return True
        counts = any(type(a) is SomeMember or (type(a) is Size and a.kind == OBJECT and a.low) for a in atoms)
        return counts and any(
            others and self._ways(next_member(self._algebra, formula, key), OBJECT, NOTHING_SEEN)
            for key, others in self._keys(formula, NOTHING_SEEN, is_top=False)
        )


def _without(*markers: str) -> Term:
    return automata.complement(automata.containing_any(markers))


def _with_margin(bare: Term, padded: Term, like_padded: tuple[Term, Term]) -> Term:
    return automata.union(padded, automata.intersection(bare, automata.complement(automata.concat(*like_padded))))
