"""Generate one choice of a reply, in pieces: its text, its tool calls, and the log-probabilities of its tokens.

Invariant: the pieces only ever add to each other, so a stream and a whole reply are made from the same ones.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from constrain.api.explain import rows_for, token_name
from constrain.api.generation import Generation
from constrain.api.job import Job
from constrain.api.stream import steps
from constrain.constraints import Tools
from constrain.constraints.base import walk
from constrain.decoders.scores import log_softmax
from constrain.errors import InvalidError
from constrain.models.protocol import Output, Session
from constrain.server.orders import RequestPlan

_LOWEST = -9999.0
"""What OpenAI gives for a token that has no probability."""


class Scored(NamedTuple):
    token: str
    logprob: float
    bytes: list[int]


class Delta(NamedTuple):
    text: str
    scored: list[tuple[Scored, list[Scored]]]
    """Each token, with the model's own most probable ones at its place."""

    finish: str | None = None
    """Only the last piece has this, and what follows."""

    tokens: int = 0
    calls: tuple[tuple[str, str], ...] = ()
    generation: Generation | None = None


def deltas(order: RequestPlan, job: Job, session: Session, *, is_streamed: bool) -> Iterator[Delta]:
    tools = next((part for part in walk(job.constraint) if isinstance(part, Tools)), None)
    text, shown, scored = "", 0, 0

    def piece(content: str, tokens: Output) -> Delta:
        nonlocal shown, scored
        logprobs = [] if order.top_logprobs is None else [*_scored(job, session, tokens, scored, order.top_logprobs)]
        added, shown, scored = content[shown:], max(shown, len(content)), len(tokens)
        return Delta(added, logprobs)

    for step in steps(job, session) if is_streamed or order.stops else [job.run(job.decoding(), session)]:
        if isinstance(step, Generation):
            text, tokens = step.text, tuple(step.token_ids)
        else:
            text, tokens = text + step[0], step[1]
        # SentencePiece drops the space before a text, but this one goes on from its prompt.
        content = (
            " " * (order.continues_text and job.spell(tokens[:1]) != job.request.start.alphabet.text(tokens[:1])) + text
        )
        if ends := [(content.find(stop) + len(stop), content.find(stop)) for stop in order.stops if stop in content]:
            yield piece(content[: min(ends)[1]], tokens)._replace(finish="stop", tokens=len(tokens))
            return
        if isinstance(step, Generation):
            content, calls = _calls(tools, content) if tools else (content, ())
            finish = "length" if step.finish != "complete" else "tool_calls" if calls else "stop"
            thought = len(job.request.model.tokenize(step.reasoning)) if step.reasoning else 0
            yield piece(content, tokens)._replace(
                finish=finish, tokens=len(tokens) + thought, calls=calls, generation=step
            )
        elif len(content := _before_calls(tools, content) if tools else _unfinished(content, order.stops)) > shown:
            yield piece(content, tokens)


def _calls(tools: Tools, text: str) -> tuple[str, tuple[tuple[str, str], ...]]:
    remarks: list[str] = []
    try:
        calls = tuple((tool.name, arguments) for tool, *_, arguments in tools._calls(text, remarks))
    except InvalidError:  # An answer under `response_format`, which only looks like a call.
        return text.strip(), ()
    return "".join(remarks).strip(), calls


def _before_calls(tools: Tools, text: str) -> str:
    trigger = tools._trigger(text)
    return "" if trigger is None else _unfinished(text.partition(trigger)[0], [trigger]).strip()


def _unfinished(text: str, markers: list[str]) -> str:
    """Without an end that may yet become one of the markers."""
    held = [length for marker in markers for length in range(1, len(marker)) if text.endswith(marker[:length])]
    return text[: len(text) - max(held, default=0)]


def _scored(job: Job, session: Session, tokens: Output, start: int, top: int) -> Iterator[tuple[Scored, list[Scored]]]:
    vocabulary = job.request.model.vocabulary
    rows = rows_for(session, tokens[:-1], start) if start < len(tokens) else ()
    for position, row in enumerate(rows, start):
        logprobs = log_softmax(row, position)
        best = np.argpartition(-logprobs, top)[:top]
        listed = []
        for token in tokens[position], *best[np.argsort(-logprobs[best])].tolist():
            name = token_name(vocabulary, token)
            data = (token < len(vocabulary) and vocabulary.tokens[token]) or name.encode()
            listed.append(Scored(name, max(float(logprobs[token]), _LOWEST), list(data)))
        yield listed[0], listed[1:]
