import os
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilewright as tw
from tilewright.ncnn.layers import WEIGHTLESS
from tilewright.ncnn.param import LONGEST_LINE, read_layers

GEMM = "Gemm g 1 1 in0 out 0=2.0 1=0.5 5=1 6=1 8=1 9=3 10=4 18=2"
TEXT = f"7767517\n2 2\nInput in0 0 1 in0\n{GEMM}\n"
WEIGHTS = bytes.fromhex("384b0d00 7f20a100 00000000 00002041 00007e42")
X = np.float32([[1, -3, 4]])
FLOAT16_TAG, INT8_TAG = bytes.fromhex("476b3001"), WEIGHTS[:4]

# Layers that own bytes, and bytes of the right length. The ones look like a table's tag if they are misread.
ONE = np.float32(1).tobytes()
CONVOLUTIONS = ["", "1D", "DepthWise", "DepthWise1D"]
OWNERS = {
    "InnerProduct 0=3 2=9": bytes(4) + 9 * ONE,
    "InnerProduct 0=3 1=1 2=9": FLOAT16_TAG + (5 + 3) * ONE,
    "InnerProduct 0=3 1=1 2=9 8=2": INT8_TAG + (3 + 3 + 4) * ONE,
    "InnerProduct 0=3 2=9 9=0": (1 + 256 + 3) * ONE,
    "Embed 0=2 1=3 2=1 3=6": bytes(4) + (6 + 2) * ONE,
    "Embed 0=2 1=3 3=6 18=2": INT8_TAG + (2 + 1) * ONE,
    "LayerNorm 0=3 1=1e-5": 6 * ONE,
    "LayerNorm 0=3 2=0": b"",
    "RMSNorm 0=3": 3 * ONE,
    "InstanceNorm 0=3": 6 * ONE,
    "InstanceNorm 0=3 2=0": b"",
    "GroupNorm 0=2 1=4": 8 * ONE,
    "GroupNorm 0=2 1=4 3=0": b"",
    "Scale 0=3": 3 * ONE,
    "Scale 0=3 1=1": 6 * ONE,
    "Scale 0=-233 1=1": b"",
    "Padding 0=1 1=1": b"",
    "Padding 0=1 6=3": 3 * ONE,
    **{f"Convolution{kind} 0=1 1=1 5=1 6=1 19=1": b"" for kind in CONVOLUTIONS},
    **{f"Deconvolution{kind} 0=1 1=1 5=1 6=1 28=1": b"" for kind in CONVOLUTIONS},
    "SELU": b"",
    "Softplus": b"",
    "MemoryData 0=2 1=3 11=2 2=2": 24 * ONE,
    "MemoryData 0=3 21=0": FLOAT16_TAG + 2 * ONE,
    "Crop -23309=2,1,2 10=3,4": b"",
    'Reshape 6="1, 3"': b"",
}


def after(*others):
    """The example's layers, with others ahead of the Gemm that do not feed it."""
    lines = ["Input in0 0 1 in0"]
    for i, other in enumerate(others):
        kind, _, params = other.partition(" ")
        lines += [f"Input x{i} 0 1 x{i}", f"{kind} other{i} 1 1 x{i} y{i} {params}"]
    return [*lines, GEMM]


def check_example(layers):
    assert list(layers) == ["g"]
    np.testing.assert_allclose(layers["g"](X), [[-0.952694]], 1e-5)


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.rstrip(),
        TEXT.replace("\n", "\r\n"),
        "\ufeff" + TEXT,
        "\n" + TEXT.replace("\n", " \n\n \n  "),
        TEXT.replace(" ", " \t  "),
        TEXT.replace("0=2.0 1=0.5", "0=2 1=5.000000E-01"),
        TEXT.replace("18=2", "18=1 12=4 20=8 21=8 22=8 -23330=4,2,1,1,1 31=2"),
        TEXT.replace("in0", "输入").encode("gbk"),
        TEXT + "Gemm beyond_the_count 1 1 out more 5=1 8=1 9=1\n",
        TEXT + "# exported on Tuesday\n\x1a",
    ],
)
def test_files_as_they_are_saved(files, text):
    check_example(files.load(text, WEIGHTS + b"later layers"))


@pytest.mark.parametrize("other", [*OWNERS, "MemoryData"])
def test_other_layers_are_stepped_over(files, other):
    check_example(files.load(after(other), OWNERS.get(other, b"") + WEIGHTS))


