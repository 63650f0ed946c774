"""Draft with a smaller model, under the target's mask.

Invariant: whether the model is asked at a node never depends on what it would draw there, and all that it draws
is kept. Leaving out a draw for being unlikely would bias the output.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from constrain.decoders.drafters.protocol import Drafter, Drafting, DraftNode, Guess
from constrain.decoders.drafters.rejection import Probabilities, draw_siblings, spread
from constrain.decoders.drafters.translation import TokenTranslation
from constrain.decoders.options import check_options, is_count, is_within
from constrain.decoders.protocol import Request
from constrain.decoders.sampling.sample import Sample
from constrain.engine import Cursor
from constrain.models.loading import load
from constrain.models.protocol import Logits, Model, Output
from tokenizer_index.trie import bit_flags

_ROWS_KEPT = 8  # What is read ahead for one node is needed again for the next.


class DraftModel(Drafter):
    """`model` is anything that `load` takes, with any tokenizer.

    It offers `width` tokens at each node, and is asked only where the chance of getting there is `min_chance` or more.
    """

    model: Model
    width: int
    min_chance: float

    def __init__(self, model: Any, *, width: int = 3, min_chance: float = 0.3) -> None:
        self.width, self.min_chance = width, min_chance
        check_options(
            self, width=(is_count(width), "1 or more"), min_chance=(is_within(min_chance, 0, 1), "a number from 0 to 1")
        )
        self.model = load(model)

    def __repr__(self) -> str:
        return f"DraftModel({self.model!r}, width={self.width}, min_chance={self.min_chance})"

    def start(self, request: Request, sample: Sample | None) -> Drafting:
        return _Modelling(self, request, sample)


class _Modelling(Drafting):
    def __init__(self, options: DraftModel, request: Request, sample: Sample | None) -> None:
        self._options, self._sample, self._rng = options, sample, request.rng
        self._translation = TokenTranslation(request.model, options.model)
        prompt_ids = self._translation.to_draft(request.prompt_ids)
        self._session, self._room = options.model.start(prompt_ids), options.model.room(prompt_ids)
        self._rows: dict[Output, Logits] = {}
        self._vocabulary = request.model.vocabulary
        self._mask: NDArray[np.int32] = np.empty(self._vocabulary.bitmask_words, dtype=np.int32)

    def guess(self, node: DraftNode, chance: float) -> Iterator[Guess]:
        if chance < self._options.min_chance or node.draws is not None:
            return
        translation, width = self._translation, self._options.width
        output = translation.output_to_draft(node.output)
        if (logits := self._masked(output, node.cursor)) is None:
            return
        own, probabilities = (self._sample or Sample()).distribution(logits)
        distribution = spread(translation.to_target[own], probabilities, len(self._vocabulary))
        if self._sample is not None:
            node.draws = draw_siblings(distribution, width, self._rng)
            tokens = node.draws.tokens
        else:
            tokens = _likeliest(distribution, width)
            if not translation.is_alike:  # One token of the target may take several of the draft.
                joined = translation.first_of_target(self._greedy(output, int(logits.argmax())))
                if joined is not None and joined != tokens[0] and node.child(joined) is not None:
                    yield Guess(joined, (self, "joined"), 0.7)
        for rank, token in enumerate(tokens):
            confidence = round(4 * float(distribution[token])) / 4
            yield Guess(token, (self, rank, confidence), (0.25 if rank else 0.45) + 0.5 * confidence)

    def _masked(self, output: Output, cursor: Cursor) -> Logits | None:
        """None where the draft model has nothing to say that the target may write."""
        if (logits := self._logits(output)) is None:
            return None
        to_target = self._translation.to_target[: len(logits)]
        cursor.fill_unbudgeted_bitmask(self._mask)
        is_allowed = bit_flags(self._mask)
        masked = np.where(is_allowed[to_target] & (to_target >= 0), logits, -np.inf)
        return masked if np.isfinite(masked.max()) else None

    def _greedy(self, output: Output, token: int) -> Iterator[int]:
        yield token
        while (logits := self._logits(output := (*output, token))) is not None:
            yield (token := int(logits.argmax()))

    def _logits(self, output: Output) -> Logits | None:
        """None past the end of the draft model's context."""
        if self._room is not None and len(output) > self._room:
            return None
        if output not in self._rows:
            if len(self._rows) == _ROWS_KEPT:
                del self._rows[next(iter(self._rows))]
            self._rows[output] = self._session.logits(output)[: len(self._translation.to_target)]
        return self._rows[output]


def _likeliest(distribution: Probabilities, most: int) -> list[int]:
    tokens = np.flatnonzero(distribution)
    if len(tokens) > most:
        tokens = tokens[np.argpartition(distribution[tokens], -most)[-most:]]
    return sorted(tokens.tolist(), key=lambda token: (-distribution[token], token))
