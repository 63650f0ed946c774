"""Search for tokens that fill the gaps of a canvas, with the constraint's states as a black box.

The quick search is guided by what is known to end well: an earlier filling, and each state's own ending. Only then does
it try other bytes, the fewest first. The other search tries every token, so it can also prove that nothing fits.

Invariant: a filling fits its gaps, and the engine has read it token by token. `NO_FILLING` is a proof, and None is not.
"""

from __future__ import annotations

import heapq
import string
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import count
from typing import Final, Literal, NamedTuple, TypeAlias

from constrain.engine.alphabet import CLOSE_CONTROL, OPEN_CONTROL
from constrain.engine.dfa import TokenDfa
from constrain.engine.protocol import State
from constrain.infilling.canvas import MaskedRun
from constrain.infilling.futures import Futures
from tokenizer_index.kernels import Ints

NO_FILLING: Final = False
Fillings: TypeAlias = tuple[tuple[int, ...], ...]

_DETOURS = ("\"',:[{( }])\n;" + string.printable).encode()
_DETOUR_BYTES = bytes(dict.fromkeys(_DETOURS))
_STEPS_PER_ENDING = 20
_TOKENS_PER_STEP = 25  # Sorting this many by where they lead takes about as long as one step.
_SMALL_GROUP = 16
_PENALTY_FOR_ALIKE = 2  # In detours: places with the same ending are probably alike.


def read_tokens(dfa: TokenDfa, state: State | None, tokens: Iterable[int]) -> State | None:
    """Needs the lock. A mask that rests on a bounded search can refuse a token that has an ending, so none is asked."""
    for token in tokens:
        if state is None or token in dfa.vocabulary.eos_ids:
            return None
        state = dfa.locked(dfa.reader.read, state, token) if dfa.completions.may_fail else dfa.after(state, token)
    return state


class Hint(NamedTuple):
    """From an earlier filling: the text in the gap's own slots, and that of the whole gap that it was a part of."""

    own: bytes = b""
    whole: bytes = b""


class _Entry(NamedTuple):
    """The start of a gap."""

    number: int
    state: State
    fillings: Fillings