def test_ncnn_steps_over_the_same_bytes(files, wheel):
    layers = files.load(after(*OWNERS), b"".join(OWNERS.values()) + WEIGHTS)
    np.testing.assert_allclose(layers["g"](X), wheel(in0=X), 1e-5)


def test_ncnn_reads_nothing_for_the_weightless_layers_or_beyond_the_count(files, wheel):
    left_out_of_the_wheel = {"ArgMax", "SPP"}
    needs = {
        "Einsum": "-23300=4,105,45,62,105",  # the equation i->i
        "PriorBox": "-23300=1,1.0",
        **dict.fromkeys(["Fold", "Unfold", "Pooling", "Pooling1D", "Pooling3D"], "1=1 20=1"),
        **dict.fromkeys(["Spectrogram", "InverseSpectrogram", "Reshape", "ROIAlign"], "0=4 1=1"),
        **dict.fromkeys(
            ["YoloDetectionOutput", "Yolov3DetectionOutput"], "1=1 -23304=2,1.0,1.0 -23305=1,0.0 -23306=1,1.0"
        ),
    }
    others = [f"{kind} {needs.get(kind, '')}" for kind in sorted(WEIGHTLESS - left_out_of_the_wheel)]
    files.write(after(*others), WEIGHTS)
    files.param.write_text(files.param.read_text() + "Gemm beyond_the_count 1 1 out more 5=1 8=1 9=1\n")
    layers = tw.ncnn.load(files.param, files.bin)
    assert list(layers) == ["g"]
    np.testing.assert_allclose(layers["g"](X), wheel(in0=X), 1e-5)


def test_a_layer_of_unknown_size_matters_only_ahead_of_constants(files):
    with pytest.raises(ValueError, match="line 5, layer 'other0' of type 'Convolution'"):
        files.load(after("Convolution 0=1"), WEIGHTS)
    layers = files.load([*after(), "Convolution c 1 1 out y", "Gemm plain 2 1 y y z"], WEIGHTS)
    assert list(layers) == ["g", "plain"]


def test_every_tag(files):
    b, table = np.float32([[1], [2], [-4]]), np.arange(-128, 128, dtype=np.float32)
    stored = [files.tagged(b.astype(dtype)) for dtype in (np.float32, np.float16, ml_dtypes.bfloat16)]
    stored += [bytes.fromhex("56c00200") + b.tobytes(), b"else" + table.tobytes() + bytes([129, 130, 124, 0])]
    lines = [f"Gemm g{i} 1 1 x y{i} 5=1 8=1 9=3" for i in range(len(stored))]
    layers = files.load(["Input x 0 1 x", *lines], b"".join(stored))
    assert [layer(X).item() for layer in layers.values()] == [-21] * 5


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (TEXT, "", "line 1: a .param file is.* this is empty"),
        ("7767517", "7767518", "line 1: .*'7767518'"),
        ("2 2\n", "", "line 2: expected the counts"),
        ("2 2", "3 3", "cut short: it ends at line 4, after 2 of 3 layers"),
        ("2 2", "1 2", "has no Gemm layer.* of the 1 that it declares, up to line 3, .* 1 'Input'"),
        ("2 2", "0 0", "has no Gemm layer.* declares no layers"),
        (GEMM, "InnerProduct g 1 1 in0 out 0=1 2=3", "has no Gemm layer.* 1 'InnerProduct'"),
        ("2 2", "2 1", "line 4: there are more blobs"),
        (GEMM, "Gemm g 1", "line 4: expected a layer's"),
        ("g 1 1", "g 2 1", "line 4: layer 'g' names fewer than the 3 blobs"),
        ("g 1 1", "g -1 1", "line 4: the count of inputs is -1"),
        ("5=1 ", "", "line 4, layer 'g'.* 1 inputs, but 2"),
        ("5=1", "5 = 1", "line 4: expected id=value, not '5'"),
        ("5=1", "5=2", "layer 'g'.*constantB is 2"),
        ("5=1", "32=1", "line 4: the id of '32=1'"),
        ("5=1", "-23303=3,1,2", "line 4: the array"),
        ("5=1", "5=1 19=1", "layer 'g'.*parameter 19 is not one that tilewright knows"),
        ("18=2", "18=2 20=8\0\0\0\0\0", "line 4: it has a NUL byte"),
        ("0=2.0", "0=2,0", "layer 'g'.*parameter 0 is '2,0'"),
        ("8=1", "8=1.0", "layer 'g'.*parameter 8 is '1.0'"),
        ("8=1", "-23308=0", "layer 'g'.*parameter 8"),
        ("8=1", "8=0", "layer 'g'.*must be positive"),
        ("8=1", "8=" + "9" * 5000, "layer 'g'.*32-bit integer"),
        ("8=1 9=3", "8=2000000000 9=2000000000", "layer 'g'.*model.bin is cut short.* it has 20 bytes"),
        ("10=4", "10=5", "layer 'g'.*type of C is 5"),
        ("18=2", "18=0", "layer 'g'.*B_data is stored as int8"),
        ("18=2", "18=4", "layer 'g'.*int8_scale_term is 4"),
        ("18=2", "18=410", "layer 'g'.*block-quantized"),
        ("Input in0 0 1", "Gemm g 2 1 in0 in0", "line 4.*on line 3 has the same name"),
        ("Input in0 0 1 in0", "RMSNorm n 0 1 in0 0=-1", "line 3, layer 'n'.*negative"),
        ("Input in0", "\x1b[2J in0", r"type '\\x1b\[2J'"),
        ("Input", "x" * LONGEST_LINE, "line 3: no line"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_bad_param_file_is_refused_by_line(files, old, new, message):
    with pytest.raises(ValueError, match=f"model.param.*{message}"):
        files.load(TEXT.replace(old, new), WEIGHTS)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        *((WEIGHTS[:size], "model.bin is cut short") for size in range(len(WEIGHTS))),
        (bytes(16) + WEIGHTS[8:], "B_data is stored as floats"),
        (WEIGHTS[:8] + INT8_TAG + WEIGHTS[12:], "C_data is stored as int8"),
        (WEIGHTS[:16] + bytes(4), "B_data_int8_scale holds 0.0"),
    ],
)
def test_a_bad_bin_file_is_refused_by_layer(files, weights, message):
    with pytest.raises(ValueError, match=f"layer 'g'.*{message}"):
        files.load(TEXT, weights)


