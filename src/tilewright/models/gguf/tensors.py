"""A GGUF file's tensors, under transformers' names and in its layout."""

import re
from typing import Any, BinaryIO

import numpy as np

from tilewright.dtypes import Array
from tilewright.models.config import Config
from tilewright.models.gguf import blocks
from tilewright.models.gguf.header import Header, Placement

_DIVISORS = ("rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight")
_MAX_DIVISORS = 4096

# transformers' name for each of GGUF's modules. "{}" is the number of a layer.
_LLAMA_NAMES = {
    "token_embd": "embed_tokens",
    "blk.{}.attn_norm": "layers.{}.input_layernorm",
    "blk.{}.attn_q": "layers.{}.self_attn.q_proj",
    "blk.{}.attn_k": "layers.{}.self_attn.k_proj",
    "blk.{}.attn_v": "layers.{}.self_attn.v_proj",
    "blk.{}.attn_output": "layers.{}.self_attn.o_proj",
    "blk.{}.ffn_norm": "layers.{}.post_attention_layernorm",
    "blk.{}.ffn_gate": "layers.{}.mlp.gate_proj",
    "blk.{}.ffn_up": "layers.{}.mlp.up_proj",
    "blk.{}.ffn_down": "layers.{}.mlp.down_proj",
    "output_norm": "norm",
    "output": "lm_head",
}
_HEAD_NORMS = {
    "blk.{}.attn_q_norm": "layers.{}.self_attn.q_norm",
    "blk.{}.attn_k_norm": "layers.{}.self_attn.k_norm",
}
_GPT2_NAMES = {
    "token_embd": "wte",
    "position_embd": "wpe",
    "blk.{}.attn_norm": "h.{}.ln_1",
    "blk.{}.attn_qkv": "h.{}.attn.c_attn",
    "blk.{}.attn_output": "h.{}.attn.c_proj",
    "blk.{}.ffn_norm": "h.{}.ln_2",
    "blk.{}.ffn_up": "h.{}.mlp.c_fc",
    "blk.{}.ffn_down": "h.{}.mlp.c_proj",
    "output_norm": "ln_f",
    "output": "lm_head",
}
_GEMMA_NORMS = {
    "blk.{}.post_attention_norm": "layers.{}.post_attention_layernorm",
    "blk.{}.ffn_norm": "layers.{}.pre_feedforward_layernorm",
    "blk.{}.post_ffw_norm": "layers.{}.post_feedforward_layernorm",
}
_FUSED = {"blk.{}.attn_qkv": "layers.{}.self_attn.qkv_proj", "blk.{}.ffn_up": "layers.{}.mlp.gate_up_proj"}
NAMES = {  # by architecture. Mistral's files say "llama".
    **dict.fromkeys(("llama", "qwen2", "smollm3"), _LLAMA_NAMES),
    "qwen3": _LLAMA_NAMES | _HEAD_NORMS,
    "gemma3": _LLAMA_NAMES | _HEAD_NORMS | _GEMMA_NORMS,
    "phi3": _LLAMA_NAMES | _FUSED,
    "gpt2": _GPT2_NAMES,
}
_PERMUTED = ("llama", "smollm3")
_TENSOR_NAME = re.compile(r"(?:blk\.(?P<layer>[0-9]+)\.)?(?P<module>\w+)\.(?P<kind>weight|bias)")


class GgufTensors:
    """Reads one tensor at a time. The file is not mapped, so nothing of it stays in memory."""

    def __init__(self, file: BinaryIO, header: Header, settings: Config, architecture: str) -> None:
        self._file = file
        self._header = header
        self._settings = settings
        self._architecture = architecture
        for name, place in header.tensors.items():
            if place.type.name not in blocks.TYPES:
                supported = ", ".join(blocks.TYPES)
                raise settings.error(
                    f"{name!r} is {place.type.name}, which is not supported; tilewright has {supported}"
                )
        divisors = _DIVISORS[1:] if architecture == "phi3" else _DIVISORS[:1]
        self._unread = {self._renamed(name): name for name in header.tensors if name not in divisors}
        self._places = {ours: header.tensors[name] for ours, name in self._unread.items()}
        self.shapes = {
            name: place.shape[::-1] if _is_transposed(name) else place.shape for name, place in self._places.items()
        }

    def read(self, name: str) -> Any:
        place = self._places[name]
        self._unread.pop(name, None)
        if len(place.shape) == 1:
            vector = self._unpermuted(name, self._vector(place))
            is_offset = self._architecture == "gemma3" and name.endswith("norm.weight")
            return vector - np.float32(1) if is_offset else vector  # GGUF adds the norms' 1
        matrix = blocks.decode(self._unpermuted(name, self._rows(place)), place.type.name)
        return matrix.T if _is_transposed(name) else matrix

    def check_all_were_read(self) -> None:
        """llama.cpp uses every tensor that it finds, so a model that left one out would give other logits."""
        if self._unread:
            raise self._foreign(min(self._unread.values()))

    def rope_divisors(self, name: str) -> list[float]:
        """What each rotary frequency is divided by, or nothing."""
        place = self._header.tensors.get(name)
        if place is None:
            return []
        if len(place.shape) != 1 or place.shape[0] > _MAX_DIVISORS:
            raise self._settings.error(f"{name!r} has shape {place.shape}, and must be a short vector")
        return [float(divisor) for divisor in self._vector(place)]

    def _renamed(self, name: str) -> str:
        if parts := _TENSOR_NAME.fullmatch(name):
            module = parts["module"] if parts["layer"] is None else "blk.{}." + parts["module"]
            if renamed := NAMES[self._architecture].get(module):
                return f"{renamed.format(parts['layer'])}.{parts['kind']}"
        raise self._foreign(name)

    def _foreign(self, name: str) -> ValueError:
        return self._settings.error(f"the tensor {name!r} is no part of the {self._architecture} that tilewright runs")

    def _rows(self, place: Placement) -> Array:
        self._file.seek(self._header.data_start + place.offset)
        return np.fromfile(self._file, np.uint8, place.end - place.offset).reshape(-1, place.row_bytes)

    def _vector(self, place: Placement) -> Array:
        row = blocks.decode(self._rows(place), place.type.name)
        vector: Array = (row if isinstance(row, np.ndarray) else row.dequantize())[0]
        return vector

    def _unpermuted(self, name: str, rows: Array) -> Array:
        """In a head of Q or K, GGUF's Llama puts side by side the two rows that turn together.

        We keep them half a head apart, as transformers does, and as GGUF does for Qwen.
        """
        if self._architecture not in _PERMUTED or not re.search(r"\.[qk]_proj\.", name):
            return rows
        heads = self._settings.size(f"{self._architecture}.attention.head_count")
        if ".k_proj." in name:
            heads = self._settings.size(f"{self._architecture}.attention.head_count_kv", heads)
        if len(rows) % (2 * heads):
            raise self._settings.error(f"the {len(rows)} rows of {name!r} do not make {heads} heads of pairs")
        return rows[np.arange(len(rows)).reshape(heads, -1, 2).swapaxes(1, 2).ravel()]


def _is_transposed(name: str) -> bool:
    """transformers holds the weights of GPT-2's layers as (inputs, outputs)."""
    return ".c_" in name and name.endswith(".weight")
