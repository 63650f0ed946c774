"""The points between terminals, and which terminals are worth starting at each.

Invariant: a place is made only if it has a completion, and a thread is started only if it leads to such a place.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count

from constrain.automata import repeat
from constrain.cfg.analysis import Analysis
from constrain.cfg.indentation import Nesting
from constrain.cfg.lexer.lexicon import Lookaround, Readings
from constrain.cfg.lexer.scanner import SKIPPED, Ending, Endings, Scanner, Scanners, Thread
from constrain.cfg.parser.completions import ShortCompletions
from constrain.cfg.parser.earley import LOST, EarleySet, Recogniser
from constrain.cfg.parser.plans import FREE, Planner
from constrain.cfg.productions import bits
from constrain.engine.scan.language import start_node
from constrain.engine.workspace import Workspace
from constrain.untracked import untracked
from tokenizer_index.codec import BETWEEN

_IN_BRACKETS = 1 << 30
"""A stub's depth of brackets, if it is in any. Once it has closed one of those, only the real depth can tell."""
_serials = count()


class Place:
    __slots__ = (
        "can_end",
        "earley_set",
        "has_outside",
        "is_real",
        "layout",
        "lookaround",
        "needs_stack",
        "number",
        "scanner",
        "stub",
    )

    stub: Place
    """Stands for all places with the same items: see `masks`. A stub has no stub of its own."""

    def __init__(
        self, earley_set: EarleySet, lookaround: Lookaround, layout: Nesting, scanner: Scanner, is_real: bool
    ) -> None:
        self.earley_set, self.lookaround, self.layout, self.scanner = earley_set, lookaround, untracked(layout), scanner
        self.number, self.is_real = next(_serials), is_real
        """False for a stub, and for the places that it leads to."""
        self.can_end = self.needs_stack = False
        self.has_outside = False
        """Whether a state of another kind may read on from here."""


NEEDS_STACK = (Place(LOST, FREE, Nesting(), Scanner((), BETWEEN, True), is_real=False),)
"""Where a stub lands, if what can be read next depends on more than it knows."""


