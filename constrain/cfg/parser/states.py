"""The states that read a grammar: each is a set of scanners, with the places where they began.

Invariant: every scanner in a state can be finished, and so can the place after it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, reduce
from itertools import count
from operator import or_
from typing import NamedTuple

from constrain.cfg.analysis import Analysis
from constrain.cfg.indentation import Indentation, Nesting
from constrain.cfg.lexer.scanner import BYTE_STRIDE, SKIPPED, Scanner
from constrain.cfg.lexer.scans import shortest_text
from constrain.cfg.parser.bounds import Bounds
from constrain.cfg.parser.margin import LineStart, Margin
from constrain.cfg.parser.masks import Masks, distinct
from constrain.cfg.parser.places import Place, Places
from constrain.cfg.parser.plans import Planner
from constrain.cfg.parser.token_classes import token_classes
from constrain.engine.protocol import Accept, Pricer, State
from constrain.engine.scan.masks import SparseMask, united
from constrain.engine.states.either import Either, whole_completion
from constrain.engine.token_classes import is_small
from constrain.engine.workspace import Workspace
from constrain.errors import LimitError
from constrain.untracked import untracked
from tokenizer_index.codec import BETWEEN, UTF8
from tokenizer_index.kernels import UNLIMITED, Ints
from tokenizer_index.trie import View

Enter = Callable[[State | None], State]
_Pair = tuple[Scanner, Place]

_REHEARSED = 12  # Texts, and bytes of each.
_UNKNOWN = Scanner((), BETWEEN, False)
_serials = count()


def entrance(analysis: Analysis, planner: Planner, embedded: Mapping[int, Enter], workspace: Workspace) -> Enter:
    """The way into a grammar, which has been checked to have a text."""
    readers: dict[State | None, Reader] = workspace.table()
    tables = _Tables(workspace.table(), workspace.table(), workspace.table())

    @cache
    def walks(is_alone: bool) -> tuple[Masks, Bounds]:
        places = Places(analysis, planner, workspace, is_alone)
        return Masks(places, workspace), Bounds(places, analysis.indentation, workspace)

    def enter(then: State | None) -> State:
        if (reader := readers.get(then)) is None:
            reader = readers[then] = Reader(analysis, *walks(then is None and not embedded), embedded, then, tables)
            if analysis.indentation and reader.is_alone and workspace.alphabet is not None:
                with suppress(LimitError):  # The output may never come to it.
                    reader.rehearse(workspace.alphabet.trie.root, analysis.indentation)
        return reader.start()

    places = walks(not embedded)[0].places
    if not places.completions.exists(places.recogniser.start, analysis.lexicon.start):
        problem = "no text fits the grammar, as each way through it has a terminal that rules out the next"
        raise analysis.site.unsatisfiable(problem, "Check the lookarounds, or %ignore a separator")
    return enter


class _Tables(NamedTuple):
    """Shared by all the readers of a grammar: a repeat makes one for each round."""

    states: dict[Hashable, Parse]
    steps: dict[int, State | None]
    outside: dict[tuple[int, int], tuple[State, ...]]


class Reader:
    """One use of a grammar, with the state that follows it."""

    def __init__(
        self,
        analysis: Analysis,
        masks: Masks,
        bounds: Bounds,
        embedded: Mapping[int, Enter],
        then: State | None,
        tables: _Tables,
    ) -> None:
        self.analysis, self._embedded, self._then = analysis, embedded, then
        self._masks, self._places, self.scanners = masks, masks.places, masks.places.scanners
        self._bounds, self.number = bounds, next(_serials)
        self._states, self.steps, self._outside = tables
        self._after_end = Accept() if then is None else then
        self.is_alone = then is None and not embedded
        self.is_closed = self.is_alone and analysis.indentation is None
        """Whether scanners read all of the text."""

    def start(self) -> Parse:
        return self._state_at(self._places.at(self._places.recogniser.start, self.analysis.lexicon.start, Nesting()))

    def rehearse(self, root: View, indentation: Indentation) -> None:
        """Make the masks along a few short texts: a name, a number and a string, each as a line and in brackets.

        The first mask after an operand follows every token of punctuation, and later ones reuse much of that. In a
        programming language it takes as long as a step of the model, so it is done before any row of a batch waits.
        """
        start, limits, terminals = self.start(), self.analysis.limits, self.analysis.lexicon.terminals
        ((scanner, _),) = start.pairs
        firsts = {ending[0]: node.terms[0] for node, ending, _ in scanner.threads if ending[0] != SKIPPED}
        operands = [shortest_text(term, limits) for each, term in firsts.items() if terminals[each].regex][:_REHEARSED]
        openers = [shortest_text(term, limits) for each, term in firsts.items() if indentation.nesting.get(each, 0) > 0]
        for text in operands + [opener + operand for opener in openers[:1] for operand in operands]:
            state: State | None = start
            for byte in (text + whole_completion(after)[0])[:_REHEARSED] if (after := start.read(text)) else b"":
                if state := state and state.step(byte):
                    state.mask(root)

    def advance(self, pairs: Collection[_Pair], data: Iterable[int]) -> Collection[_Pair]:
        places = self._places
        steps = places.scanners.steps
        for byte in data:
            going = set()
            landed: tuple[Place, ...] = ()
            for scanner, place in pairs:
                if (after := steps.get(scanner.number + byte, _UNKNOWN)) is _UNKNOWN:
                    after = places.scanners.step(scanner, byte)
                if after is not None:
                    if after.threads:
                        going.add((after, place))
                    if after.endings:
                        landed += places.land(place, after.endings)
            for place in places.merge(landed) if len(landed) > 1 else landed:
                going.add((place.scanner, place))
            pairs = going
        return pairs

    def state(self, pairs: Collection[_Pair], others: Iterable[State | None]) -> State | None:
        """Scanners, and states of other kinds, that read side by side."""
        pairs, kept = self.gathered(pairs, others)
        if not pairs and (not kept or (len(kept) == 1 and self._embedded)):
            return next(iter(kept.values()), None)
        return self.parse(frozenset(pairs), kept)

    def step(
        self, pairs: Collection[_Pair], others: Iterable[State], byte: int
    ) -> tuple[Collection[_Pair], list[State | None]]:
        """What a byte makes of each part of a state."""
        beside = list(others)
        if not self.is_closed:
            beside += [state for scanner, place in pairs if scanner.is_fresh for state in self.outside(place)]
        return self.advance(pairs, [byte]), [other.step(byte) for other in beside]

    def gathered(
        self, pairs: Collection[_Pair], others: Iterable[State | None]
    ) -> tuple[Collection[_Pair], dict[Hashable, State]]:
        """With this reader's own states taken apart, and the rest by their keys."""
        kept: dict[Hashable, State] = {}
        pending = [other for other in others if other is not None]
        for other in pending:
            if type(other) is Either:
                pending += other.parts
            elif type(other) is Parse and other.reader is self:
                pairs = self._with_places_merged([*pairs, *other.pairs])
                pending += other.others
            else:
                kept.setdefault(other.key, other)
        return pairs, kept

    def outside(self, place: Place) -> tuple[State, ...]:
        """What can read on from a place, apart from its scanner."""
        if not place.has_outside:
            return ()
        if (states := self._outside.get(key := (self.number, place.number))) is None:
            states = self._outside[key] = tuple(self._find_outside(place))
        return states

    def can_stop(self, place: Place) -> bool:
        if place.can_end and self._then is None:
            return True
        return not self.is_closed and any(state.accepting for state in self.outside(place))

    def mask(self, scanner: Scanner, place: Place, view: View) -> SparseMask:
        return self._masks.of(scanner, place, view, None if self.is_closed else self)[0]

    def bound(self, scanner: Scanner, place: Place, view: View, pricer: Pricer) -> int:
        beside = None if self.is_closed else self
        visits = self._masks.of(scanner, place, view, beside)[1]
        return self._bounds.note(visits, beside, pricer, pricer.completion(self._after_end))

    def completions(self, scanner: Scanner, place: Place) -> Iterator[tuple[bytes, State]]:
        places = self._places
        if scanner.is_fresh:
            yield places.completion(place), self._after_end
            return
        for node, ending, _ in scanner.threads:
            text, term = b"", node.terms[0]
            if scanner.partial != BETWEEN:
                options = node.continuations(UTF8, scanner.partial, UNLIMITED)
                code_point, term = min(options, key=lambda option: option[1].min_length)
                text = UTF8.complete(scanner.partial, code_point)
            text += shortest_text(term, self.analysis.limits)
            (after,) = places.land(place, self.scanners.endings(ending))
            yield text + places.completion(after), self._after_end

    def _state_at(self, place: Place) -> Parse:
        return self.parse(frozenset([(place.scanner, place)]), {})

    def parse(self, pairs: frozenset[_Pair], others: dict[Hashable, State]) -> Parse:
        key = (self.number, pairs, frozenset(others)) if others else (self.number, pairs)
        if (state := self._states.get(key)) is None:
            state = Parse(self, untracked(pairs), tuple(others.values()))
            self._states[key if others else untracked(key)] = state
        return state

    def _with_places_merged(self, pairs: list[_Pair]) -> list[_Pair]:
        merged = self._places.merge([place for scanner, place in pairs if scanner.is_fresh])
        return [pair for pair in pairs if not pair[0].is_fresh] + [(place.scanner, place) for place in merged]

    def _find_outside(self, place: Place) -> Iterator[State]:
        places, lexicon, indentation = self._places, self.analysis.lexicon, self.analysis.indentation
        if indentation and place.lookaround.margin:
            lookaround = lexicon.lookaround(place.lookaround.ahead, place.lookaround.behind)
            yield Margin(LineStart(place, lookaround, indentation, places, self._state_at))
            return
        if place.can_end and self._then is not None:
            yield self._then
        for terminal, enter in self._embedded.items() if self._embedded and place.lookaround.admits_embedded else ():
            ending = terminal, lexicon.start
            if place.earley_set.prediction.expected >> terminal & 1 and places.can_take(place.earley_set, ending):
                yield enter(self._state_at(places.land(place, self.scanners.endings(ending))[0]))


