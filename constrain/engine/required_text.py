"""What an output still owes its constraint, and the tokens that pay some of it at no loss of freedom.

The debt is the length of a short completion, in bytes. Writing part of a required phrase lowers it, and leaves nearly
every token allowed that was allowed before. Closing a string lowers it too, but is no such payment.

Invariant: nothing here decides what is valid, so a search that hits a limit only finds fewer payments.
"""

import numpy as np

from constrain.engine.dfa import TokenDfa
from constrain.engine.progress import Progress
from constrain.engine.protocol import LOCK, State
from constrain.errors import LimitError
from tokenizer_index.kernels import Ints, fill_row

_FREEDOM_KEPT = 0.9  # Not all: under a bound on length, any text rules a few long tokens out.


def debt(progress: Progress) -> int:
    try:
        with LOCK:
            return len(progress.dfa.completion_text(progress._state))
    except LimitError:
        return len(progress.dfa.text(progress.completion))


def can_pay(progress: Progress) -> bool:
    """Whether a token of the kept completion is a payment here. That is cheaper to tell than what `payments` does."""
    dfa, state = progress.dfa, progress._state
    try:
        with LOCK:
            return any(_pays(dfa, state, dfa.read(state, token)) for token in set(progress.completion))
    except LimitError:
        return False


def payments(progress: Progress) -> list[Ints]:
    """The tokens that pay, in groups that lead to the same state."""
    dfa, state = progress.dfa, progress._state
    try:
        with LOCK:
            if not dfa.completion_text(state):
                return []
            return [members for members, after in dfa.successors(state) if _pays(dfa, state, after)]
    except LimitError:
        return []


def _pays(dfa: TokenDfa, before: State, after: State | None) -> bool:
    if after is None or len(dfa.completion_text(after)) >= len(dfa.completion_text(before)):
        return False
    allowed = _allowed(dfa, before)
    return _count(allowed & _allowed(dfa, after)) >= _FREEDOM_KEPT * _count(allowed)


def _allowed(dfa: TokenDfa, state: State) -> Ints:
    row = np.empty(dfa.vocabulary.bitmask_words, dtype=np.int32)
    fill_row(row, *(state.recipe or dfa.recipe(state)))
    return row


def _count(row: Ints) -> int:
    return int.from_bytes(row.tobytes()).bit_count()
