"""One request, from its body to the last byte of its reply.

Invariant: however it ends, its work has been cancelled and its places in the queue are given back.
"""

import asyncio
import json
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import ExitStack, aclosing, contextmanager
from dataclasses import dataclass, field
from typing import Any

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from constrain.api.scheduler import Scheduler, Seat
from constrain.decoders import Decoder
from constrain.limits import Limits
from constrain.models.protocol import Model
from constrain.server.bodies import Chat, CompletionBody, read_body
from constrain.server.choices import Delta, deltas
from constrain.server.errors import RefusedError, as_refusal
from constrain.server.orders import RequestPlan, order_of
from constrain.server.replies import Reply

_SECONDS_FOR_A_BODY = 60


@dataclass
class Service:
    model: Model
    name: str
    limits: Limits
    batch_size: int
    queue: int
    """The most choices that are under way or waiting."""

    body_bytes: int
    decoder: Decoder | None = None
    """The operator's own, in place of one made from each request's options."""

    held: int = 0
    scheduler: Scheduler = field(init=False)

    def __post_init__(self) -> None:
        self.scheduler = Scheduler(self.batch_size, self.queue)

    @contextmanager
    def holding(self, places: int) -> Iterator[None]:
        if self.held + places > self.queue:
            raise RefusedError("server", f"its queue of {self.queue} is full", "Try again shortly", 429)
        self.held += places
        try:
            yield
        finally:
            self.held -= places


class Exchange(Response):
    def __init__(self, service: Service, kind: type[Chat | CompletionBody]) -> None:
        super().__init__()
        self._service, self._kind, self._has_begun = service, kind, False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        try:
            with ExitStack() as places:
                places.enter_context(self._service.holding(1))
                answering = asyncio.create_task(self._answer(await self._read(Request(scope, receive)), places))
                leaving = asyncio.ensure_future(receive())  # After the body, it says only that the client has left.
                try:
                    await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
                finally:
                    await _cancel([answering, leaving])
                if not answering.cancelled():
                    answering.result()
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:
            await self._refuse(RefusedError("server", "it is shutting down", "Try again later", 503))
        except Exception as error:
            await self._refuse(as_refusal(error))

    async def _read(self, request: Request) -> bytes:
        # A web page may post to the loopback address without asking, but not with this type.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise RefusedError("Content-Type", "it is not application/json", "Send that header", 415)
        most, data = self._service.body_bytes, bytearray()
        too_large = RefusedError("body", f"it has more than {most:,} bytes", "Send less", 413)
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_BODY):
                async for chunk in request.stream():
                    data += chunk
                    if len(data) > most:
                        raise too_large
        except TimeoutError:
            raise RefusedError("body", f"it took more than {_SECONDS_FOR_A_BODY} s", "Send it again", 408) from None
        return bytes(data)

    async def _answer(self, data: bytes, places: ExitStack) -> None:
        service = self._service
        body, order = await service.scheduler.call(lambda _: self._order(data))
        if len(order.jobs) > service.queue:
            raise RefusedError("n", f"this server's queue holds {service.queue} choices", "Ask for fewer")
        places.enter_context(service.holding(len(order.jobs) - 1))
        is_chat, has_logprobs = isinstance(body, Chat), order.top_logprobs is not None
        reply = Reply(service.name, is_chat=is_chat, prompt_tokens=order.prompt_tokens, has_logprobs=has_logprobs)
        choices: list[list[Delta]] = [[] for _ in order.jobs]
        async with aclosing(self._pieces(order, body.stream)) as arriving:
            async for index, piece in arriving:
                if body.stream:
                    await self._event(json.dumps(reply.chunk(index, piece)))
                else:
                    choices[index].append(piece)
        if not body.stream:
            await self._whole(200, reply.whole(choices))
            return
        if body.stream_options and body.stream_options.include_usage:
            await self._event(json.dumps(reply.usage_chunk()))
        await self._event("[DONE]", is_last=True)

    def _order(self, data: bytes) -> tuple[Chat | CompletionBody, RequestPlan]:
        service, body = self._service, read_body(self._kind, data)
        if body.model not in (None, service.name):
            remedy = f"Name {service.name!r}, or leave the field out"
            raise RefusedError("model", f"{body.model!r:.100} is not served here", remedy, 404, "model_not_found")
        return body, order_of(body, service.model, service.limits, service.decoder)

    async def _pieces(self, order: RequestPlan, is_streamed: bool) -> AsyncGenerator[tuple[int, Delta], None]:
        """Those of all choices, as they come."""
        arrived: asyncio.Queue[tuple[int, Delta] | Exception] = asyncio.Queue()

        async def run(index: int) -> None:
            def work(seat: Seat) -> Iterator[Delta]:
                return deltas(order, seat.take(order.jobs[index]), seat, is_streamed=is_streamed)

            try:
                async with aclosing(self._service.scheduler.stream(work)) as own:
                    async for piece in own:
                        arrived.put_nowait((index, piece))
            except Exception as error:
                arrived.put_nowait(error)

        tasks = [asyncio.create_task(run(index)) for index in range(len(order.jobs))]
        try:
            left = len(tasks)
            while left:
                if isinstance(item := await arrived.get(), Exception):
                    raise item
                left -= item[1].finish is not None
                yield item
        finally:
            await _cancel(tasks)

    async def _refuse(self, refusal: RefusedError) -> None:
        await (
            self._event(json.dumps(refusal.body()), is_last=True)
            if self._has_begun
            else self._whole(refusal.status, refusal.body())
        )

    async def _whole(self, status: int, body: dict[str, Any]) -> None:
        data = json.dumps(body).encode()
        headers = [(b"content-length", b"%d" % len(data)), *[(b"retry-after", b"1")] * (status == 429)]
        await self._begin(status, b"application/json", headers)
        await self._send({"type": "http.response.body", "body": data})

    async def _event(self, text: str, *, is_last: bool = False) -> None:
        if not self._has_begun:
            await self._begin(200, b"text/event-stream", [(b"cache-control", b"no-cache")])
        await self._send({"type": "http.response.body", "body": f"data: {text}\n\n".encode(), "more_body": not is_last})

    async def _begin(self, status: int, kind: bytes, headers: list[tuple[bytes, bytes]]) -> None:
        self._has_begun = True
        await self._send(
            {"type": "http.response.start", "status": status, "headers": [(b"content-type", kind), *headers]}
        )


async def _cancel(tasks: Sequence[asyncio.Future[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
