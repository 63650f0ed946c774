"""The distribution that `Asap`, `Cars` and `Smc` aim at: the model's own, given a valid output within the budget.

Invariant: only what is sure to be invalid is ruled out. A budgeted `Cursor` also refuses a token after which no
ending is known to fit, though one may; so here positions have no budget, and tokens are counted instead.
"""

import numpy as np
from numpy.typing import NDArray

from constrain.decoders.protocol import Request
from constrain.decoders.scores import log_softmax
from constrain.engine import Cursor
from constrain.models.bitmask import apply_bitmask
from constrain.models.protocol import Logits


class TargetDistribution:
    def __init__(self, request: Request, temperature: float) -> None:
        self.start, self.budget = request.start.without_budget(), request.start.remaining
        self._temperature, self._vocabulary = temperature, request.model.vocabulary
        self._mask: NDArray[np.int32] = np.empty(self._vocabulary.bitmask_words, dtype=np.int32)

    def overruns(self, cursor: Cursor, length: int) -> bool:
        """Whether an output of `length` tokens has used up the budget, and cannot end."""
        return length == self.budget and not cursor.is_accepting

    def weigh(self, cursor: Cursor, length: int, logits: Logits) -> tuple[Logits, Logits]:
        """The model's own log-probabilities after `length` tokens, and the same with temperature and then the mask.

        The second row is normalised before it is masked, so its total is the mass that the mask allows.
        """
        own = log_softmax(logits, length)
        if self._temperature == 1:
            allowed = own.copy()
        else:
            with np.errstate(over="ignore"):  # A tiny temperature overflows to minus infinity, which is right.
                allowed = log_softmax((own - own.max()) / self._temperature, length)
        cursor.fill_unbudgeted_bitmask(self._mask)
        apply_bitmask(allowed, self._mask)
        if length == self.budget:
            eos = list(self._vocabulary.eos_ids)
            ending = allowed[eos]
            allowed.fill(-np.inf)
            allowed[eos] = ending
        return own[: len(self._vocabulary)], allowed[: len(self._vocabulary)]
