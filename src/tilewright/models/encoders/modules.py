"""What sentence-transformers does after the transformer, as a folder's modules.json lists it: pooling, then steps."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.dtypes import Array
from tilewright.models.config import Config
from tilewright.models.encoders.network import Head, Network
from tilewright.models.encoders.of_decoder import OfDecoder
from tilewright.models.files import Files
from tilewright.models.ledger import Ledger
from tilewright.models.weights import Weights

# Our name for each way to pool, by its name in a config, and by the flag that older configs set for it.
_POOLINGS = {
    "cls": "first",
    "max": "max",
    "mean": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len",
    "weightedmean": "weighted_mean",
    "lasttoken": "last",
}
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_TORCH_ACTIVATIONS = {
    "Identity": None,
    "GELU": "gelu",
    "ReLU": "relu",
    "SiLU": "silu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
}
_POOLED = "sentence_embedding"

WEIGHTED_MODULES = ("Dense", "LayerNorm")
LEDGER = Ledger({"(word_)?embedding_dimension|in_features": "the module before it gives the size"})


class Module(NamedTuple):
    kind: str  # a class from outside sentence-transformers keeps its whole path, and so matches none of ours
    path: str


def listed_modules(files: Files) -> list[Module]:
    modules = []
    for fields in files.json("modules.json", list):
        entry = Config(f"{files.name}/modules.json", fields if isinstance(fields, dict) else {})
        kind = entry.get("type", str)
        kind = kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind
        modules.append(Module(kind, entry.get("path", str, "")))
    return modules


class Modules:
    """The `poolings`' results, side by side, go through `finish`. A folder that lists no modules gets the mean.

    A reranker's last module is its `head`, which makes `score_count` scores of that.
    """

    def __init__(self, files: Files, weights: Weights, network: Network) -> None:
        self.head: Head | None = None
        self.score_count = 0
        self.poolings: list[Any] = ["mean"]
        self.pools_prompt = True
        self.dimension = network.width
        self._steps: list[Callable[[Any], Any]] = []

        for index, (kind, path) in enumerate(listed_modules(files)):
            match index, kind:
                case 0, "Transformer":
                    pass
                case _ if self.head:
                    raise files.error("modules.json", f"module {index} follows the scores, which is not supported")
                case 1, "LogitScore" if isinstance(network, OfDecoder):
                    self._read_logit_score(_settings(files, path), network)
                case 1, "Pooling":
                    self._read_pooling(_settings(files, path))
                case _, "Dense" if index > 1:
                    self._read_dense(_settings(files, path), weights.under(path))
                case _, "LayerNorm" if index > 1:
                    self._read_layer_norm(weights.under(path))
                case _, "Normalize" if index > 1:
                    _check_flow(files.config(f"{path}/config.json"))
                    self._steps.append(tw.nn.normalize)
                case _, "Dropout" if index > 1:
                    pass
                case _:
                    raise files.error(
                        "modules.json",
                        f"module {index} is {kind!r}, which is not supported; tilewright has a Transformer, "
                        "then LogitScore, or Pooling and any of Dense, LayerNorm, Normalize and Dropout",
                    )

    def finish(self, pooled: Array) -> Array:
        for step in self._steps:
            pooled = step(pooled)
        return pooled

    def _read_pooling(self, settings: Config) -> None:
        flagged = [mode for flag, mode in _POOLING_FLAGS.items() if settings.flag(flag, False)]
        named = settings.get("pooling_mode", (str, list), flagged) or "mean"
        modes = named if isinstance(named, list) else [named]
        for mode in modes:
            if str(mode) not in _POOLINGS:
                raise settings.error(f"the pooling {mode!r} is not supported; tilewright has {', '.join(_POOLINGS)}")
        self.poolings = [_POOLINGS[mode] for mode in modes]
        self.pools_prompt = settings.flag("include_prompt", True)
        if "weightedmean" in modes and not self.pools_prompt:
            raise settings.error("the pooling 'weightedmean' is not supported without include_prompt")
        settings.account(LEDGER)
        self.dimension *= len(modes)

    def _read_dense(self, settings: Config, weights: Weights) -> None:
        settings.choice("module_input_name", [_POOLED], _POOLED)
        settings.choice("use_residual", [False], False)
        activation = torch_activation(settings, "activation_function", "tanh")
        outputs = settings.size("out_features")
        linear = weights.linear({"linear": outputs}, self.dimension, bias=settings.flag("bias", True))
        if settings.choice("module_output_name", [_POOLED, "scores"], _POOLED) == _POOLED:
            self._steps.append(partial(linear, activation=activation))
            self.dimension = outputs
        else:
            self.head = partial(linear, activation=activation)
            self.score_count = outputs
        settings.account(LEDGER)

    def _read_logit_score(self, settings: Config, network: OfDecoder) -> None:
        """The score is how much likelier the next token is to be "yes" than "no"."""
        settings.choice("module_input_name", ["causal_logits"], "causal_logits")
        yes, no = settings.get("true_token_id", int), settings.get("false_token_id", int, None)
        if not (0 <= yes < network.vocabulary and 0 <= (no or 0) < network.vocabulary):
            raise settings.error(f"its tokens must be among the model's {network.vocabulary}")
        settings.account(LEDGER)

        def score(states: Array) -> Any:
            logits = network.predict(states)
            return logits[:, [yes]] if no is None else logits[:, [yes]] - logits[:, [no]]

        self.poolings = ["last"]
        self.head = score
        self.score_count = 1

    def _read_layer_norm(self, weights: Weights) -> None:
        norm = weights.norm("norm", self.dimension)
        self._steps.append(lambda x: tw.nn.layer_norm(x, norm.weight, norm.bias))


def torch_activation(settings: Config, key: str, default: str | None) -> str | None:
    """Our name for an activation that a config gives as the path of a PyTorch class."""
    if key not in settings:
        return default
    path = settings.get(key, str)
    name = path.rpartition(".")[2]
    if not path.startswith("torch.") or name not in _TORCH_ACTIVATIONS:
        raise settings.error(
            f"{key} is {path!r}, which is not supported; tilewright has {', '.join(_TORCH_ACTIVATIONS)}"
        )
    return _TORCH_ACTIVATIONS[name]


def named_activation(module: Any) -> str | None:
    """Our name for one of PyTorch's modules, such as `torch.nn.Sigmoid()`."""
    kind = type(module)
    if not kind.__module__.startswith("torch.") or kind.__name__ not in _TORCH_ACTIVATIONS:
        raise TypeError(
            f"activation_fn is {module!r}; it must be a module of torch.nn: {', '.join(_TORCH_ACTIVATIONS)}"
        )
    return _TORCH_ACTIVATIONS[kind.__name__]


def _settings(files: Files, path: str) -> Config:
    file = f"{path}/config.json"
    if files.text(file) is None:
        raise files.error(file, "it is missing, and modules.json calls for it")
    return files.config(file)


def _check_flow(settings: Config) -> None:
    settings.choice("module_input_name", [_POOLED], _POOLED)
    settings.choice("module_output_name", [_POOLED], _POOLED)
