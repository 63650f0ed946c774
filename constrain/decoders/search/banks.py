"""Dynamic beam allocation: share a beam between hypotheses that owe different amounts.

A required phrase is improbable until it is written, so the hypotheses that put it off would fill the beam. A bank
holds those with the same debt, and they compete only with each other.

Invariant: the best hypothesis gets the first place, and the best of those that owe least gets the next.
"""

from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from constrain.decoders.search.hypotheses import Branches, Hypothesis
from constrain.engine.required_text import can_pay, debt, payments
from constrain.models.protocol import Logits


def puts_off_payment(branches: Branches) -> bool:
    """Whether the model could write some of what is required here, and would rather not."""
    cursor, best = branches.parent.cursor, branches.best
    if best is None or best.finish == "limit" or not cursor.completion:
        return False
    return debt(best.cursor) >= debt(cursor) and can_pay(cursor)


def paying_extensions(branches: Branches, logits: Logits) -> Iterator[Hypothesis]:
    """For each way to pay, its most probable token."""
    if branches.parent.finish != "limit" and branches.error is None:
        for group in payments(branches.parent.cursor):
            token = int(group[logits[group].argmax()])
            if logits[token] > -np.inf and (extension := branches.extend(token, float(logits[token]))):
                yield extension


def by_turns(candidates: list[Hypothesis]) -> list[Hypothesis]:
    """Reorder candidates, given best first, so that each bank has one before any has two."""
    banks: dict[int, list[Hypothesis]] = {}
    for candidate in candidates:
        banks.setdefault(debt(candidate.cursor), []).append(candidate)
    order = _bargains_first({owed: bank[0].score for owed, bank in banks.items()})
    turns = zip_longest(*(banks[owed] for owed in order))
    return [candidate for turn in turns for candidate in turn if candidate is not None]


def _bargains_first(scores: dict[int, float]) -> list[int]:
    """Order debts for a beam that is too narrow for them all.

    After the two ends comes the bank whose score lies furthest above the line through those already chosen: the
    one that has paid most for least.
    """
    finite = [owed for owed, score in scores.items() if score > -np.inf]
    order = list(dict.fromkeys([finite[0], min(finite)])) if finite else []
    while left := [owed for owed in finite if owed not in order]:
        chosen = sorted(order)
        expected = np.interp(left, chosen, [scores[owed] for owed in chosen])
        order.append(left[np.argmax([scores[owed] for owed in left] - expected)])
    return order + [owed for owed in scores if owed not in finite]
