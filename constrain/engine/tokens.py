"""Read a constraint's states a token at a time. Nothing here is remembered, and all of it needs the DFA's lock."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from constrain.engine.alphabet import Alphabet
from constrain.engine.protocol import State
from constrain.engine.scan.masks import Flags, flags, ids_of
from constrain.engine.workspace import Workspace
from constrain.guard import tick
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import unpack


class TokenReader:
    def __init__(self, workspace: Workspace, alphabet: Alphabet) -> None:
        self.alphabet, self.trie = alphabet, alphabet.trie
        self.ends_tokens = workspace.counts_tokens or workspace.intersects
        """Whether the states need `after_token`."""

    def read(self, state: State, token: int) -> State | None:
        """The state after a token other than EOS, whether or not its completion can be spelt."""
        tick()
        piece = self.alphabet.piece(token)
        after = None if piece is None else state.read(piece)
        return after.after_token() if after is not None and self.ends_tokens else after

    def ends(self, start: State, tokens: Iterable[int]) -> bool:
        """Whether the tokens are a completion."""
        state: State | None = start
        for token in tokens:
            if state is None:
                break
            state = self.read(state, token)
        return state is not None and state.accepting

    def classes(self, state: State, among: Flags | None = None) -> Iterator[Ints]:
        """The tokens that the state may read, as equivalence classes. Most of those have one token."""
        mask = state.mask(self.trie.root)
        is_left = flags(self.trie, mask) if among is None else flags(self.trie, mask) & among
        is_single = np.zeros_like(is_left)
        is_single[unpack(mask[2])] = True
        is_single &= is_left
        is_left &= ~is_single
        for members in state.token_classes(self.trie.root):
            if len(members := members[is_left[members]]):
                is_left[members] = False
                yield members
        yield from ids_of(is_left | is_single)[:, None]

    def successors(self, state: State) -> list[tuple[Ints, State]]:
        """Each state that a token leads to, with those tokens. Where it keeps text, it is that of the first."""
        by_key: dict[Hashable, tuple[list[Ints], State]] = {}
        for members in self.classes(state):
            if (after := self.read(state, int(members[0]))) is not None:
                by_key.setdefault(object() if after.remembers_text else after.key, ([], after))[0].append(members)
        return [(np.concatenate(classes), after) for classes, after in by_key.values()]
