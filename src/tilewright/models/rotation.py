"""Rotary positions (Su et al. 2021), with the scalings that stretch a model's context.

Powers and logarithms are taken in decimal arithmetic, which is done in integers: those of math libraries differ.
"""

import decimal
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.dtypes import Array
from tilewright.models.config import Config
from tilewright.models.ledger import Ledger
from tilewright.models.windows import FULL, SLIDING

TRAINED_LENGTH = "original_max_position_embeddings"

_DIGITS = 20  # more than float64 holds


@dataclass(frozen=True, eq=False)
class Rotation:
    frequencies: Array  # the angle that each pair of a head's values turns by, from one position to the next
    max_length: int
    gain: float = 1.0  # on the values that turn

    def angles(self, positions: Any) -> Any:
        angles = tw.nn.rotary_angles(positions, self.frequencies)
        return angles if self.gain == 1 else angles * self.gain


def rotate(heads: Any, angles: Any) -> None:
    """In place. With fewer angles than pairs, only the start of each head turns."""
    turning = heads[:, :, : 2 * angles.shape[2]]
    tw.nn.rotary(turning, angles, out=turning)


def rope_settings(config: Config) -> Config:
    """They have an old key and a new one."""
    rope = config.section("rope_scaling" if config.get("rope_scaling", dict, None) else "rope_parameters")
    if FULL in rope:
        raise rope.error("settings for each type of layer are not supported")
    return rope


def turning_share(config: Config) -> float:
    return rope_settings(config).number("partial_rotary_factor", config.number("partial_rotary_factor", 1))


def read_rotation(config: Config, head_size: int, max_length: int, base: float = 10_000) -> Rotation:
    """The one rotation of all layers. `base` is the default of `rope_theta`."""
    if turning_share(config) != 1:
        raise config.error("a partial_rotary_factor other than 1 is not supported")
    return rotation_of(config, rope_settings(config), head_size, max_length, config.number("rope_theta", base))


def read_rotations(
    config: Config, head_size: int, max_length: int, *, bases: tuple[float, float], scales_both: bool
) -> tuple[Rotation, Rotation]:
    """For layers without a window, and with one. The old key `rope_scaling` is for the first, or for both."""
    by_type = config.section("rope_parameters")
    scaling = config.get("rope_scaling", dict, {})
    ropes = [by_type.get(FULL, dict, {}) | scaling, by_type.get(SLIDING, dict, {}) | (scaling if scales_both else {})]
    by_type.account(Ledger())
    full, sliding = (
        rotation_of(config, Config(by_type.name, rope), head_size, max_length, base)
        for rope, base in zip(ropes, bases, strict=True)
    )
    return full, sliding


@np.errstate(over="ignore", under="ignore", invalid="ignore")  # what overflows is refused at the end
def rotation_of(config: Config, rope: Config, size: int, max_length: int, base: float) -> Rotation:
    """For `size` values of each head, by the settings in `rope`."""
    if size % 2 or not size:
        raise config.error(f"rotary positions turn pairs of values, and a head has {size}")
    base = _positive(rope, "rope_theta", base)
    frequencies = _falling_powers(base, size // 2)
    gain = 1.0

    def trained_length() -> float:
        return _positive(config if TRAINED_LENGTH in config else rope, TRAINED_LENGTH, max_length)

    kind_key = "rope_type" if "rope_type" in rope else "type"
    match rope.choice(kind_key, ("default", "linear", "llama3", "yarn", "longrope"), "default"):
        case "linear":
            frequencies /= _positive(rope, "factor")
        case "llama3":
            frequencies = _slowed(frequencies, _llama3_shares(frequencies, rope, trained_length()), rope)
        case "yarn":
            frequencies = _slowed(frequencies, _yarn_shares(rope, size, base, trained_length()), rope)
            gain = _yarn_gain(rope)
        case "longrope":  # past the trained length every earlier token would turn anew, so the context ends there
            frequencies /= _divisors(rope, "short_factor", size // 2)
            gain = _longrope_gain(rope, max_length, trained_length())
            max_length = min(max_length, math.ceil(trained_length()))
    if "gguf_divisors" in rope:  # GGUF holds the outcome of Llama 3's scaling, and not its settings
        frequencies /= _divisors(rope, "gguf_divisors", size // 2)
    if not np.isfinite(frequencies.astype(np.float32)).all():
        raise config.error("rope_theta or its scaling factor is so small that the rotary frequencies overflow")
    return Rotation(frequencies.astype(np.float32), max_length, gain)


def _slowed(frequencies: Array, kept: Array, rope: Config) -> Array:
    """Waves that turned often in the trained length are `kept`. Those that hardly turned are slowed."""
    mixed: Array = kept * frequencies + (1 - kept) * frequencies / _positive(rope, "factor")
    return mixed


def _llama3_shares(frequencies: Array, rope: Config, trained_length: float) -> Array:
    few_turns = _positive(rope, "low_freq_factor")
    many_turns = _positive(rope, "high_freq_factor")
    if many_turns <= few_turns:
        raise rope.error("high_freq_factor must be above low_freq_factor")
    turns = frequencies * trained_length / math.tau
    return np.clip((turns - few_turns) / (many_turns - few_turns), 0, 1)


def _yarn_shares(rope: Config, size: int, base: float, trained_length: float) -> Array:
    """YaRN (Peng et al. 2023) mixes by a pair's index, between the two pairs that made so many turns."""
    if base <= 1:
        raise rope.error("rope_theta must be above 1")
    first, last = (
        size / 2 * (_log(trained_length) - _log(math.tau * turns)) / _log(base)
        for turns in (rope.number("beta_fast", 0) or 32, rope.number("beta_slow", 0) or 1)
    )
    if rope.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, size - 1)
    slowed: Array = np.clip((np.arange(size // 2) - first) / (last - first or 0.001), 0, 1)
    return 1 - slowed


def _yarn_gain(rope: Config) -> float:
    stretch = 0.1 * _log(max(_positive(rope, "factor"), 1))
    own, shared = rope.number("mscale", 0), rope.number("mscale_all_dim", 0)
    usual = (1 + own * stretch) / (1 + shared * stretch) if own and shared else 1 + stretch
    return rope.number("attention_factor", usual)


def _longrope_gain(rope: Config, max_length: int, trained_length: float) -> float:
    factor = max(rope.number("factor", max_length / trained_length), 1)
    return rope.number("attention_factor", math.sqrt(1 + _log(factor) / _log(max(trained_length, 2))))


def _exact() -> decimal.Context:
    return decimal.Context(prec=_DIGITS, rounding=decimal.ROUND_HALF_EVEN, traps=[])


def _log(value: float) -> float:
    return float(_exact().ln(decimal.Decimal.from_float(value)))


def _falling_powers(base: float, count: int) -> Array:
    context = _exact()
    exact_base = context.create_decimal_from_float(base)
    return np.array([float(context.power(exact_base, context.divide(-index, count))) for index in range(count)])


def _divisors(rope: Config, key: str, count: int) -> list[float]:
    divisors: list[float] = rope.get(key, list, [])
    if len(divisors) != count or not all(type(each) in (int, float) and 0 < each < 2**128 for each in divisors):
        raise rope.error(f"the rotary frequencies need {count} positive divisors")
    return [float(divisor) for divisor in divisors]


def _positive(config: Config, key: str, default: float = 0) -> float:
    value = config.number(key, default)
    if not 0 < value < math.inf:
        raise config.error(f"{key} must be a positive number")
    return float(value)
