import errno
import hashlib
import json
import pickle
import re
import stat
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import tilewright as tw
from tilewright.atomic import atomic_file

DATA = Path(__file__).with_name("data")  # each was written once, by its version: never make these files again
KEPT = tw.Quantized(np.int8([[1, -2], [3, 127], [-127, 0]]), np.float32([[0.5, 0.25]]))
W = np.random.default_rng(0).standard_normal((37, 21), np.float32)
Q = tw.quantize(W, "column")
TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", ml_dtypes.bfloat16]


def kept_in_version_2():
    """Built from numbers that no quantizer chose, so that nothing but the format is pinned."""
    nibbles = (np.arange(17 * 3).reshape(17, 3) % 16 - 8).astype(np.int8)
    scales = np.float32([[0.5, -3, 2.0**100], [1, 0, 0.25]])  # bfloat16 holds these, and float16 the offsets
    four = tw.Quantized(nibbles, scales, bits=4, block=(16, 1), offsets=np.full((2, 3), 1.0009765625, np.float32))
    rotated = tw.Quantized(np.arange(-65, 65, dtype=np.int8).reshape(65, 2), np.float32([[0.1, 2]]), rotated=-2)
    smoothed = tw.pack(rotated, input_scales=np.linspace(1, 2, 65, dtype=np.float32))
    return {"old": KEPT, "q": four.T, "p": tw.pack(four, inputs="float"), "r": smoothed}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        for name in expected:
            assert_same(found[name], expected[name])
    elif isinstance(expected, tw.Packed):
        assert found.inputs == expected.inputs
        assert_same(found.input_scales, expected.input_scales)
        assert_same(found.unpack(), expected.unpack())
    elif isinstance(expected, tw.Quantized):
        assert (found.bits, found.block, found.rotated) == (expected.bits, expected.block, expected.rotated)
        assert_same(found.codes, expected.codes)
        assert_same(found.scales, expected.scales)
        assert_same(found.offsets, expected.offsets)
    elif expected is not None:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.tobytes() == expected.tobytes()


def split(data):
    """A file's header, with its contents parsed too, and its body."""
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    header["__metadata__"]["tilewright.contents"] = json.loads(header["__metadata__"]["tilewright.contents"])
    return header, data[end:]


def join(header, body):
    metadata = header.get("__metadata__")
    if isinstance(metadata, dict) and "tilewright.contents" in metadata:
        metadata["tilewright.contents"] = json.dumps(metadata["tilewright.contents"])
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + body


@pytest.mark.parametrize(
    "mapping",
    [
        {},
        {str(dtype): np.abs(9 * W).astype(dtype) for dtype in TYPES},
        {"transposed": W.T, "strided": W[::-2, 1::3], "broadcast": np.broadcast_to(W[0], (3, 21))},
        {"scalar": np.array(3.5), "empty": np.zeros((0, 4), "i2"), "packed": tw.pack(W[:0])},
        {"q": Q, "q.T": Q.T, "one scale": tw.Quantized(Q.codes, 0.5), "3-D": tw.quantize(W[None], "row")},
        {inputs: tw.pack(Q, inputs=inputs) for inputs in ("row", "group", "float")},
        {"int8": tw.pack(Q.codes), "bfloat16": tw.pack(W.astype(ml_dtypes.bfloat16))},
        {"w": Q, "w.codes": W, "w.scales": Q, "w.codes_": W.T, "__metadata__": W, "": W, '权重"\n\0': W},
    ],
    ids=["nothing", "types", "views", "shapes", "quantized", "packed", "plain packed", "names"],
)
def test_it_loads_equal(path, mapping):
    tw.save(path, mapping)
    assert_same(tw.load(str(path)), mapping)


NEW_FORMATS = [
    {"bits": 4},
    {"bits": 4, "block": 16, "offsets": True},
    {"bits": 4, "rotate": True},
    {"block": 64},
    {"block": 32, "offsets": True},
    {"rotate": True},
]


