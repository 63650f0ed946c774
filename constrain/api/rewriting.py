"""Go back into a finished output, and have its decoder write on from there under a changed rule.

The decoder gets a new request that starts at that place, and the rule changes only the logits that it is sent. So it
does nothing special, and since this is a coroutine too, calls, batches and streams share it.

Invariant: every `Attempt` is a complete, valid output within the budget of the first request.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from constrain.api.generation import Parsed, parse
from constrain.api.interventions import Intervention
from constrain.api.outline import Outline
from constrain.api.reasoning import Reasoning
from constrain.constraints import Constraint
from constrain.decoders.base import Decoder
from constrain.decoders.protocol import Decoded, Decoding, Overruled, Question, Request, StrandedError, resume
from constrain.decoders.rescoring import cursors_after, rescored
from constrain.engine import Cursor
from constrain.errors import LimitError
from constrain.models.protocol import Logits, Output
from tokenizer_index.trie import unpack

_FAINTEST = 100.0  # How far below the best logit a token that has to be written is put, at most.


@dataclass(frozen=True)
class Attempt:
    """An output, and what has been mended in it."""

    decoded: Decoded
    """After an edit, its `logprobs` stop there and its `logprob` is stale, until it is `scored`."""

    start: Cursor
    constraint: Constraint
    healed: int
    """The bytes at its start that belong to the prompt."""

    mended: tuple[Intervention, ...] = ()
    reasoning: Reasoning | None = None

    @cached_property
    def text(self) -> str:
        return self.start.text(self.decoded.token_ids)[self.healed :].decode()

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.constraint, self.text)

    @cached_property
    def parsed(self) -> Parsed:
        """A validator may be slow or keep count, so it sees an output once."""
        return parse(self.constraint, self.text, (self.decoded.token_ids, self.start.alphabet))

    @cached_property
    def cursors(self) -> list[Cursor]:
        """The one before each token and before EOS, as far as no limit is in the way."""
        return [self.start, *cursors_after(self.start, self.decoded.token_ids)]

    @cached_property
    def spelling(self) -> bytes:
        """The bytes of its tokens, which may start with a space or a part of the prompt that the text lacks."""
        return self.start.alphabet.text(self.decoded.token_ids)

    @cached_property
    def bounds(self) -> list[int]:
        """Where each token starts in `spelling`, and where the last ends."""
        return [0, *accumulate(len(self.start.alphabet.text([token])) for token in self.decoded.token_ids)]

    def with_same_tokens(self, **changes: Any) -> "Attempt":
        """`replace`, but it keeps the cached properties, which depend on the tokens alone."""
        changed = replace(self, **changes)
        vars(changed).update(vars(self) | vars(changed))
        return changed

    def place(self, offset: int) -> int:
        """The offset in `spelling` for one in `text`."""
        return len(self.spelling) - len(self.text[offset:].encode())

    def fork(self, offset: int, then: str = "", *, settled: int = 0) -> "Fork | None":
        """Go back to `text[:offset]`, which `then` has to follow. The first `settled` tokens have to stay."""
        tokens, place = self.decoded.token_ids, self.place(offset)
        count = bisect_left(self.bounds, place)
        # The last token is written again, as the model may know one that goes on, such as `",`.
        if count and self.start.vocabulary.tokens[tokens[count - 1]] is not None:
            count -= 1
        if not settled <= count < len(self.cursors):
            return None
        overruled = [each for each in self.decoded.overruled if each.position < count]
        logprobs = self.decoded.logprobs[:count]
        kept = replace(self.decoded, token_ids=tokens[:count], logprobs=logprobs, overruled=overruled, agreement=None)
        return Fork(kept, self.cursors[count], self.spelling[self.bounds[count] : place] + then.encode())


@dataclass(frozen=True)
class Fork:
    """A place to write on from. Outputs are counted from here."""

    kept: Decoded
    cursor: Cursor
    lead: bytes
    """What has to be written first, in whichever tokens the model likes."""

    def steer(self, output: Output, logits: Logits) -> Logits:
        """Leave only the tokens that agree with what is left of `lead`."""
        if len(output) >= len(self.lead):
            return logits
        text = self.cursor.alphabet.text(output)
        if len(text) >= len(self.lead) or not self.lead.startswith(text):
            return logits
        views = self.cursor.vocabulary.trie.root.along(rest := self.lead[len(text) :])
        longer = views[-1].tokens_below() if len(views) > len(rest) else b""
        tokens = unpack(b"".join([view.tokens for view in views]) + longer)
        tokens, steered = tokens[tokens < len(logits)], np.full_like(logits, -np.inf)
        steered[tokens] = np.maximum(logits[tokens], logits.max() - _FAINTEST)
        return steered

    def joined(self, tokens: Sequence[int], overruled: Iterable[Overruled]) -> Decoded:
        kept, count = self.kept, len(self.kept.token_ids)
        later = [each._replace(position=count + each.position) for each in overruled]
        return replace(kept, token_ids=[*kept.token_ids, *tokens], overruled=[*kept.overruled, *later])


def write_on(
    decoder: Decoder,
    request: Request,
    fork: Fork,
    steer: Callable[[Output, Logits], Logits],
    is_enough: Callable[[Output], bool] = lambda _: False,
) -> Decoding[Decoded | None]:
    """What follows the fork, to the end or until what is settled `is_enough`. None if the lead was not written."""
    kept = tuple(fork.kept.token_ids)
    resumed = replace(request, prompt_ids=[*request.prompt_ids, *kept], start=fork.cursor, written=kept)
    with closing(decoder.decode(resumed)) as decoding, suppress(StrandedError, LimitError):
        step = resume(decoding)
        while isinstance(step, Question) and not is_enough(step.settled):
            rows = yield Question([kept + output for output in step.outputs])
            step = resume(decoding, _steered(step.outputs, rows, steer))
        if isinstance(step, Question):
            step = Decoded(token_ids=list(step.settled), logprob=0.0, finish="complete")
        return step if fork.cursor.alphabet.text(step.token_ids).startswith(fork.lead) else None
    return None


def _steered(outputs: Sequence[Output], rows: Logits, steer: Callable[[Output, Logits], Logits]) -> Logits:
    changed = rows
    for index, (output, row) in enumerate(zip(outputs, rows, strict=True)):
        if (steered := steer(output, row)) is not row and steered.max() > -np.inf:
            changed = rows.copy() if changed is rows else changed
            changed[index] = steered
    return changed


def scored(attempt: Attempt) -> Decoding[Attempt]:
    """Ask the model about the tokens that lack a log-probability, since their context or their logits were changed."""
    return attempt.with_same_tokens(decoded=(yield from rescored(attempt.decoded, attempt.cursors)))
