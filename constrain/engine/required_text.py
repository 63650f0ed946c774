"""What an output still owes its constraint, and the tokens that pay some of it at no loss of freedom.

The debt is the length of a short completion, in bytes. Writing part of a required phrase lowers it, and leaves nearly
every token allowed that was allowed before. Closing a string lowers it too, but is no such payment.

Invariant: nothing here decides what is valid, so a search that hits a limit only finds fewer payments.
"""

import numpy as np

from constrain.engine.cursor import Cursor
from constrain.engine.dfa import TokenDfa
from constrain.engine.protocol import State
from constrain.errors import LimitError
from tokenizer_index.kernels import Ints, fill_row

_FREEDOM_KEPT = 0.9  # Not all: under a bound on length, any text rules a few long tokens out.


def debt(cursor: Cursor) -> int:
    try:
        return len(cursor.dfa.locked(cursor.dfa.completions.text, cursor.state))
    except LimitError:
        return len(cursor.text(cursor.completion))


def can_pay(cursor: Cursor) -> bool:
    """Whether a token of the completion is a payment here. That is cheaper to tell than what `payments` does."""
    dfa, state = cursor.dfa, cursor.state
    try:
        tokens = set(cursor.completion)
        return dfa.locked(any, (_pays(dfa, state, dfa.reader.read(state, token)) for token in tokens))
    except LimitError:
        return False


def payments(cursor: Cursor) -> list[Ints]:
    """The tokens that pay, in classes that lead to the same state."""
    try:
        return cursor.dfa.locked(_payments, cursor.dfa, cursor.state)
    except LimitError:
        return []


def _payments(dfa: TokenDfa, state: State) -> list[Ints]:
    successors = dfa.reader.successors(state) if dfa.completions.text(state) else []
    return [members for members, after in successors if _pays(dfa, state, after)]


def _pays(dfa: TokenDfa, before: State, after: State | None) -> bool:
    if after is None or len(dfa.completions.text(after)) >= len(dfa.completions.text(before)):
        return False
    allowed = _allowed(dfa, before)
    return _count(allowed & _allowed(dfa, after)) >= _FREEDOM_KEPT * _count(allowed)


def _allowed(dfa: TokenDfa, state: State) -> Ints:
    row = np.empty(dfa.vocabulary.bitmask_words, dtype=np.int32)
    fill_row(row, *dfa.mask_of(state)[:2])
    return row


def _count(row: Ints) -> int:
    return int.from_bytes(row.tobytes()).bit_count()