class GuidedSearch:
    """Needs the lock."""

    def __init__(self, dfa: TokenDfa, futures: Futures, gaps: Sequence[MaskedRun], hints: Sequence[Hint]) -> None:
        self._dfa, self._key, self._gaps, self._hints = dfa, futures.key, gaps, hints
        self._fragments = [b"".join([dfa.alphabet.piece(token) or b"" for token in gap.then]) for gap in gaps]
        self._queue: list[tuple[int, int, int, int, Iterator[None]]] = []
        self._order = count()
        self._seen: set[Hashable] = set()
        self._found: Fillings | None = None
        self._steps = 0

    def run(self, start: State, steps: int) -> Fillings | None:
        """`start` is the state before the first gap."""
        self._steps = steps
        self._enter(_Entry(0, start, ()), 0)
        while self._found is None and self._queue and self._steps > 0:
            task = heapq.heappop(self._queue)
            if next(task[-1], True) is None:  # A task pauses once it has queued one that may come before it.
                heapq.heappush(self._queue, task)
        return self._found

    def _push(self, detours: int, entry: _Entry, text: bytes, task: Iterator[None]) -> None:
        heapq.heappush(self._queue, (detours, -entry.number, len(text), next(self._order), task))

    def _is_new(self, *what: Hashable) -> bool:
        is_new = what not in self._seen
        self._seen.add(what)
        return is_new

    def _enter(self, entry: _Entry, detours: int) -> bool:
        if entry.number == len(self._gaps):
            self._found = entry.fillings if entry.state.accepting else self._found
            return entry.state.accepting
        if not self._fragments[entry.number]:  # The text ends with this gap.
            self._steps -= _STEPS_PER_ENDING
            room, ending = len(self._gaps[entry.number].slots), self._dfa.completion(entry.state)
            if ending is not None and len(ending) <= room:
                return self._take(entry, ending, detours)
            return self._leave(entry, b"", entry.state, self._hints[entry.number].own, detours)
        if is_new := self._is_new(entry.number, self._key(entry.state)):
            self._push(detours, entry, b"", self._begin(entry, detours))
        return is_new

    def _begin(self, entry: _Entry, detours: int) -> Iterator[None]:
        own, whole = self._hints[entry.number]
        if self._leave(entry, b"", entry.state, own, detours):
            yield
        self._push(detours + 1, entry, b"", self._branch(entry, b"", entry.state, detours + 1))
        yield from self._walk(entry, b"", entry.state, whole, detours)
        yield from self._follow(entry, b"", entry.state, detours)

    def _follow(self, entry: _Entry, text: bytes, state: State, detours: int) -> Iterator[None]:
        """Try to leave here, along the state's own ending, and by each last part of the earlier filling."""
        if self._leave(entry, text, state, b"", detours):
            yield
        self._steps -= _STEPS_PER_ENDING
        yield from self._walk(entry, text, state, self._dfa.completions.text(state), detours)
        whole = self._hints[entry.number].whole if not text else b""
        for start in reversed(range(len(whole))):
            if self._steps > 0 and self._leave(entry, text, state, whole[start:], detours):
                yield

    def _walk(self, entry: _Entry, text: bytes, state: State, path: bytes, detours: int) -> Iterator[None]:
        for length, byte in enumerate(path, 1):
            self._steps -= 1
            if self._steps <= 0 or (after := state.step(byte)) is None:
                return
            state, longer = after, text + path[:length]
            if self._is_new(entry.number, self._key(state)):
                self._push(detours + 1, entry, longer, self._branch(entry, longer, state, detours + 1))
                if self._leave(entry, longer, state, b"", detours):
                    yield
            elif text:
                return  # The detour is back on a path that has been walked.

    def _branch(self, entry: _Entry, text: bytes, state: State, detours: int) -> Iterator[None]:
        if (tokens := self._spell(text)) and len(tokens) > len(self._gaps[entry.number].slots) + 1:
            return
        for byte in _DETOUR_BYTES:
            self._steps -= 1
            if (after := state.step(byte)) is None or not self._is_new(entry.number, self._key(after)):
                continue
            longer = text + bytes([byte])
            self._steps -= _STEPS_PER_ENDING
            is_alike = not self._is_new(entry.number, "ending", self._dfa.completions.text(after))
            self._push(
                detours + 1 + _PENALTY_FOR_ALIKE * is_alike,
                entry,
                longer,
                self._branch(entry, longer, after, detours + 1),
            )
            yield from self._follow(entry, longer, after, detours)
            yield

    def _leave(self, entry: _Entry, text: bytes, state: State, more: bytes, detours: int) -> bool:
        """Try `text`, which leads to `state`, and `more` as the whole filling. True if that reaches somewhere new."""
        self._steps -= 1
        if (filled := state.read(more) if more else state) is None:
            return False
        fragment = self._fragments[entry.number]
        if (after := filled.read(fragment) if fragment else filled) is None:
            return False
        self._steps -= len(more + fragment) // 4
        if (entry.number + 1, self._key(after)) in self._seen:
            return False
        tokens = self._spell(text + more)
        return tokens is not None and self._take(entry, tokens, detours)

    def _spell(self, text: bytes) -> tuple[int, ...] | None:
        is_inside_control_token = text.count(OPEN_CONTROL) != text.count(CLOSE_CONTROL)
        return None if is_inside_control_token else self._dfa.alphabet.spell(text)

    def _take(self, entry: _Entry, tokens: tuple[int, ...], detours: int) -> bool:
        gap = self._gaps[entry.number]
        state = read_tokens(self._dfa, entry.state, [*tokens, *gap.then]) if gap.fits(tokens) else None
        return state is not None and self._enter(_Entry(entry.number + 1, state, (*entry.fillings, tokens)), detours)


def search_all(
    dfa: TokenDfa, futures: Futures, start: State, gaps: Sequence[MaskedRun], steps: int
) -> Fillings | Literal[False] | None:
    """Breadth first, a token at a time. Needs the lock."""
    entries, is_proof = {futures.key(start): _Entry(0, start, ())}, not dfa.reader.ends_tokens
    for number, gap in enumerate(gaps, 1):
        layer = [(entry.state, entry.fillings, tuple[int, ...]()) for entry in entries.values()]
        seen, entries = set(entries), {}
        for state, fillings, tokens in layer:
            if gap.fits(tokens) and (after := read_tokens(dfa, state, gap.then)) is not None:
                if number == len(gaps) and after.accepting:
                    return (*fillings, tokens)
                entries.setdefault(futures.key(after), _Entry(number, after, (*fillings, tokens)))
            if len(tokens) == len(gap.slots):
                continue
            if steps <= 0:
                is_proof = False
                continue
            successors = _successors(dfa, state)
            steps -= len(dfa.vocabulary) // _TOKENS_PER_STEP + _STEPS_PER_ENDING * len(successors)
            for group, following in successors:
                is_proof &= len(group) == 1 or not following.remembers_text
                if (key := futures.key(following)) not in seen:
                    seen.add(key)
                    layer.append((following, fillings, (*tokens, int(group[0]))))
    return NO_FILLING if is_proof else None


def _successors(dfa: TokenDfa, state: State) -> list[tuple[Ints, State]]:
    """The states after one group can differ by the text that they keep, so a small group is read token by token."""
    found = []
    for group, after in dfa.reader.successors(state):
        if 1 < len(group) <= _SMALL_GROUP:
            found += [(one, own) for one in group[:, None] if (own := dfa.reader.read(state, int(one[0]))) is not None]
        else:
            found.append((group, after))
    return found
