"""How a question is put. As with a decoder, whoever asks is a coroutine and never calls the model.

So all the fields of all the texts that are under way share each model call.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from constrain.chat.prompting import usual_tokens
from constrain.models.protocol import Logits, Model, Output

T = TypeVar("T")
_END = -1
_SPELLINGS_KEPT = 4096


@dataclass(frozen=True, eq=False)
class OpenPrompt:
    """A prompt that ends where the model's answer begins."""

    opening: Output
    """What it has in common with those for other texts."""

    rest: Output


Query: TypeAlias = tuple[OpenPrompt, Output]
Asking: TypeAlias = Generator[list[Query], list[Logits], T]
"""For each query it is sent the log-probabilities of the next token."""


class Lead(NamedTuple):
    """The start of an answer, such as `city:`."""

    context: OpenPrompt
    tokens: Output

    def then(self, tokens: Output) -> Query:
        return self.context, self.tokens + tokens


class ModelTokens:
    """What questions need to know of a model's tokens."""

    def __init__(self, model: Model) -> None:
        vocabulary = model.vocabulary
        self.pieces = vocabulary.tokens
        self.ids: dict[bytes, list[int]] = {}
        for token, piece in enumerate(self.pieces):
            if piece:
                self.ids.setdefault(piece, []).append(token)
        self.longest = max(map(len, self.ids))

        def starting(firsts: bytes) -> NDArray[np.intp]:
            found = [token for piece, tokens in self.ids.items() if piece[0] in firsts for token in tokens]
            return np.array([*found, *vocabulary.eos_ids])

        self.line_ends, self.word_ends = starting(b"\n\r"), starting(b"\n\r %")
        self.encoded = lru_cache(_SPELLINGS_KEPT)(lambda text: tuple(model.tokenize(text)))
        self.exactly = lru_cache(_SPELLINGS_KEPT)(lambda text: usual_tokens(model, text, "schema"))


def chance(row: Logits, tokens: NDArray[np.intp]) -> float:
    return float(np.exp(row[tokens]).sum(dtype=np.float64))


def together(askings: Sequence[Asking[T]]) -> Asking[list[T]]:
    """Their results, from shared calls."""
    results: dict[int, T] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(askings)))
    while True:
        waiting: dict[int, list[Query]] = {}
        for index, answer in answers.items():
            try:
                waiting[index] = askings[index].send(answer)
            except StopIteration as stop:
                results[index] = stop.value
        answers.clear()
        if not waiting:
            return [results[index] for index in range(len(askings))]
        rows = iter((yield [query for queries in waiting.values() for query in queries]))
        answers = {index: [next(rows) for _ in queries] for index, queries in waiting.items()}


def weigh(lead: Lead, lines: Sequence[Output], speller: ModelTokens, *, at_once: int = 128) -> Asking[list[float]]:
    """The probability of each line's tokens, and then of the end of the line."""
    return (yield from _products(lead, [[*_steps(line)] for line in lines], speller, at_once))


def weigh_start(lead: Lead, tokens: Output, speller: ModelTokens) -> Asking[float]:
    return (yield from _products(lead, [_steps(tokens)[:-1]], speller, len(tokens)))[0]


def weigh_among(lead: Lead, line: Output, others: Sequence[Output], speller: ModelTokens) -> Asking[float]:
    """`weigh`, but only on the first token and on those that tell the line from another. The rest follow from them."""
    rivals = [(*other, _END) for other in others if other[:1] == line[:1]]
    steps = [
        (before, token)
        for before, token in _steps(line)
        if not before or any(other[: len(before)] == before and other[len(before)] != token for other in rivals)
    ]
    return (yield from _products(lead, [steps], speller, len(steps)))[0]


def _steps(line: Output) -> list[tuple[Output, int]]:
    return [(line[:at], token) for at, token in enumerate((*line, _END))]


def _products(
    lead: Lead, lines: list[list[tuple[Output, int]]], speller: ModelTokens, at_once: int
) -> Asking[list[float]]:
    wanted: dict[Output, set[int]] = {}
    for steps in lines:
        for before, token in steps:
            wanted.setdefault(before, set()).add(token)
    nodes, chances = sorted(wanted), {}
    for first in range(0, len(nodes), at_once):
        chunk = nodes[first : first + at_once]
        for node, row in zip(chunk, (yield [lead.then(node) for node in chunk]), strict=True):
            for token in wanted[node]:
                chances[node, token] = chance(row, speller.line_ends if token == _END else np.array([token]))
    return [float(np.prod([chances[step] for step in steps])) for steps in lines]
