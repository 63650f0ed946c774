"""Share one model's calls among requests that come and go.

Each request runs in a thread of its own, as it would alone, but its session only leaves a question and waits. One
more thread answers all the questions that are waiting in one model call. So a request that is busy with a slow mask
misses a call, and nobody waits for it.

    quick request   ask ─────── step  ask ─────── step  ask ───────
    slow request    mask ····· mask ····· mask ····· ask ──────────      ····· is paused
    model               ███████           ███████           ███████

Invariant: while the model runs, the engine's work in other threads is paused. A network takes Python's lock again
after each of its thousand operations, and would wait some milliseconds for it each time.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing, suppress
from dataclasses import replace
from time import monotonic
from typing import Any, TypeVar

from constrain.api.job import Job
from constrain.guard import pausing
from constrain.models.protocol import Batch, Logits, Output, ScoringSession, Session

T = TypeVar("T")
DEFAULT_PLACES = 32
_SHARE_OF_SLOW_WORK = 0.25
"""After a model call, slow work may go on for this share of the call's time."""

_LEAST_WAIT = 0.005


class Cancelled(BaseException):
    """Nobody waits for the result any more. It unwinds as an interrupt does."""


class Seat(ScoringSession):
    """One request's hold on the scheduler, and its session once it has a job."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.job: Job | None = None
        self.own: Session | None = None
        self.question: tuple[Sequence[Output], Future[Logits]] | None = None
        self.is_cancelled = self.has_left = False

    def take(self, job: Job) -> Job:
        """The job, told how many rows share its calls."""
        self.job = job
        return replace(job, request=replace(job.request, rows=self._scheduler.rows))

    def score(self, outputs: Sequence[Output]) -> Logits:
        return self._scheduler.ask(self, outputs)


class Scheduler:
    """For the jobs of one model. At most `places` share a call, and at most `threads` are under way."""

    def __init__(self, places: int = DEFAULT_PLACES, threads: int | None = None) -> None:
        self._places, self._threads = places, ThreadPoolExecutor(threads or 4 * places, "constrain-request")
        self._model_thread = ThreadPoolExecutor(1, "constrain-model")
        self._changed, self._between_calls = threading.Condition(), threading.Event()
        self._between_calls.set()
        self._seats: list[Seat] = []
        self._is_driving = False

    @property
    def rows(self) -> int:
        return max(1, min(len(self._seats), self._places))

    async def call(self, work: Callable[[Seat], T]) -> T:
        async with aclosing(self.stream(lambda seat: [work(seat)])) as results:
            return await anext(results)

    async def stream(self, work: Callable[[Seat], Iterable[T]]) -> AsyncGenerator[T, None]:
        """The work runs ahead of its reader. It stops when this is closed or cancelled."""
        loop, seat = asyncio.get_running_loop(), Seat(self)
        items: asyncio.Queue[tuple[bool, Any]] = asyncio.Queue()

        def send(is_last: bool, item: Any) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(items.put_nowait, (is_last, item))

        self._threads.submit(self._serve, seat, work, send)
        try:
            while not (got := await items.get())[0]:
                yield got[1]
            if got[1] is not None:
                raise got[1]
        finally:
            with self._changed:
                seat.is_cancelled = True
                self._changed.notify_all()

    def ask(self, seat: Seat, outputs: Sequence[Output]) -> Logits:
        answer: Future[Logits] = Future()
        with self._changed:
            seat.question = outputs, answer
            if not self._is_driving:
                self._model_thread.submit(self._drive)
                self._is_driving = True
            self._changed.notify_all()
        return answer.result()

    def _serve(self, seat: Seat, work: Callable[[Seat], Iterable[Any]], send: Callable[[bool, Any], None]) -> None:
        def pause() -> None:
            self._between_calls.wait()
            if seat.is_cancelled:
                raise Cancelled

        failure = None
        with self._changed:
            self._seats.append(seat)
        try:
            with pausing(pause):
                pause()
                for item in work(seat):
                    send(False, item)
        except BaseException as error:
            failure = error
        with self._changed:
            seat.has_left = True
            if seat.own is None:
                self._seats.remove(seat)
            self._changed.notify_all()
        send(True, failure)

    def _drive(self) -> None:
        """Until no request needs the model. The batch then gives its memory back."""
        batch: Batch | None = None
        answered: list[Seat] = []
        took = 0.0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: all(seat.question or seat.has_left for seat in answered), took)
                patience = max(_LEAST_WAIT, took * _SHARE_OF_SLOW_WORK)
                self._changed.wait_for(lambda: all(seat.question or seat.has_left for seat in self._seats), patience)
                self._dismiss(batch)
                if not any(seat.own or seat.question for seat in self._seats):
                    self._is_driving = False
                    return
                batch = self._admit(batch)
                if not (answered := [seat for seat in self._seats if seat.own and seat.question]):
                    self._changed.wait(1)
                    continue
            began = monotonic()
            self._between_calls.clear()
            try:
                results = _scores(batch, answered)
            finally:
                self._between_calls.set()
            took = monotonic() - began
            for seat, result in zip(answered, results, strict=True):
                _answer(seat, result)

    def _dismiss(self, batch: Batch | None) -> None:
        for seat in self._seats:
            if seat.is_cancelled and seat.question:
                _answer(seat, Cancelled())
            elif seat.has_left and seat.own and batch:
                batch.release(seat.own)
            if seat.has_left:
                seat.own = None  # An error's traceback holds the seat, and would keep the whole cache with it.
        self._seats = [seat for seat in self._seats if not seat.has_left]

    def _admit(self, batch: Batch | None) -> Batch | None:
        """The free places go to those who came first."""
        free = self._places - sum(seat.own is not None for seat in self._seats)
        for seat in [seat for seat in self._seats if seat.question and not seat.own][:free]:
            assert seat.job is not None
            try:
                batch = batch or seat.job.request.model.batch(self._places)
                seat.own = seat.job.open_session() if batch is None else batch.start(seat.job.request.prompt_ids)
            except Exception as error:
                _answer(seat, error)
        return batch


def _scores(batch: Batch | None, seats: list[Seat]) -> Sequence[Logits | BaseException]:
    questions = [(seat.own, seat.question[0]) for seat in seats if seat.own and seat.question]
    if batch is not None and len(questions) > 1:
        with suppress(Exception):  # One row's fault, or too little memory for them all: each on its own will tell.
            return batch.score(questions)
    results: list[Logits | BaseException] = []
    for session, outputs in questions:
        try:
            results.append(session.score(outputs))
        except BaseException as error:
            results.append(error)
    return results


def _answer(seat: Seat, result: Logits | BaseException) -> None:
    assert seat.question is not None
    (_, answer), seat.question = seat.question, None
    seat.model_calls = seat.own.model_calls if seat.own else 0
    if isinstance(result, BaseException):
        answer.set_exception(result)
    else:
        answer.set_result(result)
