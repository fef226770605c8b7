"""Phi-3 (Abdin et al. 2024), which Phi-4 is too: Llama, with fused tensors, in which only part of a head may turn."""

from tilewright.models.config import Config
from tilewright.models.decoders.llama import Llama, Variant
from tilewright.models.rotation import TRAINED_LENGTH, Rotation, rope_settings, rotation_of, turning_share
from tilewright.models.weights import Weights
from tilewright.models.windows import window_size


class Phi3(Llama):
    def __init__(self, config: Config, weights: Weights) -> None:
        window = window_size(config, None)
        super().__init__(config, weights, Variant(max_length=4096, eps=1e-5, fused=True, windows=lambda layer: window))

    def read_rotations(self, config: Config) -> list[Rotation]:
        rope = rope_settings(config)
        changes: dict[str, object] = {TRAINED_LENGTH: config.size(TRAINED_LENGTH, 4096)}
        if rope.get("rope_type", str, rope.get("type", str, "")) in ("su", "yarn"):  # its first names
            changes["rope_type"] = "longrope"
        size = int(self.sizes.head_size * min(turning_share(config), 1))
        base = config.number("rope_theta", 10_000)
        return [rotation_of(config, rope.changed(changes), size, self.max_length, base)] * len(self.layers)
