"""Gives a decoder stepped weights, with error feedback on what each matrix meets as the model reads some text.

It starts from the 8-bit model, and replaces a few matrices at a time. For each few, the text is read again, as far as
they lie and through those that are replaced already. So only their statistics are held, and no family's code is needed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

import tilewright as tw
from tilewright import conversion
from tilewright.conversion import Moments, calibrated
from tilewright.dtypes import Array
from tilewright.models.context import CHUNK, Request
from tilewright.models.decoder import Decoder, read_network
from tilewright.models.decoders.network import Network
from tilewright.models.files import Files
from tilewright.models.layers import Linear
from tilewright.models.weights import Weights

Announce = Callable[[str], None]

_OWN_TOKENS = 8192
_CODE_WORDS = ("import", "class", "package", "def", "function", "from", "{", "using")
_TOGETHER = 8  # texts that are written at once. Their caches take about a third of a small model's memory.
_SHARE_OF_MEMORY = 4  # statistics may take the model's bytes over this, or else those of one layer
_MATRICES_IN_A_LAYER = 4


def own_texts(decoder: Decoder, announce: Announce) -> list[list[int]]:
    """Ids that the model writes at a temperature of 1, from random tokens, and for a quarter from words of code."""
    runner, rng = decoder._runner, np.random.default_rng(0)
    vocabulary, length = runner.network.vocabulary, min(CHUNK, decoder.max_length)
    tokens = max(_OWN_TOKENS, 2 * _widest_input(decoder))
    texts: list[list[int]] = []
    words = cycle(_CODE_WORDS)
    while len(texts) * length < tokens:
        announce(f"writing text: {len(texts) * length} of {tokens} tokens")
        prefixes = [runner.new_prefix() for _ in range(_TOGETHER)]
        firsts = rng.integers(vocabulary, size=_TOGETHER).tolist()
        if decoder._found_tokenizer:
            firsts[::4] = [[*decoder._tokenizer.ids(next(words), framed=False), other][0] for other in firsts[::4]]
        batch = [[*_opening(decoder), first] for first in firsts]
        while len(batch[0]) < length:
            ends = tw.nn.softmax(runner.logits(list(map(Request, prefixes, batch)))).cumsum(-1)
            for ids, row in zip(batch, ends, strict=True):
                ids.append(min(int(row.searchsorted(row.dtype.type(rng.random()) * row[-1])), vocabulary - 1))
        texts += batch
    return texts


def given_texts(decoder: Decoder, texts: Sequence[str]) -> list[list[int]]:
    """Their ids, in windows that each begin as a text does."""
    opening = _opening(decoder)
    length = min(CHUNK, decoder.max_length) - len(opening)
    bodies = [decoder._tokenizer.ids(text, framed=False) for text in texts]
    if (tokens := sum(map(len, bodies))) < (least := _widest_input(decoder)):
        raise ValueError(
            f"the texts have {tokens} tokens, and calibrating this model needs at least {least}; "
            f"{max(_OWN_TOKENS, 2 * least)} do better, and without texts the model writes its own"
        )
    return [[*opening, *ids[start : start + length]] for ids in bodies for start in range(0, len(ids), length)]


def calibrate(files: Files, source: Weights, texts: list[list[int]], announce: Announce) -> Decoder:
    """`source` gives 8 bits."""
    weights = _ProbedWeights(**vars(source))
    network = read_network(files, weights)
    room = sum(part.nbytes for part in weights.parts.values()) // _SHARE_OF_MEMORY
    for probes in _groups(weights.probes, room):
        announce(f"calibrating: {weights.probes.index(probes[0])} of {len(weights.probes)} matrices")
        _measure(network, texts, probes)
        for probe in probes:
            weights.parts[probe.key] = probe.replace_weight()
    return Decoder(files, Weights(source.name, source.tensors, 4, parts=weights.parts, copies=source.copies))


class _Measured(Exception):
    """Ends a run of the network, once no probe that waits lies further on."""


class _Probe:
    """Stands in for a `Linear`, and adds its inputs to `moments` while it is among the `waiting`."""

    def __init__(self, key: str, linear: Linear, read: Callable[[], list[Any]]) -> None:
        self.key = key
        self.weight, self.bias = linear.weight, linear.bias
        self.moments: Moments | None = None
        self.waiting: set[_Probe] = set()
        self._read = read

    def __call__(self, x: Any, **options: Any) -> Any:
        if self.moments and self in self.waiting:
            scales = self.weight.input_scales
            self.moments.add(x if scales is None else x * scales)
            self.waiting.remove(self)
            if not self.waiting:
                raise _Measured
        return Linear(self.weight, self.bias)(x, **options)

    def replace_weight(self) -> tw.Packed:
        assert self.moments
        floats: Array = np.concatenate([np.asarray(conversion.to_floats(x), np.float32) for x in self._read()])
        self.weight, self.moments = calibrated(floats, self.moments, self.weight.input_scales), None
        return self.weight


@dataclass(frozen=True)
class _ProbedWeights(Weights):
    probes: list[_Probe] = field(default_factory=list)  # in the order in which the network makes them

    def linear(self, outputs: Any, inputs: int, *, transposed: bool = False, **options: Any) -> Any:
        linear = super().linear(outputs, inputs, transposed=transposed, **options)
        key = next(key for key, part in self.parts.items() if part is linear.weight)
        self.probes.append(_Probe(key, linear, partial(self._tensors_of, list(outputs), transposed)))
        return self.probes[-1]

    def head(self, *args: Any, **options: Any) -> tw.Packed:
        head = super().head(*args, **options)
        self.probes.pop()  # it keeps its 8 bits
        return head

    def _tensors_of(self, layers: list[str], transposed: bool) -> list[Any]:
        tensors = [self._read(f"{self.prefix}{layer}.weight") for layer in layers]
        return [tensor.T for tensor in tensors] if transposed else tensors


def _groups(probes: list[_Probe], room: int) -> Iterator[list[_Probe]]:
    sizes = [4 * probe.weight.shape[0] ** 2 for probe in probes]
    count = max(room * len(probes) // sum(sizes), _MATRICES_IN_A_LAYER)
    return (probes[start : start + count] for start in range(0, len(probes), count))


def _measure(network: Network, texts: list[list[int]], probes: list[_Probe]) -> None:
    """Each text's first token counts too. Its activations are huge, and errors there reach every later token."""
    waiting: set[_Probe] = set()
    for probe in probes:
        probe.moments, probe.waiting = Moments(probe.weight.shape[0]), waiting
    for ids in texts:
        waiting.update(probes)
        with suppress(_Measured), tw.nn.extending([network.new_cache()], [len(ids)]) as step:
            network.logits(np.array(ids, np.int32), step, np.arange(len(ids), dtype=np.int32))


def _opening(decoder: Decoder) -> list[int]:
    """The special tokens that begin any text."""
    return decoder.tokenize("")[:1] if decoder._found_tokenizer else []


def _widest_input(decoder: Decoder) -> int:
    return max(part.shape[0] for part in decoder._parts.values() if isinstance(part, tw.Packed))
