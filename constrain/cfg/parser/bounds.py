"""The most tokens that a completion takes after any token, for a scanner and its place.

A state's own completion is its shortest reading's, so one reading of each token gives a bound: the rest of the terminal
that the token ends in, and then the planned length of the way out from there. A byte is counted as a token.

The readings are those that `masks` found, and each summary has one length. It counts up to where one of the stub's own
items is finished. After `SELECT (`, the token `CASE` is owed ` WHEN 0 THEN 0 END)`, whatever stands round the bracket.
What a real place owes *below* that is added once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from constrain.cfg.indentation import Indentation
from constrain.cfg.lexer.scanner import SKIPPED, Thread, has_few_nodes
from constrain.cfg.lexer.scans import longest_rest, scan_terminal
from constrain.cfg.parser.earley import EarleySet
from constrain.cfg.parser.masks import Outside, Summary, Visits, visited
from constrain.cfg.parser.places import Place, Places
from constrain.engine.protocol import UNKNOWN, Pricer
from constrain.engine.workspace import Workspace
from constrain.stack import descend

_NO_TOKEN = -UNKNOWN  # The length of a summary that is empty. It stays negative whatever is added.


class Bounds:
    def __init__(self, places: Places, indentation: Indentation | None, workspace: Workspace) -> None:
        self._places, self._indentation = places, indentation
        self._lengths: dict[Summary, int] = workspace.lasting_table()

    def note(self, visits: Visits, beside: Outside | None, pricer: Pricer, after: int) -> int:
        """As `State.bound`, for the visits from a real place. `after` is for what follows the grammar."""
        most, below = 0, self._places.completions.length_below
        for place, summary in visited(visits):
            if (length := self._lengths.get(summary)) is None:
                length = self._length(summary)
            if length >= 0:
                tokens = partial(self._tokens, place, pricer, after)
                bound = tokens(length + below(place.earley_set))
                most = max(most, bound if bound <= pricer.room else self._note_dear(place, summary, tokens, pricer))
            if beside is not None and place.has_outside and summary.scanner.is_fresh:
                for state in beside.outside(place):
                    most = max(most, pricer.once(state, summary.view, state.bound))
        return most

    def _tokens(self, place: Place, pricer: Pricer, after: int, length: int) -> int:
        if self._indentation is None or length >= UNKNOWN:
            return min(length + after, UNKNOWN)
        return self._indentation.most_tokens(length, place.layout.columns[-1], pricer.tokens) + after

    def _length(self, summary: Summary) -> int:
        """UNKNOWN or more where a stub cannot tell."""
        lengths, below = self._lengths, self._places.completions.length_below
        most = max([length for _, length in self._inside(summary, summary.stub.earley_set)], default=_NO_TOKEN)
        for place, inner in visited(summary.visits):
            if (length := lengths.get(inner)) is None:
                length = descend(self._length, inner)
            if length >= 0:
                most = max(most, length + below(place.earley_set))
        lengths[summary] = most
        return most

    def _inside(self, summary: Summary, earley_set: EarleySet) -> Iterator[tuple[Thread, int]]:
        """The terminals that tokens may end in without leaving the first, each with a length."""
        places, scanner, view = self._places, summary.scanner, summary.view
        survey = places.scanners.survey(scanner, view)
        for thread in places.scanners.starting(scanner, view) if survey.listed or survey.dense else ():
            terminal, lookaround = thread.ending
            after = earley_set if terminal == SKIPPED else places.recogniser.after(earley_set, terminal)
            length = places.completions.length(after, terminal, lookaround)
            yield thread, UNKNOWN if length is None else length + longest_rest(thread.node, scanner.partial, view)

    def _note_dear(self, place: Place, top: Summary, tokens: Callable[[int], int], pricer: Pricer) -> int:
        """Name as few tokens as can be, since each is then priced. The first terminal is judged by the real stack."""
        below = self._places.completions.length_below
        if tokens(owed := below(place.earley_set)) > pricer.room:
            return pricer.note(tokens(owed + self._lengths[top]), top.listed, top.dense)
        most = self._note_inside(top, place.earley_set, 0, tokens, pricer)
        pending = [(top, owed)]
        seen = set(pending)
        for summary, owed in pending:
            for passed, inner in visited(summary.visits):
                if (length := self._length(inner) if inner not in self._lengths else self._lengths[inner]) < 0:
                    continue
                deeper = owed + below(passed.earley_set)
                if (bound := tokens(length + deeper)) > pricer.room:
                    if (inner, deeper) in seen:
                        continue
                    seen.add((inner, deeper))
                    pending.append((inner, deeper))
                    bound = self._note_inside(inner, inner.stub.earley_set, deeper, tokens, pricer)
                most = max(most, bound)
        return most

    def _note_inside(
        self, summary: Summary, earley_set: EarleySet, owed: int, tokens: Callable[[int], int], pricer: Pricer
    ) -> int:
        most, scanner, view = 0, summary.scanner, summary.view
        for (node, _, outline), length in self._inside(summary, earley_set):
            if (bound := tokens(length + owed)) > pricer.room:
                if has_few_nodes(view):
                    bound = pricer.note(bound, self._places.scanners.survey(scanner, view).listed)
                else:
                    bound = pricer.note(bound, *scan_terminal(node, scanner.partial, view, outline)[:2])
            most = max(most, bound)
        return most
