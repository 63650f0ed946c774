"""A cursor that also answers to predicates on the text.

The masks, the kept completion and the budget are those of the constraint beside the predicates. They only rule
tokens out: nothing is known to pass until `after` has tried it.
"""

from __future__ import annotations

import codecs
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from constrain.engine.alphabet import as_text
from constrain.engine.cursor import Cursor
from constrain.engine.states.leading_space import LeadingSpace
from tokenizer_index.codec import BETWEEN, UTF8

Predicates = Sequence[Callable[[str], object]]


class CheckedCursor(Cursor):
    __slots__ = ("_complete", "_lead", "_prefix", "_text", "_unfinished")

    has_checks = True

    def __init__(
        self,
        unchecked: Cursor,
        prefix: Predicates,
        complete: Predicates,
        lead: int = 0,
        text: str = "",
        unfinished: bytes = b"",
    ) -> None:
        """The next `lead` bytes belong to the prompt. `unfinished` is the start of a character after `text`."""
        super().__init__(unchecked._matcher)
        self._prefix, self._complete = prefix, complete
        self._lead, self._text, self._unfinished = lead, text, unfinished

    @property
    def checked_text(self) -> str:
        return self._text

    def without_budget(self) -> CheckedCursor:
        unchecked = super().without_budget()
        return CheckedCursor(unchecked, self._prefix, self._complete, self._lead, self._text, self._unfinished)

    def after(self, token: int) -> CheckedCursor | None:
        following = self.unchecked_after(token)
        return None if following is None else self.judge(token, following)

    def judge(self, token: int, following: Cursor) -> CheckedCursor | None:
        if following.is_finished:
            if not self.is_finished and not all(passes(self._text) for passes in self._complete):
                return None
            return CheckedCursor(following, self._prefix, self._complete, 0, self._text)
        piece = as_text(self.dfa.alphabet.piece(token) or b"")
        piece = piece.removeprefix(b" ") if type(self.state) is LeadingSpace else piece
        data = self._unfinished + piece[self._lead :]
        added, used = codecs.utf_8_decode(data)
        text, unfinished = self._text + added, data[used:]
        if added and not self._can_go_on(text):
            return None
        if unfinished and self._prefix and not any(self._can_go_on(text + each) for each in _characters(unfinished)):
            return None
        return CheckedCursor(following, self._prefix, self._complete, max(0, self._lead - len(piece)), text, unfinished)

    def _can_go_on(self, text: str) -> bool:
        return all(passes(text) for passes in self._prefix)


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
