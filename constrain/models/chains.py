"""Sessions for a network that reads straight chains of tokens, from checkpoints of its state.

A recurrent state cannot be cut back. So a chain starts from a copy of the latest checkpoint on its way, and reads again
what has been accepted since. If `a b` was kept of the draft `a b c`, the next pass reads `a b d` from the same place.

Invariant: a checkpoint never changes, and is the state after exactly its tokens. Dropping one changes no answer.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from constrain.models.prompts import Illustrated, shared_length
from constrain.models.protocol import Batch, Logits, Output, ScoringSession, Session

BACKLOG = 32
"""Tokens that are worth a pass of their own, so that later passes need not read them again."""

LONGEST_KEPT = 8192
"""The most tokens of a prompt that a model keeps for its next call."""


class Checkpoint(NamedTuple):
    tokens: Output
    state: Any
    logits: Logits | None
    """For the token after these."""


class Read(NamedTuple):
    tokens: Output
    base: Checkpoint | None
    start: int
    """How many of the tokens `base` has read. If it has read more, it has to be cut."""

    wanted: int
    """The logits after so many of the last tokens."""

    prompt: Sequence[int]


class Result(NamedTuple):
    state: Any
    """None if there is none to go on from."""

    logits: Logits
    call: int = 0
    """Equal for the reads that shared a pass."""


class ChainReader(ABC):
    """A network, and what it keeps from one call for the next."""

    kept: tuple[Checkpoint, ...] = ()
    """The checkpoint after the start that prompts have in common, if any, and the one after the last prompt."""

    reads_trees = False
    """Whether any checkpoint can be cut, and what the chains of one pass share is read once."""

    @abstractmethod
    def turn(self) -> AbstractContextManager[object]:
        """Held for the passes of one question."""

    @abstractmethod
    def read(self, reads: Sequence[Read]) -> list[Result]: ...

    @abstractmethod
    def reach(self, checkpoint: Checkpoint, shared: int, length: int) -> int:
        """How many tokens a checkpoint spares a text of `length` that begins with `shared` of its own. It may be 0."""

    def joins(self, length: int, longer: int) -> bool:
        """Whether a pass over the longer text also gives the logits after the shorter."""
        return True

    def has_changed(self) -> bool:
        """Whether the network has, since this was last asked."""
        return False


class _Chains(ScoringSession):
    def __init__(self, batch: ChainBatch, prompt: Sequence[int], keeps_prompt: bool) -> None:
        self.batch, self.prompt, self.opening = batch, prompt, tuple(prompt)
        self.keeps_prompt = keeps_prompt and not isinstance(prompt, Illustrated) and len(prompt) <= LONGEST_KEPT
        self.checkpoints: dict[Output, Checkpoint] = {}
        self.used: set[Output] = set()
        self.is_new = True

    def score(self, outputs: Sequence[Output]) -> Logits:
        return self.batch.score([(self, outputs)])[0]


class ChainBatch(Batch):
    def __init__(self, reader: ChainReader, *, empty_prompt: Sequence[int], keeps_prompts: bool = True) -> None:
        self._reader, self._empty_prompt, self._keeps_prompts = reader, empty_prompt, keeps_prompts
        self._has_checked = False

    def start(self, prompt_ids: Sequence[int]) -> Session:
        return _Chains(self, prompt_ids or self._empty_prompt, self._keeps_prompts)

    def release(self, session: Session) -> None:
        assert isinstance(session, _Chains)
        session.checkpoints.clear()

    def score(self, questions: Sequence[tuple[Session, Sequence[Output]]]) -> list[Logits]:
        asked = {session: outputs for session, outputs in questions if isinstance(session, _Chains)}
        chains = [(session, chain) for session, outputs in asked.items() for chain in self._chains(session, outputs)]
        with self._reader.turn():
            needs_no_checkpoint = self._reader.reads_trees and len(asked) == 1
            new = [session for session in asked if session.is_new]
            for session in new:
                self._open(session, reads_prompt=not needs_no_checkpoint)
            drafted = [(session, session.opening + chain[0]) for session, chain in chains if len(chain) > 1]
            drafted = [] if self._reader.reads_trees else drafted
            self._read([(*each, 1) for each in drafted if self._backlog(*each) > BACKLOG])
            texts = [(each, each.opening + chain[-1], len(chain[-1]) - len(chain[0]) + 1) for each, chain in chains]
            answers = self._read(texts)
            for session in asked:
                self._tidy(session)
            if new and needs_no_checkpoint and new[0].keeps_prompt:
                self._reader.kept = tuple(new[0].checkpoints.values())[-1:]
        rows = {
            (session, output): logits[len(output) - len(chain[0])]
            for (session, chain), logits in zip(chains, answers, strict=True)
            for output in chain
        }
        return [np.stack([rows[session, output] for output in outputs]) for session, outputs in asked.items()]

    def _chains(self, session: _Chains, outputs: Iterable[Output]) -> list[list[Output]]:
        """In sorted order, an output's prefixes come before it."""
        chains: list[list[Output]] = []
        opening = len(session.opening)
        for output in sorted(set(outputs)):
            last = chains[-1][-1] if chains else None
            if (
                last is None
                or output[: len(last)] != last
                or not self._reader.joins(opening + len(last), opening + len(output))
            ):
                chains.append([])
            chains[-1].append(output)
        return chains

    def _open(self, session: _Chains, *, reads_prompt: bool) -> None:
        """Read a long prompt by itself, and before that whatever it shares with the last one."""
        reader, opening = self._reader, session.opening
        if session.keeps_prompt:
            if not self._has_checked and reader.has_changed():
                reader.kept = ()
            self._has_checked = True
            session.checkpoints = {checkpoint.tokens: checkpoint for checkpoint in reader.kept}
            shared = opening[: shared_length(reader.kept[-1].tokens, opening) if reader.kept else 0]
            if len(shared) < len(opening) and self._backlog(session, shared) > BACKLOG:
                self._read([(session, shared, 1)])
        if isinstance(session.prompt, Illustrated) or (reads_prompt and self._backlog(session, opening) > BACKLOG):
            self._read([(session, opening, 1)])
        if session.keeps_prompt:
            starts = [each for tokens, each in session.checkpoints.items() if opening[: len(tokens)] == tokens]
            starts.sort(key=lambda checkpoint: len(checkpoint.tokens))
            reader.kept = tuple(starts[-2:]) or reader.kept
        session.is_new = False

    def _backlog(self, session: _Chains, tokens: Output) -> int:
        """What a pass of its own would spare later ones."""
        if not self._reader.joins(len(tokens), len(tokens) + 1):
            return 0
        return len(tokens) - self._plan(session, tokens, 1).start

    def _plan(self, session: _Chains, tokens: Output, wanted: int) -> Read:
        best, first = Read(tokens, None, 0, wanted, session.prompt), len(tokens) - wanted + 1
        for checkpoint in session.checkpoints.values():
            shared = shared_length(checkpoint.tokens, tokens)
            has_logits = shared == first == len(checkpoint.tokens) and checkpoint.logits is not None
            start = self._reader.reach(checkpoint, first if has_logits else min(shared, first - 1), len(tokens))
            if start > best.start:
                best = Read(tokens, checkpoint, start, wanted - (start == first), session.prompt)
        return best

    def _read(self, texts: Sequence[tuple[_Chains, Output, int]]) -> list[Logits]:
        """For each text, the logits after so many of its last tokens."""
        reads = [self._plan(*text) for text in texts]
        results = iter(self._reader.read([read for read in reads if read.wanted]))
        answers, called = [], set()
        for (session, tokens, wanted), read in zip(texts, reads, strict=True):
            rows = []
            if read.base is not None:
                session.used.add(read.base.tokens)
                rows += [read.base.logits[None]] if read.wanted < wanted and read.base.logits is not None else []
            if read.wanted:
                state, logits, call = next(results)
                rows.append(logits)
                called.add((session, call))
                if state is not None:
                    session.checkpoints[tokens] = Checkpoint(tokens, state, logits[-1].copy())
                    session.used.add(tokens)
            answers.append(np.concatenate(rows) if len(rows) > 1 else rows[0])
        for session, _ in called:
            session.model_calls += 1
        return answers

    def _tidy(self, session: _Chains) -> None:
        kept = session.used | {session.opening}
        session.checkpoints = {tokens: each for tokens, each in session.checkpoints.items() if tokens in kept}
        session.used = set()
