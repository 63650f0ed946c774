"""Decode one token at a time: mask, pick, and keep the pick only if an ending still fits after it.

Invariant: every position reached holds an ending that fits the budget, so there is always a token to
fall back on, unless predicates have a say. A step depends only on the output so far, its logits and the random
generator.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from constrain.decoders.base import Decoder
from constrain.decoders.protocol import Decoded, Decoding, Finish, Overruled, Question, Request, StrandedError
from constrain.decoders.scores import log_total
from constrain.engine import Cursor
from constrain.errors import LimitError
from constrain.models.bitmask import apply_bitmask
from constrain.models.protocol import Logits, Output
from tokenizer_index import Vocabulary

# After this many picks that do not fit, ruling the rest out by groups is cheaper than trying each.
_REFUSALS_BEFORE_GROUPING = 24


class Pick(NamedTuple):
    token: int
    cursor: Cursor
    finish: Finish  # What, if anything, overruled the model.
    refused: int | None = None  # The first pick, if no ending fitted after it.


class Stepwise(Decoder):
    """A decoder that never takes a token back."""

    @abstractmethod
    def pick(self, logits: Logits, rng: np.random.Generator) -> int:
        """Choose a token with a finite logit. There is at least one."""

    def adjust(self, logits: Logits, written: Counter[int]) -> Logits:
        """The logits to pick from, given how often the output has each token. `logits` is left as it is."""
        return logits

    def decode(self, request: Request) -> Decoding[Decoded]:
        cursor, vocabulary, written = request.start, request.model.vocabulary, Counter(request.written)
        tokens: Output = ()
        finish: Finish = "complete"
        overruled: list[Overruled] = []
        logprobs: list[float] = []
        while True:
            (logits,) = yield Question([tokens], settled=tokens, is_forced=finish == "budget")
            total = log_total(logits, len(tokens))
            if finish == "limit":  # Searching again would most likely cost a whole limit at every token.
                step = _follow_ending(cursor, finish)
            else:
                step = self.step(cursor, self.adjust(logits, written), vocabulary, request.rng)
            best = int(logits.argmax())
            if step.token != best and step.finish != "limit" and cursor.forbids(best):
                overruled.append(Overruled(len(tokens), best, float(logits[best]) - total, "constraint"))
            wanted = best if step.refused is None else step.refused
            if step.finish != "complete" and step.token != wanted:
                overruled.append(Overruled(len(tokens), wanted, float(logits[wanted]) - total, step.finish))
            cursor = step.cursor
            finish = finish if step.finish == "complete" else step.finish
            logprobs.append(float(logits[step.token]) - total)
            if cursor.is_finished:
                return Decoded(
                    token_ids=list(tokens), logprob=sum(logprobs), finish=finish, overruled=overruled, logprobs=logprobs
                )
            tokens += (step.token,)
            written[step.token] += 1

    def step(self, cursor: Cursor, logits: Logits, vocabulary: Vocabulary, rng: np.random.Generator) -> Pick:
        """Choose the next token. `logits` is left as it is."""
        row: NDArray[np.int32] = np.empty(vocabulary.bitmask_words, dtype=np.int32)
        candidates, refused = logits.copy(), list[int]()
        if cursor.has_checks:
            return self._checked_step(cursor, candidates, row, rng)
        try:
            cursor.fill_unbudgeted_bitmask(row)
            apply_bitmask(candidates, row)
            while candidates.max() > -np.inf:
                token = self.pick(candidates, rng)
                if (following := cursor.after(token)) is not None:
                    return Pick(token, following, "budget" if refused else "complete", *refused[:1])
                candidates[token] = -np.inf
                refused.append(token)
                if len(refused) == _REFUSALS_BEFORE_GROUPING:
                    cursor.fill_bitmask(row)
                    apply_bitmask(candidates, row)
        except LimitError:
            return _follow_ending(cursor, "limit")
        # The model gives no probability to any token that is left.
        return _follow_ending(cursor, "budget" if refused else "complete", *refused[:1])

    def _checked_step(
        self, cursor: Cursor, candidates: Logits, row: NDArray[np.int32], rng: np.random.Generator
    ) -> Pick:
        """Ruling out tokens that fail, in any order, leaves the odds among those that pass as they were."""
        cursor.fill_unbudgeted_bitmask(row)
        apply_bitmask(candidates, row)
        best_first: Iterator[int] | None = None
        refusals, misfit = 0, None
        while candidates.max() > -np.inf:
            token = self.pick(candidates, rng)
            if (following := cursor.after(token)) is not None:
                return Pick(token, following, "complete" if misfit is None else "budget", misfit)
            candidates[token] = -np.inf
            if misfit is None and cursor.unchecked_after(token) is None:
                misfit = token
            refusals += 1
            if refusals == _REFUSALS_BEFORE_GROUPING:
                if misfit is not None:
                    cursor.fill_bitmask(row)
                    apply_bitmask(candidates, row)
                order = np.argsort(-candidates, kind="stable")
                best_first = iter(order[candidates[order] > -np.inf].tolist())
            # Each pick is a pass over the vocabulary, so many are spared by going down to the next token that passes.
            for token in best_first or ():
                if cursor.after(token) is not None:
                    break
                candidates[token] = -np.inf
        raise StrandedError(cursor.checked_text, misfit is not None)


def _follow_ending(cursor: Cursor, finish: Finish, refused: int | None = None) -> Pick:
    token = cursor.forced_token()
    following = cursor.after(token)
    assert following is not None, "the kept ending always fits"
    return Pick(token, following, finish, refused)
