"""Show an output while it is generated.

Invariant: only tokens that the decoder has settled are shown, and only whole characters of them, so nothing is
ever taken back. What `prepare` can refuse is refused by the call, not by the first `next`.
"""

import codecs
from collections.abc import Iterator
from typing import Any, Literal, overload

from constrain.api.generation import Generation, OnBudget, check_on_budget, stranded_error, value_of
from constrain.api.healing import Heal
from constrain.api.job import Job, as_json_schema, prepare
from constrain.api.mending import Loops
from constrain.api.partial_json import PartialJson
from constrain.decoders.base import Decoder
from constrain.decoders.options import is_count
from constrain.decoders.protocol import Question, StrandedError, resume
from constrain.errors import UnsupportedError
from constrain.limits import Limits
from constrain.models.prompts import Prompt
from constrain.models.protocol import Output, Session


@overload
def stream(
    model: Any,
    constraint: object,
    prompt: Prompt | None = None,
    *,
    decoder: Decoder | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    schema_in_prompt: bool = True,
    limits: Limits | None = None,
    heal: Heal = False,
    on_budget: OnBudget = "warn",
    loops: Loops | None = None,
    retries: int = 0,
    reasoning_tokens: int | None = None,
    explain: Literal[False] = False,
) -> Iterator[str]: ...
@overload
def stream(
    model: Any,
    constraint: object,
    prompt: Prompt | None = None,
    *,
    decoder: Decoder | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    schema_in_prompt: bool = True,
    limits: Limits | None = None,
    heal: Heal = False,
    on_budget: OnBudget = "warn",
    loops: Loops | None = None,
    retries: int = 0,
    reasoning_tokens: int | None = None,
    explain: bool,
) -> Iterator[str | Generation]: ...
def stream(
    model: Any,
    constraint: object,
    prompt: Prompt | None = None,
    *,
    decoder: Decoder | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    schema_in_prompt: bool = True,
    limits: Limits | None = None,
    heal: Heal = False,
    on_budget: OnBudget = "warn",
    loops: Loops | None = None,
    retries: int = 0,
    reasoning_tokens: int | None = None,
    explain: bool = False,
) -> Iterator[Any]:
    """Yield the text that `generate` would give, in pieces of whole characters.

    The model runs only while the next piece is awaited. `on_budget` is as in `generate_json`, and applies after
    the last piece. With `explain`, the whole `Generation` follows that piece. Text that repeats is held back, and a
    loop is closed after what has been shown. `retries` is refused.
    """
    check_streamable(on_budget, retries)
    options: dict[str, Any] = {"decoder": decoder, "max_tokens": max_tokens, "seed": seed, "limits": limits}
    options |= {"loops": loops, "retries": retries, "explain": explain, "reasoning_tokens": reasoning_tokens}
    job = prepare(model, constraint, prompt, schema_in_prompt=schema_in_prompt, heal=heal, **options)
    return _texts(job, on_budget)


def stream_json(
    model: Any,
    schema: object,
    prompt: Prompt | None = None,
    *,
    decoder: Decoder | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    schema_in_prompt: bool = True,
    limits: Limits | None = None,
    on_budget: OnBudget = "warn",
    loops: Loops | None = None,
    retries: int = 0,
    reasoning_tokens: int | None = None,
    explain: bool = False,
) -> Iterator[Any]:
    """Yield a value as it grows, and last what `generate_json` would return.

    The values before the last are plain JSON, not validated. A string in them may still grow, and an array or
    an object gain members; nothing else changes.
    """
    check_streamable(on_budget, retries)
    options: dict[str, Any] = {"decoder": decoder, "max_tokens": max_tokens, "seed": seed, "limits": limits}
    options |= {"loops": loops, "retries": retries, "explain": explain, "reasoning_tokens": reasoning_tokens}
    job = prepare(model, as_json_schema(schema, limits), prompt, schema_in_prompt=schema_in_prompt, **options)
    return _values(job, on_budget)


def check_streamable(on_budget: OnBudget, retries: int) -> None:
    check_on_budget(on_budget)
    if is_count(retries):
        remedy = "Call generate_json or generate, or leave the option out"
        raise UnsupportedError("retries", "a stream cannot take back a value that it has shown", remedy)


def _texts(job: Job, on_budget: OnBudget) -> Iterator[str | Generation]:
    for step in pieces(job, job.open_session()):
        if not isinstance(step, str):
            value_of(step, on_budget)
        if isinstance(step, str) or job.explains:
            yield step


def pieces(job: Job, session: Session) -> Iterator[str | Generation]:
    """All of the text, and then the whole generation."""
    shown = 0
    for step in steps(job, session):
        if piece := step.text[shown:] if isinstance(step, Generation) else step[0]:
            shown += len(piece)
            yield piece
        if isinstance(step, Generation):
            yield step


def _values(job: Job, on_budget: OnBudget) -> Iterator[Any]:
    partial = PartialJson()
    for step in steps(job, job.open_session()):
        if isinstance(step, Generation):
            yield value_of(step, on_budget)
        elif partial.extend(step[0]):
            try:
                value = partial.value()
            except (RecursionError, ValueError):  # Too deep or too long for Python: the end will report it.
                continue
            if value is not None:  # A bare null waits for the end.
                yield value


def steps(job: Job, session: Session) -> Iterator[tuple[str, Output] | Generation]:
    """Each newly settled text with all tokens so far, before the model call that follows it; then the generation."""
    decoding = job.decoding(is_streamed=True)
    characters, alphabet = codecs.getincrementaldecoder("utf-8")(), job.request.start.alphabet
    spelt = 0  # Tokens. The first may lose a space, or bytes that belong to the prompt.
    try:
        step = resume(decoding)
        while isinstance(step, Question):
            if text := alphabet.text(step.settled[spelt:]) if spelt else job.spell(step.settled):
                spelt = len(step.settled)
                if piece := characters.decode(text):
                    yield piece, step.settled
            step = resume(decoding, session.score(step.outputs))
    except StrandedError as error:
        raise stranded_error(error) from None
    yield job.generation(step, session)
