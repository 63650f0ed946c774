"""A constraint that is read several times in a row. The place before each round is made when it is reached.

Invariant: the body does not accept the empty text, so reading never comes back to a place without a byte.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from constrain.engine.protocol import Accept, Pricer, State, passing
from constrain.engine.scan.masks import SparseMask, listed_or_dense, united
from constrain.engine.states.either import LazyState, either, whole_completion
from constrain.engine.token_classes import Partition
from constrain.engine.workspace import Workspace
from constrain.errors import LimitError
from constrain.locks import cached_property
from tokenizer_index.caching import size_of
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import View, unpack


class Rounds:
    """From `low` to `high` members of a body, with `high` at least 1 or None."""

    def __init__(self, body: Callable[[State | None], State], low: int, high: int | None, workspace: Workspace) -> None:
        self.body, self.low, self.high = body, low, high
        self.lone_body, self.workspace = body(None), workspace
        self.steps: dict[tuple[State, int], State | None] = workspace.table()
        self.masks: dict[tuple[State, View], SparseMask] = workspace.table()
        self.classes: dict[tuple[State, View], list[Ints]] = workspace.table()

    def enter(self, then: State | None) -> State:
        return _BetweenRounds(self, 0, then or Accept())

    def check_length(self, rounds: int) -> None:
        """Refuse a completion with so many rounds before it is put together, a round at a time."""
        most = self.workspace.limits.instance_length
        if rounds > most or rounds * self._round_length > most:
            raise LimitError.exceeded("instance_length", most, "the shortest text of a repeat")

    @cached_property
    def _round_length(self) -> int:
        return len(whole_completion(self.lone_body)[0].decode(errors="ignore"))


class _BetweenRounds(State):
    """An ambiguous body comes back here by many ways at once, so each answer is worked out once and shared."""

    __slots__ = ("_done", "_repetition", "_round", "_then")

    def __init__(self, repetition: Rounds, done: int, then: State) -> None:
        self._repetition, self._done, self._then = repetition, done, then
        self._round = LazyState(self._next_round)

    def _next_round(self) -> State:
        repetition, done = self._repetition, self._done + 1
        if repetition.high is None and done > repetition.low:
            return repetition.body(self)
        return repetition.body(self._then if done == repetition.high else _BetweenRounds(repetition, done, self._then))

    @property
    def _ways(self) -> list[State]:
        return [self._round, self._then] if self._done >= self._repetition.low else [self._round]

    @property
    def accepting(self) -> bool:
        return self._done >= self._repetition.low and self._then.accepting

    def step(self, byte: int) -> State | None:
        steps = self._repetition.steps
        if (self, byte) not in steps:
            # A body may ask what follows it while it takes its first byte, so that step waits until it is needed.
            inside = LazyState(partial(self._begin_round, byte)) if self._repetition.lone_body.step(byte) else None
            steps[self, byte] = (
                either([inside, self._then.step(byte)]) if self._done >= self._repetition.low else inside
            )
        return steps[self, byte]

    def _begin_round(self, byte: int) -> State:
        return passing(self._round, bytes([byte]))[1]

    def mask(self, view: View) -> SparseMask:
        if (mask := self._repetition.masks.get((self, view))) is None:
            listed, dense, dependent = united([way.mask(view) for way in self._ways])
            listed, more = listed_or_dense(view.trie, np.unique(unpack(listed)).tobytes())
            dense = (np.bitwise_or.reduce(dense + more),) if dense else more
            mask = listed, dense, np.unique(unpack(dependent)).tobytes()
            self._repetition.masks[self, view] = self._repetition.workspace.counted(mask)
        return mask

    def bound(self, view: View, pricer: Pricer) -> int:
        return pricer.once(self, view, self._bound)

    def _bound(self, view: View, pricer: Pricer) -> int:
        return max([way.bound(view, pricer) for way in self._ways])

    def token_classes(self, view: View) -> Iterator[Ints]:
        if (classes := self._repetition.classes.get((self, view))) is None:
            partition = Partition(view.trie)
            for way in self._ways:
                partition.add_state(way, view)
            classes = self._repetition.classes[self, view] = list(partition.token_classes())
            self._repetition.workspace.extra_bytes += size_of(classes)
        return iter(classes)

    def completion_step(self) -> tuple[bytes, State]:
        if (rounds := self._repetition.low - self._done) > 1:
            self._repetition.check_length(rounds)
        return b"", self._ways[-1]
