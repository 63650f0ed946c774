"""A canvas that is being filled, and the ways to put a token on it.

Invariant: `witness` agrees with the canvas, and is a complete, valid output. So there is always a way on.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from constrain.decoders.protocol import Decoded
from constrain.errors import LimitError
from constrain.infilling.canvas import PAD, Canvas, Slots, tokens_in
from constrain.infilling.witnesses import Witnesses
from constrain.models.bitmask import apply_bitmask
from constrain.models.protocol import Logits
from tokenizer_index.kernels import fill_row

Picker = Callable[[Logits], int]
"""Chooses a token with a finite logit."""


class Painting:
    def __init__(self, witnesses: Witnesses, canvas: Canvas, witness: Slots) -> None:
        self.witnesses, self.canvas, self.witness = witnesses, canvas, witness
        self.dfa = witnesses.dfa
        self.eos = self.dfa.vocabulary.eos_ids[0]

    def propose(self, at: int, token: int) -> bool:
        """Reveal a masked slot, if a witness is found for that. EOS is padding."""
        if token in self.dfa.vocabulary.eos_ids:
            token = PAD
        is_possible = self.canvas.can_pad(at) if token == PAD else self.dfa.alphabet.piece(token) is not None
        if not is_possible:
            return False
        canvas = self.canvas.with_token(at, token)
        if (witness := self.witnesses.revised(canvas, self.witness, at)) is None:
            return False
        self.canvas, self.witness = canvas, witness
        return True

    def _allowed_first(self, logits: Logits) -> Logits:
        """A copy of the first masked slot's logits, less the text that the tokens before it rule out. EOS stays."""
        dfa, candidates = self.dfa, logits.copy()
        row = np.zeros(dfa.vocabulary.bitmask_words, np.int32)
        state = self.witnesses.state_after(self.canvas.gaps()[0])
        assert state is not None, "the witness starts with these tokens"
        with suppress(LimitError):  # The witness is left.
            fill_row(row, *dfa.mask_of(state)[:2])
        apply_bitmask(candidates, row)
        candidates[list(dfa.vocabulary.eos_ids)] = logits[list(dfa.vocabulary.eos_ids)]
        return candidates

    def extend(self, logits: Logits, pick: Picker, tries: int, closes: Callable[[int], bool] | None = None) -> None:
        """Reveal the first masked slot: with one of the model's first choices there, or else as the witness has it.

        A token that `closes` stands for padding, where that is possible.
        """
        at, candidates = self.canvas.masked[0], self._allowed_first(logits)
        for _ in range(tries):
            if candidates.max() == -np.inf:
                break
            token = pick(candidates)
            if (closes is not None and closes(token) and self.propose(at, PAD)) or self.propose(at, token):
                return
            candidates[token] = -np.inf
        self._follow_witness()

    def result(self, logprob: float) -> Decoded:
        """For a canvas with no masked slot."""
        slots = self.canvas.slots
        assert self.witnesses.is_valid(slots), "a finished canvas is its own witness"
        is_cut = any(hole and slots[hole[-1]] != PAD for hole in self.canvas.holes) and self._may_be_longer()
        return Decoded(token_ids=list(tokens_in(slots)), logprob=logprob, finish="budget" if is_cut else "complete")

    def _may_be_longer(self) -> bool:
        """False only where the graph is at hand, and shows that no output has more tokens than this one."""
        if (graph := self.witnesses.known_graph) is None:
            return True
        is_reached = np.arange(len(graph.table)) == 0
        for _ in range(len(tokens_in(self.canvas.slots)) + 1):
            is_reached = np.bincount(graph.edges.target[is_reached[graph.edges.source]], minlength=len(is_reached)) > 0
        return bool(is_reached.any())

    def _follow_witness(self) -> None:
        """Reveal the first masked slot with the witness's next token in its gap, or close the gap."""
        gaps = self.canvas.gaps()[1]
        self.witness = self.canvas.filled([tokens_in(self.witness[at] for at in gap.slots) for gap in gaps])
        self.canvas = self.canvas.with_token(gaps[0].slots[0], self.witness[gaps[0].slots[0]])