class Places:
    """`is_alone` says that no other constraint reads any of the output."""

    def __init__(self, analysis: Analysis, planner: Planner, workspace: Workspace, is_alone: bool) -> None:
        self._analysis, self._planner, self.is_alone = analysis, planner, is_alone
        self._end = analysis.productions.end
        self._foreign = 0 if is_alone else sum(1 << terminal for terminal in [self._end, *analysis.embedded])
        self.recogniser = Recogniser(analysis.productions, workspace)
        self.completions = ShortCompletions(analysis, planner, self.recogniser, workspace)
        self.scanners = Scanners(workspace)
        self._interned: dict[tuple[int, int, tuple[int, ...], int], Place] = workspace.untracked_table()
        self._stubs: dict[tuple[int, int], Place] = workspace.lasting_table()
        self._menus: dict[tuple[int, Lookaround, bool, bool], tuple[Scanner, frozenset[Ending]]] = (
            workspace.lasting_table()
        )
        self._threads: dict[tuple[int, Lookaround, int], list[Thread]] = workspace.lasting_table()
        self._completion_texts: dict[Place, bytes] = workspace.untracked_table()
        self._merged: dict[tuple[int, ...], tuple[Place, ...]] = workspace.untracked_table()
        self.landings: dict[int, tuple[Place, ...]] = workspace.untracked_table()
        """From `land`, for a loop in which a call is too dear."""

    def at(self, earley_set: EarleySet, lookaround: Lookaround, layout: Nesting, is_real: bool = True) -> Place:
        if (place := self._interned.get(point := (earley_set.number, id(lookaround), *layout))) is not None:
            return place
        expected = earley_set.prediction.expected
        may_skip = self._analysis.skips_first or earley_set.prediction != self.recogniser.start.prediction
        key = 0 if lookaround.margin else expected, lookaround, layout.brackets > 0, may_skip
        scanner, doubtful = self._menus.get(key) or self._menu(*key)
        if is_real and doubtful and (dead := {ending for ending in doubtful if not self.can_take(earley_set, ending)}):
            scanner = self.scanners.of(tuple([each for each in scanner.threads if each.ending not in dead]))
        place = Place(earley_set, lookaround, layout, scanner, is_real)
        place.has_outside = bool(lookaround.margin or expected & self._foreign)
        if not is_real:
            place.needs_stack = place.has_outside or bool(doubtful)
        elif expected >> self._end:
            place.can_end = lookaround.ahead.accepts_empty and not lookaround.margin
        brackets = layout.brackets and _IN_BRACKETS
        if (stub := self._stubs.get((earley_set.prediction.items, brackets))) is None:
            stub = Place(
                self.recogniser.stub(earley_set), lookaround, Nesting(brackets=brackets), scanner, is_real=False
            )
            self._stubs[earley_set.prediction.items, brackets] = stub
        place.stub = stub
        self._interned[point] = place
        return place

    def can_take(self, earley_set: EarleySet, ending: Ending) -> bool:
        """Whether there is a way on after a terminal that the Earley set expects."""
        terminal, lookaround = ending
        return self.completions.exists(
            earley_set if terminal == SKIPPED else self.recogniser.after(earley_set, terminal), lookaround
        )

    def land(self, place: Place, endings: Endings) -> tuple[Place, ...]:
        """The places after some terminals that began at one place and end together."""
        if (known := self.landings.get(key := place.number + endings.key)) is not None:
            return known
        indentation, points = self._analysis.indentation, []
        for terminal, lookaround in endings.each:
            earley_set, layout = place.earley_set, place.layout
            if terminal != SKIPPED:
                earley_set = self.recogniser.after(earley_set, terminal)
                if indentation and terminal in indentation.nesting:
                    layout = Nesting(layout.columns, layout.brackets + indentation.nesting[terminal])
            if earley_set is LOST or layout.brackets == _IN_BRACKETS - 1:
                landed: tuple[Place, ...] = NEEDS_STACK
                break
            points.append((earley_set, lookaround, layout))
        else:
            landed = (self.at(*points[0], place.is_real),) if len(points) == 1 else self._unite(points, place.is_real)
            if not place.is_real and any(each.needs_stack for each in landed):
                landed = NEEDS_STACK
        self.landings[key] = landed
        return landed

    def merge(self, places: Iterable[Place]) -> tuple[Place, ...]:
        """Places at one point in the text, as few as can be. Apart, ambiguous stacks would double at each terminal."""
        distinct = {place.number: place for place in places}
        if (merged := self._merged.get(key := tuple(sorted(distinct)))) is None:
            points = [(place.earley_set, place.lookaround, place.layout) for place in distinct.values()]
            merged = self._merged[key] = self._unite(points, all(place.is_real for place in distinct.values()))
        return merged

    def completion(self, place: Place) -> bytes:
        if (text := self._completion_texts.get(place)) is None:
            text = self.completions.text(place.earley_set, place.lookaround, place.layout)
            if len(text) < 4096:
                self._completion_texts[place] = text
        return text

    def _unite(self, points: list[tuple[EarleySet, Lookaround, Nesting]], is_real: bool) -> tuple[Place, ...]:
        # A keyword that one Earley set expects must not take a name away from another.
        keywords = self._analysis.lexicon.longest.all_winners if self._analysis.lexicon.longest else 0
        alike: dict[tuple[Lookaround, Nesting, int], list[EarleySet]] = {}
        for earley_set, lookaround, layout in points:
            alike.setdefault((lookaround, layout, earley_set.prediction.expected & keywords), []).append(earley_set)
        union = self.recogniser.union
        return tuple(
            [self.at(union(each) if len(each) > 1 else each[0], *key[:2], is_real) for key, each in alike.items()]
        )

    def _menu(
        self, expected: int, lookaround: Lookaround, is_in_brackets: bool, may_skip: bool
    ) -> tuple[Scanner, frozenset[Ending]]:
        """Every thread that could start, and the endings among them whose worth depends on the rest of the stack."""
        analysis, threads = self._analysis, []
        for terminal in bits(expected & ~(1 << self._end)):
            key = terminal, lookaround, analysis.lexicon.winners(terminal, expected)
            if (found := self._threads.get(key)) is None:
                found = self._threads[key] = self._start(terminal, terminal, analysis.readings(*key))
            threads += found
        doubtful = {each.ending for each in threads if self._planner.planned(*each.ending) is not FREE}
        line_breaks = [analysis.indentation.newline] if analysis.indentation and is_in_brackets else []
        for terminal in analysis.ignored + line_breaks if may_skip and expected & analysis.skips_before else ():
            for thread in self._start(terminal, SKIPPED, analysis.lexicon.readings(terminal, lookaround, 0)):
                if (verdict := self.completions.verdict(thread.ending[1], expected)) is None:
                    doubtful.add(thread.ending)
                threads += [] if verdict is False else [thread]
        menu = self.scanners.of(tuple(threads)), frozenset(doubtful)
        self._menus[expected, lookaround, is_in_brackets, may_skip] = menu
        return menu

    def _start(self, terminal: int, label: int, readings: Readings) -> list[Thread]:
        analysis = self._analysis
        outline = analysis.outline if self.is_alone and analysis.is_narrow(terminal) else None
        if label == SKIPPED and not analysis.lexicon.has_lookarounds:
            # One scan then takes a whole run of spaces.
            readings = {
                after: repeat(term, 1, None) if term.max_length == 1 else term for after, term in readings.items()
            }
        nodes = {after: start_node(term, analysis.limits) for after, term in readings.items()}
        return [Thread(node, (label, after), outline) for after, node in nodes.items() if node is not None]
