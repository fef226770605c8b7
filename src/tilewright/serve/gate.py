"""`Gate`: who may ask, how much, and for how long. Behind it, a request has its whole body and a live client."""

import asyncio
import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tilewright.serve import limits
from tilewright.serve.errors import Refusal


class Gate:
    """A server on loopback is in reach of every web page that its user opens, so there it takes only local names."""

    def __init__(self, app: ASGIApp, api_key: str | None, *, is_local: bool) -> None:
        self._app = app
        self._api_key = api_key
        self._is_local = is_local
        self._requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check(scope["path"], Headers(scope=scope))
            if scope["method"] in ("GET", "HEAD"):  # it does no work, so it is answered under any load
                return await self._app(scope, receive, send)
            if self._requests >= limits.REQUESTS:
                raise Refusal(429, f"the server has {limits.REQUESTS} requests already; try again shortly")
            self._requests += 1
            try:
                await self._serve(scope, receive, send)
            finally:
                self._requests -= 1
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)

    def _check(self, path: str, headers: Headers) -> None:
        if self._is_local:
            for name, prefix in (("host", "//"), ("origin", "")):
                if not all(_is_loopback(prefix + value) for value in headers.getlist(name)):
                    raise Refusal(403, f"the {name.title()} header names another machine than this one")
        if self._api_key is not None and path != "/health":
            scheme, _, key = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(key.strip().encode("latin-1"), self._api_key.encode())
            if not (is_right and scheme.lower() == "bearer"):
                raise Refusal(401, "the API key is missing or wrong", "invalid_api_key")
        if int(headers.get("content-length", 0)) > limits.BODY_BYTES:
            raise _too_large()

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Cancels the work if the client leaves, or stops reading."""
        body = await _whole_body(receive)
        if body is None:
            return
        messages: asyncio.Queue[Message] = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body})

        async def send_in_time(message: Message) -> None:
            try:
                async with asyncio.timeout(limits.CLIENT_SECONDS):
                    await send(message)
            except TimeoutError:
                work.cancel()

        work = asyncio.ensure_future(self._app(scope, messages.get, send_in_time))
        leaving = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            work.cancel()
            with suppress(asyncio.CancelledError):
                await work


async def _whole_body(receive: Receive) -> bytes | None:
    """None if the client has left."""
    body = bytearray()
    try:
        async with asyncio.timeout(limits.CLIENT_SECONDS):
            while (message := await receive())["type"] == "http.request":
                body += message.get("body", b"")
                if len(body) > limits.BODY_BYTES:
                    raise _too_large()
                if not message.get("more_body"):
                    return bytes(body)
    except TimeoutError:
        raise Refusal(408, f"the body did not arrive within {limits.CLIENT_SECONDS} s") from None
    return None


def _too_large() -> Refusal:
    return Refusal(413, f"a request's body may have {limits.BODY_BYTES >> 20} MiB at most")


def _is_loopback(url: str) -> bool:
    try:
        name = urlsplit(url).hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
