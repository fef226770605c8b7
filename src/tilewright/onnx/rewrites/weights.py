"""Packs the constant weights, and quantizes those that are chosen. The net that is given stays as it is."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.conversion import Norm, prominence, to_matrix
from tilewright.dtypes import BYTES, FLOATS
from tilewright.forks import cached_property
from tilewright.onnx.nets import Net, Step, Value
from tilewright.onnx.operators.recurrent import gru_matrices
from tilewright.onnx.rewrites.affine import CONVOLUTIONS, LINEAR
from tilewright.onnx.rewrites.attention import ATTENTION
from tilewright.onnx.rewrites.norms import NORM

_FILTERS = {"Conv": 1, "ConvTranspose": 1, "ConvInteger": 1, "QLinearConv": 3}  # the place of the weights
_MATRICES = {"MatMulInteger": 1, "QLinearMatMul": 3}
_RECURRENT = ("RNN", "GRU", "LSTM")
_PACKED_TYPES = {dtype.numpy for dtype in (*FLOATS, *BYTES)}


def layers_of(net: Net) -> list[str]:
    """The names of the nodes whose weights can be quantized."""
    steps = (step for each in net.all_nets() for step in each.steps)
    names = (step.name for step in steps if step.operator in (LINEAR, *CONVOLUTIONS) and step.constant(1) is not None)
    return list(dict.fromkeys(names))


class Packer:
    """It remembers what it has packed, since layers may share weights, and several choices may be tried."""

    def __init__(self, net: Net) -> None:
        self._net = net
        self._made: dict[Hashable, Value] = {}

    def packed(self, quantized: Collection[str]) -> Net:
        """With any layers in 8 bits, attention and GELU take their faster forms, which err far less than those."""
        return self._packed(self._net, quantized)

    @cached_property
    def _norms(self) -> dict[Value, Norm]:
        return _norms_of(self._net)

    def _packed(self, net: Net, quantized: Collection[str]) -> Net:
        siblings = _siblings(net, quantized)
        steps = []
        for step in net.steps:
            with step.blamed():
                if step.operator != LINEAR:
                    steps.append(self._step(step, quantized))
                elif siblings[step][0] is step:
                    steps += self._linear(siblings[step], step.name in quantized)
        return Net(net.inputs, steps, net.outputs)

    def _step(self, step: Step, quantized: Collection[str]) -> Step:
        subnets = {name: self._packed(x, quantized) for name, x in step.attributes.items() if isinstance(x, Net)}
        step = replace(step, attributes=step.attributes | subnets)
        if step.operator in _FILTERS:
            bits = 8 if step.operator in CONVOLUTIONS and step.name in quantized else None
            options = {"groups": step.attributes.get("group", 1), "transposed": step.operator == "ConvTranspose"}
            return self._with(step, _FILTERS[step.operator], tw.nn.pack_filter, bits=bits, **options)
        if step.operator in _MATRICES and np.ndim(step.constant(_MATRICES[step.operator])) == 2:
            return self._with(step, _MATRICES[step.operator], tw.pack)
        if step.operator in _RECURRENT:
            return self._with(self._with(step, 1, _directions), 2, _gates if step.operator == "GRU" else _directions)
        return _roughened(step) if quantized else step

    def _with(self, step: Step, place: int, pack: Callable[..., Any], **options: Any) -> Step:
        inputs, value = list(step.inputs), step.inputs[place]
        if value and value.constant is not None and value.dtype in _PACKED_TYPES:
            key = (value, pack, *options.values())
            if key not in self._made:
                self._made[key] = Value(value.name, value.dtype, pack(value.constant, **options))
            inputs[place] = self._made[key]
        return replace(step, inputs=inputs)

    def _linear(self, steps: list[Any], is_quantized: bool) -> list[Step]:
        """One product gives the outputs of all, side by side."""
        first, matrices = steps[0], [step.constant(1) for step in steps]
        x, dtype = first.inputs[0], first.outputs[0].dtype
        key = (*(step.inputs[1] for step in steps), is_quantized and x)
        if key not in self._made:
            if is_quantized and all(matrix.size for matrix in matrices):
                norm = self._norms.get(x)
                fits = norm and norm.weight.shape == matrices[0].shape[:1]
                weights = to_matrix([matrix.T for matrix in matrices], 8, norm if fits else None)
            else:
                weights = tw.pack(np.concatenate(matrices, 1) if len(steps) > 1 else matrices[0])
            self._made[key] = Value("", dtype, weights)
        bias = Value.of(np.concatenate([step.constant(2) for step in steps])) if first.has(2) else None
        product = replace(first, inputs=[x, self._made[key], bias])
        if len(steps) == 1:
            return [product]
        joined, outputs = Value("", dtype), [step.outputs[0] for step in steps]
        cuts = {"split": [matrix.shape[1] for matrix in matrices], "axis": -1, "outputs": len(steps)}
        return [replace(product, outputs=[joined]), Step("Split", [joined], outputs, cuts, first.name)]


def _siblings(net: Net, quantized: Collection[str]) -> dict[Step, list[Step]]:
    """For each linear layer, those that can share its product, as attention's three do. None has an epilogue."""
    readers = _readers_of(net)
    families: dict[Hashable, list[Step]] = defaultdict(list)
    siblings = {}
    for step in net.steps:
        if step.operator == LINEAR:
            kind = (step.inputs[0], len(step.constant(1)), step.has(2), step.name in quantized)
            siblings[step] = families[kind if readers[step.outputs[0]] - {"Shape"} == {"Reshape"} else step]
            siblings[step].append(step)
    return siblings


def _readers_of(net: Net) -> dict[Any, set[str]]:
    readers = defaultdict(set)
    for step in net.steps:
        for value in step.inputs:
            readers[value].add(step.operator)
    return readers


def _norms_of(net: Net) -> dict[Value, Norm]:
    """For the result of each norm, parameters that are as large as its channels tend to be."""
    norms, on_path = {}, defaultdict(list)
    for each in net.all_nets():
        readers = _readers_of(each)
        for step in each.steps:
            weight, bias = step.constant(1), step.constant(2)
            is_norm = step.operator in (NORM, "LayerNormalization", "RMSNormalization") and np.ndim(weight) == 1
            if is_norm and (bias is None or bias.shape == weight.shape):
                norms[step.outputs[0]] = Norm(weight.astype(np.float32), None if bias is None else bias.astype("f4"))
                if "Add" in readers[step.outputs[0]]:  # as in BERT, and not in a model whose norms come first
                    on_path[weight.shape].append(step.outputs[0])
    for values in on_path.values():
        gains = prominence([norms[value].weight for value in values])
        for value in values:
            weight, bias = norms[value]
            norms[value] = Norm(weight * gains, None if bias is None else bias * gains)
    return norms


def _roughened(step: Step) -> Step:
    if step.operator == ATTENTION:
        return replace(step, attributes=step.attributes | {"inputs": "int16"})
    is_gelu = step.operator == "Gelu" and step.attributes.get("approximate", "none") == "none"
    if is_gelu or step.attributes.get("activation") == "gelu":
        return replace(step, operator="tilewright.Activate", attributes={"activation": "gelu_rough"})
    return step


def _directions(weights: Any) -> tuple[tw.Packed, ...]:
    return tuple(map(tw.pack, weights.mT))


def _gates(weights: Any) -> tuple[tuple[tw.Packed, ...], ...]:
    return tuple(tuple(map(tw.pack, matrices)) for matrices in gru_matrices(weights))
