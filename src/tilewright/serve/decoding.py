"""`/v1/chat/completions` and `/v1/completions`. Each request is a thread that reads the decoder's streams."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from tilewright.models import Decoder
from tilewright.models.config import Config
from tilewright.models.scheduler import MAX_BATCH
from tilewright.serve.choices import Choice, Part, as_chat, as_completion
from tilewright.serve.errors import Refusal, json_response
from tilewright.serve.orders import Order, chat_order, completion_order


@dataclass(frozen=True)
class _Kind:
    """How the replies of a path look."""

    prefix: str  # of an id
    whole: str  # the `object` of a reply
    streamed: str
    choice: Callable[..., dict[str, Any]]


_CHAT = _Kind("chatcmpl", "chat.completion", "chat.completion.chunk", as_chat)
_COMPLETION = _Kind("cmpl", "text_completion", "text_completion", as_completion)


class ServedDecoder:
    def __init__(self, name: str, decoder: Decoder, threads: Executor) -> None:
        self.name = name
        self.decoder = decoder
        self._threads = threads
        decoder._scheduler.keeps_caches = True  # clients send a whole conversation with each turn

    async def chat(self, parameters: Config) -> Response:
        template = self.decoder._template.source_for_tools or ""
        return await self._reply(_CHAT, chat_order(parameters, self.decoder.max_length, template))

    async def complete(self, parameters: Config) -> Response:
        return await self._reply(_COMPLETION, completion_order(parameters))

    async def _reply(self, kind: _Kind, order: Order) -> Response:
        """A stream begins only once its prompts are known to be good, so that a bad one gets its status."""
        reply = _Reply(self, kind, order)
        run = asyncio.get_running_loop().run_in_executor
        try:
            await run(self._threads, reply.prepare)
            return _Events(reply, self._threads) if order.is_streamed else await run(self._threads, reply.whole)
        except BaseException:
            reply.close()
            raise


class _Reply:
    """`close` is for the event loop. All else blocks, and runs in the request's thread."""

    def __init__(self, served: ServedDecoder, kind: _Kind, order: Order) -> None:
        self._decoder = served.decoder
        self._kind = kind
        self._order = order
        self._head = {"id": f"{kind.prefix}-{secrets.token_hex(12)}", "created": int(time.time()), "model": served.name}
        self._choices: list[Choice] = []
        self._is_closed = False

    def prepare(self) -> None:
        for index, (prompt, options) in enumerate(self._order.arguments()):
            if not self._is_closed:
                stream = self._decoder.stream(prompt, **options)
                self._choices.append(Choice(index, stream, self._order.new_reader(), self._decoder._tokenizer.bytes_of))

    def close(self) -> None:
        self._is_closed = True
        for choice in self._choices.copy():
            choice.stream.close()

    def whole(self) -> Response:
        wholes = [Part(index) for index in range(len(self._choices))]
        for part in self._parts():
            wholes[part.index].extend(part)
        choices = [self._written(part, is_whole=True) for part in wholes]
        return json_response(self._head | {"object": self._kind.whole, "choices": choices, "usage": self._usage()})

    def events(self) -> Iterator[dict[str, Any]]:
        head = self._head | {"object": self._kind.streamed} | ({"usage": None} if self._order.streams_usage else {})
        if self._kind is _CHAT:
            for index in range(len(self._choices)):
                opening = self._written(Part(index), is_whole=False) | {"delta": {"role": "assistant", "content": ""}}
                yield head | {"choices": [opening]}
        for part in self._parts():
            if part.text or part.calls or part.logprobs or part.finish_reason:
                yield head | {"choices": [self._written(part, is_whole=False)]}
        if self._order.streams_usage:
            yield head | {"choices": [], "usage": self._usage()}

    def _parts(self) -> Iterator[Part]:
        """The streams are read by turns, so they share the scheduler's steps, but leave half to other requests."""
        while unfinished := [choice for choice in self._choices if not choice.is_over]:
            yield from (choice.next_part() for choice in unfinished[: MAX_BATCH // 2])

    def _written(self, part: Part, *, is_whole: bool) -> dict[str, Any]:
        return self._kind.choice(part, self._decoder._tokenizer.bytes_of, is_whole=is_whole)

    def _usage(self) -> dict[str, int]:
        read = sum(choice.stream.prompt_tokens for choice in self._choices[:: self._order.copies])
        written = sum(len(choice.stream.ids) for choice in self._choices)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


class _Events(StreamingResponse):
    """Server-sent events. Those that pile up while the client reads go out together."""

    def __init__(self, reply: _Reply, threads: Executor) -> None:
        super().__init__(self._written(threads), headers={"Cache-Control": "no-cache"}, media_type="text/event-stream")
        self._reply = reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self.stream_response(send)
        finally:
            self._reply.close()

    async def _written(self, threads: Executor) -> AsyncIterator[str]:
        loop = asyncio.get_running_loop()
        lines: asyncio.Queue[str] = asyncio.Queue()

        def put(data: str) -> None:
            with suppress(RuntimeError):  # the server has shut down
                loop.call_soon_threadsafe(lines.put_nowait, f"data: {data}\n\n")

        def write() -> None:
            try:
                for event in self._reply.events():
                    put(json.dumps(event))
            except Exception as error:
                put(json.dumps(Refusal.of(error).body()))
            put("[DONE]")

        threads.submit(write)
        text = ""
        while not text.endswith("data: [DONE]\n\n"):
            text = await lines.get()
            yield (text := text + "".join(lines.get_nowait() for _ in range(lines.qsize())))
