"""The bounds that hold for a whole call into the engine: its processor time, the stack and the memory.

Each search has a limit of its own, but one call can start any number of searches. So whatever can run long calls
`tick`, which ends the call once it has had `Limits.seconds`.

Invariant: running out of time unwinds as an interrupt does, so nobody remembers it as the answer to a question.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic, thread_time
from typing import TypeVar, TypeVarTuple

from constrain.errors import LimitError
from constrain.limits import Limits

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")
_READINGS = 64  # Of the processor's clock, in the time that is allowed. They cost more than the wall's.
_LONGEST_STRETCH = 1 / 8  # Of that time. To compile a kernel or import a library is not the constraint's doing.
_BETWEEN_PAUSES = 0.001


class _OutOfTime(BaseException):
    pass


class _Stopwatch:
    __slots__ = ("_interval", "_pause", "_reading", "_seconds", "_spent", "due")

    def __init__(self, seconds: float, pause: Callable[[], None] | None) -> None:
        self._seconds, self._spent, self._pause = seconds, 0.0, pause
        self._reading: tuple[int, float] | None = None
        self._interval = seconds / _READINGS if pause is None else min(seconds / _READINGS, _BETWEEN_PAUSES)
        if pause is not None:
            pause()
        self.due = monotonic() + self._interval

    def read(self) -> None:
        thread, now = threading.get_ident(), thread_time()
        is_comparable = self._reading is not None and self._reading[0] == thread  # Deep recursion changes threads.
        stretch = now - self._reading[1] if self._reading and is_comparable else self._interval
        self._spent += min(stretch, self._seconds * _LONGEST_STRETCH)
        if self._spent > self._seconds:
            raise _OutOfTime
        if self._pause is not None:
            self._pause()
        self._reading, self.due = (thread, now), monotonic() + self._interval


class _Call(threading.local):
    clock: _Stopwatch | float | None = None
    """The seconds that are allowed, until the first tick: most calls end without one."""

    pause: Callable[[], None] | None = None


_call = _Call()


def guarded(limits: Limits, function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
    """Call a function, and turn its running out of time, stack or memory into a `LimitError`."""
    if (outer := _call.clock) is not None:
        tick()  # A call within a call has its own time, and uses up the other's too.
        outer = _call.clock
    try:
        _call.clock = limits.seconds
        return function(*arguments)
    except _OutOfTime:
        raise LimitError.exceeded("seconds", limits.seconds, "one step of the work") from None
    except RecursionError:
        raise LimitError("depth", "the constraint or its output nests deeper than the stack", "Flatten it") from None
    except MemoryError:
        raise LimitError("memory", "the process has run out of it", "Simplify the constraint") from None
    finally:
        _call.clock = outer


def tick() -> None:
    """Outside a guarded call, this does nothing."""
    clock = _call.clock
    if isinstance(clock, _Stopwatch):
        if monotonic() > clock.due:
            clock.read()
    elif clock is not None:
        _call.clock = _Stopwatch(clock, _call.pause)


@contextmanager
def pausing(pause: Callable[[], None]) -> Iterator[None]:
    """Have this thread's long work call `pause` all the time. It may wait, or raise what is not an `Exception`."""
    _call.pause = pause
    try:
        yield
    finally:
        _call.pause = None


def on_this_clock(function: Callable[[], _Result]) -> Callable[[], _Result]:
    """For another thread, which does some of this call's work."""
    tick()
    clock, pause = _call.clock, _call.pause

    def run() -> _Result:
        _call.clock, _call.pause = clock, pause
        return function()

    return run
