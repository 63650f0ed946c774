"""What every decoder is given, and what it gives back.

A decoder does not call the model: it yields a `Question`, and is sent the logits. So one decoder serves a
single call, a row of a batch and a stream, and a decoder around it can answer from drafts that are already scored.

Invariant: the tokens that a decoder returns are a complete, valid output within the budget.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from constrain.decoders.options import is_whole_number
from constrain.engine import Cursor
from constrain.models.protocol import Logits, Model, Output, Session

Finish: TypeAlias = Literal["complete", "budget", "limit"]
T = TypeVar("T")


class Question(NamedTuple):
    """Asks for the logits after each of `outputs`. The answer has a row for each, and is not to be written to."""

    outputs: Sequence[Output]
    settled: Output = ()
    """Tokens that the result is sure to start with, which a stream may show."""

    is_forced: bool = False
    """Whether the budget has overruled the model in those. A stream then goes on holding a repetition back."""


Decoding: TypeAlias = Generator[Question, Logits, T]


@dataclass(frozen=True, kw_only=True)
class Request:
    """One prompt to answer. An ending is known to fit after `start`, in the model's context too."""

    model: Model
    prompt_ids: list[int]
    start: Cursor
    rng: np.random.Generator
    rows: int = 1
    """How many requests share each model call, which makes a wider call dearer."""

    written: Output = ()
    """The start of an output that is taken up again. `prompt_ids` end with it; questions and results omit it."""


def random_generator(seed: Any) -> np.random.Generator:
    if seed is not None and not is_whole_number(seed):
        raise ValueError(f"seed: {seed!r:.60} is not a seed. Pass a whole number from 0, or None.")
    return np.random.default_rng(None if seed is None else int(seed))


class Overruled(NamedTuple):
    """A token that the model wanted and could not have."""

    position: int
    """The index in `token_ids` of the token that took its place, or their length if EOS did."""

    token: int
    logprob: float
    cause: Literal["constraint", "budget", "limit"]
    """For "constraint" it is the model's most probable token. Otherwise it is the decoder's first choice."""


@dataclass(frozen=True, kw_only=True)
class Decoded:
    """An output as tokens. `Generation` describes the fields."""

    token_ids: list[int]
    logprob: float
    log_weight: float = 0.0
    finish: Finish
    overruled: Sequence[Overruled] = ()
    """In order, and two at a position if both the constraint and the budget had a say. A decoder may leave it out."""

    logprobs: Sequence[float] = ()
    """The terms of `logprob`. If a decoder leaves them out, going back into its output has to score it again."""

    agreement: dict[str, float] | None = None


class StrandedError(Exception):
    """No token passes the predicates of a `CheckedCursor` after `text`."""

    def __init__(self, text: str, is_out_of_tokens: bool) -> None:
        super().__init__(text, is_out_of_tokens)
        self.text, self.is_out_of_tokens = text, is_out_of_tokens


def one_by_one(search: Decoding[list[Decoded]]) -> Iterator[Decoding[Decoded]]:
    """`decode_many` for a search that finds all its outputs together, and at least one."""
    found: list[Decoded] = []

    def take(index: int) -> Decoding[Decoded]:
        if index == 0:
            found.extend((yield from search))
        return found[index]

    yield take(0)
    yield from map(take, range(1, len(found)))


def resume(decoding: Decoding[T], answer: Logits | None = None) -> Question | T:
    """The next question, or the result. The first call has no answer."""
    try:
        return next(decoding) if answer is None else decoding.send(answer)
    except StopIteration as stop:  # The model is not called in here: its own would pass for a result.
        result: T = stop.value
        return result


def following_on(tokens: Output, decoding: Decoding[T], *, settles: bool = True) -> Decoding[T]:
    """Put `tokens` before each output that a decoding asks about. Without `settles`, a stream is shown nothing."""
    with closing(decoding):
        step = resume(decoding)
        while isinstance(step, Question):
            outputs = [tokens + output for output in step.outputs]
            step = resume(decoding, (yield step._replace(outputs=outputs) if settles else Question(outputs)))
    return step


def run(decoding: Decoding[T], session: Session) -> T:
    """Answer questions until there is a result."""
    step = resume(decoding)
    while isinstance(step, Question):
        step = resume(decoding, session.score(step.outputs))
    return step
