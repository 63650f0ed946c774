"""`generate`, `generate_json` and `stream` for asyncio. Calls on one model that overlap share its model calls."""

import os
import threading
from collections.abc import AsyncGenerator, Hashable, Iterator
from contextlib import aclosing
from typing import Any, TypedDict, TypeVar, Unpack, overload
from weakref import WeakValueDictionary

from constrain.api.generation import Generation, OnBudget, check_on_budget, value_of
from constrain.api.healing import Heal
from constrain.api.job import Job, as_json_schema, prepare
from constrain.api.mending import Loops
from constrain.api.scheduler import Scheduler, Seat
from constrain.api.stream import check_streamable, pieces
from constrain.decoders.base import Decoder
from constrain.limits import Limits
from constrain.models.loading import load_or_reuse
from constrain.models.prompts import Prompt
from constrain.models.protocol import Model

T = TypeVar("T")


class GenerateOptions(TypedDict, total=False):
    decoder: Decoder | None
    max_tokens: int | None
    seed: int | None
    schema_in_prompt: bool
    limits: Limits | None
    heal: Heal
    loops: Loops | None
    retries: int
    reasoning_tokens: int | None
    explain: bool


class _Shared:
    """It lasts while a call has it. The first call loads the model, off the event loop."""

    def __init__(self, given: Any) -> None:
        self.scheduler, self._given, self._loading = Scheduler(), given, threading.Semaphore()
        self._model: Model | None = None

    def job(self, seat: Seat, constraint: object, prompt: Prompt | None, options: GenerateOptions) -> Job:
        with self._loading:
            self._model = self._model or load_or_reuse(self._given)
        return seat.take(prepare(self._model, constraint, prompt, **options))


_in_use: WeakValueDictionary[Hashable, _Shared] = WeakValueDictionary()


async def agenerate(
    model: Any, constraint: object, prompt: Prompt | None = None, **options: Unpack[GenerateOptions]
) -> Generation:
    """`generate`, without blocking the event loop. Calls that overlap are a batch, and one that is cancelled stops."""
    shared = _shared(model, options)

    def work(seat: Seat) -> Generation:
        job = shared.job(seat, constraint, prompt, options)
        return job.run(job.decoding(), seat)

    return await shared.scheduler.call(work)


@overload
async def agenerate_json(
    model: Any,
    schema: type[T],
    prompt: Prompt | None = None,
    *,
    on_budget: OnBudget = ...,
    **options: Unpack[GenerateOptions],
) -> T: ...
@overload
async def agenerate_json(
    model: Any,
    schema: object,
    prompt: Prompt | None = None,
    *,
    on_budget: OnBudget = ...,
    **options: Unpack[GenerateOptions],
) -> Any: ...
async def agenerate_json(
    model: Any,
    schema: object,
    prompt: Prompt | None = None,
    *,
    on_budget: OnBudget = "warn",
    **options: Unpack[GenerateOptions],
) -> Any:
    """`generate_json`, as `agenerate` is `generate`."""
    check_on_budget(on_budget)
    shared = _shared(model, options)

    def work(seat: Seat) -> Generation:
        job = shared.job(seat, as_json_schema(schema, options.get("limits")), prompt, options)
        return job.run(job.decoding(), seat)

    return value_of(await shared.scheduler.call(work), on_budget)


async def astream(
    model: Any,
    constraint: object,
    prompt: Prompt | None = None,
    *,
    on_budget: OnBudget = "warn",
    **options: Unpack[GenerateOptions],
) -> AsyncGenerator[Any, None]:
    """`stream`, for `async for`. The model runs ahead of the reader, and stops when the stream is closed."""
    check_streamable(on_budget, options.get("retries", 0))
    shared = _shared(model, options)

    def work(seat: Seat) -> Iterator[str | Generation]:
        return pieces(shared.job(seat, constraint, prompt, options), seat)

    async with aclosing(shared.scheduler.stream(work)) as steps:
        async for step in steps:
            if not isinstance(step, str):
                value_of(step, on_budget)
            if isinstance(step, str) or options.get("explain"):
                yield step


def _shared(model: Any, options: GenerateOptions) -> _Shared:
    if unknown := sorted(options.keys() - GenerateOptions.__annotations__.keys()):
        raise TypeError(f"{unknown[0]}: there is no such option. Use those of generate.")
    key = os.fspath(model) if isinstance(model, str | os.PathLike) else id(model)
    return _in_use.get(key) or _in_use.setdefault(key, _Shared(model))
