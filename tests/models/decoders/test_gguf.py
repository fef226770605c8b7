"""GGUF files, written and dequantized by the `gguf` package, give the logits of the models in them."""

import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw

gguf = pytest.importorskip("gguf")
Type = gguf.GGMLQuantizationType

IDS = np.random.default_rng(3).integers(300, size=20)
# The bits that we hold a code in, and where a block has its float16 scales.
QUANTIZED = {
    "Q8_0": (8, slice(0, 2)),
    "Q4_0": (4, slice(0, 2)),
    "Q4_1": (4, slice(0, 4)),
    "Q5_0": (8, slice(0, 2)),
    "Q5_1": (8, slice(0, 4)),
    "Q4_K": (4, slice(0, 4)),
    "Q5_K": (8, slice(0, 4)),
    "Q6_K": (8, slice(208, 210)),
}
SIZES = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "attention.head_count": "num_attention_heads",
}


def random_rows(kind, shape):
    """Random bytes with such scales that the weights are about 0.05. The package cannot make the K types."""
    rng = np.random.default_rng(shape)
    length, size = gguf.GGML_QUANT_SIZES[Type[kind]]
    blocks = rng.integers(256, size=(shape[0], shape[1] // length, size), dtype=np.uint8)
    scales = blocks[..., QUANTIZED[kind][1]].view(np.float16)
    scales[...] = rng.choice([-1, -0.75, 0.5, 1], scales.shape)
    scales *= 0.05 / gguf.dequantize(blocks.reshape(shape[0], -1), Type[kind]).std()
    return blocks.reshape(shape[0], -1)


def write(folder, kind_of=lambda name: "F32", settings=(), tensors=()):
    """Writes the folder's model as llama.cpp's converter lays it out. The folder gets the file's rounded weights."""
    import torch

    config = folder.network.config
    architecture = config.model_type.replace("mistral", "llama").removesuffix("_text")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], config.num_hidden_layers)
    writer = gguf.GGUFWriter(folder.path / "model.gguf", architecture)
    for key, value in (settings_of(config) | dict(settings)).items():
        writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))

    for name, parameter in folder.network.named_parameters():
        values = parameter.detach().T if ".c_" in name and parameter.ndim == 2 else parameter.detach()
        order = torch.arange(len(values))
        if architecture in ("llama", "smollm3") and ("q_proj" in name or "k_proj" in name):
            order = order.reshape(-1, 2, getattr(config, "head_dim", 16) // 2).swapaxes(1, 2).flatten()
        name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if architecture == "gemma3" and values.ndim == 1:
            values = values + 1
        kind = kind_of(name) if values.ndim == 2 else "F32"
        rows = (
            random_rows(kind, values.shape) if kind in QUANTIZED else gguf.quantize(values[order].numpy(), Type[kind])
        )
        writer.add_tensor(name, rows, raw_dtype=Type[kind])
        values[order] = torch.tensor(gguf.dequantize(rows, Type[kind]))
    for name, tensor in dict(tensors).items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    folder.network.save_pretrained(folder.path)
    return folder.path / "model.gguf"


def settings_of(config):
    sizes = {key: getattr(config, name) for key, name in SIZES.items()}
    if config.model_type == "gpt2":
        return sizes | {"feed_forward_length": 4 * config.n_embd, "attention.layer_norm_epsilon": 1e-5}
    rope = config.rope_parameters
    if config.model_type == "gemma3_text":
        rope = rope["full_attention"]
        sizes |= {"attention.sliding_window": config.sliding_window, "attention.sliding_window_pattern": 2}
    return sizes | {
        "feed_forward_length": config.intermediate_size,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.freq_base": rope["rope_theta"],
        **({"attention.key_length": config.head_dim} if hasattr(config, "head_dim") else {}),
    }


def error(folder, path, bits=None):
    found = tw.models.load(path, bits=bits).context().feed(IDS, all_logits=True)
    expected = folder.expected(IDS)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("kind", QUANTIZED)
def test_quantized_types_keep_their_codes(kind):
    from tilewright.models.gguf.blocks import decode

    rows = random_rows(kind, (5, 512))
    quantized = decode(rows, kind)
    assert quantized.bits == QUANTIZED[kind][0]
    assert_allclose(quantized.dequantize(), gguf.dequantize(rows, Type[kind]), rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("family", "kind", "settings"),
    [
        ("llama", "F32", {"attention_bias": True, "rope_parameters": {"rope_theta": 50.0}}),
        ("llama", "F16", {"tie_word_embeddings": True, "head_dim": 24}),
        ("mistral", "BF16", {"num_key_value_heads": 1}),
        ("qwen2", "F16", {}),
        ("qwen3", "F16", {"head_dim": 32}),
        ("gemma3_text", "F16", {}),
        ("phi3", "Q8_0", {}),
        ("smollm3", "F16", {"num_hidden_layers": 4, "no_rope_layer_interval": 4}),
        ("gpt2", "F16", {}),
        ("gpt2", "Q8_0", {}),
    ],
    ids=str,
)
def test_families(random_model, family, kind, settings):
    folder = random_model(family, **settings)
    path = write(folder, lambda name: kind)
    assert error(folder, path, bits=32) < 1e-3
    assert error(folder, path) < 0.05


@pytest.mark.parametrize("tied", [False, True])
def test_a_mix_of_types(random_model, tmp_path, tied):
    """As in a Q4_K_M file: V is finer than Q and K, and 256 does not divide the rows of the last product."""
    kinds = {"attn_v": "Q6_K", "ffn_down": "Q5_0", "token_embd": "Q6_K", "output": "Q8_0"}
    folder = random_model(hidden_size=256, num_hidden_layers=1, tie_word_embeddings=tied)
    path = write(folder, lambda name: kinds.get(name.split(".")[-2], "Q4_K"))
    assert error(folder, path) < 0.02  # which is the activations' rounding
    assert error(folder, path, bits=32) < 1e-3

    decoder = tw.models.load(path)
    decoder.save(tmp_path / "saved")
    assert_array_equal(tw.models.load(tmp_path / "saved").context().feed(IDS), decoder.context().feed(IDS))
    with pytest.raises(ValueError, match="was saved with 4 bits"):
        tw.models.load(tmp_path / "saved", bits=8)


def test_floats_and_codes_in_one_product(random_model):
    folder = random_model()
    path = write(folder, lambda name: "F16" if "attn_v" in name else "Q8_0")
    assert error(folder, path) < 0.02


def test_four_bits_take_half_a_byte(random_model):
    folder = random_model(hidden_size=256, intermediate_size=1024, num_hidden_layers=1, tie_word_embeddings=True)
    path = write(folder, lambda name: "Q4_0")
    assert tw.models.load(path).nbytes < 1.1 * path.stat().st_size


def test_rotary_scaling(random_model):
    folder = random_model(rope_parameters={"rope_type": "linear", "rope_theta": 50.0, "factor": 4.0})
    scaled = write(folder, settings={"rope.scaling.type": "linear", "rope.scaling.factor": 4.0})
    assert error(folder, scaled, bits=32) < 1e-3
    divided = write(folder, tensors={"rope_freqs.weight": np.full(8, 4, np.float32)})
    assert error(folder, divided, bits=32) < 1e-3

    folder = random_model(rope_parameters={"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 150})
    yarn = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 150}
    assert error(folder, write(folder, settings=yarn), bits=32) < 1e-3


def test_phis_long_positions(random_model):
    factors = {"short": [1.0, 1.5, 2.0, 2.0, 3.0, 5.0], "long": [9.0] * 6}
    rope = {"rope_type": "longrope", "partial_rotary_factor": 0.75, "attention_factor": 1.25}
    rope |= {f"{kind}_factor": values for kind, values in factors.items()}
    folder = random_model("phi3", rope_parameters=rope, original_max_position_embeddings=40)
    settings = {"dimension_count": 12, "scaling.attn_factor": 1.25, "scaling.original_context_length": 40}
    tensors = {f"rope_factors_{kind}.weight": np.float32(values) for kind, values in factors.items()}
    path = write(folder, settings={f"rope.{key}": value for key, value in settings.items()}, tensors=tensors)
    assert error(folder, path, bits=32) < 1e-3


@pytest.mark.parametrize(
    ("settings", "tensors", "message"),
    [
        ({"rope.scaling.type": "ntk"}, {}, 'llama.rope.scaling.type is "ntk"'),
        ({"rope.dimension_count": 8}, {}, "llama.rope.dimension_count is 8"),
        ({"expert_count": 8}, {}, "llama.expert_count is 8"),
        ({"pooling_type": 3}, {}, "llama.pooling_type is 3"),
        ({"logit_scale": 0.5}, {}, "llama.logit_scale is 0.5, which is not supported"),
        ({"block_count": 2**31 - 1}, {}, "calls for 2147483647 layers"),
        ({"block_count": 1}, {}, "'blk.1.attn_k.weight' is no part of the llama"),
        ({"feed_forward_length": 2**31 - 1}, {}, r"has shape \(96, 64\)"),
        ({"embedding_length": "64"}, {}, "llama.embedding_length is .* must be an integer"),
        ({}, {"blk.0.attn_q_norm.weight": np.ones(16, np.float32)}, "'blk.0.attn_q_norm.weight' is no part"),
        ({}, {"rope_freqs.weight": np.zeros(8, np.float32)}, "8 positive divisors"),
        ({}, {"output.bias": np.zeros(300, np.int8)}, "'output.bias' is I8, which is not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(random_model, settings, tensors, message):
    with pytest.raises(ValueError, match=rf"model\.gguf.*{message}"):
        tw.models.load(write(random_model(), settings=settings, tensors=tensors))


def text(string):
    return struct.pack("<Q", len(string)) + string.encode()


def header(tensors=0, settings=0, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, settings)


def tensor(name, length, kind=Type.F32):
    return text(name) + struct.pack("<IQIQ", 1, length, kind, 0)


def named(architecture):
    return text("general.architecture") + struct.pack("<I", 8) + text(architecture)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "does not begin with GGUF"),
        (b"version https://git-lfs", "does not begin with GGUF"),
        (header()[:20], "cut short"),
        (header(version=1), "its version is 1"),
        (header(version=3 << 24), "little-endian"),
        (header(tensors=2**63), "claims 9223372036854775808 tensors"),
        (header(settings=2**40), "claims 1099511627776 settings"),
        (header(settings=1) + struct.pack("<Q", 2**62), "cut short"),
        (header(settings=1) + text("a") + struct.pack("<IIQ", 9, 0, 2**40), "claims 1099511627776 items"),
        (header(settings=1) + text("a") + struct.pack("<IIQ", 9, 9, 1), "has the type 9"),
        (header(settings=2) + 2 * named("llama"), "'general.architecture' twice"),
        (header(settings=1) + text("general.alignment") + struct.pack("<II", 4, 0), "not a power of two"),
        (header(tensors=1) + tensor("t", 2**60), "cut short: 't' ends"),
        (header(tensors=1) + tensor("t", 33, Type.Q8_0), "which Q8_0 cannot hold"),
        (header(tensors=1) + tensor("t", 32, 999), "unknown type 999"),
        (header(tensors=2) + tensor("t", 8) + tensor("u", 8) + bytes(99), "'u' overlaps"),
        (header(1, 1) + named("llama") + tensor("t", 256, Type.Q2_K) + bytes(200), "'t' is Q2_K, which is not"),
        (header(settings=1) + named("gemma"), 'general.architecture is "gemma"'),
        (header(settings=2) + named("qwen3") + text("prism.hadamard.version") + struct.pack("<II", 4, 1), "rotated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_headers(tmp_path, data, message):
    (tmp_path / "model.gguf").write_bytes(data)
    with pytest.raises(ValueError, match=rf"model\.gguf.*{message}"):
        tw.models.load(tmp_path / "model.gguf")


@pytest.mark.parametrize("reader", ["gguf", "folder"])
def test_damaged_files_load_or_are_refused_under_caps_on_memory_and_time(tmp_path, reader):
    fuzzer = Path(__file__).parents[3] / "tools/fuzz_files.py"
    out = subprocess.check_output([sys.executable, fuzzer, reader, "--rounds=300", "--folder", tmp_path], text=True)
    assert 30 < int(re.search(r"(\d+) loaded", out)[1]) < 200


def test_a_file_is_known_by_its_first_bytes(random_model):
    path = write(folder := random_model())
    assert error(folder, path.rename(path.with_name("sha256-0123")), bits=32) < 1e-3
