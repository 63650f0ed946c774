"""The lazy token DFA of one constraint and one vocabulary.

States are made as outputs reach them. Equal ones are interned and get a number, and masks, transitions and bounds are
kept in tables by that number, as in the lazy DFA of RE2. A hit is a dictionary lookup, and takes no lock. A miss takes
this DFA's own lock, and asks the state.

The tables may be emptied at any time. A number is never used twice, so a matcher that holds a number with its state
just misses once more.

Invariant: `advance` takes the tokens of `mask`, and a completion is known, or sure to be found, after each.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count, cycle
from threading import RLock
from typing import Any, TypeVar, TypeVarTuple

import numpy as np
import numpy.ma  # Or else `np.unique` imports it, in the middle of some mask.

from constrain.engine.budget import Budgeting, Prices
from constrain.engine.completion import Completion, Completions
from constrain.engine.memory import Meter
from constrain.engine.protocol import UNKNOWN, Accept, State
from constrain.engine.scan.masks import Dense, SparseMask
from constrain.engine.states.leading_space import LeadingSpace
from constrain.engine.tokens import TokenReader
from constrain.engine.workspace import Workspace
from constrain.errors import LimitError
from constrain.guard import guarded
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import Packed, pack, unpack

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")

Mask = tuple[Ints, Packed, Packed]
"""A whole mask: a bitmask, and more tokens with EOS last. Then the context-dependent ones among them, once more."""

StandIns = tuple[bytes, tuple[int, ...]]
"""From `precompute`: each token's class from 1, and for each class the one token under which its transition is kept."""

START, FINISHED = 0, 1
"""The numbers of the first state, and of the one after EOS."""

NUMBER_BITS = 40
"""A transition's key is `token << NUMBER_BITS | number`. Tables of plain integers cost the cycle collector nothing."""

_MISSES_BETWEEN_TRIMS = 32
_BYTES_AN_ENTRY = 260  # With its key, and the state or formula that it holds.
_ENTRIES_OF_A_STATE = 3  # Its number, itself and its mask. `Limits.cache_entries` counts what leads to it.
_SHARED_FROM = 512  # Bytes of listed tokens. Equal lists of this size are kept once.
_uses = count()


class _Release:
    """Empties a DFA's tables once it is gone. Its own `__del__` would run while a weak reference could revive it."""

    def __init__(self, workspace: Workspace, lock: RLock, meter: Meter, owner_id: int) -> None:
        self._workspace, self._lock, self._meter, self._owner_id = workspace, lock, meter, owner_id

    def __del__(self) -> None:
        self._meter.leave(self._owner_id)
        # Whoever has the lock is at work in the same workspace, for a successor. To wait for it could deadlock.
        if self._lock.acquire(blocking=False):
            try:
                self._workspace.clear()
            finally:
                self._lock.release()


