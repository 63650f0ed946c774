"""A matcher as the library's decoders and hosts hold it: one that never moves, so beams and drafts share it freely."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from constrain.engine.alphabet import Alphabet
from constrain.engine.compiled import CompiledConstraint
from constrain.engine.completion import Completion
from constrain.engine.dfa import TokenDfa
from constrain.engine.matcher import Matcher
from constrain.engine.protocol import State
from constrain.engine.states.exact_bytes import ExactBytes
from constrain.errors import LimitError
from tokenizer_index import Vocabulary
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import bit_flags


class Option(NamedTuple):
    token: int
    logprob: float
    """The model's own, before the mask."""

    cursor: Cursor
    """After the token."""


class Cursor:
    __slots__ = ("_matcher",)

    has_checks = False
    """Whether predicates can refuse a token that the mask offers."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher

    @staticmethod
    def start(compiled: CompiledConstraint, max_tokens: int | None) -> Cursor:
        return Cursor(compiled.matcher(max_tokens=max_tokens))

    @property
    def dfa(self) -> TokenDfa:
        """For what works on states and not on one output: looking ahead, and filling holes."""
        return self._matcher._dfa

    @property
    def state(self) -> State:
        return self._matcher._at[1]

    @property
    def vocabulary(self) -> Vocabulary:
        return self.dfa.vocabulary

    @property
    def alphabet(self) -> Alphabet:
        return self.dfa.alphabet

    @property
    def remaining(self) -> int | None:
        return self._matcher._at[2]

    @property
    def completion(self) -> Completion:
        return self._matcher._completion()

    @property
    def is_accepting(self) -> bool:
        return self._matcher.is_accepting()

    @property
    def is_finished(self) -> bool:
        return self._matcher.is_finished()

    @property
    def checked_text(self) -> str:
        """What the predicates have passed."""
        return ""

    def after(self, token: int) -> Cursor | None:
        """None if the constraint forbids the token, or no completion is known to fit after it."""
        return self.unchecked_after(token)

    def unchecked_after(self, token: int) -> Cursor | None:
        """`after`, whatever any predicates say."""
        matcher = Matcher(self.dfa, self._matcher._at)  # A fork, without the history.
        return Cursor(matcher) if matcher.advance(token) else None

    def forbids(self, token: int) -> bool:
        """Whether the constraint is known to refuse the token, whatever the budget and any predicates say."""
        try:
            return not self._unbudgeted().advance(token)
        except LimitError:
            return False

    def reads_any(self, start: bytes, endings: Iterable[bytes]) -> bool:
        """Whether the constraint can go on with `start` and then one of `endings`, in whichever tokens."""

        def read() -> bool:
            state = self.state.read(start)
            return state is not None and any(state.read(ending) is not None for ending in endings)

        return self.dfa.locked(read)

    def masked(self, logits: NDArray[Any]) -> NDArray[Any]:
        """A copy, with minus infinity for the tokens that the constraint or the budget rules out."""
        return np.where(self._flags(len(logits)), logits, -np.inf)

    def options(self, logits: NDArray[Any]) -> Iterator[Option]:
        """The tokens that can come next, the most probable first. Without a `Check` there is at least one."""
        highest, tokens = float(logits.max()), np.flatnonzero(self._flags(len(logits)))
        total = highest + float(np.log(np.exp(logits - highest).sum(dtype=np.float64)))
        scores = logits[tokens]

        def in_order() -> Iterator[int]:
            if len(tokens):
                yield int(tokens[scores.argmax()])  # Most callers stop here, before the sort.
                yield from tokens[np.argsort(-scores, kind="stable")[1:]].tolist()

        for token in in_order():
            if (following := self.after(token)) is not None:
                yield Option(token, float(logits[token]) - total, following)

    def _flags(self, width: int) -> NDArray[np.bool_]:
        row = np.zeros(max(self.vocabulary.bitmask_words, -(-width // 32)), np.int32)
        self.fill_bitmask(row[: self.vocabulary.bitmask_words])
        return bit_flags(row)[:width]

    def judge(self, token: int, following: Cursor) -> Cursor | None:
        """Put a token to the predicates. `following` is what `unchecked_after` gave for it."""
        return following

    def forced_token(self) -> int:
        """The token to take where no other is left. Asking again after each leads to the end, with no new search."""
        return (self._matcher.completion_tokens() or self.vocabulary.eos_ids)[0]

    def fill_bitmask(self, row: Ints) -> None:
        self._matcher.fill_bitmask(row)

    def fill_unbudgeted_bitmask(self, row: Ints) -> None:
        """For a decoder that has to know whether it was the budget that refused the model's choice."""
        self._unbudgeted().fill_bitmask(row)

    def without_budget(self) -> Cursor:
        return Cursor(self._unbudgeted())

    def text(self, tokens: Sequence[int]) -> bytes:
        """The text of an output, from its first token."""
        return self.dfa.text(tokens)

    def characters(self, tokens: Sequence[int]) -> str:
        """The whole characters of an output's start, without the bytes that a healed prompt lent it."""
        start = self.dfa.start
        return self.text(tokens)[len(start.data) if type(start) is ExactBytes else 0 :].decode(errors="ignore")

    def _unbudgeted(self) -> Matcher:
        number, state, _, _ = self._matcher._at
        return Matcher(self.dfa, (number, state, None, None))
