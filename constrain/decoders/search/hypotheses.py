"""What searches are made of: outputs in the making, their next tokens, and the texts that are finished.

Invariant: a hypothesis holds an ending that fits, and no extension scores higher than what it extends.
Extensions come best first, and a token is put to the constraint only when its turn comes.
"""

from __future__ import annotations

import heapq
import itertools
from bisect import insort
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from constrain.decoders.protocol import Decoded, Finish, Overruled, StrandedError
from constrain.decoders.scores import log_total
from constrain.decoders.search.prefixes import ROOT, Prefixes
from constrain.engine import Cursor
from constrain.errors import LimitError
from constrain.models.bitmask import apply_bitmask
from constrain.models.protocol import Logits

_SHORTLIST = 256  # Tokens. Few searches go further down one row, so the rest is neither sorted nor kept.
_MISFITS_BEFORE_GROUPING = 24


@dataclass(frozen=True, eq=False)
class Hypothesis:
    cursor: Cursor
    prefixes: Prefixes = field(default_factory=Prefixes)
    output: int = ROOT
    text: int = ROOT
    """Its numbers in `prefixes`."""

    length: int = 0
    token: int = -1
    """How many tokens it has, and the last. That is EOS, once there is one."""

    logprob: float = 0.0
    score: float = 0.0
    """The log-probability, or its renormalised form."""

    finish: Finish = "complete"
    """What, if anything, kept a more probable token from the place of one of these."""

    overruled: tuple[Overruled, ...] = ()

    def decoded(self, finish: Finish) -> Decoded:
        (tokens,) = self.prefixes.spell([self.output])
        return Decoded(token_ids=list(tokens[:-1]), logprob=self.logprob, finish=finish, overruled=self.overruled)


