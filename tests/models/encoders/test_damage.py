"""A folder that is wrong or damaged gets one clear line, in little time and memory."""

import json
import os
import random
import re
import shutil
import sys
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tilewright as tw
from tilewright.models import checkpoint
from tilewright.models.config import Config
from tilewright.models.loading import load_from
from tilewright.models.saved import SAVED_FILE
from tilewright.models.source import find

pytest.importorskip("tokenizers")

QUERY = "bert.encoder.layer.1.attention.self.query.weight"
SIZES = ["hidden_size", "intermediate_size", "num_hidden_layers", "max_position_embeddings", "vocab_size"]


def refusal(source, **options):
    with pytest.raises(ValueError) as caught:
        tw.models.load(source, **options)
    [line] = str(caught.value).splitlines()
    return line


def test_an_unknown_architecture(tiny_bert, edit):
    edit(tiny_bert / "config.json", model_type="t5")
    assert 'model_type is "t5", which is not supported; tilewright has "bert", ' in refusal(tiny_bert)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (None, "is missing"),
        (lambda tensor: tensor[:-1], "has shape (79, 80), and the config calls for (80, 80)"),
        (lambda tensor: tensor.astype(np.int8), "does not hold floats"),
        (lambda tensor: np.where(tensor > 0.2, np.nan, tensor), "holds a NaN or an infinity"),
    ],
)
def test_a_bad_tensor(tiny_bert, change, cause):
    tensors = load_file(tiny_bert / "model.safetensors")
    query = tensors.pop(QUERY)
    save_file(tensors | ({QUERY: change(query)} if change else {}), tiny_bert / "model.safetensors")
    assert f"the tensor '{QUERY}' {cause}" in refusal(tiny_bert)


def test_a_tensor_with_one_scale_is_no_damage(tiny_bert):
    file = tiny_bert / "model.safetensors"
    tensors = load_file(file)
    query = tw.Quantized(tw.quantize(tensors[QUERY], "tensor").codes, np.float32(0.002))
    tw.save(file, tensors | {QUERY: query.dequantize()})
    expected = tw.models.load(tiny_bert).encode("bread")
    tw.save(file, tensors | {QUERY: query})
    assert np.array_equal(tw.models.load(tiny_bert).encode("bread"), expected)


def test_weights_that_float16_cannot_hold(tiny_bert):
    tensors = load_file(tiny_bert / "model.safetensors")
    save_file(tensors | {QUERY: tensors[QUERY] * 1e6}, tiny_bert / "model.safetensors")
    assert "too large for 16-bit floats" in refusal(tiny_bert, bits=16)


def test_activations_that_float16_cannot_hold(tiny_bert):
    tensors = load_file(tiny_bert / "model.safetensors")
    save_file(tensors | {QUERY: tensors[QUERY] * 1e6}, tiny_bert / "model.safetensors")
    encoder = tw.models.load(tiny_bert)
    for call in (encoder.encode, encoder.predict, lambda text: encoder.hidden_states([encoder.tokenize(text)])):
        with pytest.raises(OverflowError, match="overflows with 8 bits; with 32"):
            call("moon")
    assert np.isfinite(tw.models.load(tiny_bert, bits=32).encode("moon")).all()


def test_pickled_weights_are_never_read(tiny_bert, edit):
    (tiny_bert / "model.safetensors").rename(tiny_bert / "pytorch_model.bin")
    edit(index := tiny_bert / "pytorch_model.bin.index.json", weight_map={QUERY: "pytorch_model.bin"})
    for source in (tiny_bert, tiny_bert / "pytorch_model.bin", index):
        assert "can run code and are never read" in refusal(source)


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "tokenizer.json", "modules.json"])
def test_a_cut_file(tiny_bert, file):
    if not (tiny_bert / file).exists():
        (tiny_bert / file).write_text('[{"version": "1.0", "model": {}}]')
    os.truncate(tiny_bert / file, (tiny_bert / file).stat().st_size - 9)
    assert f"{file}: it is cut short" in refusal(tiny_bert)


def test_a_tokenizer_that_fails_only_on_some_texts(tiny_bert):
    vocabulary = tiny_bert / "vocab.txt"
    vocabulary.write_text(vocabulary.read_text().replace("[UNK]", "[UNKNOWN]"))
    encoder = tw.models.load(tiny_bert)
    for call in (encoder.encode, encoder.tokenize, encoder.predict):
        with pytest.raises(ValueError, match=r"the model's tokenizer is damaged .*Missing \[UNK\]"):
            call("odd")


