"""A position under a token budget.

Invariant: `ending` is valid from here and fits in `remaining`. The shortest ending is NP-hard to find, so
a token is taken only if an ending is known to fit after it; the kept ending's next token always is.
"""

from __future__ import annotations

import numpy as np

from constrain.engine.compiled import CompiledConstraint, machine_of
from constrain.engine.dfa import Machine
from constrain.engine.matcher import checked_row
from constrain.engine.protocol import LOCK, State
from constrain.errors import BudgetError
from tokenizer_index.kernels import Ints, fill_row
from tokenizer_index.trie import pack

_TEXT_MARGIN = 4
"""Tokens kept in hand for a group whose members' endings can differ, as when a key must be a new one."""


class Progress:
    """Immutable, so beams and drafts share it freely."""

    __slots__ = ("_ending", "_state", "machine", "remaining")

    def __init__(self, machine: Machine, state: State, remaining: int | None, ending: tuple[int, ...] | None) -> None:
        self.machine, self._state, self.remaining, self._ending = machine, state, remaining, ending

    @staticmethod
    def start(compiled: CompiledConstraint, max_tokens: int | None) -> Progress:
        machine = machine_of(compiled)
        progress = Progress(machine, machine.start, max_tokens, None)
        if max_tokens is not None and (needed := len(progress.ending)) > max_tokens:
            raise BudgetError(
                "max_tokens",
                f"the shortest known valid output takes {needed} tokens, and only {max_tokens} are allowed",
                f"Allow at least {needed}",
                needed,
            )
        return progress

    @property
    def ending(self) -> tuple[int, ...]:
        if self._ending is None:
            self._ending = self.machine.known_ending(self._state)
        return self._ending

    @property
    def is_accepting(self) -> bool:
        return self.machine.accepts(self._state)

    @property
    def is_finished(self) -> bool:
        return self._state is self.machine.finished

    def after(self, token: int) -> Progress | None:
        """None if the constraint forbids the token, or no ending is known to fit after it."""
        machine, token = self.machine, int(token)
        state = machine.moves.get((self._state, token)) or machine.advance(self._state, token)
        if state is None and self.remaining is not None and self.ending[:1] == (token,):
            with LOCK:  # A mask that rests on a bounded search need not find the kept ending again.
                state = machine.read(self._state, token)
        if state is None:
            return None
        if self.remaining is None or state is machine.finished:
            return Progress(machine, state, self.remaining, None)
        ending = self.ending[1:] if self.ending[:1] == (token,) else machine.ending(state)
        if ending is None or len(ending) >= self.remaining:
            return None
        return Progress(machine, state, self.remaining - 1, ending)

    def fill_bitmask(self, row: Ints) -> None:
        """The constraint's own mask, whatever the budget."""
        row = checked_row(row, self.machine.vocabulary.bitmask_words)
        fill_row(row, *(self._state.recipe or self.machine.recipe(self._state)))

    def fill_fitting_bitmask(self, row: Ints) -> None:
        """The tokens that `after` takes. They are checked in groups that lead to the same state."""
        self.fill_bitmask(row)
        if self.remaining is None or self.is_finished:
            return
        machine, too_long = self.machine, [np.empty(0, np.int32)]
        with LOCK:
            for group, state in machine.successors(self._state):
                room = self.remaining - 1 - (_TEXT_MARGIN if len(group) > 1 and state.remembers_text else 0)
                # An ending has no more tokens than bytes, so most need no tokenizing.
                if len(machine.ending_text(state)) > room or machine.checks_endings:
                    ending = machine.ending(state)
                    if ending is None or len(ending) > room:
                        too_long.append(group)
        refused = machine.trie.bitmask(np.concatenate(too_long).tobytes())
        row = checked_row(row, len(refused))
        fill_row(row, row[: len(refused)] & ~refused, pack(self.ending[:1]))