class Branches:
    """The extensions of one hypothesis that have not been tried.

    The *way out* is the next token of the completion that the cursor holds, so it is always allowed. A *misfit* is a
    token that the mask allows and the budget does not.
    """

    _logits: Logits | None
    _tokens: NDArray[np.intp]
    """The next tokens to try, best first."""
    _values: Logits
    _unlisted: float | None
    """The highest logit of a token that is left and is not among them."""

    def __init__(self, parent: Hypothesis, logits: Logits, *, renormalize: bool = False) -> None:
        self.parent = parent
        self.best: Hypothesis | None = None
        """The first extension that `take` gave."""
        self.lost: dict[Finish, float] = {}
        """The highest score that the budget ruled out, and the highest that a limit did."""
        self.error: LimitError | None = None
        self.score_of_ending = -np.inf
        """That of the best EOS which has been tried and has passed."""

        vocabulary = parent.cursor.vocabulary
        self._way_out = parent.cursor.forced_token()
        self._untried = np.zeros(vocabulary.bitmask_words, dtype=np.int32)
        self._misfits = 0
        self._total = self._divisor = log_total(logits, parent.length)
        if parent.finish != "limit":  # Searching again would most likely cost a whole limit at every token.
            try:
                parent.cursor.fill_unbudgeted_bitmask(self._untried)
            except LimitError as error:
                self._untried[:] = 0
                self.error, self.lost["limit"] = error, parent.score
        self._untried.view(np.uint32)[self._way_out >> 5] |= 1 << (self._way_out & 31)
        best = int(logits.argmax())
        self._overruled, self._first_misfit = parent.overruled, list[Overruled]()
        if parent.finish != "limit" and self.error is None and not self._is_untried(best):
            self._overruled += (Overruled(parent.length, best, float(logits[best]) - self._total, "constraint"),)
        self._read(logits)
        if renormalize and parent.finish != "limit" and self.error is None:
            allowed = self._masked(logits)
            self._divisor = log_total(allowed, parent.length) if allowed.max() > -np.inf else self._total

    @property
    def bound(self) -> float | None:
        """No extension that is left scores higher. None if none is left."""
        logit = self._values[0] if len(self._values) else self._unlisted
        return None if logit is None else self._score(float(logit))

    @property
    def needs_logits(self) -> bool:
        """Whether `take` has to wait for `read`."""
        return self._logits is None and self._unlisted is not None and not len(self._values)

    def read(self, logits: Logits) -> None:
        """Take the row again, after `release`."""
        log_total(logits, self.parent.length)  # It raises for NaN.
        self._read(logits)

    def _read(self, logits: Logits) -> None:
        self._logits = logits
        self._way_out_logit = float(logits[self._way_out])
        self._list(logits, _SHORTLIST)

    def release(self) -> None:
        """Let go of all that grows with the vocabulary, but for a bit a token."""
        self._logits = None
        if len(self._values) > _SHORTLIST:
            self._unlisted = float(self._values[_SHORTLIST])
        self._tokens, self._values = self._tokens[:_SHORTLIST].copy(), self._values[:_SHORTLIST].copy()

    def take(self) -> Hypothesis | None:
        """Try the best token that is left. None if it is refused, so that others get their turn."""
        if not len(self._values):
            assert self._logits is not None
            self._list(self._logits, None)
            return None
        token, logit = int(self._tokens[0]), float(self._values[0])
        self._tokens, self._values = self._tokens[1:], self._values[1:]
        extension = self.extend(token, logit)
        self.best = self.best or extension
        return extension

    def extend(self, token: int, logit: float) -> Hypothesis | None:
        """Try one token, out of turn. None if it is refused, or has been tried."""
        if not self._is_untried(token):
            return None
        self._untried.view(np.uint32)[token >> 5] ^= 1 << (token & 31)
        parent, score = self.parent, self._score(logit)
        try:
            if (following := self._after(token, logit)) is None:
                return None
        except LimitError as error:
            self._give_up(error, score)
            return None
        if following.is_finished:
            self.score_of_ending = max(self.score_of_ending, score)
        finish = parent.finish
        if self.error is not None:
            finish = "limit"
        elif finish == "complete" and "budget" in self.lost and self.lost["budget"] >= score:
            finish = "budget"
        prefixes = parent.prefixes
        piece = following.alphabet.text([token]) if parent.length else following.text([token])
        output, text = prefixes.output_after(parent.output, token), prefixes.text_after(parent.text, piece)
        logprob = parent.logprob + logit - self._total
        overruled = self._overruled + tuple(each for each in self._first_misfit if each.logprob >= logit - self._total)
        length = parent.length + 1
        return Hypothesis(following, prefixes, output, text, length, token, logprob, score, finish, overruled)

    def _after(self, token: int, logit: float) -> Cursor | None:
        if (following := self.parent.cursor.unchecked_after(token)) is None:
            if not self._first_misfit:
                self._first_misfit = [Overruled(self.parent.length, token, logit - self._total, "budget")]
            self._note_misfit(self._score(logit))
            return None
        return self.parent.cursor.judge(token, following)

    def _score(self, logit: float) -> float:
        return self.parent.score + logit - self._divisor

    def _is_untried(self, token: int) -> bool:
        return token >> 5 < len(self._untried) and bool(int(self._untried[token >> 5]) >> (token & 31) & 1)

    def _masked(self, logits: Logits) -> Logits:
        masked = logits.copy()
        apply_bitmask(masked, self._untried)
        return masked

    def _list(self, logits: Logits, most: int | None) -> None:
        """Sort the untried tokens, or the best of them. Of those with no probability, only the way out is listed."""
        masked = self._masked(logits)
        is_listed = masked > -np.inf
        self._unlisted = None
        if most is not None and np.count_nonzero(is_listed) > most:
            self._unlisted = float(np.partition(masked[is_listed], -most - 1)[-most - 1])
            is_listed = masked > self._unlisted
        else:
            is_listed[self._way_out] = self._is_untried(self._way_out)
        tokens = np.flatnonzero(is_listed)
        self._tokens = tokens[np.argsort(-masked[tokens], kind="stable")]
        self._values = masked[self._tokens]

    def _note_misfit(self, score: float) -> None:
        self.lost["budget"] = max(score, self.lost.get("budget", score))
        self._misfits += 1
        if self._misfits == _MISFITS_BEFORE_GROUPING:
            fitting = np.empty_like(self._untried)
            self.parent.cursor.fill_bitmask(fitting)
            self._untried &= fitting
            if self._logits is not None:
                self._list(self._logits, _SHORTLIST)

    def _give_up(self, error: LimitError, score: float) -> None:
        """Leave only the next token of the kept ending."""
        bound = self.bound
        self.error, self.lost["limit"] = error, score if bound is None else max(score, bound)
        self._tokens, self._values, self._unlisted = np.array([self._way_out]), np.array([self._way_out_logit]), None