@pytest.mark.parametrize("format", NEW_FORMATS, ids=str)
def test_a_new_format_loads_equal(path, format):
    floats = np.tile(W, (3, 1))  # an odd number of codes, in a whole run of the rotation and a ragged one
    floats[:, 1], floats[5, 2] = 0, np.nan
    q = tw.quantize(floats, "column", **format)
    mapping = {
        "q": q,
        "q.T": q.T,
        "q.offsets": W,
        "3-D": tw.quantize(np.stack([floats, -floats]), "column", **format),
        "empty": tw.pack(tw.quantize(floats[:0], "column", **format)),
        "packed": tw.pack(q),
        "smoothed": tw.pack(q, inputs="float", input_scales=floats[:, 0]),
        "old": tw.pack(Q, inputs="group"),
    }
    tw.save(path, mapping)
    assert_same(tw.load(path), mapping)
    assert_same(pickle.loads(pickle.dumps(mapping)), mapping)


def test_input_scales_alone_need_version_2(path):
    mapping = {"w": tw.pack(Q, input_scales=W[:, 0])}
    tw.save(path, mapping)
    assert split(path.read_bytes())[0]["__metadata__"]["tilewright.version"] == "2"
    assert_same(tw.load(path), mapping)


def test_4_bit_weights_take_057_bytes_each(path):
    floats = np.random.default_rng(0).standard_normal((512, 256), np.float32)
    tw.save(path, {"w": tw.pack(tw.quantize(floats, "column", bits=4))})
    assert path.stat().st_size <= 0.57 * floats.size


def test_other_byte_orders_lists_and_tensors_come_back_as_arrays(path):
    torch = pytest.importorskip("torch")
    tensor = torch.nn.Parameter(torch.from_numpy(W).bfloat16()).T
    tw.save(path, {"swapped": W.astype(">f4"), "list": [1.5], "tensor": tensor})
    assert_same(tw.load(path), {"swapped": W, "list": np.array([1.5]), "tensor": W.T.astype("bfloat16")})


def test_a_file_serves_every_instruction_set(path):
    tw.save(path, {"w": tw.pack(Q)})
    expected = W.T @ Q
    for isa in tw.isas():
        with tw.use_isa(isa):
            assert_same(W.T @ tw.load(path)["w"], expected)


def test_loaded_arrays_are_the_callers_own(path):
    tw.save(path, {"w": W})
    loaded = tw.load(path)
    path.write_bytes(b"")
    loaded["w"] *= 2
    assert_same(loaded, {"w": 2 * W})


def test_safetensors_reads_ours_and_we_read_its(path):
    tw.save(path, {"odd": Q.codes, "w": tw.pack(Q)})
    plain = {"odd": Q.codes, "w.codes": Q.codes, "w.scales": Q.scales}
    assert_same(dict(sorted(load_file(path).items())), plain)
    with safe_open(path, "numpy") as file:
        assert file.metadata()["tilewright.version"] == "1"
    assert split(path.read_bytes())[0]["w.scales"]["data_offsets"][0] % 4 == 0
    save_file(plain, path)
    assert_same(dict(sorted(tw.load(path).items())), plain)


def test_version_1_loads_for_good():
    packed = tw.pack(KEPT, inputs="group")
    assert_same(tw.load(DATA / "version1.safetensors"), {"bias": np.float16([1.5, -2]), "q": KEPT, "p": packed})
    assert_same(pickle.loads((DATA / "version1-quantized.pickle").read_bytes()), KEPT)
    assert_same(pickle.loads((DATA / "version1-packed.pickle").read_bytes()), packed)


def test_version_2_loads_for_good():
    kept = kept_in_version_2()
    assert_same(tw.load(DATA / "version2.safetensors"), kept)
    assert_same(pickle.loads((DATA / "version2.pickle").read_bytes()), kept)


def test_the_rotation_of_version_2_is_the_same_for_good():
    values = tw.load(DATA / "version2.safetensors")["r"].unpack().dequantize()
    assert hashlib.sha256(values.tobytes()).hexdigest()[:16] == "c55bdef07a9f1f58"


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_is_written_as_its_version_first_wrote_it(path, version):
    kept = DATA / f"version{version}.safetensors"
    tw.save(path, tw.load(kept))
    assert path.read_bytes() == kept.read_bytes()


