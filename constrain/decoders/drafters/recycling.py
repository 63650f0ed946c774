"""Draft what the model liked after the same token before, wherever that was scored.

From "Turning Trash into Treasure: Accelerating Inference of Large Language Models with Token Recycling"
(Luo et al., 2024), with a tree that follows the record of the guesses instead of a fixed one.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from weakref import WeakKeyDictionary

import numpy as np

from constrain.decoders.drafters.protocol import Drafter, Drafting, DraftNode, Guess
from constrain.decoders.protocol import Request
from constrain.decoders.sampling.sample import Sample
from constrain.models.protocol import Logits, Output
from tokenizer_index import Vocabulary

_SUCCESSORS = 8
_PRIORS = (0.4, 0.2, 0.12, 0.08)


class TokenRecycling(Drafter):
    """Keeps eight likely successors of each token. It starts empty, and improves for as long as it is reused."""

    def __init__(self) -> None:
        self._tables: WeakKeyDictionary[Vocabulary, dict[int, list[int]]] = WeakKeyDictionary()

    def __repr__(self) -> str:
        return "TokenRecycling()"

    def __reduce__(self) -> tuple[type["TokenRecycling"], tuple[()]]:
        return TokenRecycling, ()

    def start(self, request: Request, sample: Sample | None) -> Drafting:
        return _Recycling(self._tables.setdefault(request.model.vocabulary, {}))


class _Recycling(Drafting):
    def __init__(self, successors: dict[int, list[int]]) -> None:
        self._successors = successors

    def guess(self, node: DraftNode, chance: float) -> Iterator[Guess]:
        known = self._successors.get(node.output[-1], ()) if node.output else ()
        for rank, token in enumerate(islice(filter(node.child, known), len(_PRIORS))):
            yield Guess(token, ("recycled", rank), _PRIORS[rank], is_fallback=True)

    def observe(self, outputs: Sequence[Output], rows: Logits) -> None:
        count = min(_SUCCESSORS, rows.shape[1])
        # The likeliest nodes come first, so they are written last.
        for output, row in zip(reversed(outputs), rows[::-1], strict=True):
            if output:
                best = np.argpartition(row, -count)[-count:]
                self._successors[output[-1]] = best[np.argsort(-row[best], kind="stable")].tolist()
