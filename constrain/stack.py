"""Recursion as deep as the input, without touching the process's recursion limit.

Python limits depth for each thread, so a recursion that has used a third of it goes on in a new one. The caller waits
meanwhile, so nothing runs side by side. The function must not take a lock that the caller holds.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar, TypeVarTuple

from constrain.errors import LimitError
from constrain.guard import on_this_clock, tick

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")
_CALLS_BETWEEN_LOOKS = 12


def descend(function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
    """Call a function where the stack has room. This is for input whose depth has been checked."""
    tick()
    try:
        sys._getframe(sys.getrecursionlimit() // 3)
    except ValueError:
        pass
    else:
        return _on_a_new_stack(partial(function, *arguments))
    return function(*arguments)


def _on_a_new_stack(function: Callable[[], _Result]) -> _Result:
    with ThreadPoolExecutor(1) as pool:
        try:
            future = pool.submit(on_this_clock(function))
        except RuntimeError as error:  # No thread can be started.
            raise MemoryError from error
        return future.result()


def too_deep(most_levels: int) -> LimitError:
    remedy = "Flatten it, or pass a larger Limits(depth=...)"
    return LimitError("Limits.depth", f"the constraint nests more than {most_levels:,} levels deep", remedy)


class Depth:
    """Counts the levels of one recursion, and holds it to `Limits.depth`. It is quicker than `descend`."""

    __slots__ = ("_calls", "_most_calls", "_most_levels")

    def __init__(self, most_levels: int, calls_a_level: int = 1) -> None:
        self._calls, self._most_calls, self._most_levels = 0, most_levels * calls_a_level, most_levels

    def call(self, function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        calls = self._calls
        if calls >= self._most_calls:
            raise too_deep(self._most_levels)
        try:
            self._calls = calls + 1
            return function(*arguments) if self._calls % _CALLS_BETWEEN_LOOKS else descend(function, *arguments)
        finally:
            self._calls = calls