def test_swapped_paths(files):
    files.write(TEXT, WEIGHTS)
    with pytest.raises(ValueError, match=r"model\.bin, line 1: a \.param file is"):
        tw.ncnn.load(files.bin, files.param)


def test_a_late_fault_is_found_before_early_weights_are_read(files):
    files.write(["Input x 0 1 x", *(f"Gemm {name} 1 1 x {name} 5=1 8=4096 9=4096" for name in "ab")], b"")
    os.truncate(files.bin, 100_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"layer 'b'.*cut short"):
            tw.ncnn.load(files.param, files.bin)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


NAMES = st.text(st.characters(categories="LNPS", exclude_characters="="), min_size=1, max_size=5)
VALUES = st.one_of(
    st.integers(-(2**31) + 1, 2**31 - 1).map(str),
    st.floats(allow_nan=False, allow_infinity=False, width=32).map("{:e}".format),
    st.text("ab ,=1", max_size=5).map('"{}"'.format),
)
BLOBS = st.lists(NAMES, max_size=2)
LAYERS = st.lists(st.tuples(NAMES, NAMES, BLOBS, BLOBS, st.dictionaries(st.integers(0, 31), VALUES)), max_size=3)


@settings(derandomize=True, deadline=None, database=None)
@given(LAYERS, st.text(" \t", min_size=1), st.sampled_from(["\n", "\r\n", "\r", " \n\n\t"]))
def test_layers_read_back_however_they_are_spaced(tmp_path_factory, layers, space, end):
    lines = [["7767517"], [len(layers), 4 * len(layers)]]
    for kind, name, inputs, outputs, params in layers:
        pairs = [f"{key}={value}" for key, value in params.items()]
        lines.append([kind, name, len(inputs), len(outputs), *inputs, *outputs, *pairs])
    path = tmp_path_factory.getbasetemp() / "spaced.param"
    path.write_bytes(end.join(space.join(map(str, line)) for line in lines).encode())
    assert [(x.kind, x.name, x.inputs, x.outputs, x.params) for x in read_layers(path)] == layers


def test_damaged_files_load_or_are_refused_by_name(tmp_path):
    fuzzer = Path(__file__).parents[2] / "tools/fuzz_files.py"
    out = subprocess.check_output([sys.executable, fuzzer, "ncnn", "--rounds=1000", "--folder", tmp_path], text=True)
    assert 50 < int(re.search(r"(\d+) loaded", out)[1]) < 500
