"""Find which part of a combination read which piece of a finished text. An earlier part takes all that it can."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Container, Iterator, Sequence

from constrain.constraints.base import Constraint
from constrain.engine.protocol import State
from constrain.errors import InvalidError, UnsatisfiableError
from constrain.guard import guarded
from constrain.limits import Limits

# The text has been generated, under limits that its caller may have raised.
NO_LIMITS = Limits(size=sys.maxsize, seconds=math.inf)


def of_sequence(parts: Sequence[Constraint], text: str) -> list[str]:
    starts = [*map(start_of, parts), None]
    return _cut(text, starts.__getitem__, lambda count: count == len(parts), shortest=0)


def of_rounds(body: Constraint, low: int, high: int | None, text: str) -> list[str]:
    start = start_of(body)
    least = 0 if ends_of(start, b"", 0) else low
    return _cut(text, lambda count: None if count == high else start, lambda count: count >= least, shortest=1)


def first_match(options: Sequence[Constraint], text: str) -> Constraint:
    data = text.encode()
    for option in options:
        if len(data) in ends_of(start_of(option), data, 0):
            return option
    raise mismatch(text)


def start_of(constraint: Constraint) -> State | None:
    try:
        return constraint.start(NO_LIMITS)
    except UnsatisfiableError:
        return None


def ends_of(state: State | None, data: bytes, offset: int, token_ends: Container[int] = ()) -> list[int]:
    """Where a member that begins at `offset` can end, ascending."""
    return guarded(NO_LIMITS, list, _each_end(state, data, offset, token_ends))


def _each_end(state: State | None, data: bytes, offset: int, token_ends: Container[int]) -> Iterator[int]:
    while state is not None:
        if state.accepting:
            yield offset
        state = state.step(data[offset]) if offset < len(data) else None
        if (offset := offset + 1) in token_ends:
            state = state and state.after_token()


def _cut(
    text: str, start_after: Callable[[int], State | None], is_enough: Callable[[int], bool], shortest: int
) -> list[str]:
    """Depth first. Both functions take the number of pieces so far."""
    data, tried = text.encode(), set()
    path: list[tuple[int, list[int]]] = [(0, [0])]  # Where each piece begins, and the ends that are left to try.
    while path:
        if not path[-1][1]:
            path.pop()
            continue
        count, offset = len(path) - 1, path[-1][1].pop()
        if offset == len(data) and is_enough(count):
            begins = [begin for begin, _ in path[1:]]
            return [data[begin:end].decode() for begin, end in zip(begins, [*begins[1:], offset], strict=False)]
        if (count, offset) not in tried:
            tried.add((count, offset))
            path.append(
                (offset, [end for end in ends_of(start_after(count), data, offset) if end - offset >= shortest])
            )
    raise mismatch(text)


def mismatch(text: str) -> InvalidError:
    return InvalidError("parse", f"the constraint does not accept {text!r:.60}", "Pass a text that it generated")
