"""The architectures of decoders, by the `model_type` of their config."""

from collections.abc import Callable

from tilewright.models.config import Config
from tilewright.models.decoders.gemma import Gemma3
from tilewright.models.decoders.gpt2 import GPT2
from tilewright.models.decoders.llama import llama
from tilewright.models.decoders.mistral import mistral
from tilewright.models.decoders.network import Network
from tilewright.models.decoders.phi import Phi3
from tilewright.models.decoders.qwen import qwen2, qwen3
from tilewright.models.decoders.smollm import SmolLM3
from tilewright.models.weights import Weights

FAMILIES: dict[str, Callable[[Config, Weights], Network]] = {
    "gemma3_text": Gemma3,
    "gpt2": GPT2,
    "llama": llama,
    "mistral": mistral,
    "phi3": Phi3,
    "qwen2": qwen2,
    "qwen3": qwen3,
    "smollm3": SmolLM3,
}
