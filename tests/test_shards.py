"""A shard index, and other sound files that a user may give in the place of a safetensors file."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import tilewright as tw
from tilewright import storage

PLACES = {"c": "first.safetensors", "b": "more/second.safetensors", "a": "first.safetensors"}


@pytest.fixture
def index(tmp_path):
    (tmp_path / "more").mkdir()
    save_file({"a": np.arange(1), "c": np.arange(3)}, tmp_path / "first.safetensors")
    tw.save(tmp_path / "more/second.safetensors", {"b": tw.Quantized(np.int8([5, 6]), 0.5)})
    path = tmp_path / "model.safetensors.index.json"
    path.write_text(json.dumps({"metadata": {"total_size": 38}, "weight_map": PLACES}))
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_an_index_loads_all_its_shards(index, encoding):
    index.write_text("\r\n" + index.read_text(), encoding)
    loaded = tw.load(index.rename(index.with_name("any name")))
    assert list(loaded) == ["c", "b", "a"]
    assert (loaded["c"].tolist(), loaded["b"].dequantize().tolist(), loaded["a"].tolist()) == ([0, 1, 2], [2.5, 3], [0])


def test_where_one_file_is_needed_an_index_is_called_by_its_name(index):
    with pytest.raises(ValueError, match="but a shard index"), storage.reading(index):
        pass


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"d": "first.safetensors"}, ValueError, "it lists 'd' in 'first.safetensors', which lacks it"),
        ({"a": "third.safetensors"}, FileNotFoundError, "third.safetensors"),
        ({"a": "model.safetensors.index.json"}, ValueError, "but a shard index"),
        *(({"a": shard}, ValueError, "no file of its folder") for shard in ("../x", "/x", "C:x", "..\\x", "", 3)),
    ],
)
def test_a_wrong_index_names_its_fault(index, change, error, message):
    index.write_text(json.dumps({"weight_map": PLACES | change}))
    with pytest.raises(error, match=message):
        tw.load(index)


def test_a_cut_shard_is_named_and_not_its_index(index):
    shard = index.with_name("first.safetensors")
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"first\.safetensors: it is cut short"):
        tw.load(index)


@pytest.mark.parametrize(
    ("write", "kind"),
    [
        (lambda file: file.write(b"version https://git-lfs.github.com/spec/v1\n"), "a Git LFS pointer"),
        (lambda file: file.write(b'{"model_type": "bert"}'), "JSON text"),
        (lambda file: file.write(b"GGUF\3\0\0\0" + bytes(16)), "a GGUF model"),
        (lambda file: np.save(file, [1]), "an array for numpy.load"),
        (lambda file: np.savez(file, [1]), "a zip archive"),
    ],
)
def test_a_file_of_another_kind_is_not_called_damaged(tmp_path, write, kind):
    with (tmp_path / "model.safetensors").open("wb") as file:
        write(file)
    with pytest.raises(ValueError, match=f"it is not a safetensors file, but {kind}"):
        tw.load(tmp_path / "model.safetensors")


def test_a_header_whose_length_reads_as_a_brace_is_no_json(tmp_path):
    header = b'{"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'.ljust(ord("{"))
    (tmp_path / "odd").write_bytes(len(header).to_bytes(8, "little") + header + b"\7")
    assert tw.load(tmp_path / "odd")["a"].tolist() == [7]
