"""A position under a token budget.

Invariant: `completion` is valid from here and fits in `remaining`. The shortest completion is NP-hard to find, so
a token is taken only if a completion is known to fit after it; the kept completion's next token always is.
"""

from __future__ import annotations

import numpy as np

from constrain.engine.compiled import CompiledConstraint, dfa_of
from constrain.engine.dfa import TokenDfa
from constrain.engine.matcher import checked_row
from constrain.engine.protocol import LOCK, State
from constrain.errors import BudgetError
from tokenizer_index.kernels import Ints, fill_row
from tokenizer_index.trie import pack

_TEXT_MARGIN = 4
"""Tokens kept in hand for a group whose members' completions can differ, as when a key must be a new one."""


class Progress:
    """Immutable, so beams and drafts share it freely."""

    __slots__ = ("_completion", "_state", "dfa", "remaining")

    def __init__(self, dfa: TokenDfa, state: State, remaining: int | None, completion: tuple[int, ...] | None) -> None:
        self.dfa, self._state, self.remaining, self._completion = dfa, state, remaining, completion

    @staticmethod
    def start(compiled: CompiledConstraint, max_tokens: int | None) -> Progress:
        dfa = dfa_of(compiled)
        progress = Progress(dfa, dfa.start, max_tokens, None)
        if max_tokens is not None and (needed := len(progress.completion)) > max_tokens:
            raise BudgetError(
                "max_tokens",
                f"the shortest known valid output takes {needed} tokens, and only {max_tokens} are allowed",
                f"Allow at least {needed}",
                needed,
            )
        return progress

    @property
    def completion(self) -> tuple[int, ...]:
        if self._completion is None:
            self._completion = self.dfa.known_completion(self._state)
        return self._completion

    @property
    def is_accepting(self) -> bool:
        return self.dfa.accepts(self._state)

    @property
    def is_finished(self) -> bool:
        return self._state is self.dfa.finished

    def after(self, token: int) -> Progress | None:
        """None if the constraint forbids the token, or no completion is known to fit after it."""
        dfa, token = self.dfa, int(token)
        state = dfa.moves.get((self._state, token)) or dfa.advance(self._state, token)
        if state is None and self.remaining is not None and self.completion[:1] == (token,):
            with LOCK:  # A mask that rests on a bounded search need not find the kept completion again.
                state = dfa.read(self._state, token)
        if state is None:
            return None
        if self.remaining is None or state is dfa.finished:
            return Progress(dfa, state, self.remaining, None)
        completion = self.completion[1:] if self.completion[:1] == (token,) else dfa.completion(state)
        if completion is None or len(completion) >= self.remaining:
            return None
        return Progress(dfa, state, self.remaining - 1, completion)

    def fill_bitmask(self, row: Ints) -> None:
        """The constraint's own mask, whatever the budget."""
        row = checked_row(row, self.dfa.vocabulary.bitmask_words)
        fill_row(row, *(self._state.recipe or self.dfa.recipe(self._state)))

    def fill_fitting_bitmask(self, row: Ints) -> None:
        """The tokens that `after` takes. They are checked in groups that lead to the same state."""
        self.fill_bitmask(row)
        if self.remaining is None or self.is_finished:
            return
        dfa, too_long = self.dfa, [np.empty(0, np.int32)]
        with LOCK:
            for members, state in dfa.successors(self._state):
                room = self.remaining - 1 - (_TEXT_MARGIN if len(members) > 1 and state.remembers_text else 0)
                # A completion has no more tokens than bytes, so most need no tokenizing.
                if len(dfa.completion_text(state)) > room or dfa.checks_completions:
                    completion = dfa.completion(state)
                    if completion is None or len(completion) > room:
                        too_long.append(members)
        refused = dfa.trie.bitmask(np.concatenate(too_long).tobytes())
        row = checked_row(row, len(refused))
        fill_row(row, row[: len(refused)] & ~refused, pack(self.completion[:1]))
