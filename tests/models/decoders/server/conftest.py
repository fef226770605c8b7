"""Servers on loopback, and their clients."""

import copy
import http.client
import json
import socket
import time
from contextlib import contextmanager

import pytest

openai = pytest.importorskip("openai")
pytest.importorskip("uvicorn")


@contextmanager
def _serving(models, api_key=None):
    from tilewright.serve import app

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        with app.running(app.application(models, api_key, is_local=True), listener):
            with openai.OpenAI(base_url=url, api_key=api_key or "none", max_retries=0) as client:
                yield client


def _post(client, path, body, headers=(), method="POST"):
    """The status and the JSON of the reply."""
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=60)
    connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, dict(headers))
    with connection.getresponse() as reply:
        found = reply.status, json.load(reply)
    connection.close()
    return found


def _until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="session")
def serving():
    return _serving


@pytest.fixture(scope="session")
def post():
    return _post


@pytest.fixture(scope="session")
def until():
    return _until


@pytest.fixture(scope="module")
def client(decoder):
    with _serving({"our/model": copy.copy(decoder)}) as client:
        yield client
