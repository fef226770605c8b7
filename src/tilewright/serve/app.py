"""The routes, and the running of a server."""

import json
import signal
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from tilewright.models import Decoder, Encoder
from tilewright.models.config import Config
from tilewright.serve import limits
from tilewright.serve.connections import Connection
from tilewright.serve.decoding import ServedDecoder
from tilewright.serve.encoding import ServedEncoder
from tilewright.serve.errors import Refusal, json_response
from tilewright.serve.gate import Gate

# The kind of model that each path needs, and its method.
_WORK: dict[str, tuple[type, Callable[[Any, Config], Awaitable[Response]]]] = {
    "/v1/chat/completions": (ServedDecoder, ServedDecoder.chat),
    "/v1/completions": (ServedDecoder, ServedDecoder.complete),
    "/v1/embeddings": (ServedEncoder, ServedEncoder.embed),
    "/v1/rerank": (ServedEncoder, ServedEncoder.rank),
}


def application(models: Mapping[str, Decoder | Encoder], api_key: str | None, *, is_local: bool) -> ASGIApp:
    threads = ThreadPoolExecutor(limits.REQUESTS)  # one for each request, since each waits in the scheduler
    served = {
        name: ServedDecoder(name, model, threads) if isinstance(model, Decoder) else ServedEncoder(name, model, threads)
        for name, model in models.items()
    }
    started = int(time.time())

    def find(name: str) -> Any:
        if name not in served:
            raise Refusal(404, f"there is no model {name[:200]!r}; this server has {list(served)}", "model_not_found")
        return served[name]

    def card(name: str) -> dict[str, Any]:
        return {"id": find(name).name, "object": "model", "created": started, "owned_by": "tilewright"}

    async def describe(request: Request) -> Response:
        if "name" in request.path_params:
            return json_response(card(request.path_params["name"]))
        return json_response({"object": "list", "data": [card(name) for name in served]})

    async def health(request: Request) -> Response:
        return json_response({"status": "ok"})

    async def work(request: Request) -> Response:
        kind, method = _WORK[request.scope["path"]]
        try:
            parameters = _parameters(await request.body())
            model = find(parameters.get("model", str))
            if not isinstance(model, kind):
                paths = [path for path, (needed, _) in _WORK.items() if isinstance(model, needed)]
                raise ValueError(f"{model.name} is for {' and '.join(paths)}")
            return await method(model, parameters)
        except Exception as error:
            return Refusal.of(error).response()

    routes = [
        Route("/health", health),
        Route("/v1/models", describe),
        Route("/v1/models/{name:path}", describe),
        *(Route(path, work, methods=["POST"]) for path in _WORK),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _refused, Refusal: _refused})
    return Gate(app, api_key, is_local=is_local)


def run(app: ASGIApp, listener: socket.socket, announce: Callable[[], None]) -> None:
    """Until SIGTERM or Ctrl-C. uvicorn lets running requests finish, and then raises the signal again."""
    server = _server(app, listener)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, server.handle_exit)
    announce()
    server.run([listener])


@contextmanager
def running(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    """In a thread, for as long as the block lasts."""
    server = _server(app, listener)
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def _server(app: ASGIApp, listener: socket.socket) -> uvicorn.Server:
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a reply's body waits 40 ms behind its head
    options: dict[str, Any] = {"lifespan": "off", "ws": "none", "proxy_headers": False, "access_log": False}
    # By default it closes an idle connection after 5 s, which is just when OpenAI's client may still use it.
    options |= {"timeout_keep_alive": limits.CLIENT_SECONDS, "timeout_graceful_shutdown": limits.SHUTDOWN_SECONDS}
    config = uvicorn.Config(app, http=Connection, log_level="error", **options)
    return uvicorn.Server(config)


def _parameters(body: bytes) -> Config:
    try:
        found = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the body is not JSON: {error}") from None
    if not isinstance(found, dict):
        raise ValueError("the body must be a JSON object")
    return Config("the request", found)


async def _refused(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        return Refusal.of(error).response()
    response = Refusal(error.status_code, f"{error.detail}: {request.method} {request.scope['path'][:200]}").response()
    response.headers.update(error.headers or {})  # a 405 says what is allowed
    return response
