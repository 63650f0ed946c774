"""Answer the queries of several texts from few model calls.

Where the model reads trees, short texts are branches of one session, whose prompt is the opening that they share. Its
instructions and examples are then read and held once, and no row is padded.

Invariant: an answer depends on the query alone.
"""

from collections import defaultdict
from collections.abc import Sequence

from constrain.decoders.scores import log_total
from constrain.extraction.questions.asking import OpenPrompt, Query
from constrain.models.protocol import Logits, Model, Output, Session

LONGEST_BRANCH = 256
"""Every token of a tree pays for attention to all the others, so a longer text has a session of its own."""

_ROWS_A_CALL = 512


class Sessions:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._shared: dict[Output, Session] = {}
        self._own: dict[OpenPrompt, Session] = {}

    def is_branch(self, context: OpenPrompt) -> bool:
        return self._model.reads_trees and bool(context.opening) and len(context.rest) <= LONGEST_BRANCH

    def answer(self, queries: Sequence[Query]) -> list[Logits]:
        asked = defaultdict[Session, dict[Query, Output]](dict)
        for context, output in queries:
            asked[self._session(context)][context, output] = (
                context.rest + output if self.is_branch(context) else output
            )
        answers: dict[Query, Logits] = {}
        for session, outputs in asked.items():
            ordered = sorted(outputs, key=outputs.__getitem__)  # A model that reads chains then goes back least.
            for first in range(0, len(ordered), _ROWS_A_CALL):
                chunk = ordered[first : first + _ROWS_A_CALL]
                for query, row in zip(chunk, session.score([outputs[each] for each in chunk]), strict=True):
                    row -= log_total(row, len(query[1]))
                    answers[query] = row
        return [answers[query] for query in queries]

    def _session(self, context: OpenPrompt) -> Session:
        if self.is_branch(context):
            if context.opening not in self._shared:
                self._shared[context.opening] = self._model.start(context.opening)
            return self._shared[context.opening]
        if context not in self._own:
            # A long document's pieces come one after another, and each holds as much memory as the context can.
            self._own = {other: each for other, each in self._own.items() if other.opening != context.opening}
            self._own[context] = self._model.start(context.opening + context.rest)
        return self._own[context]
