"""The states of one constraint joined to a vocabulary: masks, token transitions and completions, each worked out once.

Invariant: `advance` takes the tokens of `recipe`, and a completion is known, or sure to be found, after each.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from constrain.engine.alphabet import Alphabet, as_text
from constrain.engine.protocol import LOCK, Accept, State, Workspace, completion_text
from constrain.engine.scan.token_classes import flags
from constrain.engine.states.leading_space import LeadingSpace
from constrain.errors import LimitError, UnsatisfiableError
from constrain.guard import guarded, tick
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import Packed, pack, unpack

_MISSES_BETWEEN_TRIMS = 512
_SPELLING_SEARCH_STATES = 50
_BYTES_AN_ENTRY = 200
_UNKNOWN = (-1,)


class Edges(NamedTuple):
    """Where tokens are known to lead from one state."""

    listed: dict[int, State]
    labels: bytes
    """Empty, or for each token its index in `labelled`."""
    labelled: tuple[State | None, ...]


class TokenDfa:
    def __init__(self, start: State, workspace: Workspace, alphabet: Alphabet, *, may_be_unspellable: bool) -> None:
        self.workspace, self.limits = workspace, workspace.limits
        self.alphabet, self.vocabulary, self.trie = alphabet, alphabet.vocabulary, alphabet.vocabulary.trie
        self.start, self.finished = start, Accept()
        self.moves: dict[tuple[State, int], State] = workspace.table()
        """Look here before calling `advance`."""
        self.edges: dict[State, Edges] = {}
        """Filled by `precompute`, and never forgotten."""
        self.graph_bytes = 0
        """The size of its token graph, which lives as long as it does."""

        self.ends_tokens = workspace.counts_tokens or workspace.intersects
        """Whether its states need `after_token`."""
        # A search for a joint completion goes byte by byte, so what it finds may take more tokens than a limit allows.
        self._replays_completions = workspace.counts_tokens and workspace.intersects
        self.checks_completions = may_be_unspellable or self._replays_completions
        """Whether a state's own completion may have no valid spelling, so that masks have to look for one."""
        self._is_plain = not (self.checks_completions or self.ends_tokens or alphabet.named)

        self._eos = pack(self.vocabulary.eos_ids)
        self._misses = 0
        self._completion_bytes: dict[State, bytes] = workspace.table()
        self._completions: dict[State, tuple[int, ...] | None] = workspace.table()
        self._successors: dict[State, list[tuple[Ints, State]]] = workspace.table()
        if self.checks_completions and self.completion(start) is None:
            raise self._unspellable()

    def __del__(self) -> None:
        # Whoever has the lock may be at work in the same workspace, for a successor. To wait for it could deadlock.
        if LOCK.acquire(blocking=False):
            try:
                self.workspace.clear()
            finally:
                LOCK.release()

    @property
    def entries(self) -> int:
        """A measure of the memory that it holds."""
        return self.workspace.entries + 20 * len(self.edges) + self.graph_bytes // _BYTES_AN_ENTRY

    def advance(self, state: State, token: int) -> State | None:
        if not 0 <= token < len(self.vocabulary.tokens):
            if token < 0 or token >= 1 << 31:
                raise ValueError(f"{token} is not a token id: ids run from 0 to {len(self.vocabulary) - 1}")
            return None  # The logits of many models are wider than their vocabulary.
        if self.edges and (edges := self.edges.get(state)):
            listed, labels, labelled = edges
            if after := (labels and labelled[labels[token]]) or listed.get(token):
                return after
        piece = self.vocabulary.tokens[token]
        if piece is None and token in self.vocabulary.eos_ids:
            return self.finished if self.accepts(state) else None
        with LOCK:
            if piece is not None and self._is_plain:
                after = guarded(self.limits, state.read, piece)
            else:
                after = (
                    self.read(state, token) if not self.checks_completions or self._is_offered(state, token) else None
                )
            if after is not None:
                self.moves[state, token] = after
                self._count_miss()
        return after

    def accepts(self, state: State) -> bool:
        """For callers without the lock: to tell, a state may have to work out what follows it."""
        if state.recipe is not None:
            return state.recipe[1].endswith(self._eos)
        with LOCK:
            return guarded(self.limits, lambda: state.accepting)

    def read(self, state: State, token: int) -> State | None:
        """The state after a token other than EOS, whether or not its completion can be spelt. Needs the lock."""
        return guarded(self.limits, self._read, state, token)

    def _read(self, state: State, token: int) -> State | None:
        tick()
        piece = self.alphabet.piece(token)
        after = None if piece is None else state.read(piece)
        return after.after_token() if after is not None and self.ends_tokens else after

    def recipe(self, state: State) -> tuple[Ints, Packed]:
        """The state's whole mask, as a bitmask and a list of more tokens."""
        with LOCK:
            state.recipe = recipe = guarded(self.limits, self._recipe, state)
            self._count_miss()
        return recipe

    def _recipe(self, state: State) -> tuple[Ints, Packed]:
        eos = self._eos if state.accepting else b""
        if self.checks_completions:
            live = [
                members.tobytes() for members, after in self.successors(state) if self._completion(after) is not None
            ]
            return self.trie.bitmask(b"".join(live) + pack((self._completion(state) or ())[:1])), eos
        listed, dense, dependent = state.mask(self.trie.root)
        base = self.trie.no_tokens if not dense else dense[0] if len(dense) == 1 else np.bitwise_or.reduce(dense)
        if dependent:
            refused = pack(token for token in set(unpack(dependent).tolist()) if self._read(state, token) is None)
            listed += dependent
            if refused:
                base, listed = (base | self.trie.bitmask(listed)) & ~self.trie.bitmask(refused), b""
        return base, listed + eos

    def _count_miss(self) -> None:
        self._misses += 1
        if self._misses % _MISSES_BETWEEN_TRIMS == 1:
            self.workspace.trim()
            self.trie.trim(self.limits.cache_bytes)

    def _is_offered(self, state: State, token: int) -> bool:
        base, _ = state.recipe or self.recipe(state)
        return bool(int(base[token >> 5]) >> (token & 31) & 1)

    def successors(self, state: State) -> list[tuple[Ints, State]]:
        """The tokens that the state can read, in groups, each with the state that it leads to. Needs the lock."""
        if (successors := self._successors.get(state)) is None:
            successors = guarded(self.limits, self._find_successors, state)
            if len(self._successors) >= 64:  # Each entry can be as large as the vocabulary.
                self._successors.clear()
            self._successors[state] = successors
        return successors

    def _find_successors(self, state: State) -> list[tuple[Ints, State]]:
        by_future: dict[object, tuple[list[Ints], State]] = {}
        for members in self._classes(state):
            if (after := self._read(state, int(members[0]))) is not None:
                # A merged group would be given the margin that only a group of different texts needs.
                key = object() if after.remembers_text else after.key
                by_future.setdefault(key, ([], after))[0].append(members)
        return [(np.concatenate(classes), after) for classes, after in by_future.values()]

    def _classes(self, state: State) -> Iterator[Ints]:
        mask = state.mask(self.trie.root)
        is_left, dependent = flags(self.trie, mask), np.unique(unpack(mask[2]))
        is_left[dependent] = False
        for members in state.token_classes(self.trie.root):
            if len(members := members[is_left[members]]):
                is_left[members] = False
                yield members
        yield from np.concatenate([np.flatnonzero(is_left).astype(np.int32), dependent])[:, None]

    def text(self, tokens: Iterable[int]) -> bytes:
        """The text of an output, from its first token."""
        text = self.alphabet.text(tokens)
        return text.removeprefix(b" ") if type(self.start) is LeadingSpace else text

    def completion_text(self, state: State) -> bytes:
        """The bytes of the state's own completion. Needs the lock."""
        return self._completion_bytes.get(state) or guarded(self.limits, completion_text, state, self._completion_bytes)

    def completion(self, state: State) -> tuple[int, ...] | None:
        """The tokens of a short completion; None if none that the vocabulary can spell is found."""
        with LOCK:
            return guarded(self.limits, self._completion, state)

    def _completion(self, state: State) -> tuple[int, ...] | None:
        if (completion := self._completions.get(state, _UNKNOWN)) is _UNKNOWN:
            tick()
            completion = self._spell(state)
            if completion is None and self.checks_completions:
                completion = self._search_spelling(state)
            if completion is not None and self._replays_completions and not self._ends(state, completion):
                completion = None
            self._completions[state] = completion
        return completion

    def known_completion(self, state: State) -> tuple[int, ...]:
        if (completion := self.completion(state)) is None:
            raise LimitError("vocabulary", "no ending was found that its tokens can spell", "Use another tokenizer")
        return completion

    def _ends(self, start: State, tokens: tuple[int, ...]) -> bool:
        state: State | None = start
        for token in tokens:
            state = state and self._read(state, token)
        return state is not None and state.accepting

    def _spell(self, state: State) -> tuple[int, ...] | None:
        text = self.completion_text(state)
        spellings = [text, text[1:]] if type(state) is LeadingSpace and text[1:2] not in (b"", b" ") else [text]
        return min((ids for each in spellings if (ids := self.alphabet.spell(each)) is not None), key=len, default=None)

    def _search_spelling(self, start: State) -> tuple[int, ...] | None:
        """Look, token by token, for a state whose own completion can be spelt."""
        queue: list[tuple[int, tuple[int, ...], State]] = [(0, (), start)]
        seen = set()
        for _ in range(_SPELLING_SEARCH_STATES):
            if not queue:
                break
            _, path, state = heapq.heappop(queue)
            for members, after in self.successors(state):
                longer = (*path, int(members[0]))
                if (completion := self._spell(after)) is not None:
                    return longer + completion
                # States that end alike are taken to be alike, which keeps loops out of the search.
                if (text := self.completion_text(after)) not in seen:
                    seen.add(text)
                    heapq.heappush(queue, (len(longer) + len(text), longer, after))
        return None

    def _unspellable(self) -> UnsatisfiableError:
        start = self.start.start if type(self.start) is LeadingSpace else self.start
        text = as_text(self.completion_text(start)).decode(errors="replace")
        missing = sorted({character for character in text if self.trie.tokenize(character.encode()) is None})
        if self._replays_completions and not missing:
            problem = f"the shortest known output, {text[:60]!r}, takes more tokens than that"
            return UnsatisfiableError("Text(max_tokens=...)", problem, "Raise the limit")
        return UnsatisfiableError(
            "vocabulary",
            f"its tokens cannot spell a valid output such as {text[:60]!r}: there is none for {''.join(missing)!r}",
            "Use a model whose tokenizer has these characters",
        )
