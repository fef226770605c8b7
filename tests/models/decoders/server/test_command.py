"""`tilewright serve`: what it refuses, and how it ends."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from tilewright.cli import main

openai = pytest.importorskip("openai")
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of /v1/completions


@pytest.mark.parametrize(
    ("arguments", "variable", "message"),
    [
        (["--host", "0.0.0.0"], None, "needs --api-key"),
        (["--api-key", ""], None, "must not be empty"),
        ([], "", "must not be empty"),
        (["--port", "70000"], None, "from 0 to 65535"),
    ],
)
def test_the_command_refuses_before_it_listens(monkeypatch, capsys, tmp_path, arguments, variable, message):
    monkeypatch.setattr(socket, "create_server", None)
    monkeypatch.delenv("TILEWRIGHT_API_KEY", raising=False)
    if variable is not None:
        monkeypatch.setenv("TILEWRIGHT_API_KEY", variable)
    assert main(["serve", str(tmp_path), *arguments]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.skipif(os.name != "posix", reason="there is no SIGTERM")
def test_sigterm_finishes_what_is_running(reciting):
    folder = str(reciting("▁one", "▁two", max_position_embeddings=9999).path)
    command = [sys.executable, "-m", "tilewright", "serve", folder, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            client = openai.OpenAI(base_url=json.loads(server.stdout.readline())["url"], api_key="none")
            stream = client.completions.create(model=folder, prompt="Go", max_tokens=3000, temperature=0, stream=True)
            server.send_signal(signal.SIGTERM)
            assert "".join(chunk.choices[0].text for chunk in stream) == " one two" * 1500
            assert (server.wait(60), server.stderr.read()) == (0, "")
        finally:
            server.kill()
