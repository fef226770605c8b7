"""`tilewright serve` on loopback, under mixed, abandoned and malformed requests. For Linux.

    python tools/soak_server.py --seconds 600

It starts a server of its own, with tiny models. It fails on a reply that differs from the first to the same request,
on a status that is not the expected one, on a hang, on anything that the server logs, and on memory, threads or
descriptors that keep growing. At the end SIGTERM must stop the server cleanly.
"""

import argparse
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from random import Random
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import tiny_models

CLIENTS = 12
HANG_SECONDS = 120
GROWTH_MIB = 64  # after the first third, in which kernels compile and caches fill
TEMPLATE = "{% for message in messages %}{{ message.role }} {{ message.content }} {% endfor %}"
ODD = [None, True, -1, 0, 2**70, 1e308, "", "\ud800", "w1 " * 999, [], [[]], [None], [-1], {}, {"type": 1}, {"1": "a"}]


def write_models(folder: Path) -> None:
    rng = np.random.default_rng(0)
    tiny_models.write_encoder(folder / "encoder", rng)
    (tiny_models.write_decoder(folder / "decoder", rng) / "chat_template.jinja").write_text(TEMPLATE)


def sound_request(number: int) -> tuple[str, dict[str, Any]]:
    """The same for the same number. Prompts often begin alike."""
    dice = Random(number)

    def text(most: int) -> str:
        return " ".join([*tiny_models.WORDS[: dice.choice([0, most])], *dice.choices(tiny_models.WORDS, k=most // 4)])

    if dice.random() < 0.4:
        return "/v1/embeddings", {"model": "encoder", "input": [text(20) for _ in range(dice.choice([1, 1, 1, 70]))]}
    body = {"model": "decoder", "max_tokens": dice.choice([1, 8, 40]), "seed": number, "stream": dice.random() < 0.5}
    body |= dice.choice([{"temperature": 0}, {"top_p": 0.9, "frequency_penalty": 1}, {"n": 3}, {"stop": ["w1"]}])
    if dice.random() < 0.5:
        return "/v1/completions", body | {"prompt": text(dice.choice([4, 40, 300]))}
    return "/v1/chat/completions", body | {"messages": [{"role": "user", "content": text(40)}], "logprobs": True}


def content(reply: bytes) -> Any:
    """What must be the same each time."""
    events = [json.loads(line.removeprefix(b"data: ")) for line in reply.splitlines() if line.endswith(b"}")]
    return hash(json.dumps([event.get("choices") or event["data"] for event in events]))


class Load:
    def __init__(self, port: int) -> None:
        self.port = port
        self.counts: Counter[str] = Counter()
        self.is_over = False
        self._first_replies: dict[int, Any] = {}

    def client(self, seed: int) -> None:
        dice = Random(seed)
        while not self.is_over:
            act = dice.choice([self.sound, self.sound, self.abandoned, self.odd, self.garbled])
            act(dice, dice.randrange(200))
            self.counts[act.__name__] += 1

    def sound(self, dice: Random, number: int) -> None:
        path, body = sound_request(number)
        status, reply = self.post(path, json.dumps(body).encode())
        assert status == 200, (number, status, reply)
        assert self._first_replies.setdefault(number, content(reply)) == content(reply), f"request {number} differs"

    def abandoned(self, dice: Random, number: int) -> None:
        """It leaves while it sends, while it waits or while it reads, with a goodbye or a reset."""
        path, body = sound_request(number)
        data = json.dumps(body | ({"max_tokens": 500} if "seed" in body else {})).encode()
        data = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data
        with socket.create_connection(("127.0.0.1", self.port), HANG_SECONDS) as connection:
            connection.sendall(data[: dice.choice([len(data), len(data), dice.randrange(len(data))])])
            time.sleep(dice.choice([0, 0.01, 0.2]))
            if dice.random() < 0.5:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def odd(self, dice: Random, number: int) -> None:
        path, body = sound_request(number)
        body[dice.choice([*body, "logit_bias", "tools", "response_format", "dimensions", "unknown"])] = dice.choice(ODD)
        status, reply = self.post(path, json.dumps(body).encode())
        assert status in (200, 400, 404, 413), (body, status, reply)

    def garbled(self, dice: Random, number: int) -> None:
        path, body = sound_request(number)
        data = json.dumps(body).encode()
        status, reply = self.post(path, data[: dice.randrange(len(data))] + dice.choice([b"", b"\xff", b"[" * 9999]))
        assert status == 400, (status, reply)
        with socket.create_connection(("127.0.0.1", self.port), HANG_SECONDS) as connection, suppress(ConnectionError):
            connection.sendall(dice.randbytes(99) + b"\r\n\r\n")
            assert connection.recv(12) in (b"HTTP/1.1 400", b"")

    def post(self, path: str, data: bytes) -> tuple[int, bytes]:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=HANG_SECONDS)) as connection:
            connection.request("POST", path, data)
            reply = connection.getresponse()
            return reply.status, reply.read()


def usage(pid: int) -> dict[str, int]:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    counts = {name: len(os.listdir(f"/proc/{pid}/{name}")) for name in ("task", "fd")}
    return {"MiB": pages * os.sysconf("SC_PAGE_SIZE") >> 20, "threads": counts["task"], "descriptors": counts["fd"]}


def soak(server: "subprocess.Popen[str]", seconds: float) -> None:
    assert server.stdout
    load = Load(urlsplit(json.loads(server.stdout.readline())["url"]).port or 0)
    usages = []
    with ThreadPoolExecutor(CLIENTS) as threads:
        clients = [threads.submit(load.client, seed) for seed in range(CLIENTS)]
        try:
            while len(usages) < 6 and not wait(clients, seconds / 6, FIRST_EXCEPTION).done:
                usages.append(usage(server.pid))
                print(usages[-1], dict(load.counts), flush=True)
        finally:
            load.is_over = True
    for client in clients:
        client.result()
    time.sleep(1)  # for the last connections to close
    idle = usage(server.pid)
    assert usages[-1]["MiB"] - usages[1]["MiB"] < GROWTH_MIB, "its memory grows"
    assert idle["descriptors"] < 16, f"it has {idle['descriptors']} descriptors, and no client"
    assert idle["threads"] < 4 * CLIENTS + os.cpu_count(), f"it has {idle['threads']} threads"
    server.send_signal(signal.SIGTERM)
    assert server.wait(10) == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60)
    seconds = parser.parse_args().seconds
    command = [
        sys.executable,
        "-m",
        "tilewright",
        "serve",
        "decoder",
        "encoder",
        "--port=0",
        "--cache-mib=16",
        "--json",
    ]
    environment = {name: value for name, value in os.environ.items() if name != "TILEWRIGHT_API_KEY"}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        write_models(Path(folder))
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=log, text=True
        ) as server:
            try:
                soak(server, seconds)
            finally:
                server.kill()
                log.seek(0)
                print(logged := log.read(), end="", file=sys.stderr)
    assert not logged, "the server logged an error"
    print("passed")


if __name__ == "__main__":
    main()
