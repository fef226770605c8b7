"""Models by name, from a stand-in for Hugging Face on this machine."""

import hashlib
import json
import shutil
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

pytest.importorskip("tokenizers")
pytest.importorskip("huggingface_hub")

COMMIT = "1" * 40


class Hub(BaseHTTPRequestHandler):
    """It has one model, us/tiny, with one branch. Once us/unplug is asked for, it drops every connection."""

    def do_GET(self):
        server = self.server
        server.is_unplugged |= "us/unplug" in self.path
        if server.is_unplugged:
            return
        path = self.path.partition("?")[0]
        if "us/tiny" not in path:
            self.answer(b"", 404, {"X-Error-Code": "RepoNotFound"})
        elif "/resolve/" in path:
            server.fetched.add(name := path.partition(f"{COMMIT}/")[2])
            self.answer(data := server.files[name], 200, {"ETag": hashlib.sha1(data).hexdigest()})
        elif "/tree/" in path:
            entries = [{"type": "file", "path": k, "size": len(v), "oid": COMMIT} for k, v in server.files.items()]
            self.answer(json.dumps(entries).encode())
        elif path.endswith(("/tiny", "/main")):
            siblings = [{"rfilename": name} for name in server.files]
            self.answer(json.dumps({"id": "us/tiny", "sha": COMMIT, "siblings": siblings}).encode())
        else:
            self.answer(b"", 404, {"X-Error-Code": "RevisionNotFound"})

    do_HEAD = do_GET

    def answer(self, body, status=200, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tiny_bert):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {file.name: file.read_bytes() for file in tiny_bert.iterdir()}
        server.files |= {"pytorch_model.bin": b"large", "onnx/config.json": b"{}"}
        server.fetched = set()
        server.is_unplugged = False
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_names_downloads_and_loading_with_no_network(python, hub, tmp_path):
    script = f"""
        from tilewright.cli import main
        def attempt(name, **options):
            try:
                print(tw.models.load(name, **options).encode("moon").tobytes().hex())
            except OSError as error:
                print(type(error).__name__, error)
        attempt("us/tiny")
        attempt("us/tunny")
        attempt("us/tiny", revision="v2")
        attempt("us/unplug")
        attempt("us/tiny")
        main(["quantize", "us/tiny", {str(tmp_path / "saved")!r}])
        attempt({str(tmp_path / "saved")!r})
    """
    run = partial(
        python,
        HF_ENDPOINT=f"http://127.0.0.1:{hub.server_port}",
        HF_HOME=tmp_path / "home",
        HF_HUB_DISABLE_TELEMETRY=1,
        NO_PROXY="127.0.0.1",
        no_proxy="127.0.0.1",
        **dict.fromkeys(["HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"]),
    )
    done = run(script)
    online, wrong_name, wrong_revision, no_network, offline, _, _, saved = done.stdout.splitlines()
    assert len(online) == 80 * 8 and online == offline == saved
    assert wrong_name == "FileNotFoundError us/tunny is neither a folder nor a model that you can see on Hugging Face"
    assert wrong_revision == "FileNotFoundError us/tiny has no revision 'v2' on Hugging Face"
    assert no_network.startswith("OSError us/unplug is not a folder or in the cache, and Hugging Face did not give it")
    assert hub.fetched == {"config.json", "model.safetensors", "vocab.txt"}
    assert done.stderr == ""

    shutil.rmtree(tmp_path / "home/hub/models--us--tiny/trees")  # as transformers leaves the cache
    assert run(script).stdout.startswith("OSError us/tiny may be only partly in the cache")
