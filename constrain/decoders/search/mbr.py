"""Minimum Bayes risk decoding (Eikema and Aziz, 2020): of several samples, return the one most like the others.

Invariant: the result is one of the outputs, whole. A vote for each field could put together an invalid one.
"""

import json
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Real
from typing import Any

from constrain.decoders.base import Decoder
from constrain.decoders.options import check_options, is_count
from constrain.decoders.protocol import Decoded, Decoding, Question, Request, StrandedError, resume
from constrain.decoders.sampling.greedy import Greedy
from constrain.decoders.sampling.sample import Sample
from constrain.models.protocol import Logits
from constrain.pointers import json_pointer

_LONGEST_GRAM = 4


@dataclass(frozen=True)
class Mbr(Decoder):
    """Draws `samples` outputs with `base`. They vote, and the greedy output is a candidate too.

    Likeness is F1 over the values of JSON, or over the character n-grams of other text.
    """

    samples: int = 16
    base: Decoder = field(default_factory=Sample)

    _: KW_ONLY
    likeness: Callable[[str, str], float] | None = None
    """Of a candidate to a sample, in place of F1. To vote on one field, compare that field."""

    reward: Callable[[str], float] | None = None
    """Return the candidate with the highest, in place of a vote. That is best-of-n."""

    def __post_init__(self) -> None:
        check_options(
            self,
            samples=(is_count(self.samples), "1 or more"),
            base=(isinstance(self.base, Decoder), "a decoder, such as Sample(0.7)"),
            likeness=(self.likeness is None or callable(self.likeness), "a function of two texts"),
            reward=(self.reward is None or (callable(self.reward) and not self.likeness), "a function, or likeness"),
        )

    def decode(self, request: Request) -> Decoding[Decoded]:
        shared = replace(request, rows=request.rows * (self.samples + 1))
        ends = yield from _together([Greedy().decode(shared), *(self.base.decode(shared) for _ in range(self.samples))])
        texts = [request.start.characters([*request.written, *each.token_ids]) if each else None for each in ends]
        votes = Counter([text for text in texts[1:] if text is not None] or [texts[0] or ""])
        found = [(text, each) for text, each in zip(texts, ends, strict=True) if each and text is not None]
        # An ending that was forced is not what the model meant.
        found = [(text, each) for text, each in found if each.finish == "complete"] or found
        scores = self._scores({text for text, _ in found}, votes)
        text, best = max(found, key=lambda pair: (scores[pair[0]], pair[1].logprob))
        return replace(best, agreement=_agreement(text, votes))

    def _scores(self, candidates: set[str], votes: Counter[str]) -> dict[str, float]:
        if self.reward is not None:
            return {text: _number("reward", self.reward(text)) for text in sorted(candidates)}
        parts = {text: _parts(text) for text in {*candidates, *votes}}
        likeness = self.likeness or (lambda one, other: _f1(parts[one], parts[other]))
        return {
            text: math.fsum(count * _number("likeness", likeness(text, other)) for other, count in votes.items())
            for text in sorted(candidates)
        }


def _together(decodings: Sequence[Decoding[Decoded]]) -> Decoding[list[Decoded | None]]:
    """Run them in step, with one question for all. One that a `Check` strands gives None, unless it strands all."""
    results: list[Decoded | None] = [None] * len(decodings)
    answers: dict[int, Logits | None] = dict.fromkeys(range(len(decodings)))
    with ExitStack() as stack:
        for decoding in decodings:
            stack.enter_context(closing(decoding))
        while True:
            asked: dict[int, Question] = {}
            for index, answer in answers.items():
                try:
                    step = resume(decodings[index], answer)
                except StrandedError as error:
                    stranded = error
                    continue
                if isinstance(step, Question):
                    asked[index] = step
                else:
                    results[index] = step
            if not asked:
                break
            if any(type(output) is not tuple for each in asked.values() for output in each.outputs):
                answers = {}  # A masked model's canvases cannot share a call.
                for index, question in asked.items():
                    answers[index] = yield Question(question.outputs)
                continue
            outputs = list(dict.fromkeys(output for each in asked.values() for output in each.outputs))
            rows, row_of = (yield Question(outputs)), {output: row for row, output in enumerate(outputs)}
            answers = {index: rows[[row_of[output] for output in each.outputs]] for index, each in asked.items()}
    if not any(results):
        raise stranded
    return results


def _number(name: str, score: object) -> float:
    if not (isinstance(score, Real) or hasattr(score, "__float__")) or math.isnan(score):
        raise ValueError(f"Mbr: {name} gave {score!r:.60}. Return a number.")
    return float(score)


def _leaves(text: str) -> dict[str, Hashable] | None:
    """Each value that is not null by its pointer, with its path less any indices. None if the text is not JSON."""

    def below(value: Any, pointer: str, path: tuple[str, ...]) -> Iterator[tuple[str, Hashable]]:
        if isinstance(value, dict):
            for key, each in value.items():
                yield from below(each, pointer + json_pointer([key]), (*path, key))
        elif isinstance(value, list):
            for index, each in enumerate(value):
                yield from below(each, f"{pointer}/{index}", path)
        elif value is not None:
            yield pointer, (path, value, isinstance(value, bool))

    try:
        return dict(below(json.loads(text), "", ()))
    except (ValueError, RecursionError):
        return None


def _parts(text: str) -> Counter[Hashable]:
    if (leaves := _leaves(text)) is not None:
        return Counter(leaves.values())
    return Counter(text[at : at + n] for n in range(1, _LONGEST_GRAM + 1) for at in range(len(text) - n + 1))


def _f1(one: Counter[Hashable], other: Counter[Hashable]) -> float:
    return 2 * (one & other).total() / (one.total() + other.total()) if one or other else 1.0


def _agreement(text: str, votes: Counter[str]) -> dict[str, float]:
    if (leaves := _leaves(text)) is None:
        return {"": votes[text] / votes.total()}
    having = Counter(leaf for other in votes.elements() for leaf in set((_leaves(other) or {}).values()))
    return {pointer: having[leaf] / votes.total() for pointer, leaf in leaves.items()}