def test_a_broken_link_is_not_an_absent_file(tiny_bert):
    (tiny_bert / "modules.json").symlink_to("gone")
    assert "modules.json is a link to a file that is gone" in refusal(tiny_bert)


def test_a_folder_that_is_no_model(tmp_path):
    assert "is not a model: it has no config.json" in refusal(tmp_path)


def test_a_file_that_is_no_model(tiny_bert):
    (tiny_bert / "texts.txt").write_text("Not a model.")
    assert "texts.txt is not a model" in refusal(tiny_bert / "texts.txt")


def test_a_default_that_is_not_supported():
    with pytest.raises(ValueError, match="size is 128 by default, which is not supported"):
        Config("config.json", {}).choice("size", [80], 128)


def test_the_limit_on_length_cannot_be_set_in_vain(tiny_bert):
    with pytest.raises(AttributeError):
        tw.models.load(tiny_bert).max_length = 8


def test_a_shard_that_is_absent_or_outside_the_folder(tiny_bert, edit):
    (tiny_bert / "model.safetensors").rename(tiny_bert.parent / "outside.safetensors")
    edit(index := tiny_bert / "model.safetensors.index.json", weight_map={QUERY: "../outside.safetensors"})
    assert "which is no file of its folder" in refusal(tiny_bert)
    edit(index, weight_map={QUERY: "model-1-of-2.safetensors"})
    with pytest.raises(FileNotFoundError, match="model-1-of-2"):
        tw.models.load(tiny_bert)


def test_a_saved_model_of_a_later_version(tiny_bert, tmp_path):
    tw.models.load(tiny_bert).save(tmp_path / "saved")
    file = tmp_path / "saved" / "tilewright.safetensors"
    tw.save(file, tw.load(file) | {"version": np.array(2, np.int32)})
    assert "a newer version needs a newer tilewright" in refusal(tmp_path / "saved")


@pytest.mark.parametrize(("bits", "error"), [(7, ValueError), ("8", TypeError), (8.0, TypeError)])
def test_bad_bits(tiny_bert, bits, error):
    with pytest.raises(error, match="it must be 4, 8, 16 or 32"):
        tw.models.load(tiny_bert, bits=bits)


@pytest.mark.parametrize("key", [*SIZES, "type_vocab_size", "num_attention_heads", "num_labels"])
def test_a_huge_size_is_refused_before_it_is_allocated(tiny_bert, edit, key):
    tw.models.load(tiny_bert)  # compiles what the conversion needs
    for size in (2**28, 10**30):
        edit(tiny_bert / "config.json", id2label=None, **{"num_labels": 1, key: size})
        tracemalloc.start()
        try:
            refusal(tiny_bert)
            assert tracemalloc.get_traced_memory()[1] < 2**21
        finally:
            tracemalloc.stop()


def test_a_huge_config_is_not_read(tiny_bert):
    os.truncate(tiny_bert / "config.json", 2**27 + 1)
    assert "config.json is larger than 128 MiB" in refusal(tiny_bert)


