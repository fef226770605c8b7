"""A tiny GGUF file with its settings or its tensors damaged, and the same model as a folder, for fuzz_files.py."""

from pathlib import Path
from random import Random
from typing import Any

import gguf
import numpy as np

import tilewright as tw
from tilewright.conversion import to_floats
from tilewright.models.gguf import open_gguf

ODD = [0, 1, 2, 3, 31, 64, 2**16, 2**31 - 1, -1, 0.0, 0.5, -1.0, 1e38, 1e-38, float("nan"), float("inf"), True, False]
ODD += ["", "\x1b", "llama", "gpt2", "qwen3", "linear", "{{", [1], [0.5], ["a"], ["a b"], ["", " "]]

TOKENS = ["<unk>", "<s>", "</s>", "a", "b", "ab"]
SETTINGS = {
    "llama.block_count": 1,
    "llama.context_length": 64,
    "llama.embedding_length": 32,
    "llama.feed_forward_length": 32,
    "llama.attention.head_count": 2,
    "llama.attention.head_count_kv": 1,
    "llama.attention.key_length": 16,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
    "llama.rope.freq_base": 1e4,
    "llama.rope.scaling.factor": 2.0,
    "tokenizer.chat_template": "{{ bos_token }}{{ messages[0].content }}",
    "tokenizer.ggml.pre": "gpt-2",
    "tokenizer.ggml.tokens": TOKENS,
    "tokenizer.ggml.token_type": [2, 3, 3, 1, 1, 1],
    "tokenizer.ggml.scores": [0.0] * 6,
    "tokenizer.ggml.merges": ["a b"],
    "tokenizer.ggml.bos_token_id": 1,
    "tokenizer.ggml.eos_token_id": 2,
    "tokenizer.ggml.add_bos_token": True,
}
SHAPES = {
    "token_embd": (len(TOKENS), 32),
    "rope_freqs": (8,),
    **dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], (32,)),
    **dict.fromkeys(["blk.0.attn_k", "blk.0.attn_v"], (16, 32)),
    **{f"blk.0.{name}": (32, 32) for name in ("attn_q", "attn_output", "ffn_gate", "ffn_up", "ffn_down")},
}


def write_damaged(path: Path, dice: Random, faults: int) -> None:
    settings: dict[str, Any] = SETTINGS | {"tokenizer.ggml.model": dice.choice(["gpt2", "llama"])}
    shapes = dict(SHAPES)
    for _ in range(faults):
        key, name = dice.choice(list(settings)), dice.choice(list(shapes))
        match dice.randrange(6):
            case 0:
                del settings[key]
            case 1:
                del shapes[name]
            case 2:
                shapes[name] = tuple(dice.choices([1, 8, 16, 32, 64], k=dice.randint(1, 4)))[-3:]
            case 3:
                tokens = TOKENS.copy()
                tokens[dice.randrange(len(tokens))] = dice.choice([odd for odd in ODD if isinstance(odd, str)])
                settings["tokenizer.ggml.tokens"] = tokens
            case _:
                settings[key] = dice.choice(ODD)

    writer = gguf.GGUFWriter(path, "llama")
    for key, value in settings.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, shape in shapes.items():
        kind = gguf.GGMLQuantizationType["Q8_0" if len(shape) > 1 and shape[-1] % 32 == 0 else "F32"]
        writer.add_tensor(f"{name}.weight", gguf.quantize(np.ones(shape, np.float32), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_as_folder(folder: Path) -> None:
    write_damaged(path := Path("sound.gguf"), Random(0), faults=0)
    folder.mkdir(exist_ok=True)
    with open_gguf(path, path.name) as (files, tensors):
        tw.save(folder / "model.safetensors", {name: to_floats(tensors.read(name)) for name in tensors.shapes})
        for name in ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"):
            (folder / name).write_text(files.text(name) or "", "utf-8")
