"""Models by name, from a stand-in for Hugging Face on this machine."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

import tilewright as tw
from tilewright.cli import main

pytest.importorskip("tokenizers")
client = pytest.importorskip("huggingface_hub")
pytest.importorskip("huggingface_hub.hf_api")  # and so its constants


class Hub(BaseHTTPRequestHandler):
    """It has one model, us/tiny, with one branch. A mirror lists nothing, and gives no reason for a 404."""

    def do_GET(self):
        server = self.server
        if server.state == "stalled":
            server.stopped.wait(60)
            server.outwaited = True
        if server.state != "up":
            return
        path = self.path.partition("?")[0]
        revision, _, file = path.partition("/resolve/")[2].partition("/")
        if "us/tiny" not in path:
            self.refuse("RepoNotFound")
        elif "/api/" in path and server.is_mirror:
            self.refuse("")
        elif "/tree/" in path:
            entries = [{"type": "file", "path": k, "size": len(v), "oid": "0" * 40} for k, v in server.files.items()]
            self.answer(json.dumps(entries).encode())
        elif "/api/" in path:
            siblings = [{"rfilename": name} for name in server.files]
            self.answer(json.dumps({"id": "us/tiny", "sha": server.commit, "siblings": siblings}).encode())
        elif revision not in ("main", server.commit):
            self.refuse("RevisionNotFound")
        elif file not in server.files:
            self.refuse("EntryNotFound")
        else:
            server.fetched.add(file)
            self.answer(data := server.files[file], {"ETag": hashlib.sha1(data).hexdigest()})

    do_HEAD = do_GET

    def refuse(self, code):
        self.answer(b"", {} if self.server.is_mirror else {"X-Error-Code": code}, 404)

    def answer(self, body, headers=(), status=200):
        self.send_response(status)
        commit = {} if status == 404 and self.server.is_mirror else {"X-Repo-Commit": self.server.commit}
        for name, value in {"Content-Length": len(body), **commit, **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tiny_bert, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        files = {file.name: file.read_bytes() for file in tiny_bert.iterdir()}
        files |= {"pytorch_model.bin": b"large", "onnx/config.json": b"{}"}
        vars(server).update(files=files, fetched=set(), commit="1" * 40, state="up", is_mirror=False, outwaited=False)
        server.stopped = threading.Event()
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_ETAG_TIMEOUT": 10**6,
        }.items():
            monkeypatch.setattr(client.constants, name, value)
        monkeypatch.setattr(client.hf_api.api, "endpoint", address)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, "127.0.0.1")
        client.close_session()  # which read the proxies
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.stopped.set()
        server.shutdown()
        client.close_session()


def moon(source="us/tiny", **options):
    return tw.models.load(source, **options).encode("moon")


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_name_loads_and_then_needs_no_network(hub, tiny_bert, tmp_path, is_mirror):
    hub.is_mirror = is_mirror
    assert_array_equal(moon(), expected := moon(tiny_bert))
    assert hub.fetched == {"config.json", "model.safetensors", "vocab.txt"}
    with pytest.raises(FileNotFoundError, match="us/tunny is neither a folder nor a model that you can see"):
        moon("us/tunny")
    hub.state = "down"
    assert_array_equal(moon(), expected)
    main(["quantize", "us/tiny", str(tmp_path / "saved")])
    assert_array_equal(moon(tmp_path / "saved"), expected)


def test_a_wrong_revision_and_no_network(hub):
    with pytest.raises(FileNotFoundError, match="us/tiny has no revision 'v2' on Hugging Face"):
        moon(revision="v2")
    hub.is_mirror = True
    with pytest.raises(FileNotFoundError, match="at revision 'v2'"):
        moon(revision="v2")
    hub.state = "down"
    with pytest.raises(OSError, match="us/tiny is not a folder or in the cache, and Hugging Face did not give it"):
        moon()


@pytest.mark.parametrize("setting", [{"model_type": "t5"}, {"hidden_act": "mish"}])
def test_what_we_lack_is_refused_before_the_weights_are_fetched(hub, setting):
    hub.files["config.json"] = json.dumps(json.loads(hub.files["config.json"]) | setting).encode()
    with pytest.raises(ValueError, match="which is not supported"):
        moon()
    assert "model.safetensors" not in hub.fetched


def test_a_server_that_stalls(hub, monkeypatch):
    expected = moon()
    monkeypatch.setattr("tilewright.models.hub._PATIENCE", 0.1)
    hub.state = "stalled"
    assert_array_equal(moon(), expected)
    assert not hub.outwaited


def test_a_new_commit_replaces_the_cached_one(hub):
    assert moon().shape == (80,)
    hub.commit = "2" * 40
    hub.files["config_sentence_transformers.json"] = b'{"truncate_dim": 9}'
    assert moon().shape == (9,)
    hub.state = "down"
    assert moon().shape == (9,)


@pytest.mark.parametrize("knowledge", ["none", "a note", "a listing"])
def test_a_cache_that_another_library_filled(hub, tiny_bert, knowledge):
    for file in ("config.json", "model.safetensors", "vocab.txt"):
        client.hf_hub_download("us/tiny", file)
    if knowledge == "a note":
        with pytest.raises(client.errors.EntryNotFoundError):
            client.hf_hub_download("us/tiny", "modules.json")
    elif knowledge == "a listing":
        client.snapshot_download("us/tiny", allow_patterns="config.json")
    hub.state = "down"
    if knowledge == "none":
        with pytest.raises(OSError, match=r"may be only partly in the cache, .* its modules\.json"):
            moon()
    else:
        assert_array_equal(moon(), moon(tiny_bert))


def test_shards_with_any_names(hub, tiny_bert):
    places = dict.fromkeys(load_file(tiny_bert / "model.safetensors"), "parts/all.safetensors")
    hub.files["parts/all.safetensors"] = hub.files.pop("model.safetensors")
    hub.files["model.safetensors.index.json"] = json.dumps({"weight_map": places}).encode()
    assert_array_equal(moon(), moon(tiny_bert))


def test_a_saved_model(hub, tiny_bert, tmp_path):
    tw.models.load(tiny_bert).save(tmp_path / "saved")
    hub.files = {file.name: file.read_bytes() for file in (tmp_path / "saved").iterdir()}
    assert_array_equal(moon(), moon(tiny_bert))


def test_a_gguf_file_by_its_name_or_its_tag(hub):
    """Each of these has a header of another version, so the refusal tells which was read."""
    names = {"tiny-Q4_K_M.gguf": 7, "more/tiny.f16.gguf": 8, "tiny-BF16.gguf": 9, "mmproj-F16.gguf": 10}
    hub.files = {name: b"GGUF" + version.to_bytes(4, "little") for name, version in names.items()}
    with pytest.raises(FileNotFoundError, match=r"0 GGUF files that end in Q4_K; name one of these: .*tiny-BF16"):
        moon("us/tiny:Q4_K")
    with pytest.raises(FileNotFoundError, match=r"us/tiny/other\.gguf is neither a file nor"):
        moon("us/tiny/other.gguf")
    for hub.state in ("up", "down"):
        for source, version in {"us/tiny:Q4_K_M": 7, "us/tiny:F16": 8, "us/tiny/tiny-BF16.gguf": 9}.items():
            with pytest.raises(ValueError, match=f"{source} is not a sound GGUF file: its version is {version}"):
                moon(source)