def damaged(data, dice):
    """A file's bytes with one fault. In safetensors files, most faults are in the header."""
    if data.startswith(b"{") and dice.random() < 0.7:
        settings = json.loads(data)
        odd = dice.choice([None, 0, -1, 1, 3, 2**31 - 1, 1e300, float("nan"), "", "x", True, [], [[]], {}, {"0": 1}])
        return json.dumps(settings | {dice.choice(sorted(settings)): odd}).encode()
    header = 8 + int.from_bytes(data[:8], "little")
    place = dice.randrange(header if header < len(data) and dice.random() < 0.7 else len(data))
    replacement = dice.choice([dice.randbytes(1), str(dice.randrange(10)).encode()])
    return data[:place] if dice.random() < 0.1 else data[:place] + replacement + data[place + 1 :]


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with setrlimit")
def test_random_damage_under_a_cap_on_memory_and_time(python, tiny_bert, tmp_path, edit):
    edit(tiny_bert / "sentence_bert_config.json", max_seq_length=20, do_lower_case=True)
    edit(tiny_bert / "tokenizer_config.json", model_max_length=30, unk_token="[UNK]", model_input_names=["input_ids"])
    edit(tiny_bert / "config_sentence_transformers.json", prompts={"a": "b"}, default_prompt_name="a", truncate_dim=9)
    tw.models.load(tiny_bert).save(tmp_path / "saved")
    files = [*sorted(tiny_bert.iterdir()), tiny_bert / "config.json", *[*(tmp_path / "saved").iterdir()] * 2]
    dice = random.Random(0)
    (tmp_path / "faults").mkdir()
    for number in range(120):
        file = dice.choice(files)
        (tmp_path / "faults" / f"{number} {file.parent.name} {file.name}").write_bytes(damaged(file.read_bytes(), dice))

    script = f"""
        import pathlib, resource, signal
        root = pathlib.Path({str(tmp_path)!r})
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        for fault in sorted((root / "faults").iterdir()):
            file = root.joinpath(*fault.name.split()[1:])
            sound = file.read_bytes()
            file.write_bytes(fault.read_bytes())
            signal.alarm(100)
            try:
                print(tw.models.load(file.parent).encode(["moon", "odd tides " * 30]).ndim)
            except (ValueError, OverflowError) as error:
                print("refused", len(str(error).splitlines()))
            file.write_bytes(sound)
    """
    outcomes = python(script, timeout=600, TILEWRIGHT_NUM_THREADS=1, OPENBLAS_NUM_THREADS=1).stdout.splitlines()
    assert (len(outcomes), set(outcomes)) == (120, {"2", "refused 1"})


@pytest.mark.parametrize(
    "name", ["linear.weight", "bert.encoder.layer.2.output.dense.bias", QUERY.removeprefix("bert.")]
)
def test_a_tensor_that_nothing_reads(tiny_bert, name):
    tensors = load_file(tiny_bert / "model.safetensors")
    save_file(tensors | {name: tensors[QUERY]}, tiny_bert / "model.safetensors")
    assert f"the tensor '{name}' is no part of the model" in refusal(tiny_bert)


def test_a_checkpoint_that_was_written_over_a_saved_model(tiny_bert, tmp_path):
    tw.models.load(tiny_bert, bits=32).save(folder := tmp_path / "saved")
    shutil.copytree(tiny_bert, folder, dirs_exist_ok=True)
    assert "holds two models" in refusal(folder)
    assert tw.models.load(folder / "model.safetensors").nbytes < tw.models.load(folder / SAVED_FILE).nbytes


@pytest.mark.parametrize("how", ["renamed over", "overwritten", "cut"])
def test_a_checkpoint_that_changes_during_the_load(tiny_bert, monkeypatch, how):
    file, newer = tiny_bert / "model.safetensors", tiny_bert / "newer"
    save_file({name: 2 * tensor for name, tensor in load_file(file).items()}, newer)
    os.utime(file, (0, 0))

    def change(tensor):
        if tensor == QUERY and how == "renamed over":
            newer.replace(file)
        elif tensor == QUERY:
            file.write_bytes(newer.read_bytes()[: 2**14 if how == "cut" else None])

    monkeypatch.setattr(checkpoint, "_LARGE_BYTES", 0)
    with pytest.raises(ValueError, match=r"model\.safetensors changed while the model was loading"):
        load_from(find(tiny_bert, None), "tiny", None, change)


@pytest.mark.parametrize(
    ("file", "setting"),
    [
        ("config.json", {"per_layer_config": {"0": {"hidden_act": "relu"}}}),
        ("config.json", {"configuration_files": ["config.5.0.0.json"]}),
        ("config.json", {"is_causal": True}),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}),
        ("sentence_bert_config.json", {"tokenizer_name_or_path": "another"}),
        ("sentence_bert_config.json", {"model_args": {"variant": "fp16"}}),
        (
            "sentence_bert_config.json",
            {"modality_config": {"text": {"method": "forward", "method_output_name": ["hidden_states", -2]}}},
        ),
    ],
    ids=str,
)
def test_a_setting_that_nothing_reads(tiny_bert, edit, file, setting):
    edit(tiny_bert / file, **setting)
    assert re.search(f"{file}.*{next(iter(setting))}.* not supported", refusal(tiny_bert))
