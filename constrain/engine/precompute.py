"""Work out masks and transitions ahead of use, for a constraint that will serve many outputs.

Most constraints have too many states to take them all: values nest, and counters and digits multiply. So states are
taken in the order of their detour, the number of tokens on the way to them that brought the end no nearer.

Invariant: this changes no answer. What is left out is worked out on first use, as ever.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Hashable
from hashlib import blake2b

import numpy as np

from constrain.engine.dfa import Edges, TokenDfa
from constrain.engine.protocol import LOCK, State
from constrain.errors import LimitError
from tokenizer_index.kernels import Ints

_VARIANTS_OF_A_SITE, _VARIANTS_OF_A_DETOUR = 48, 4
_ESCAPE_LETTERS = b"u0123456789abcdefABCDEF"
_LISTED_TOKENS = 256  # Past this many, a shared table with a byte for each token takes less room than a dictionary.
_MOST_LABELS = 255
_BYTES_OF_STATE, _BYTES_OF_ENTRY = 1500, 100


def precompute_masks(dfa: TokenDfa) -> None:
    """A DFA is precomputed once."""
    with LOCK:
        if not dfa.edges:
            _Walk(dfa).run(dfa.limits.precomputed_bytes)


class _Walk:
    def __init__(self, dfa: TokenDfa) -> None:
        self._dfa, self._bytes_held = dfa, 0
        self._states: dict[Hashable, State] = {dfa.start.key: dfa.start}
        self._queue = [(0, 0, dfa.start)]
        self._variants: Counter[Hashable] = Counter()
        self._label_tables: dict[bytes, bytes] = {}
        self._rows: set[int] = set()

    def run(self, budget: int) -> None:
        dfa = self._dfa
        while self._queue and self._bytes_held < budget:
            detour, _, state = heapq.heappop(self._queue)
            try:
                base, listed = state.recipe or dfa.recipe(state)
                self._bytes_held += len(listed) + (0 if id(base) in self._rows else base.nbytes)
                self._rows.add(id(base))
                dfa.edges[state] = self._edges(state, detour)
            except LimitError as error:  # An output that gets here will meet it again.
                if error.where == "Limits.seconds":
                    break
        dfa.recipe(dfa.finished)

    def _edges(self, state: State, detour: int) -> Edges:
        dfa, classes = self._dfa, []
        for tokens, after in dfa.successors(state):
            is_one_state = len(tokens) == 1 or not after.remembers_text
            if is_one_state and (not dfa.checks_completions or dfa.completion(after) is not None):
                if after.key not in self._states and self._is_wanted(int(tokens[0]), after):
                    self._add(after, detour + (len(dfa.completion_text(after)) >= len(dfa.completion_text(state))))
                if (known := self._states.get(after.key)) is not None:
                    classes.append((tokens, known))
        classes.sort(key=lambda members: -len(members[0]))
        labelled = classes[:_MOST_LABELS] if sum(len(tokens) for tokens, _ in classes) > _LISTED_TOKENS else []
        listed = {token: after for tokens, after in classes[len(labelled) :] for token in tokens.tolist()}
        self._bytes_held += _BYTES_OF_ENTRY * (len(listed) + len(labelled))
        labels = self._labels([tokens for tokens, _ in labelled]) if labelled else b""
        return Edges(listed, labels, (None, *[after for _, after in labelled]))

    def _is_wanted(self, token: int, after: State) -> bool:
        piece = self._dfa.vocabulary.tokens[token] or b""
        # Tokens stop inside characters and escapes in thousands of ways, and outputs seldom take them.
        if piece.rstrip(_ESCAPE_LETTERS).endswith(b"\\") or "\ufffd" in piece.decode(errors="replace"):
            return False
        return (site := after.site) is not None and self._variants[site] < _VARIANTS_OF_A_SITE

    def _add(self, state: State, detour: int) -> None:
        variants = self._variants[state.site]
        self._variants[state.site] += 1
        self._states[state.key] = state
        self._bytes_held += _BYTES_OF_STATE
        heapq.heappush(self._queue, (detour + variants // _VARIANTS_OF_A_DETOUR, len(self._states), state))

    def _labels(self, classes: list[Ints]) -> bytes:
        """For each token the number of its group, from 1. States that group tokens alike share the table."""
        labels = np.zeros(len(self._dfa.vocabulary), np.uint8)
        for number, tokens in enumerate(classes, 1):
            labels[tokens] = number
        if (digest := blake2b(labels.data).digest()) not in self._label_tables:
            self._label_tables[digest] = labels.tobytes()
            self._bytes_held += len(labels)
        return self._label_tables[digest]