def test_importing_the_package_does_not_import_safetensors():
    code = "import sys, tilewright.cli; sys.exit('safetensors' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("mapping", "error", "message"),
    [
        ([W], TypeError, "mapping has type list"),
        ({1: W}, TypeError, "the name 1"),
        ({"a": W, "b": "text"}, TypeError, "'b' has type str"),
        ({"a": {"nested": W}}, TypeError, "'a' has type dict"),
        ({"\udc80": W}, ValueError, "surrogates"),
    ],
)
def test_a_bad_value_writes_nothing(path, mapping, error, message):
    with pytest.raises(error, match=message):
        tw.save(path, mapping)
    assert not list(path.parent.iterdir())


def test_a_full_disk_loses_no_earlier_file(path):
    pytest.importorskip("resource")
    tw.save(path, {"w": W})
    code = f"""if True:
        import resource, sys, numpy, tilewright
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            tilewright.save({str(path)!r}, {{"w": numpy.ones(100_000)}})
        except OSError as error:
            print(error.errno, error.filename)
    """
    assert subprocess.check_output([sys.executable, "-Bc", code], text=True) == f"{errno.EFBIG} {path}\n"
    assert list(path.parent.iterdir()) == [path]
    assert_same(tw.load(path), {"w": W})


def test_an_interrupt_loses_no_earlier_file(path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    tw.save(path, {"w": W})
    monkeypatch.setattr(tw.Packed, "unpack", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tw.save(path, {"first": W.T, "second": tw.pack(Q)})
    assert list(path.parent.iterdir()) == [path]
    assert_same(tw.load(path), {"w": W})


def test_the_draft_is_closed_before_it_is_renamed_or_deleted(path, monkeypatch):
    """Windows allows neither on an open file."""
    closed = []

    def watched(method):
        return lambda *args, **kwargs: (closed.append(file.closed), method(*args, **kwargs))[1]

    monkeypatch.setattr(Path, "replace", watched(Path.replace))
    monkeypatch.setattr(Path, "unlink", watched(Path.unlink))
    with atomic_file(path) as file:
        file.write(b"kept")
    with pytest.raises(KeyboardInterrupt), atomic_file(path) as file:
        raise KeyboardInterrupt
    assert set(closed) == {True}
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == b"kept"


def test_links_and_permissions_are_kept(path):
    path.touch(0o600)
    (link := path.with_name("link")).symlink_to(path)
    tw.save(link, {"w": W})
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o600
    assert_same(tw.load(path), {"w": W})


def test_bad_paths_are_named(path):
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors/w'"):
        tw.save(path / "w", {})
    with pytest.raises(ValueError, match="not a regular file"):
        tw.save(path.parent, {})
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        tw.load(path)
    with pytest.raises(IsADirectoryError):
        tw.load(path.parent)


def test_a_file_of_any_other_length_is_refused(path):
    data = (DATA / "version1.safetensors").read_bytes()
    for size in [*range(len(data)), len(data) + 1]:
        path.write_bytes(data.ljust(size)[:size])
        with pytest.raises(ValueError, match=r"model\.safetensors: it is cut short"):
            tw.load(path)


CONTENTS = ("__metadata__", "tilewright.contents")


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (("__metadata__", "tilewright.version"), "4", "version is '4'.* a newer tilewright"),
        ((*CONTENTS, "q", "rotated"), -2, "'q' is not of a form that version 1 knows: it has 'rotated'"),
        (CONTENTS, [], "not a JSON object"),
        (CONTENTS, {}, "'bias' belongs to no entry"),
        ((*CONTENTS, "q", "tensors"), ["q.codes", "gone"], "'q' needs the tensor 'gone'"),
        ((*CONTENTS, "q", "tensors"), ["q.codes", "bias"], "'q' needs the tensor 'bias'"),
        ((*CONTENTS, "q", "tensors"), ["q.scales", "q.codes"], "'q' is inconsistent: codes is float32"),
        ((*CONTENTS, "q", "zero_point"), 3, "'q' is not of a form"),
        ((*CONTENTS, "p", "packed"), "block", "'p' is inconsistent: inputs is 'block'"),
        (("q.scales", "shape"), [2, 1], "'q' is inconsistent: scales of shape"),
        (("q.codes", "shape"), [3, 2] + [1] * 99, "NumPy cannot hold its tensor 'q.codes'"),
        (("q.codes", "dtype"), "F8_E4M3", "'q.codes' is F8_E4M3"),
        (("q.codes", "shape"), [10**9, 10**9], "damaged"),
    ],
)
def test_an_inconsistent_file_is_refused_by_name(path, keys, value, message):
    path.write_bytes(changed("version1.safetensors", keys, value))
    with pytest.raises(ValueError, match=rf"model\.safetensors: .*{message}"):
        tw.load(path)


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        ((*CONTENTS, "p", "bits"), 3, "'p' is not of a form that version 2 knows: it has 'bits': 3"),
        ((*CONTENTS, "p", "shape"), [17, -3], r"it has 'shape': \[17, -3\]"),
        ((*CONTENTS, "p", "shape"), [10**9, 10**9], "'p' is inconsistent: 4-bit codes of shape"),
        ((*CONTENTS, "p", "shape"), [3, 17], "'p' is inconsistent: .*scales"),
        ((*CONTENTS, "p", "block"), [32, 1], "'p' is inconsistent: .*scales"),
        ((*CONTENTS, "p", "block"), [0, 1], "'p' is inconsistent: block"),
        ((*CONTENTS, "p", "packed"), "group", "'p' is inconsistent: .*group"),
        ((*CONTENTS, "p", "input_scales"), True, "each of codes, scales, offsets, input_scales, and lists 3"),
        ((*CONTENTS, "q", "input_scales"), True, "'q' is not of a form .* is not packed"),
        ((*CONTENTS, "r", "bits"), 4, "both 'bits' and 'shape'"),
        ((*CONTENTS, "r", "rotated"), 7, "'r' is inconsistent: rotated"),
        (("p.codes", "dtype"), "I8", "'p' is inconsistent: .* these are int8"),
        (("p.offsets", "dtype"), "I16", "'p' is inconsistent: offsets is int16"),
        (("p.offsets", "shape"), [3, 2], "'p' is inconsistent: .*offsets"),
        (("r.input_scales", "shape"), [5, 13], "'r' is inconsistent: input_scales"),
    ],
)
def test_an_inconsistent_file_of_version_2_is_refused_by_name(path, keys, value, message):
    path.write_bytes(changed("version2.safetensors", keys, value))
    with pytest.raises(ValueError, match=rf"model\.safetensors: .*{message}"):
        tw.load(path)


