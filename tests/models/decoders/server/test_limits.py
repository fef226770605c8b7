"""Who may ask the server, how much, and for how long."""

import copy
import json
import socket
from contextlib import ExitStack, suppress

import pytest

from tilewright.serve import limits

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of /v1/completions


def test_large_bodies(post, client, monkeypatch):
    assert post(client, "/v1/completions", None, {"Content-Length": str(2**30)})[0] == 413
    monkeypatch.setattr(limits, "BODY_BYTES", 10)
    assert post(client, "/v1/completions", iter([b" " * 11]))[0] == 413  # in chunks, with no length


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1", "Origin": "http://[::1]:3000"}, 200),
        *(({"Host": host}, 403) for host in ("example.test", "127.0.0.1.example.test", "[", "")),
        *(({"Origin": origin}, 403) for origin in ("https://example.test", "null", "http://localhost@example.test")),
    ],
    ids=str,
)
def test_on_loopback_only_local_names_pass(post, client, headers, status):
    assert post(client, "/v1/models", None, headers, "GET")[0] == status


def test_the_key(serving, post, decoder):
    with serving({"model": copy.copy(decoder)}, api_key="secret") as client:
        assert client.models.list().data
        for header in ("", "Bearer", "Bearer secre", "Basic secret", "Bearer é"):
            assert post(client, "/v1/models", None, {"Authorization": header}, "GET")[0] == 401
        assert post(client, "/health", None, method="GET")[0] == 200


def begin(port, body, length=None):
    connection = socket.create_connection(("127.0.0.1", port))
    data = json.dumps(body).encode()
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(data)}\r\n\r\n"
    connection.sendall(head.encode() + data)
    return connection


def test_a_full_queue_answers_at_once_and_a_client_that_leaves_frees_its_place(
    serving, post, until, reciting, monkeypatch
):
    monkeypatch.setattr(limits, "REQUESTS", 2)
    decoder = reciting("▁one", "▁two", max_position_embeddings=2**30).load()
    endless = {"model": "model", "prompt": "Go", "max_tokens": 2**29, "temperature": 0}

    def running():
        jobs = [job() for callers in decoder._scheduler._callers.values() for job in list(callers.jobs)]
        return sum(not job.is_over for job in jobs if job)

    with serving({"model": decoder}) as client:
        with ExitStack() as connections:
            for is_streamed in (False, True):
                connections.enter_context(begin(client.base_url.port, endless | {"stream": is_streamed}))
            until(lambda: running() == 2)
            assert post(client, "/v1/completions", endless)[0] == 429
            assert post(client, "/health", None, method="GET")[0] == 200
            with socket.create_connection(("127.0.0.1", client.base_url.port)) as probe:
                probe.sendall(b"HEAD /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
                assert probe.recv(12) == b"HTTP/1.1 200"
        until(lambda: running() == 0)
        until(lambda: post(client, "/v1/completions", endless | {"max_tokens": 1})[0] == 200)
        monkeypatch.setattr(limits, "CLIENT_SECONDS", 0.05)
        with begin(client.base_url.port, endless, length=999) as slow:
            reply = slow.recv(999).lower()
            assert reply.startswith(b"http/1.1 408")
            assert b"connection: close" in reply


def test_a_request_for_many_answers_leaves_room_for_others(serving, until, reciting, runs):
    decoder = reciting("▁one", "▁two", max_position_embeddings=2**30).load()
    decoder._scheduler.guesses = False
    endless = {"model": "model", "prompt": "Go", "max_tokens": 2**29, "temperature": 0}
    with serving({"model": decoder}) as client, begin(client.base_url.port, endless | {"n": limits.ANSWERS}):
        until(lambda: len(runs) > 50)
        assert client.completions.create(**endless | {"max_tokens": 2}, timeout=30).choices[0].text == " one two"


def is_dropped(connection):
    connection.settimeout(30)
    with suppress(ConnectionError):
        assert not connection.recv(1)
    return True


def test_idle_connections_lock_nobody_out_and_are_dropped(serving, decoder, monkeypatch):
    monkeypatch.setattr(limits, "CONNECTIONS", 3)
    with serving({"model": copy.copy(decoder)}) as client, ExitStack() as stack:
        address = ("127.0.0.1", client.base_url.port)
        idle = [stack.enter_context(socket.create_connection(address)) for _ in range(4)]
        assert client.models.list().data
        assert is_dropped(idle[0])
        assert is_dropped(idle[1])
        monkeypatch.setattr(limits, "CLIENT_SECONDS", 0.1)
        for start in (b"", b"POST /v1/comp"):
            with socket.create_connection(address) as slow:
                slow.sendall(start)
                assert is_dropped(slow)


def test_a_reply_that_is_never_read_is_dropped(until, monkeypatch):
    from starlette.responses import Response

    from tilewright.serve import app
    from tilewright.serve.connections import Connection

    lost = []
    monkeypatch.setattr(limits, "CLIENT_SECONDS", 0.1)
    forget = Connection.connection_lost
    monkeypatch.setattr(Connection, "connection_lost", lambda self, error: lost.append(forget(self, error)))
    with socket.create_server(("127.0.0.1", 0)) as listener, app.running(Response(bytes(2**25)), listener):
        with begin(listener.getsockname()[1], {}):
            until(lambda: lost)
