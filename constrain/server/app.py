"""The routes, the API key, and the server's life."""

import asyncio
import ctypes
import secrets
import signal
import socket
import sys
import threading
import time
from typing import Any

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from constrain.server.bodies import Chat, CompletionBody
from constrain.server.errors import RefusedError
from constrain.server.exchange import Exchange, Service

_SECONDS_TO_FINISH, _SECONDS_BETWEEN_RELEASES = 10, 5
_ROUTES = "POST /v1/chat/completions, POST /v1/completions, GET /v1/models or GET /health"


def make_app(service: Service, api_key: str | None) -> FastAPI:
    async def check_key(request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(given.strip().encode("latin-1"), (api_key or "").encode())
        if api_key is not None and not (is_right and scheme.lower() == "bearer"):
            remedy = "Send the server's key, as 'Bearer KEY'"
            raise RefusedError("Authorization", "the API key is missing or wrong", remedy, 401, "invalid_api_key")

    app, routes = FastAPI(openapi_url=None), APIRouter(prefix="/v1", dependencies=[Depends(check_key)])
    card = {"id": service.name, "object": "model", "created": int(time.time()), "owned_by": "constrain"}

    @routes.post("/chat/completions")
    async def chat() -> Response:
        return Exchange(service, Chat)

    @routes.post("/completions")
    async def complete() -> Response:
        return Exchange(service, CompletionBody)

    @routes.get("/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @routes.get("/models/{name:path}")
    async def model(name: str) -> dict[str, Any]:
        if name != service.name:
            raise RefusedError("model", "it is not served here", f"Name {service.name!r}", 404, "model_not_found")
        return card

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "queued": service.held}

    @app.exception_handler(RefusedError)
    async def refused(request: Request, error: RefusedError) -> Response:
        return JSONResponse(error.body(), error.status)

    @app.exception_handler(HTTPException)
    async def astray(request: Request, error: HTTPException) -> Response:
        where = f"{request.method} {request.url.path:.100}"
        return await refused(
            request, RefusedError(where, "there is no such route", f"Use {_ROUTES}", error.status_code)
        )

    app.include_router(routes)
    return app


def make_server(service: Service, api_key: str | None) -> uvicorn.Server:
    app = make_app(service, api_key)
    options: dict[str, Any] = {"callback_notify": _release_memory, "timeout_notify": _SECONDS_BETWEEN_RELEASES}
    return uvicorn.Server(
        uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_FINISH, **options)
    )


async def _release_memory() -> None:
    """glibc keeps what each thread has freed for that thread, so a server would grow by gigabytes."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        await asyncio.to_thread(trim, 0)


def run(server: uvicorn.Server, listener: socket.socket) -> None:
    """Until Ctrl-C or SIGTERM. Requests that are under way get some seconds to finish."""
    if threading.current_thread() is threading.main_thread():
        for number in signal.SIGINT, signal.SIGTERM:  # uvicorn raises the signal again once it has stopped.
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    server.run([listener])
