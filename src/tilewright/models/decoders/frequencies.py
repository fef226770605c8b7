"""The frequencies of rotary positions (Su et al. 2021), with the scalings that stretch a model's context.

Powers are taken in decimal arithmetic, which is done in integers: a math library's `pow` differs between systems.
"""

import decimal
import math

import numpy as np

from tilewright.dtypes import Array
from tilewright.models.config import Config

_DIGITS = 20  # more than float64 holds


@np.errstate(over="ignore", under="ignore", invalid="ignore")  # what overflows is refused at the end
def rotary_frequencies(config: Config, head_size: int, max_length: int) -> Array:
    """The angle that each pair of a head's values turns by, from one position to the next, as float32."""
    if head_size % 2:
        raise config.error(f"rotary positions turn pairs of values, and a head has {head_size}")
    rope = config.section("rope_scaling" if config.get("rope_scaling", dict, None) else "rope_parameters")
    if "full_attention" in rope:
        raise rope.error("settings for each type of layer are not supported")
    if rope.number("partial_rotary_factor", config.number("partial_rotary_factor", 1)) != 1:
        raise config.error("a partial_rotary_factor other than 1 is not supported")
    base = _positive(rope if "rope_theta" in rope else config, "rope_theta", 10_000)
    frequencies = _falling_powers(base, head_size // 2)

    kind_key = "rope_type" if "rope_type" in rope else "type"
    match rope.choice(kind_key, ("default", "linear", "llama3"), "default"):
        case "linear":
            frequencies /= _positive(rope, "factor")
        case "llama3":
            key = "original_max_position_embeddings"
            trained_length = _positive(config if key in config else rope, key, max_length)
            frequencies = _slow_the_long_waves(frequencies, rope, trained_length)
    if "gguf_divisors" in rope:  # GGUF holds the outcome of Llama 3's scaling, and not its settings
        frequencies /= _divisors(rope, len(frequencies))
    if not np.isfinite(frequencies.astype(np.float32)).all():
        raise config.error("rope_theta or its scaling factor is so small that the rotary frequencies overflow")
    return frequencies.astype(np.float32)


def _falling_powers(base: float, count: int) -> Array:
    context = decimal.Context(prec=_DIGITS, rounding=decimal.ROUND_HALF_EVEN, traps=[])
    exact_base = context.create_decimal_from_float(base)
    return np.array([float(context.power(exact_base, context.divide(-index, count))) for index in range(count)])


def _slow_the_long_waves(frequencies: Array, rope: Config, trained_length: float) -> Array:
    """Waves that turned often in the trained length stay. Those that hardly turned are slowed, and the rest mixed."""
    few_turns = _positive(rope, "low_freq_factor")
    many_turns = _positive(rope, "high_freq_factor")
    if many_turns <= few_turns:
        raise rope.error("high_freq_factor must be above low_freq_factor")
    turns = frequencies * trained_length / math.tau
    kept = np.clip((turns - few_turns) / (many_turns - few_turns), 0, 1)
    mixed: Array = kept * frequencies + (1 - kept) * frequencies / _positive(rope, "factor")
    return mixed


def _divisors(rope: Config, count: int) -> list[float]:
    divisors: list[float] = rope.get("gguf_divisors", list, [])
    if len(divisors) != count or not all(type(divisor) is float and 0 < divisor < math.inf for divisor in divisors):
        raise rope.error(f"the rotary frequencies need {count} positive divisors")
    return divisors


def _positive(config: Config, key: str, default: float = 0) -> float:
    value = config.number(key, default)
    if not 0 < value < math.inf:
        raise config.error(f"{key} must be a positive number")
    return float(value)
