"""What an output still owes its constraint, and the tokens that pay some of it at no loss of freedom.

The debt is the length of a short ending, in bytes. Writing part of a required phrase lowers it, and leaves nearly
every token allowed that was allowed before. Closing a string lowers it too, but is no such payment.

Invariant: nothing here decides what is valid, so a search that hits a limit only finds fewer payments.
"""

import numpy as np

from constrain.engine.dfa import Machine
from constrain.engine.progress import Progress
from constrain.engine.protocol import LOCK, State
from constrain.errors import LimitError
from tokenizer_index.kernels import Ints, fill_row

_FREEDOM_KEPT = 0.9  # Not all: under a bound on length, any text rules a few long tokens out.


def debt(progress: Progress) -> int:
    try:
        with LOCK:
            return len(progress.machine.ending_text(progress._state))
    except LimitError:
        return len(progress.machine.text(progress.ending))


def can_pay(progress: Progress) -> bool:
    """Whether a token of the kept ending is a payment here. That is cheaper to tell than what `payments` does."""
    machine, state = progress.machine, progress._state
    try:
        with LOCK:
            return any(_pays(machine, state, machine.read(state, token)) for token in set(progress.ending))
    except LimitError:
        return False


def payments(progress: Progress) -> list[Ints]:
    """The tokens that pay, in groups that lead to the same state."""
    machine, state = progress.machine, progress._state
    try:
        with LOCK:
            if not machine.ending_text(state):
                return []
            return [group for group, after in machine.successors(state) if _pays(machine, state, after)]
    except LimitError:
        return []


def _pays(machine: Machine, before: State, after: State | None) -> bool:
    if after is None or len(machine.ending_text(after)) >= len(machine.ending_text(before)):
        return False
    allowed = _allowed(machine, before)
    return _count(allowed & _allowed(machine, after)) >= _FREEDOM_KEPT * _count(allowed)


def _allowed(machine: Machine, state: State) -> Ints:
    row = np.empty(machine.vocabulary.bitmask_words, dtype=np.int32)
    fill_row(row, *(state.recipe or machine.recipe(state)))
    return row


def _count(row: Ints) -> int:
    return int.from_bytes(row.tobytes()).bit_count()
