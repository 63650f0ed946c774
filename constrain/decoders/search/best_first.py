"""Find the most probable valid token sequences, by always extending the most probable beginning.

Invariant: a token never raises a probability, so an output that no open beginning outscores is the best there is.
Only such an output is reported as "complete".
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from constrain.decoders.base import Decoder
from constrain.decoders.options import check_options, is_count
from constrain.decoders.protocol import Decoded, Decoding, Finish, Question, Request, one_by_one
from constrain.decoders.search.hypotheses import Branches, Finished, FollowedTexts, Frontier, Hypothesis, dead_end
from constrain.models.protocol import Logits

_ROWS_KEPT = 64  # Older nodes keep their best tokens, and ask the model again in the rare case that those run out.
_DIVES_AN_OUTPUT = 3


@dataclass(frozen=True)
class BestFirst(Decoder):
    """The valid token sequence, EOS included, to which the model gives the most probability.

    The spellings of a text are not added up: it counts as its best one. `generate_many` gives the `n` best texts,
    best first. An output that is not proven to deserve its place has `finish="limit"` or `"budget"`.
    """

    max_nodes: int = 1000
    """How many beginnings the model may score, beside those of the greedy output that the search starts from."""

    _: KW_ONLY
    batch_size: int = 16
    """How many it scores in one call, if it can score several."""

    def __post_init__(self) -> None:
        check_options(
            self, max_nodes=(is_count(self.max_nodes), "1 or more"), batch_size=(is_count(self.batch_size), "1 or more")
        )

    def decode(self, request: Request) -> Decoding[Decoded]:
        return (yield from _Search(self, request, 1).run())[0]

    def decode_many(self, request: Request, n: int) -> Iterator[Decoding[Decoded]]:
        return one_by_one(_Search(self, request, n).run())


class _Search:
    def __init__(self, options: BestFirst, request: Request, n: int) -> None:
        self._n, self._nodes_left, self._root = n, options.max_nodes, Hypothesis(request.start)
        self._batch_size = options.batch_size if request.model.reads_trees else 1
        self._eos_ids = request.model.vocabulary.eos_ids
        self._frontier, self._finished = Frontier(), Finished()
        self._to_beat: float | None = None
        self._opened: list[Branches] = []
        self._with_rows: deque[Branches] = deque()
        self._skipped = -math.inf
        """The highest score that left the frontier unexplored."""

    def run(self) -> Decoding[list[Decoded]]:
        yield from self._dive(self._root)
        while batch := self._next_batch():
            rows = yield self._question([item.parent if isinstance(item, Branches) else item for item in batch])
            for item, logits in zip(batch, rows, strict=True):
                self._frontier.add(self._open(item, logits))
        for _ in range(_DIVES_AN_OUTPUT * self._n):  # The nodes are spent, and there may be too few outputs.
            if not self._finished.lacks(self._n) or (start := self._next_new_text()) is None:
                break
            yield from self._dive(start)
        if not self._finished:
            longest = max(self._opened, key=lambda branches: branches.parent.length)
            raise dead_end(longest, "BestFirst.max_nodes" if self._frontier or self._skipped > -math.inf else None)
        return [output.decoded(self._finish(output)) for output in self._finished.best(self._n)]

    def _question(self, hypotheses: list[Hypothesis]) -> Question:
        return Question(self._root.prefixes.spell([hypothesis.output for hypothesis in hypotheses]))

    def _dive(self, hypothesis: Hypothesis | None) -> Decoding[None]:
        """Follow the best tokens while they promise a result. That gives one to fall back on, and a score to beat."""
        while hypothesis is not None:
            (logits,) = yield self._question([hypothesis])
            branches, hypothesis = self._open(hypothesis, logits), None
            while hypothesis is None and (bound := branches.bound) is not None:
                if bound < branches.score_of_ending or not self._is_promising(bound):
                    break
                hypothesis = branches.take()
            self._frontier.add(branches)

    def _next_batch(self) -> list[Hypothesis | Branches]:
        batch: list[Hypothesis | Branches] = []
        size = min(self._batch_size, self._nodes_left)
        while len(batch) < size and self._frontier and self._is_promising(self._frontier.bound):
            if (item := self._frontier.pop()) is not None:
                batch.append(item)
        self._nodes_left -= len(batch)
        return batch

    def _next_new_text(self) -> Hypothesis | None:
        """The best open beginning that is no mere respelling of one already scored."""
        scored = FollowedTexts()
        for branches in self._opened:
            scored.add(branches.parent)
        while self._frontier:
            bound, item = self._frontier.bound, self._frontier.pop()
            if isinstance(item, Hypothesis) and scored.is_new(item):
                return item
            if item is not None:
                self._skipped = max(self._skipped, bound)
        return None

    def _open(self, item: Hypothesis | Branches, logits: Logits) -> Branches:
        if isinstance(item, Branches):
            item.read(logits)
        else:
            item = Branches(item, logits)
            self._opened.append(item)
            # Ending here takes no further call, so it does not wait for its turn.
            for token in self._eos_ids:
                if (output := item.extend(token, float(logits[token]))) is not None:
                    self._finished.add(output)
                    self._to_beat = self._finished.to_beat(self._n)
        self._with_rows.append(item)
        if len(self._with_rows) > _ROWS_KEPT:
            self._with_rows.popleft().release()
        return item

    def _is_promising(self, score: float) -> bool:
        return self._to_beat is None or score > self._to_beat

    def _finish(self, output: Hypothesis) -> Finish:
        """What, if anything, kept the search from a beginning that outscores `output`."""
        causes = {cause for each in self._opened for cause, score in each.lost.items() if score > output.score}
        if "limit" in causes or output.finish == "limit" or max(self._skipped, self._frontier.bound) > output.score:
            return "limit"
        return "budget" if causes else "complete"