class Frontier:
    """Hypotheses and branches, by score; of equals, the one that came first."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Hypothesis | Branches]] = []
        self._arrivals = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._heap)

    @property
    def bound(self) -> float:
        return -self._heap[0][0] if self._heap else -np.inf

    def add(self, item: Hypothesis | Branches, penalty: float = 0.0) -> None:
        score = item.score if isinstance(item, Hypothesis) else item.bound
        if score is not None:
            heapq.heappush(self._heap, (penalty - score, next(self._arrivals), item))

    def pop(self) -> Hypothesis | Branches | None:
        """The best hypothesis, or branches that need their logits again. None if the best token was refused."""
        _, arrival, item = heapq.heappop(self._heap)
        if isinstance(item, Hypothesis) or item.needs_logits:
            return item
        extension = item.take()
        if (bound := item.bound) is not None:
            heapq.heappush(self._heap, (-bound, arrival, item))
        return extension


class Finished:
    """Finished outputs: for each text, the best token sequence that was found."""

    def __init__(self, length_penalty: float = 0.0) -> None:
        self._length_penalty = length_penalty
        self._by_text: dict[int, Hypothesis] = {}
        self._ranked: list[Hypothesis] = []

    def __len__(self) -> int:
        return len(self._by_text)

    def rank(self, hypothesis: Hypothesis) -> float:
        return float(hypothesis.score / hypothesis.length**self._length_penalty)

    def add(self, output: Hypothesis) -> None:
        known = self._by_text.get(output.text)
        if known is None or self.rank(output) > self.rank(known):
            if known is not None:
                self._ranked.remove(known)
            self._by_text[output.text] = output
            insort(self._ranked, output, key=lambda each: -self.rank(each))

    def best(self, n: int) -> list[Hypothesis]:
        """At most `n`, best first. One that the model cannot write comes only where there is no other."""
        ranked = self._ranked[:n]
        return [output for output in ranked if output.score > -np.inf] or ranked[:1]

    def lacks(self, n: int) -> bool:
        """Whether the model can write fewer than `n` of them."""
        return len(self) < n or self.to_beat(n) == -np.inf

    def to_beat(self, n: int) -> float | None:
        """The rank of the `n`th best. None while there are fewer."""
        return self.rank(self._ranked[n - 1]) if len(self) >= n else None


class FollowedTexts:
    """The texts that a search has gone on from, each with the fewest tokens that it took."""

    def __init__(self) -> None:
        self._fewest: dict[int, int] = {}

    def is_new(self, hypothesis: Hypothesis) -> bool:
        """A shorter spelling of a known text is new too, as it leaves room for more."""
        return hypothesis.length < self._fewest.get(hypothesis.text, np.inf)

    def add(self, hypothesis: Hypothesis) -> None:
        if self.is_new(hypothesis):
            self._fewest[hypothesis.text] = hypothesis.length


def dead_end(branches: Branches, spent_option: str | None) -> Exception:
    """Why a search found nothing, which only predicates can bring about.

    `branches` is the last place that it reached, and `spent_option` what made it leave others untried, if it did.
    """
    if branches.error is not None:
        return branches.error
    text = branches.parent.cursor.checked_text
    if spent_option is None:
        return StrandedError(text, "budget" in branches.lost)
    problem = f"the search stopped before any output passed the Check; it got as far as {text[-60:]!r}"
    return LimitError(spent_option, problem, "Raise it, or make prefix refuse the texts that cannot become valid")
