"""SmolLM3 (Bakouch et al. 2025): Llama, in which every fourth layer has no positions."""

from collections.abc import Callable

from tilewright.models.config import Config
from tilewright.models.decoders.llama import Llama, Variant
from tilewright.models.rotation import Rotation, read_rotation
from tilewright.models.weights import Weights
from tilewright.models.windows import sliding_windows, window_size


class SmolLM3(Llama):
    def __init__(self, config: Config, weights: Weights) -> None:
        self._turns = turns = _turning_layers(config)
        slides = config.flag("use_sliding_window", False)
        bias = config.flag("attention_bias", False)
        variant = Variant(
            max_length=32_768,
            tied=True,
            qkv_bias=bias,
            output_bias=bias,
            mlp_bias=config.flag("mlp_bias", False),
            windows=sliding_windows(config, window_size(config, None), lambda layer: slides and not turns(layer)),
        )
        super().__init__(config, weights, variant)

    def read_rotations(self, config: Config) -> list[Rotation | None]:
        rotation = read_rotation(config, self.sizes.head_size, self.max_length, base=2_000_000)
        return [rotation if self._turns(layer) else None for layer in range(len(self.layers))]


def _turning_layers(config: Config) -> Callable[[int], bool]:
    period = config.size("no_rope_layer_interval", 4)
    listed = config.get("no_rope_layers", list, None)  # despite its name, 1 is for a layer that has positions
    if listed is None:
        return lambda layer: (layer + 1) % period > 0
    if len(listed) < config.size("num_hidden_layers"):
        raise config.error("no_rope_layers must have 0 or 1 for each layer")
    return lambda layer: bool(listed[layer])
