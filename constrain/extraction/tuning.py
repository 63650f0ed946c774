"""Pick instructions and a decoder for labelled rows, by successive halving (Jamieson and Talwalkar, 2016).

Invariant: no row that is held out has a say in the choice. The best of many trials is partly luck, so only the score
on those rows is worth quoting.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

from constrain.api.batch import generate_batch
from constrain.api.job import as_json_schema
from constrain.constraints import JsonSchema
from constrain.decoders import Decoder
from constrain.decoders.default import default_decoder
from constrain.decoders.options import is_within
from constrain.decoders.protocol import random_generator
from constrain.errors import InvalidError
from constrain.extraction.extract import extract_batch, needing_the_extra
from constrain.models.loading import load_or_reuse

if TYPE_CHECKING:
    from constrain.extraction.evaluation import Evaluation

_FEWEST_ROWS = 4  # That a candidate is dropped on.


class Trial(NamedTuple):
    instructions: str | None
    decoder: Decoder | None
    rows: int
    """How many it was tried on before it was dropped, or won."""

    f1: float


@dataclass(frozen=True)
class Tuning:
    instructions: str | None
    decoder: Decoder | None
    """None stands for `extract`."""

    held_out: Evaluation
    trials: list[Trial]
    """The winner first."""

    _task: _Task = field(repr=False)

    def records(self, texts: Iterable[str]) -> list[Any]:
        """The winner's record for each text. A row that fails holds its exception."""
        results = self._task.run(self.instructions, self.decoder, list(texts))
        return [each if isinstance(each, Exception) else each.value for each in results]


def tune(
    model: Any,
    schema: object,
    labelled: Iterable[tuple[str, Any]],
    *,
    instructions: Sequence[str | None] = (None,),
    decoders: Sequence[Decoder | None] | None = None,
    examples: Iterable[tuple[str, Any]] = (),
    held_out: float = 0.3,
    max_tokens: int = 256,
    seed: int = 0,
) -> Tuning:
    """Try each of `instructions` with each of `decoders`, and score the best on a share of rows that was `held_out`.

    A decoder generates the JSON, within `max_tokens`, and None stands for `extract`. By default they are None and the
    default decoder. Of candidates that tie, the earlier wins, so list the cheapest first.
    """
    with needing_the_extra():
        from constrain.extraction.examples import checked_pairs, checked_source

    _check_candidates("instructions", instructions, str)
    _check_candidates("decoders", [None] if decoders is None else decoders, Decoder)
    if not is_within(held_out, 0, 1) or held_out in (0, 1):
        raise InvalidError("held_out", f"{held_out!r:.60} is not a share", "Pass a number between 0 and 1")
    constraint = as_json_schema(schema, None)
    pairs, shown = checked_pairs(labelled, constraint, "labelled"), checked_pairs(examples, constraint, "examples")
    for index, (text, _) in enumerate(pairs):
        checked_source(text, f"labelled[{index}], text")
    # A text that occurs twice would be both tuned on and held out.
    texts = list(dict.fromkeys(text for text, _ in pairs))
    if len(texts) - (count := math.ceil(len(texts) * held_out)) < 1:
        raise InvalidError("labelled", f"{len(texts)} texts leave none to tune on", "Label more, or lower held_out")
    rank = dict(zip(texts, random_generator(seed).permutation(len(texts)).tolist(), strict=True))
    pairs.sort(key=lambda pair: rank[pair[0]])
    task = _Task(load_or_reuse(model), constraint, shown, max_tokens, seed)
    candidates = list(product(decoders or [None, default_decoder(task.model)], instructions))
    trials = _halved(task, candidates, [pair for pair in pairs if rank[pair[0]] >= count])
    best, kept = trials[0], [pair for pair in pairs if rank[pair[0]] < count]
    score = _evaluated(task.run(best.instructions, best.decoder, [text for text, _ in kept]), kept)
    return Tuning(best.instructions, best.decoder, score, trials, task)


def _check_candidates(name: str, given: object, kind: type) -> None:
    if not (
        isinstance(given, list | tuple) and given and all(each is None or isinstance(each, kind) for each in given)
    ):
        raise InvalidError(name, f"{given!r:.60} is not a list to choose from", f"List {kind.__name__} values or None")


class _Task(NamedTuple):
    model: Any
    schema: JsonSchema
    examples: list[tuple[str, Any]]
    max_tokens: int
    seed: int

    def run(self, instructions: str | None, decoder: Decoder | None, texts: list[str]) -> Sequence[Any]:
        if decoder is None:
            return extract_batch(self.model, self.schema, texts, instructions=instructions, examples=self.examples)
        turns = [("system", instructions)] if instructions else []
        for text, value in self.examples:
            turns += ("user", text), ("assistant", json.dumps(value, ensure_ascii=False))
        chats = [[{"role": role, "content": said} for role, said in [*turns, ("user", text)]] for text in texts]
        return generate_batch(
            self.model, self.schema, chats, decoder=decoder, max_tokens=self.max_tokens, seed=self.seed
        )


def _halved(task: _Task, candidates: list[tuple[Any, Any]], pairs: list[tuple[str, Any]]) -> list[Trial]:
    """Each round has twice the rows of the one before, and half its candidates. No row is run twice."""
    results: dict[int, list[Any]] = {index: [] for index in range(len(candidates))}
    trials: dict[int, Trial] = {}
    for left in reversed(range(max(1, math.ceil(math.log2(len(candidates)))))):
        rows = pairs[: max(_FEWEST_ROWS, len(pairs) >> left)]
        for index, known in results.items():
            decoder, instructions = candidates[index]
            if len(known) < len(rows):
                known += task.run(instructions, decoder, [text for text, _ in rows[len(known) :]])
            f1 = _evaluated(known, rows).overall.f1
            trials[index] = Trial(instructions, decoder, len(rows), f1.value if f1 else 1.0)
        best = sorted(results, key=lambda index: (-trials[index].f1, index))[: math.ceil(len(results) / 2)]
        results = {index: results[index] for index in best}
    order = sorted(trials, key=lambda index: (index not in results, -trials[index].rows, -trials[index].f1, index))
    return [trials[index] for index in order]


def _evaluated(results: Sequence[Any], pairs: list[tuple[str, Any]]) -> Evaluation:
    from constrain.extraction.evaluation import Evaluation
    from constrain.extraction.findings import Findings

    found = [
        each if isinstance(each, Findings | Exception) else Findings(fields={}, left_out={}, text=text, json=each.text)
        for each, (text, _) in zip(results, pairs, strict=True)
    ]
    return Evaluation.of(found, [value for _, value in pairs])