class TokenDfa:
    def __init__(self, start: State, workspace: Workspace, lock: RLock, *, may_be_unspellable: bool) -> None:
        assert workspace.alphabet is not None
        self.start, self.workspace, self.lock, self.limits = start, workspace, lock, workspace.limits
        self.alphabet = alphabet = workspace.alphabet
        self.vocabulary, self.trie = alphabet.vocabulary, alphabet.trie
        self.reader = TokenReader(workspace, alphabet)
        self.completions = Completions(self.reader, workspace, may_be_unspellable=may_be_unspellable)
        self._budgeting = Budgeting(self.reader, self.completions, workspace)

        self.states: dict[int, State] = workspace.table()
        self.transitions: dict[int, int] = workspace.table()
        self.masks: dict[int, Mask] = workspace.table()
        self.bounds: dict[int, int] = workspace.table()
        """The most tokens that a completion takes after any one token."""
        self.loops: dict[int, bytes] = workspace.table()
        """From `State.loop`. It stands for the transitions of all the tokens that it flags."""
        self.stand_ins: dict[int, StandIns] = {}
        self.is_precomputed = False
        self._numbers: dict[Hashable, int] = workspace.table()
        self._prices: dict[int, Prices] = workspace.table()
        self._shared: dict[Hashable, Any] = workspace.table()
        self._next_numbers = count()
        self.number(start), self.number(Accept())

        self._eos = pack(self.vocabulary.eos_ids)
        self._is_plain = not (self.completions.may_fail or self.reader.ends_tokens or alphabet.named)
        self._misses, self.last_used = cycle(range(_MISSES_BETWEEN_TRIMS)), next(_uses)
        self._meter = alphabet.store.own(Meter)
        self._release = _Release(workspace, lock, self._meter, id(self))
        self.fixed_bytes = 0
        """What it cannot forget: precomputed masks, and a token graph."""
        self._pinned_states, self._is_pinning = len(self.states), False
        workspace.pin([self._numbers, self.states])
        if self.completions.may_fail and self.completion(start) is None:
            raise self.locked(self.completions.unspellable, start)

    def locked(self, function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        """Call what asks states, as one step of `Limits.seconds`."""
        with self.lock:
            return guarded(self.limits, function, *arguments)

    def number(self, state: State) -> int:
        """Needs the lock."""
        if (number := self._numbers.get(key := state.key)) is None:
            self.states[number := next(self._next_numbers)] = state
            self._numbers[key] = number
        return number

    def advance(self, number: int, state: State, token: int) -> tuple[int, State] | None:
        """The number and the state after a token that `transitions` and `loops` lack. None if it is not allowed."""
        pieces = self.vocabulary.tokens
        if not 0 <= token < len(pieces):
            if token < 0 or token >= 1 << 31:
                raise ValueError(f"{token} is not a token id: ids run from 0 to {len(pieces) - 1}")
            return None  # The logits of many models are wider than their vocabulary.
        if self.stand_ins and (known := self.stand_ins.get(number)) and (label := known[0][token]):
            to = self.transitions.get(known[1][label - 1] << NUMBER_BITS | number, -1)
            if (after := self.states.get(to)) is not None:
                return to, after
        piece = pieces[token]
        if piece is None and token in self.vocabulary.eos_ids:
            return (FINISHED, Accept()) if self.accepts(number, state) else None
        with self.lock:
            if piece is not None and self._is_plain:
                after = guarded(self.limits, state.read, piece)
                if after is state and number not in self.loops:
                    self.loops[number] = guarded(self.limits, state.loop, self.trie.root) or b""
            elif not self.completions.may_fail or self._is_offered(number, state, token):
                after = guarded(self.limits, self.reader.read, state, token)
            else:
                return None
            if after is None:
                return None
            to = self.transitions[token << NUMBER_BITS | number] = self.number(after)
            after = self.states[to]
            if not next(self._misses):
                self._trim()
        return to, after

    def after(self, state: State, token: int) -> State | None:
        """For a state that no matcher has reached. Needs the lock."""
        number = self.number(state)
        if (after := self.states.get(self.transitions.get(token << NUMBER_BITS | number, -1))) is not None:
            return after
        found = self.advance(number, state, token)
        return None if found is None else found[1]

    def accepts(self, number: int, state: State) -> bool:
        if (mask := self.masks.get(number)) is not None:
            return mask[1].endswith(self._eos)
        return self.locked(lambda: state.accepting)  # To tell, it may have to work out what follows it.

    def mask(self, number: int, state: State, remaining: int | None = None) -> Mask:
        """Given the tokens that remain, a miss works out the state's bound too, which is about to be asked for."""
        if (mask := self.masks.get(number)) is None:
            with self.lock:
                mask = guarded(self.limits, self._store_mask, number, state, remaining)
                if not next(self._misses):
                    self._trim()
        return mask

    def mask_of(self, state: State) -> Mask:
        """For a state that no matcher has reached."""
        with self.lock:
            return self.mask(self.number(state), state)

    def prices(self, number: int, state: State, room: int) -> Prices | None:
        """None if a completion of at most `room` tokens is known after every token of the mask."""
        if (prices := self._prices.get(number)) is None or room < prices.least_room:
            mask = self.mask(number, state)
            with self.lock:
                prices = guarded(self.limits, self._store_prices, number, state, mask, room)
                if not next(self._misses):
                    self._trim()
        return prices

    def find_bound(self, number: int, state: State) -> None:
        """Ahead of any budget. No token is priced."""
        dependent = self.mask(number, state)[2]
        self.bounds[number] = self.locked(self._budgeting.assess, state, dependent, 2 * UNKNOWN)[0]

    def completion(self, state: State) -> Completion | None:
        """The state's own. None if none that the vocabulary can spell is found."""
        if (completion := self.completions.known.get(state.key)) is None:
            completion = self.locked(self.completions.of, state)
        return completion

    def known_completion(self, state: State) -> Completion:
        if (completion := self.completion(state)) is None:
            raise LimitError("vocabulary", "no ending was found that its tokens can spell", "Use another tokenizer")
        return completion

    def text(self, tokens: Iterable[int]) -> bytes:
        """The text of an output, from its first token."""
        text = self.alphabet.text(tokens)
        return text.removeprefix(b" ") if type(self.start) is LeadingSpace else text

    def touch(self) -> None:
        """When memory is short, the DFAs that were touched last are the last to forget."""
        self.last_used = next(_uses)

    @property
    def nbytes(self) -> int:
        """About how much it can forget."""
        workspace = self.workspace
        entries = workspace.entries + workspace.unfreed
        return entries * _BYTES_AN_ENTRY + workspace.extra_bytes + workspace.lasting_bytes

    @contextmanager
    def pinning(self) -> Iterator[None]:
        """Forget nothing meanwhile, and never what is known at the end. Needs the lock.

        The front end's tables are kept too. Without them, an output that has left the pinned states would make new
        ones from there on, and never come back.
        """
        try:
            self._is_pinning = True
            self._meter.leave(id(self))
            yield
        finally:
            self._is_pinning = False
        self._budgeting.forget()
        self.completions.forget_texts()
        self.fixed_bytes += self.nbytes
        self._pinned_states = len(self.states)
        self.workspace.extra_bytes = self.workspace.lasting_bytes = 0
        self.workspace.pin()

    def forget(self) -> None:
        if self.lock.acquire(blocking=False):
            try:
                if not self._is_pinning:
                    self._meter.leave(id(self))
                    self.workspace.forget()
            finally:
                self.lock.release()

    def _trim(self) -> None:
        self.touch()
        if self._is_pinning:
            return
        entries = self.workspace.entries - _ENTRIES_OF_A_STATE * (len(self.states) - self._pinned_states)
        if entries > self.limits.cache_entries:
            self.workspace.make_room()
        else:
            self.workspace.free_some()
        self._meter.report(self, self.nbytes, self.trie, self.limits.cache_bytes)

    def _is_offered(self, number: int, state: State, token: int) -> bool:
        return bool(int(self.mask(number, state)[0][token >> 5]) >> (token & 31) & 1)

    def _store_prices(self, number: int, state: State, mask: Mask, room: int) -> Prices | None:
        self.bounds[number], prices = self._budgeting.assess(state, mask[2], room)
        if prices is not None:
            self._prices[number] = prices
        return prices

    def _store_mask(self, number: int, state: State, remaining: int | None) -> Mask:
        trie = self.trie
        listed, dense, dependent = self._spellable(state) if self.completions.may_fail else state.mask(trie.root)
        base = trie.no_tokens if not dense else dense[0] if len(dense) == 1 else self._union(dense)
        if dependent:
            base, listed, dependent = self._decide(state, base, listed, dependent)
        if state.accepting:
            listed += self._eos
        # A counter that is far from its limit, as of a string's length, makes many states with one mask.
        if (size := len(listed)) >= _SHARED_FROM and (known := self._shared.get(size)) == listed:
            listed = known
        else:
            self.workspace.extra_bytes += 2 * size  # The states that it was joined from hold as much again.
            if size >= _SHARED_FROM:
                self._shared[size] = listed
        mask = self.masks[number] = base, listed, dependent
        if remaining:
            self._store_prices(number, state, mask, remaining - 1)
        return mask

    def _spellable(self, state: State) -> SparseMask:
        """The tokens after which the vocabulary can spell a completion."""
        own = self.completions.of
        live = [members.tobytes() for members, after in self.reader.successors(state) if own(after) is not None]
        return b"", (self._own_row(self.trie.bitmask(b"".join(live) + pack((own(state) or ())[:1]))),), b""

    def _decide(self, state: State, base: Ints, listed: Packed, dependent: Packed) -> Mask:
        """Read the context-dependent tokens one by one."""
        trie, tokens = self.trie, set(unpack(dependent).tolist())
        refused = {token for token in tokens if self.reader.read(state, token) is None}
        dependent = pack(sorted(tokens - refused))
        if not refused:
            return base, listed + dependent, dependent
        return self._own_row((base | trie.bitmask(listed + dependent)) & ~trie.bitmask(pack(refused))), b"", dependent

    def _union(self, dense: Dense) -> Ints:
        if (known := self._shared.get(key := tuple(map(id, dense)))) is None:
            known = self._shared[key] = self._own_row(np.bitwise_or.reduce(dense)), dense  # They keep their ids.
        row: Ints = known[0]
        return row

    def _own_row(self, row: Ints) -> Ints:
        self.workspace.extra_bytes += row.nbytes
        return row
