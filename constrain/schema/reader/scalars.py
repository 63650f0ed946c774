"""Start reading a string, a number or a literal, and work out what it leaves for the enclosing container."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial

from constrain.engine.protocol import UNKNOWN, Pricer, State
from constrain.engine.scan.language import Verdicts
from constrain.engine.scan.masks import NO_TOKENS, SparseMask
from constrain.engine.states.exact_bytes import along
from constrain.schema.logic import scalars
from constrain.schema.logic.formula import FALSE, TRUE, Formula, Later, Numbers, Words, leaves
from constrain.schema.logic.key_classes import key_classes
from constrain.schema.logic.values import NUMBER, STRING, quoted
from constrain.schema.reader.context import Context, Place
from constrain.schema.reader.numbers import NumberState, OpenNumberState, first_node
from constrain.schema.reader.strings import Quoted, StringOptions
from tokenizer_index.trie import View

_FEW_OBSERVERS = 4  # Patterns and lengths that a string is held against. More have too many outcomes to try.


class WordState(State):
    """What remains of `true`, `false` or `null`."""

    __slots__ = ("place", "rest", "text")

    def __init__(self, text: bytes, place: Place, rest: Formula) -> None:
        self.text, self.place, self.rest = text, place, rest

    @property
    def key(self) -> Hashable:
        return self.text, self.place, self.rest

    def step(self, byte: int) -> State | None:
        if byte != self.text[0]:
            return None
        return WordState(self.text[1:], self.place, self.rest) if self.text[1:] else self.place.resume(self.rest)

    def mask(self, view: View) -> SparseMask:
        listed, end = along(view, self.text)
        more, dense, dependent = NO_TOKENS if end is None else self.place.resume(self.rest).mask(end)
        return listed + more, dense, dependent

    def bound(self, view: View, pricer: Pricer) -> int:
        (listed, end), after = along(view, self.text), self.place.resume(self.rest)
        bound = pricer.note(len(self.text) + pricer.completion(after), view.tokens + listed)
        return bound if end is None else max(bound, after.bound(end, pricer))

    def completion_step(self) -> tuple[bytes, State]:
        return self.text, self.place.resume(self.rest)


class StringValue(Quoted):
    __slots__ = ("_observed", "formula", "place")

    def __init__(self, context: Context, formula: Formula, place: Place) -> None:
        goal = context.goal(formula, STRING, place) if formula.is_mixed else formula
        if (known := context.facts.get((STRING, formula, goal))) is None:
            strings = scalars.strings(context.algebra, goal)
            observed: list[Formula] = []
            if formula.is_mixed:
                atoms = [atom for atom in leaves(formula) if type(atom) is not Later]
                observed = [atom for atom in atoms if type(atom) is not Words]
                # A word that the formula lists can lead elsewhere than other strings do, even if the goal is silent.
                listed = [word for atom in atoms if type(atom) is Words for word in atom.words.ordered]
                words = dict.fromkeys([*strings.words, *scalars.accepted(goal, listed)])
                strings = strings._replace(words=tuple(words), special=frozenset(listed).union(strings.special))
            options = StringOptions.of(strings, tuple(map(scalars.term_of, observed)), context.limits)
            known = context.facts[STRING, formula, goal] = options, observed
        super().__init__(context, known[0])
        self.formula, self.place = formula, place
        self._observed: list[Formula] = known[1]

    def after(self, label: str | Verdicts) -> State:
        if not self.formula.is_mixed:
            return self.context.after_value.get(self.place) or self.place.resume(TRUE)
        if (state := self.context.links.get((self, label))) is None:
            state = self.context.links[self, label] = self.place.resume(self._rest(label))
        return state

    def _find_dearest(self, pricer: Pricer) -> int:
        if self.formula.is_mixed:
            return super()._find_dearest(pricer)
        longest = max(map(len, map(str.encode, map(quoted, self.options.words))))
        return longest + pricer.completion(self.place.resume(TRUE))

    def unlisted_price(self, pricer: Pricer) -> int:
        if not self._observed:
            return 1 + pricer.completion(self.after(()))
        if len(self._observed) > _FEW_OBSERVERS:
            return UNKNOWN
        outcomes = key_classes(tuple(map(scalars.term_of, self._observed)), self.context.limits)
        live = [each for each in outcomes if (rest := self._rest(each)) is not FALSE and self.place.allows(rest)]
        return 1 + max([pricer.completion(self.after(each)) for each in live], default=0)

    def _rest(self, label: str | Verdicts) -> Formula:
        settle = self.context.algebra.settle
        if isinstance(label, str):
            return settle(self.formula, partial(scalars.has_string, label))
        verdicts = dict(zip(self._observed, label, strict=True))
        return settle(self.formula, lambda atom: atom.negated if type(atom) is Words else verdicts[atom])


def number_start(context: Context, formula: Formula, place: Place) -> State:
    goal = context.goal(formula, NUMBER, place)
    if (known := context.facts.get(link := (NUMBER, formula, goal, place.is_compared))) is None:
        observed = [atom for atom in leaves(formula) if type(atom) is Numbers] if formula.is_mixed else []
        pieces = scalars.number_pieces(goal, context.limits)
        digits = context.solver.style.digits
        if digits and not (observed or place.is_compared or any(piece.excluded for piece in pieces)):
            digits = digits.uncompared()
        node = first_node(pieces, tuple([atom.piece for atom in observed]), digits)
        known = context.facts[link] = node, observed
    node, observed = known

    def after(verdicts: Verdicts) -> State:
        if not formula.is_mixed:
            return place.resume(TRUE)
        if (state := context.links.get(link := (place, formula, verdicts))) is None:
            rest = context.algebra.settle(formula, dict(zip(observed, verdicts, strict=True)).__getitem__)
            state = context.links[link] = place.resume(rest)
        return state

    return (OpenNumberState if place.is_outermost else NumberState)(node, after)
