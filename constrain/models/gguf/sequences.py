"""Read chains of tokens in a llama.cpp context of our own, where a checkpoint is a sequence.

Sequences share the cells of their common start, so a copy costs next to nothing. A context has only so many sequences
and cells. When it runs out, those that were used longest ago are dropped, and then it is made larger.

Invariant: a `_Sequence` that has a number holds exactly the tokens that were read into it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from itertools import count
from typing import Any
from weakref import WeakValueDictionary, finalize

import llama_cpp
import numpy as np
from llama_cpp import Llama

from constrain.models.chains import ChainReader, Checkpoint, Read, Result
from constrain.models.protocol import Logits

_SEQUENCES, _RECURRENT_SEQUENCES = 64, 12  # Each of the latter has a state of its own, of up to some hundred MB.
_FIRST_CELLS = 2048
_NO_ROOM = 1  # What `llama_decode` then returns.


def opened(llama: Llama) -> Llama:
    if llama.model is None:  # Its C functions would read freed memory.
        raise ValueError("model: its Llama is closed. Keep it open while the model is in use.")
    return llama


class _Sequence:
    __slots__ = ("__weakref__", "last_used", "number")

    def __init__(self, number: int, last_used: int) -> None:
        self.number: int | None = number
        self.last_used = last_used


class SequenceReader(ChainReader):
    def __init__(self, llama: Llama) -> None:
        self._llama, self._lock, self._clock = llama, threading.RLock(), count()
        is_hybrid = getattr(llama_cpp, "llama_model_is_hybrid", lambda _: False)(llama.model)
        has_state = any(".ssm." in key or ".shortconv." in key for key in llama.metadata)
        self._is_recurrent = is_hybrid or has_state or llama_cpp.llama_model_is_recurrent(llama.model)
        self.reads_trees = not self._is_recurrent
        self._capacity = _RECURRENT_SEQUENCES if self._is_recurrent else _SEQUENCES
        self._live: WeakValueDictionary[int, _Sequence] = WeakValueDictionary()
        self._written: set[int] = set()
        self._context: Any = None
        self._cells = 0
        self._close: Callable[[], object] = tuple

    def turn(self) -> AbstractContextManager[object]:
        opened(self._llama)
        return self._lock

    def reach(self, checkpoint: Checkpoint, shared: int, length: int) -> int:
        is_usable = checkpoint.state.number is not None and (shared == len(checkpoint.tokens) or not self._is_recurrent)
        return shared if is_usable else 0

    def read(self, reads: Sequence[Read]) -> list[Result]:
        most, results = self._capacity // 3, []
        for first in range(0, len(reads), most):
            results += [Result(*each, first) for each in self._read_together(reads[first : first + most])]
        return results

    def _read_together(self, reads: Sequence[Read]) -> list[tuple[Any, Logits]]:
        if self._context is None:
            self._open(_FIRST_CELLS)
        while True:
            now = next(self._clock)
            for read in reads:
                if read.base is not None:
                    read.base.state.last_used = now
            forks = [self._fork(read, now) for read in reads]
            if (answers := self._decode(reads, forks)) is not None:
                return [(sequence, logits) for (sequence, _), logits in zip(forks, answers, strict=True)]
            self._open(2 * max(self._cells, *(len(read.tokens) for read in reads)))

    def _fork(self, read: Read, now: int) -> tuple[_Sequence, int]:
        """A new sequence, and how many of the tokens it has."""
        memory, live = llama_cpp.llama_get_memory(self._context), dict(self._live)
        if len(live) == self._capacity:
            self._drop(live.pop(min(live, key=lambda number: live[number].last_used)))
        for number in self._written - live.keys():  # No checkpoint holds these any more.
            llama_cpp.llama_memory_seq_rm(memory, number, -1, -1)
        number = min(set(range(self._capacity)) - live.keys())
        self._written = {*live, number}
        sequence = self._live[number] = _Sequence(number, now)
        if read.base is None or read.base.state.number is None:
            return sequence, 0
        llama_cpp.llama_memory_seq_cp(
            memory, read.base.state.number, number, -1, -1 if self._is_recurrent else read.start
        )
        return sequence, read.start

    def _drop(self, sequence: _Sequence) -> None:
        assert sequence.number is not None
        del self._live[sequence.number]
        sequence.number = None

    def _decode(self, reads: Sequence[Read], forks: Sequence[tuple[_Sequence, int]]) -> list[Logits] | None:
        """None if the context is full."""
        entries, asked = _entries(reads, forks, shares=self.reads_trees)
        width, size, batch = self._llama.n_vocab(), llama_cpp.llama_n_batch(self._context), self._batch
        wanted, rows = {index for indices in asked for index in indices}, {}
        for first in range(0, len(entries), size):
            batch.n_tokens = len(some := entries[first : first + size])
            for at, (token, position, numbers) in enumerate(some):
                batch.token[at], batch.pos[at], batch.logits[at] = token, position, first + at in wanted
                batch.n_seq_id[at] = len(numbers)
                for place, number in enumerate(numbers):
                    batch.seq_id[at][place] = number
            if (status := llama_cpp.llama_decode(self._context, batch)) == _NO_ROOM:
                return None
            if status:
                raise RuntimeError(
                    f"model: llama_decode failed with {status}. Pass Llama(..., verbose=True) to see why."
                )
            for index in wanted.intersection(range(first, first + size)):
                row = llama_cpp.llama_get_logits_ith(self._context, index - first)
                rows[index] = np.ctypeslib.as_array(row, (width,)).copy()
        return [np.stack([rows[index] for index in indices]) for indices in asked]

    def _open(self, cells: int) -> None:
        """A new, empty context with the `Llama`'s own settings."""
        for sequence in list(self._live.values()):
            self._drop(sequence)
        self._close()
        self._context, self._written, self._cells = None, set(), cells
        settings = type(self._llama.context_params).from_buffer_copy(self._llama.context_params)
        settings.n_ctx, settings.n_seq_max, settings.kv_unified = cells, self._capacity, True
        settings.swa_full, settings.embeddings = True, False  # A sliding window would forget what a cut needs.
        settings.n_batch, settings.n_ubatch = max(settings.n_batch, 512), max(settings.n_ubatch, 512)
        if not (context := llama_cpp.llama_init_from_model(self._llama.model, settings)):
            raise MemoryError(
                f"model: llama.cpp has no room for {cells} tokens. Use a shorter prompt or a smaller batch."
            )
        self._context = context
        self._batch = llama_cpp.llama_batch_init(llama_cpp.llama_n_batch(context), 0, self._capacity)
        self._close = finalize(self, _free, context, self._batch, self._llama)


def _entries(
    reads: Sequence[Read], forks: Sequence[tuple[_Sequence, int]], *, shares: bool
) -> tuple[list[tuple[int, int, list[int]]], list[list[int]]]:
    """Each token to read, with its position and its sequences; and for each read, the entries that it wants.

    With `shares`, chains that begin alike, as the branches of a tree do, have those entries in common.
    """
    entries: list[tuple[int, int, list[int]]] = []
    children: dict[tuple[Hashable, int], int] = {}
    asked = []
    for read, (sequence, start) in zip(reads, forks, strict=True):
        parent: Hashable = (read.base.state if read.base and start else None, start) if shares else sequence
        path = []
        for position, token in enumerate(read.tokens[start:], start):
            parent = index = children.setdefault((parent, token), len(entries))
            if index == len(entries):
                entries.append((token, position, []))
            entries[index][2].append(sequence.number or 0)
            path.append(index)
        asked.append(path[-read.wanted :])
    return entries, asked


def _free(context: Any, batch: Any, llama: Llama) -> None:
    """It holds `llama`, whose weights have to outlive the context."""
    llama_cpp.llama_batch_free(batch)
    if llama.model is not None:
        llama_cpp.llama_free(context)
