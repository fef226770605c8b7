"""A LoRA adapter (Hu et al. 2021) that PEFT saved beside a checkpoint, merged into the tensors as they are read."""

import math
import re
from typing import Any

import numpy as np

from tilewright import conversion
from tilewright.dtypes import Array
from tilewright.models.checkpoint import Tensors
from tilewright.models.config import Config
from tilewright.models.ledger import Ledger

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"

LEDGER = Ledger(
    harmless={
        "task_type|auto_mapping|peft_version|base_model_name_or_path|revision": "it says where the adapter came from",
        "inference_mode|lora_dropout|runtime_config|megatron_core|qalora_group_size": "it is for training",
        "eva_config": "it is for the adapter's first values",
        "(target|exclude)_modules|modules_to_save|layers_(to_transform|pattern)": "the tensors' names say it",
        "r|rank_pattern|bias|lora_bias|fan_in_fan_out": "the tensors' names and shapes say it",
    },
    refused={
        "init_lora_weights": [True, False, "gaussian", "eva", "orthogonal"],  # the others change the checkpoint too
        **dict.fromkeys(["use_dora", "use_qalora", "use_bdlora", "ensure_weight_tying"], (False,)),
        **dict.fromkeys(["alora_invocation_tokens", "layer_replication", "target_parameters"], ()),
        **dict.fromkeys(["trainable_token_indices", "megatron_config", "loftq_config", "corda_config"], ()),
        **{f"{variant}_config": () for variant in ("arrow", "astra", "kasa", "lora_ga", "monteclora", "velora")},
    },
)

_PREFIX = "base_model.model."
_FIRST_FACTOR = re.compile(r"(?P<module>.+)\.lora_(A\.weight|(?P<table>embedding_A))")
_TABLE = re.compile(r"(\w+\.)?(embed_tokens|wte)\.weight")
_HEAD = "lm_head.weight"
_TRANSPOSED = re.compile(r".+\.c_(attn|proj|fc)")  # GPT-2 holds these as (inputs, outputs)


class Lora:
    """The adapter's settings."""

    def __init__(self, settings: Config) -> None:
        self.error = settings.error
        settings.choice("peft_type", ["LORA"])
        self._alpha = settings.number("lora_alpha", 8)
        self._is_stabilized = settings.flag("use_rslora", False)
        alphas = settings.section("alpha_pattern")
        self._alphas = {ending: alphas.number(ending) for ending in alphas}
        if not all(re.fullmatch(r"[\w.]+", ending) for ending in self._alphas):
            raise settings.error("alpha_pattern has a regular expression, which is not supported")
        settings.account(LEDGER)

    def scale(self, module: str, rank: int) -> float:
        own = (alpha for ending, alpha in self._alphas.items() if f".{module}".endswith(f".{ending}"))
        return next(own, self._alpha) / (math.sqrt(rank) if self._is_stabilized else rank)


class Adapted:
    """The `Tensors` of a checkpoint with an adapter. That holds pairs of factors, and tensors that it replaces."""

    def __init__(self, base: Tensors, adapter: Tensors, lora: Lora) -> None:
        self.shapes = dict(base.shapes)
        self._base = base
        self._adapter = adapter
        self._lora = lora
        self._replaced: dict[str, str] = {}
        self._factors: dict[str, re.Match[str]] = {}
        self._table = next(filter(_TABLE.fullmatch, base.shapes), None)

        if self._table and any(re.search(r"\.(embed_tokens|wte|lm_head)\.", name) for name in adapter.shapes):
            self.shapes.setdefault(_HEAD, base.shapes[self._table])  # an adapter changes only one of a tied pair
        pairs = [found for name in adapter.shapes if (found := _FIRST_FACTOR.fullmatch(name))]
        for first in pairs:
            self._factors[self._target(f"{first['module']}.weight")] = first
        for name in adapter.shapes.keys() - {name for first in pairs for name in _pair(first)}:
            if ".lora_" in name:
                raise lora.error(f"the adapter's tensor {name!r} is not supported")
            self._replaced[target := self._target(name.replace(".base_layer.", "."))] = name
            self.shapes[target] = adapter.shapes[name]
        for target, first in self._factors.items():
            self._check_factors(target, first)

    def read(self, name: str) -> Any:
        if name in self._replaced:
            tensor = self._adapter.read(self._replaced[name])
        else:
            tensor = self._base.read(name if name in self._base.shapes else str(self._table))
        if name not in self._factors:
            return tensor
        first = self._factors[name]
        down, up = (np.asarray(self._adapter.read(factor), np.float32) for factor in _pair(first))
        up = up * np.float32(self._lora.scale(first["module"], len(down)))
        merged = np.array(conversion.to_floats(tensor), np.float32)
        _add_product(merged, *((down.T, up.T) if _is_transposed(first) else (up, down)))
        return merged

    def _target(self, name: str) -> str:
        """A model's names have a prefix only if it has a head, and the adapter may be from the other kind."""
        name = name.removeprefix(_PREFIX)
        if name in self.shapes:
            return name
        near = (own for own in self.shapes if own.partition(".")[2] == name or own == name.partition(".")[2])
        return next(near, name)

    def _check_factors(self, target: str, first: re.Match[str]) -> None:
        down, up = (self._adapter.shapes.get(factor, ()) for factor in _pair(first))
        shape = self.shapes.get(target, ())[:: -1 if _is_transposed(first) else 1]
        if not (len(down) == len(up) == 2 and down[0] == up[1] > 0 and (up[0], down[1]) == shape):
            raise self._lora.error(f"the adapter's factors for {target!r} fit no tensor of the checkpoint")


def _pair(first: re.Match[str]) -> tuple[str, str]:
    return first[0], first["module"] + (".lora_embedding_B" if first["table"] else ".lora_B.weight")


def _is_transposed(first: re.Match[str]) -> bool:
    return bool(first["table"] or _TRANSPOSED.fullmatch(first["module"]))


@np.errstate(over="ignore", invalid="ignore")  # `Weights` refuses what is not finite
def _add_product(matrix: Array, left: Array, right: Array) -> None:
    """One rank after another, since a float product's sums differ between CPUs."""
    right = np.ascontiguousarray(right)
    for rows, factors in zip(conversion.runs_of_rows(matrix), conversion.runs_of_rows(left), strict=True):
        for column, row in zip(factors.T, right, strict=True):
            rows += column[:, None] * row
