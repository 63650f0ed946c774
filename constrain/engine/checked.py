"""A position that also answers to predicates on the text.

The masks, the kept completion and the budget are those of the constraint beside the predicates. They only rule
tokens out: nothing is known to pass until `after` has tried it.
"""

from __future__ import annotations

import codecs
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from constrain.engine.alphabet import as_text
from constrain.engine.dfa import TokenDfa
from constrain.engine.progress import Progress
from constrain.engine.states.exact_bytes import ExactBytes
from constrain.engine.states.leading_space import LeadingSpace
from tokenizer_index.codec import BETWEEN, UTF8

Predicates = Sequence[Callable[[str], object]]


class CheckedProgress(Progress):
    __slots__ = ("_complete", "_lead", "_prefix", "_unfinished", "text")

    def __init__(
        self,
        unchecked: Progress,
        prefix: Predicates,
        complete: Predicates,
        lead: int = 0,
        text: str = "",
        unfinished: bytes = b"",
    ) -> None:
        """The next `lead` bytes belong to the prompt. `unfinished` is the start of a character after `text`."""
        super().__init__(unchecked.dfa, unchecked._state, unchecked.remaining, unchecked._completion)
        self._prefix, self._complete = prefix, complete
        self._lead, self.text, self._unfinished = lead, text, unfinished

    def after(self, token: int) -> CheckedProgress | None:
        following = self.unchecked_after(token)
        return None if following is None else self.judge(token, following)

    def unchecked_after(self, token: int) -> Progress | None:
        return super().after(token)

    def judge(self, token: int, following: Progress) -> CheckedProgress | None:
        """Put a token to the predicates. `following` is what `unchecked_after` gave for it."""
        if following.is_finished:
            if not self.is_finished and not all(passes(self.text) for passes in self._complete):
                return None
            return CheckedProgress(following, self._prefix, self._complete, 0, self.text)
        piece = as_text(self.dfa.alphabet.piece(token) or b"")
        piece = piece.removeprefix(b" ") if type(self._state) is LeadingSpace else piece
        data = self._unfinished + piece[self._lead :]
        added, used = codecs.utf_8_decode(data)
        text, unfinished = self.text + added, data[used:]
        if added and not self._can_go_on(text):
            return None
        if unfinished and self._prefix and not any(self._can_go_on(text + each) for each in _characters(unfinished)):
            return None
        return CheckedProgress(
            following, self._prefix, self._complete, max(0, self._lead - len(piece)), text, unfinished
        )

    def fits(self, token: int) -> bool:
        """Whether the constraint and the budget allow a token, whatever the predicates say."""
        return self.unchecked_after(token) is not None

    def _can_go_on(self, text: str) -> bool:
        return all(passes(text) for passes in self._prefix)


def text_so_far(dfa: TokenDfa, tokens: Sequence[int]) -> str:
    """The whole characters of an output's start, without the bytes that a healed prompt lent it."""
    lead = len(dfa.start._data) if type(dfa.start) is ExactBytes else 0
    return dfa.text(tokens)[lead:].decode(errors="ignore")


def _characters(unfinished: bytes) -> Iterator[str]:
    """What some bytes can become. A predicate is not asked about the million code points that are no character."""
    state, total = BETWEEN
    for byte in unfinished:
        state, amount = UTF8.edges[state][byte]
        total += amount
    for low, high in UTF8.candidates((state, total)):
        yield from _assigned(low, high)


@lru_cache(maxsize=4096)
def _assigned(low: int, high: int) -> str:
    return "".join([each for each in map(chr, range(low, high + 1)) if unicodedata.category(each) not in ("Cn", "Co")])
