"""Refuse a constraint whose shortest text is plainly past `Limits.instance_length`, for a call that needs an ending.

Masks and validation need none, so `compile` would read all of it first.
"""

from constrain.automata import UNBOUNDED
from constrain.constraints.base import MANY_PARTS, Constraint, distinct_parts
from constrain.errors import LimitError
from constrain.guard import guarded
from constrain.limits import Limits, checked_limits


def check_ending(constraint: Constraint, limits: Limits | None) -> None:
    limits = checked_limits(limits)
    if guarded(limits, _least_length, constraint, limits.instance_length) > limits.instance_length:
        raise LimitError.exceeded("instance_length", limits.instance_length, "the shortest text of the constraint")


def _least_length(constraint: Constraint, most: int) -> float:
    lengths: dict[int, float] = {}
    for part in distinct_parts(constraint):
        length = part._at_least([lengths[id(each)] for each in part._parts], most)
        # Many short parts can add up too. Few are joined quickly, and their whole is measured then.
        if not length and not part._parts and constraint._all_parts > MANY_PARTS and (term := part._as_term(())):
            length = term.min_length if term.min_length < UNBOUNDED else 0
        lengths[id(part)] = length
    return lengths[id(constraint)]
