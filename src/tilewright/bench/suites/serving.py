"""`tilewright serve` on loopback: eight clients at once against one. It downloads the models."""

import json
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from typing import Any

import tilewright as tw
from tilewright.bench import Contender, Pace, Row, Settings, Table, Unit, contest
from tilewright.bench.prose import paragraphs, sentences
from tilewright.bench.suites.decoders import SMALL_MODEL
from tilewright.models.extra import needed

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

_CLIENTS = 8
_NOTES = [
    "Both sides make the same requests, and must get the same replies. The clients are threads of the server's "
    "process, and share its cores. Answers are streamed, with no guessing."
]


def run(settings: Settings) -> Iterator[Table]:
    settings.announce("loading")
    yield from tables(tw.models.load(SMALL_MODEL), tw.models.load(ENCODER), settings, 16 if settings.quick else 64)


def tables(decoder: Any, encoder: Any, settings: Settings, length: int) -> Iterator[Table]:
    """`length` is the most tokens in an answer, and the number of texts for each client to embed."""
    decoder._scheduler.guesses = False
    prompts = [" ".join(paragraph.split()[:2]) for paragraph in paragraphs()[:_CLIENTS]]
    tokens = sum(len(answer.ids) for answer in decoder.generate(prompts, max_tokens=length))
    texts = sentences(_CLIENTS * length)
    with _served({"decoder": decoder, "encoder": encoder}) as port:
        for threads in settings.thread_counts:
            race = partial(_race, port, settings, threads)
            row = race("completions", tokens, partial(_complete, length=length), prompts)
            yield Table("Writing for several clients", Unit("tokens/s"), threads, [row], _NOTES, scored=False)
            row = race("one sentence a request", len(texts), _embed, texts)
            yield Table("Embedding for several clients", Unit("texts/s"), threads, [row], scored=False)


def _race(
    port: int, settings: Settings, threads: int, label: str, work: int, ask: Callable[..., Any], texts: Sequence[str]
) -> Row:
    def client(share: Sequence[str]) -> dict[str, Any]:
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            return {text: ask(connection, text) for text in share}

    def clients(count: int) -> dict[str, Any]:
        with ThreadPoolExecutor(count) as pool:
            shares = pool.map(client, (texts[first::count] for first in range(count)))
            return {text: reply for share in shares for text, reply in share.items()}

    if clients(_CLIENTS) != clients(1):
        raise RuntimeError(f"{label}: {_CLIENTS} clients got other replies than one")
    contenders = [
        Contender(f"{_CLIENTS} clients", lambda: partial(clients, _CLIENTS)),
        Contender("one client", lambda: partial(clients, 1)),
    ]
    return contest(label, work, contenders, settings, threads=threads, pace=Pace(settings.pace.rounds, 0))


def _complete(connection: HTTPConnection, prompt: str, length: int) -> str:
    body = {"model": "decoder", "prompt": prompt, "max_tokens": length, "temperature": 0, "stream": True}
    *events, _ = _post(connection, "/v1/completions", body).strip().split(b"\n\n")
    return "".join(json.loads(event.removeprefix(b"data: "))["choices"][0]["text"] for event in events)


def _embed(connection: HTTPConnection, text: str) -> bytes:
    return _post(connection, "/v1/embeddings", {"model": "encoder", "input": text, "encoding_format": "base64"})


def _post(connection: HTTPConnection, path: str, body: dict[str, Any]) -> bytes:
    connection.request("POST", path, json.dumps(body).encode())
    reply = connection.getresponse()
    if reply.status != 200:
        raise RuntimeError(f"the server answered {reply.status}: {reply.read().decode()}")
    return reply.read()


@contextmanager
def _served(models: Mapping[str, Any]) -> Iterator[int]:
    app = needed("tilewright.serve.app", extra="serve")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with app.running(app.application(models, None, is_local=True), listener):
            yield listener.getsockname()[1]
