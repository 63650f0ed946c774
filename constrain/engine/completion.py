"""Each state's own completion, spelt in tokens.

The shortest completion is NP-hard to find, so this is a short one: the front end's text, in the fewest tokens.

Invariant: it depends on the state alone, and not on what has been remembered.
"""

from __future__ import annotations

import heapq
from collections.abc import Hashable

from constrain.engine.alphabet import as_text
from constrain.engine.protocol import State, completion_text
from constrain.engine.states.leading_space import LeadingSpace
from constrain.engine.tokens import TokenReader
from constrain.engine.workspace import Workspace
from constrain.errors import UnsatisfiableError
from constrain.guard import tick

Completion = tuple[int, ...]

_SPELLING_SEARCH_STATES = 50


class Completions:
    """Its methods need the DFA's lock."""

    def __init__(self, reader: TokenReader, workspace: Workspace, *, may_be_unspellable: bool) -> None:
        self._reader, self._workspace = reader, workspace
        # A search for a joint completion goes byte by byte, so what it finds may take more tokens than a limit allows.
        # Then each completion is read again, token by token, before it is trusted.
        self._replays = workspace.counts_tokens and workspace.intersects
        self.may_fail = may_be_unspellable or self._replays
        """Whether a state's own completion may have no valid spelling, so that masks have to look for one."""
        self._texts: dict[State, bytes] = workspace.table()
        self.known: dict[Hashable, Completion | None] = workspace.table()
        """By the states' keys. It may be read without the lock."""

    def text(self, state: State) -> bytes:
        return completion_text(state, self._texts)

    def forget_texts(self) -> None:
        self._texts.clear()

    def of(self, state: State) -> Completion | None:
        """None if none that the vocabulary can spell is found."""
        if (key := state.key) not in self.known:
            tick()
            completion = self._spell(state)
            if completion is None and self.may_fail:
                completion = self._search_spelling(state)
            if completion is not None and self._replays and not self._reader.ends(state, completion):
                completion = None
            self.known[key] = completion
            self._workspace.extra_bytes += 40 * len(completion or ())
        return self.known[key]

    def _spell(self, state: State) -> Completion | None:
        text, spell = self.text(state), self._reader.alphabet.spell
        spellings = [text, text[1:]] if type(state) is LeadingSpace and text[1:2] not in (b"", b" ") else [text]
        return min((ids for each in spellings if (ids := spell(each)) is not None), key=len, default=None)

    def _search_spelling(self, start: State) -> Completion | None:
        """Look, token by token, for a state whose own completion can be spelt."""
        queue: list[tuple[int, Completion, State]] = [(0, (), start)]
        seen = set()
        for _ in range(_SPELLING_SEARCH_STATES):
            if not queue:
                break
            _, path, state = heapq.heappop(queue)
            for members, after in self._reader.successors(state):
                longer = (*path, int(members[0]))
                if (completion := self._spell(after)) is not None:
                    return longer + completion
                # States that end alike are taken to be alike, which keeps loops out of the search.
                if (text := self.text(after)) not in seen:
                    seen.add(text)
                    heapq.heappush(queue, (len(longer) + len(text), longer, after))
        return None

    def unspellable(self, start: State) -> UnsatisfiableError:
        """Why the first state has no completion."""
        text = as_text(self.text(start.start if type(start) is LeadingSpace else start)).decode(errors="replace")
        missing = sorted({character for character in text if self._reader.trie.tokenize(character.encode()) is None})
        if self._replays and not missing:
            problem = f"the shortest known output, {text[:60]!r}, takes more tokens than that"
            return UnsatisfiableError("Text(max_tokens=...)", problem, "Raise the limit")
        return UnsatisfiableError(
            "vocabulary",
            f"its tokens cannot spell a valid output such as {text[:60]!r}: there is none for {''.join(missing)!r}",
            "Use a model whose tokenizer has these characters",
        )