def changed(kept, keys, value):
    header, body = split((DATA / kept).read_bytes())
    parent = header
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    return join(header, body)


@pytest.mark.parametrize(("count", "columns"), [(1, 10**10), (50, 2**20)])
def test_empty_matrices_cannot_ask_for_memory(path, count, columns):
    names = list(map(str, range(count)))
    tw.save(path, dict.fromkeys(names, tw.pack(tw.Quantized(np.zeros((0, 1), np.int8), 1.0))))
    header, body = split(path.read_bytes())
    for name in names:
        header[f"{name}.codes"]["shape"] = [0, columns]
    path.write_bytes(join(header, body))
    with pytest.raises(ValueError, match=r"model\.safetensors: '.' is an empty Packed of shape"):
        tw.load(path)


def test_an_empty_filters_groups_count_as_the_panels_that_they_take(path):
    filter = tw.nn.pack_filter(np.zeros((2**14, 0, 1), np.float32), groups=2**14)
    with pytest.raises(ValueError, match="'a' is an empty Packed of shape"):
        tw.save(path, {"a": filter})


def test_what_would_not_load_is_not_saved(path):
    with pytest.raises(ValueError, match="'b' is an empty Packed of shape"):
        tw.save(path, dict.fromkeys("ab", tw.pack(np.zeros((0, 2**20), np.float32))))
    assert not path.exists()


def test_damaged_files_load_or_are_refused_by_name(tmp_path):
    fuzzer = Path(__file__).parents[1] / "tools/fuzz_files.py"
    out = subprocess.check_output([sys.executable, fuzzer, "saved", "--rounds=2000", "--folder", tmp_path], text=True)
    assert 100 < int(re.search(r"(\d+) loaded", out)[1]) < 1000