class Parse(State):
    """`others` are states of embedded constraints, of what follows the grammar, or of a line's margin."""

    __slots__ = ("number", "others", "pairs", "reader")

    def __init__(self, reader: Reader, pairs: frozenset[_Pair], others: tuple[State, ...]) -> None:
        self.reader, self.pairs, self.others, self.number = reader, pairs, others, next(_serials)

    @property
    def accepting(self) -> bool:
        for scanner, place in self.pairs:
            if scanner.is_fresh and self.reader.can_stop(place):
                return True
        return any(other.accepting for other in self.others)

    def step(self, byte: int) -> State | None:
        reader = self.reader
        if (key := self.number * BYTE_STRIDE + byte) not in reader.steps:
            reader.steps[key] = reader.state(*reader.step(self.pairs, self.others, byte))
        return reader.steps[key]

    def read(self, data: bytes) -> State | None:
        if not self.reader.is_closed:
            return self._read_beside_others(data)
        if len(self.pairs) == 1:
            ((scanner, place),) = self.pairs
            if (inside := self.reader.scanners.read_inside(scanner, data)) is not None:
                return self if inside is scanner else self.reader.parse(frozenset([(inside, place)]), {})
        pairs = self.reader.advance(self.pairs, data)
        return self if pairs == self.pairs else self.reader.parse(frozenset(pairs), {}) if pairs else None

    def _read_beside_others(self, data: bytes) -> State | None:
        """Only the bytes that another constraint may read need a state each."""
        reader, others = self.reader, self.others
        pairs: Collection[_Pair] = self.pairs
        for at, byte in enumerate(data):
            if not others and not any(scanner.is_fresh and place.has_outside for scanner, place in pairs):
                pairs = reader.advance(pairs, [byte])
            elif reader.is_alone:  # Only a line's margin reads beside the scanners.
                pairs, kept = reader.gathered(*reader.step(pairs, others, byte))
                others = tuple(kept.values())
            else:
                return State.read(reader.parse(frozenset(pairs), {}) if at else self, data[at:])
            if not pairs and not others:
                return None
        return reader.state(pairs, others)

    def mask(self, view: View) -> SparseMask:
        parts = [self.reader.mask(scanner, place, view) for scanner, place in self.pairs]
        parts += [other.mask(view) for other in self.others]
        if len(parts) == 1:
            return parts[0]
        listed, dense, dependent = united(parts)
        return listed, distinct(dense), dependent

    def bound(self, view: View, pricer: Pricer) -> int:
        if self.reader.analysis.indentation and not self.reader.is_alone:  # Others measure completions differently.
            return super().bound(view, pricer)
        bounds = [self.reader.bound(scanner, place, view, pricer) for scanner, place in self.pairs]
        bounds += [other.bound(view, pricer) for other in self.others]
        return max(*bounds, pricer.note(pricer.completion(self), view.tokens) if view.tokens else 0)

    def token_classes(self, view: View) -> Iterator[Ints]:
        return iter(() if is_small(self.mask(view)) else token_classes(self, view, _first_bytes))

    def after_token(self) -> State | None:
        if not self.others:
            return self
        return self.reader.state(self.pairs, [other.after_token() for other in self.others])

    def completion_step(self) -> tuple[bytes, State]:
        found = [each for pair in self.pairs for each in self.reader.completions(*pair)]
        length = indentation.length if (indentation := self.reader.analysis.indentation) else len
        return min([*found, *map(whole_completion, self.others)], key=lambda each: (length(each[0]), each[0]))


def _first_bytes(state: State) -> int:
    if type(state) is not Parse or state.others:
        return -1
    return reduce(or_, [-1 if each.is_fresh and to.has_outside else each.first_bytes for each, to in state.pairs], 0)
