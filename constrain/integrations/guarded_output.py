"""One request's output, for a host that gives no way to fail a request once it runs.

Invariant: nothing raises, and a token that stops the request is offered only if it is EOS after a valid text.
An output that cannot go on is padded, so the host reports that it ran out of tokens and never that it is complete.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from constrain.engine import Cursor
from constrain.errors import LimitError
from tokenizer_index import Vocabulary
from tokenizer_index.kernels import Ints

_log = logging.getLogger("constrain")


class GuardedOutput:
    def __init__(self, start: Callable[[], Cursor], vocabulary: Vocabulary, stop_ids: Iterable[int]) -> None:
        """`stop_ids` are the tokens at which the host ends this request, besides EOS."""
        self.length = 0
        self._vocabulary, self._has_warned = vocabulary, False
        self._false_ends = {token for token in stop_ids if 0 <= token < len(vocabulary)} - set(vocabulary.eos_ids)
        self._padding: int | None = None
        self._cursor: Cursor | None = None
        try:
            self._cursor = start()
        except Exception as error:
            self.abandon(error)

    def abandon(self, cause: object) -> None:
        """Only padding follows."""
        self._cursor = None
        self._warn("A request cannot be completed", cause)

    def extend(self, tokens: Iterable[int]) -> None:
        for token in tokens:
            self.length += 1
            if self._cursor is not None and not self._cursor.is_finished:
                self._cursor = self._after(self._cursor, token)
                if self._cursor is None:
                    self.abandon(f"No valid ending is known after token {token}.")

    def fill_bitmasks(self, drafts: Sequence[int], rows: Ints) -> None:
        """The first row is for the next token, and each further one follows one more of the drafts."""
        cursor = self._cursor
        self._fill(cursor, rows[0])
        for draft, row in zip(drafts, rows[1:], strict=True):
            cursor = self._after(cursor, draft) if cursor is not None and draft >= 0 else None
            self._fill(cursor, row)

    def _after(self, cursor: Cursor, token: int) -> Cursor | None:
        try:
            return cursor.after(token)
        except Exception as error:
            self._warn("A token could not be followed", error)
            return None

    def _fill(self, cursor: Cursor | None, row: Ints) -> None:
        try:
            if cursor is None:
                row[:] = 0
            elif limit := fill_or_force(cursor, row):
                self._warn("A token of a request was forced", limit)
        except Exception as error:
            self._warn("A request cannot be completed", error)
            row[:] = 0
        clear_tokens(self._false_ends, row)
        if not row.any():
            _allow_only(self._padding_token(), row)

    def _padding_token(self) -> int:
        """A control token if there is one to spare, as it adds no text."""
        if self._padding is None:
            vocabulary = self._vocabulary
            ends = {*self._false_ends, *vocabulary.eos_ids}
            tokens = chain(sorted(vocabulary.control.values()), range(len(vocabulary)))
            self._padding = next((token for token in tokens if token not in ends), 0)
        return self._padding

    def _warn(self, outcome: str, cause: object) -> None:
        if not self._has_warned:
            self._has_warned = True
            _log.warning("%s. %s", outcome, cause)


def fill_or_force(cursor: Cursor, row: Ints) -> LimitError | None:
    """Where the mask is over a limit, it has only the next token of the kept ending."""
    try:
        cursor.fill_bitmask(row)
    except LimitError as error:
        _allow_only(cursor.forced_token(), row)
        return error
    return None


def clear_tokens(tokens: Iterable[int], row: Ints) -> None:
    for token in tokens:
        if 0 <= token >> 5 < len(row):
            row.view("uint32")[token >> 5] &= 0xFFFFFFFF ^ 1 << (token & 31)


def _allow_only(token: int, row: Ints) -> None:
    row[:] = 0
    row.view("uint32")[token >> 5] = 1 << (token & 31)
