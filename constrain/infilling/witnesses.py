"""Find a witness for a canvas: tokens and padding for its masked slots that make a complete, valid output.

This is where the methods meet. A guided search serves every constraint, and answers most questions at once. A token
graph decides for a constraint with few states, a chart for a grammar, and a search of all tokens for a small canvas.

Invariant: a witness keeps the canvas's own tokens, fits its slots, and has been read by the engine.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Literal
from weakref import WeakKeyDictionary

from constrain.cfg.parser.states import Parse
from constrain.engine.dfa import TokenDfa
from constrain.engine.protocol import State
from constrain.engine.states.leading_space import LeadingSpace
from constrain.errors import LimitError, UnsatisfiableError
from constrain.guard import guarded
from constrain.infilling.canvas import Canvas, MaskedRun, Slots, tokens_in
from constrain.infilling.gap_search import NO_FILLING, Fillings, GuidedSearch, Hint, read_tokens, search_all
from constrain.infilling.grammar_futures import GrammarFutures
from constrain.infilling.grammar_holes import HoleChart
from constrain.infilling.lattice import any_filling
from constrain.infilling.schema_futures import SchemaFutures
from constrain.infilling.token_graph import TokenGraph, build_graph

# Shares of `Limits.search_steps`. One output can take hundreds of proposals, but has only one template.
_SHARE_FOR_PROPOSAL, _SHARE_FOR_PROPOSED_CHART, _SHARE_FOR_FIRST_TRY = 200, 40, 20
_CHART_STEPS_PER_STEP = 5  # A chart's steps are that much quicker than a state's.
LONG_TOKEN = 128
"""Characters. No output of thousands of tokens has so many for each."""

_graphs: WeakKeyDictionary[TokenDfa, TokenGraph | None] = WeakKeyDictionary()


class _AllFutures(SchemaFutures, GrammarFutures):
    pass


class Witnesses:
    def __init__(self, dfa: TokenDfa) -> None:
        self.dfa, self._limits = dfa, dfa.limits

    @property
    def graph(self) -> TokenGraph | None:
        """None for a constraint that has too many states, or counts tokens, or rests on a bounded search."""
        dfa = self.dfa
        with self.dfa.lock:
            if dfa not in _graphs:
                graph = None if dfa.reader.ends_tokens else build_graph(dfa, _AllFutures(), self._limits)
                _graphs[dfa] = graph
                dfa.fixed_bytes += 0 if graph is None else graph.nbytes
            return _graphs[dfa]

    @property
    def known_graph(self) -> TokenGraph | None:
        return _graphs.get(self.dfa)

    def state_after(self, tokens: Sequence[int]) -> State | None:
        with self.dfa.lock:
            return read_tokens(self.dfa, self.dfa.start, tokens)

    def is_valid(self, slots: Slots) -> bool:
        state = self.state_after(tokens_in(slots))
        return state is not None and self.dfa.locked(lambda: state.accepting)

    def first(self, canvas: Canvas, where: str) -> Slots:
        """Raises an error about `where` if none is found."""
        opening, gaps = canvas.gaps()
        if (start := self.state_after(opening)) is None:
            text = self.dfa.text(opening).decode(errors="replace")
            raise UnsatisfiableError(where, f"no valid output starts with {text!r:.200}", "Correct that text")
        with self.dfa.lock:
            attempts = (each for each in self._attempts(canvas, start, gaps, where) if each is not None)
            if (found := guarded(self._limits, next, attempts, None)) is not None:
                return found
        raise LimitError(
            where,
            f"a valid way to fill the holes was not found within the limit of {self._limits.search_steps:,} steps",
            "Check the fixed text, make the holes larger, or pass a larger Limits(search_steps=...)",
        )

    def revised(self, canvas: Canvas, witness: Slots, at: int) -> Slots | None:
        """A witness for a canvas that has `at` revealed, from one for the canvas before. None if none is found."""
        if canvas.agrees_with(witness):
            return witness
        opening, gaps = canvas.gaps()
        # The gaps that lie wholly before the slot keep their tokens, unless the chart has to be asked.
        low = at
        while low and canvas.slots[low - 1] < 0:
            low -= 1
        kept = [tokens_in(witness[slot] for slot in gap.slots) for gap in gaps if gap.slots[0] < low]
        rest = gaps[len(kept) :]
        high = next((slot for slot in range(at + 1, len(witness)) if canvas.slots[slot] >= 0), len(witness))
        split = self._bytes(witness[low:high])
        owns = [self._bytes([witness[slot] for slot in gap.slots]) for gap in rest]
        hints = [Hint(own, split if gap.slots[0] < high else own) for gap, own in zip(rest, owns, strict=True)]
        steps = self._limits.search_steps
        with self.dfa.lock, suppress(LimitError):
            before = [*opening, *(token for gap, own in zip(gaps, kept, strict=False) for token in (*own, *gap.then))]
            if (start := self.state_after(before)) is not None:
                search = GuidedSearch(self.dfa, _AllFutures(), rest, hints)
                if (found := guarded(self._limits, search.run, start, steps // _SHARE_FOR_PROPOSAL)) is not None:
                    return canvas.filled([*kept, *found])
            if gaps and self.state_after(opening) is not None:
                return guarded(self._limits, self._by_chart, canvas, steps // _SHARE_FOR_PROPOSED_CHART) or None
        return None

    def _attempts(self, canvas: Canvas, start: State, gaps: list[MaskedRun], where: str) -> Iterator[Slots | None]:
        """The methods in order of cost. One that proves that there is no witness raises."""
        dfa, steps = self.dfa, self._limits.search_steps
        too_small = UnsatisfiableError(
            where, "no valid output has the fixed text, with holes of these sizes", "Correct it, or make them larger"
        )

        def guided(steps: int) -> Slots | None:
            with suppress(LimitError):
                return filled(GuidedSearch(dfa, _AllFutures(), gaps, [Hint()] * len(gaps)).run(start, steps))
            return None

        def filled(fillings: Fillings | None) -> Slots | None:
            return None if fillings is None else canvas.filled(fillings)

        yield guided(steps // _SHARE_FOR_FIRST_TRY)
        if not gaps:
            raise UnsatisfiableError(where, "the text is not a complete output, and has no hole", "Add one")
        if len(canvas.slots) * LONG_TOKEN < self._limits.instance_length:
            try:
                dfa.completion(start)
            except LimitError as error:
                if error.where == "Limits.instance_length":  # No search can fit that into the canvas.
                    raise
        if self.graph is not None:
            if (filling := any_filling(self.graph, dfa.alphabet, canvas)) is None:
                raise too_small
            yield filling if self.is_valid(filling) else None
        with suppress(LimitError):
            if (charted := self._by_chart(canvas, steps * _CHART_STEPS_PER_STEP)) is NO_FILLING:
                raise UnsatisfiableError(where, "no text in the holes can make the output valid", "Correct the rest")
            yield charted
        with suppress(LimitError):
            if (found := search_all(dfa, _AllFutures(), start, gaps, steps)) is NO_FILLING:
                raise too_small
            yield filled(found)
        yield guided(steps)

    def _by_chart(self, canvas: Canvas, steps: int) -> Slots | Literal[False] | None:
        """None unless the constraint is a grammar whose own terminals read all of the text."""
        start = self.dfa.start
        parse = start.start if type(start) is LeadingSpace else start
        if type(parse) is not Parse or not parse.reader.is_closed:
            return None
        analysis, (opening, gaps) = parse.reader.analysis, canvas.gaps()
        try:
            fragments = [self.dfa.text(opening).decode(), *(self._bytes(gap.then).decode() for gap in gaps)]
        except UnicodeDecodeError:
            return None  # A gap lies inside a character.
        offsets = list(accumulate(map(len, fragments[:-1])))
        # Text weighs less where there is more room for it.
        holes = {offset: 1 / len(gap.slots) for offset, gap in zip(offsets, gaps, strict=True)}
        may_lose_space = parse is not start and not opening
        for has_lookarounds in (False, True) if analysis.lexicon.has_lookarounds else (False,):
            texts = HoleChart(analysis, "".join(fragments), holes, has_lookarounds=has_lookarounds).solve(steps)
            if not isinstance(texts, dict):
                # Where the first hole is empty, a space at the start of the text after it would be dropped.
                return None if may_lose_space and fragments[1].startswith(" ") else texts
            data = [texts[offset].encode() for offset in offsets]
            data[0] = (
                b" " + data[0] if may_lose_space and (data[0] + fragments[1].encode()).startswith(b" ") else data[0]
            )
            fillings = [self.dfa.alphabet.spell(each) for each in data]
            fitting = [own for own, gap in zip(fillings, gaps, strict=True) if own is not None and gap.fits(own)]
            if len(fitting) < len(gaps):
                return None
            if self.is_valid(witness := canvas.filled(fitting)):
                return witness
        return None

    def _bytes(self, slots: Sequence[int]) -> bytes:
        return b"".join([self.dfa.alphabet.piece(token) or b"" for token in tokens_in(slots)])
