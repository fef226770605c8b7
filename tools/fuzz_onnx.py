"""A seeded fuzzer of `tw.onnx`: random graphs against ONNX's reference evaluator.

    python tools/fuzz_onnx.py --first 0 --graphs 200

A graph grows a few nodes at a time, on an image whose batch and size may change. Its later runs have other sizes.
"""

import argparse
import faulthandler
import warnings
from contextlib import suppress

import numpy as np
import onnx
from fuzzing.dice import Dice
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tilewright as tw

_HUGE = 2**63 - 1
_TOLERANCE = 1e-3  # of the largest value


class Growth:
    """Every value in `values` is float32 and is not empty, at the first feed's size. Each move adds one."""

    def __init__(self, dice: Dice) -> None:
        self.dice, self.opset = dice, dice.pick(11, 13, 17, 18, 21, 23)
        self.channels = dice.pick(1, 3, 8, 20)
        self.nodes, self.constants = [], []
        self.values = {"x": self.feed()["x"]}
        self._known = dict(self.values)

    def feed(self) -> dict:
        shape = (self.dice.pick(1, 2), self.channels, 3 + self.dice.below(6), 3 + self.dice.below(6))
        return {"x": self.dice.rng.standard_normal(shape, np.float32)}

    def grow(self) -> None:
        """A move that ONNX's evaluator refuses is taken back."""
        name = self.dice.pick(*[[*self.values][-1]] * 3, self.dice.pick(*self.values))
        count = len(self.nodes)
        with suppress(Exception):
            result = self.dice.pick(*MOVES)(self, name, self.values[name].shape)
            if 0 < self._known[result].size < 20_000 and abs(self._known[result]).max() < 1e3:
                self.values[result] = self._known[result]
                return
        del self.nodes[count:]

    def constant(self, value, dtype=None) -> str:
        name = f"c{len(self.constants)}"
        self._known[name] = np.asarray(value, dtype or (np.float32 if isinstance(value, float) else None))
        self.constants.append(numpy_helper.from_array(self._known[name], name))
        return name

    def weights(self, *shape: int) -> np.ndarray:
        return np.asarray(self.dice.rng.standard_normal(shape) * 0.3, np.float32)

    def add(self, operator: str, *inputs, **attributes) -> str:
        """What a later opset takes as an input goes there."""
        schema = onnx.defs.get_schema(operator, self.opset)
        inputs += tuple(attributes.pop(name) for name in list(attributes) if name not in schema.attributes)
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        node = helper.make_node(operator, names, [f"v{len(self._known)}"], **attributes)
        feed = {name: self._known[name] for name in names if name}
        [self._known[node.output[0]]] = ReferenceEvaluator(node, opsets={"": self.opset}).run(None, feed)
        self.nodes.append(node)
        return node.output[0]

    def axis(self, shape: tuple) -> int:
        return self.dice.below(2 * len(shape)) - len(shape)

    def model(self) -> onnx.ModelProto:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", self.channels, "height", "width"])
        names = [[*self.values][-1], *(name for name in self._known if name in self._given() and self.dice.chance(0.1))]
        graph = helper.make_graph(
            self.nodes, "", [x], list(map(helper.make_empty_tensor_value_info, names)), self.constants
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)])

    def _given(self) -> set:
        return {"x", *(node.output[0] for node in self.nodes)}


def unary(g, x, shape):
    return g.add(g.dice.pick("Relu", "Sigmoid", "Tanh", "Erf", "Neg", "Abs", "Softplus", "Identity", "LeakyRelu"), x)


def binary(g, x, shape):
    other = g.dice.pick(g.dice.pick(*g.values), g.weights(*g.dice.shrunk(shape)), g.weights(*[1] * g.dice.below(6)))
    return g.add(g.dice.pick("Add", "Sub", "Mul", "Max"), *g.dice.pick((x, other), (other, x)))


def transpose(g, x, shape):
    return g.add("Transpose", x, perm=g.dice.rng.permutation(len(shape)).tolist())


def sliced(g, x, shape):
    start, end = (g.dice.pick(0, 1, -1, -2, 2, _HUGE) for _ in range(2))
    return g.add("Slice", x, [start], [g.dice.pick(end, -_HUGE)], [g.axis(shape)], [g.dice.pick(1, 1, 2, -1, -2)])


def reshaped(g, x, shape):
    """To a shape that is worked out from its own."""
    length = g.add("Unsqueeze", g.add("Gather", g.add("Shape", x), g.axis(shape)), axes=[0])
    return g.add("Reshape", x, g.add("Concat", *g.dice.pick((length, [-1]), ([0], [-1], [1]), ([-1], length)), axis=0))


def by_position(g, x, shape):
    length = g.add("Gather", g.add("Shape", x), -1)
    places = g.add("Range", g.add("Div", g.add("Sub", length, 5), 2), length, 1)
    return g.add("Concat", x, g.add("Gather", x, places, axis=-1), axis=-1)


def padded(g, x, shape):
    pads = [g.dice.pick(0, 0, 1, 2) for _ in shape * 2]
    return g.add("Pad", x, pads, mode=g.dice.pick("constant", "edge", "reflect"))


def reduced(g, x, shape):
    name = g.dice.pick("ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2")
    return g.add(name, x, keepdims=g.dice.below(2), axes=[g.axis(shape)])


def convolved(g, x, shape):
    """Perhaps with what folds into it, or nearly does."""
    dice, axes = g.dice, len(shape) - 2
    assert axes in (1, 2)
    group = dice.pick(1, 1, shape[1])
    outputs = group * dice.pick(1, 2, 5)
    numbers = {name: [dice.pick(1, 1, 2) for _ in range(axes)] for name in ("strides", "dilations")}
    pads = [dice.below(3) for _ in range(2 * axes)]
    weights = g.weights(outputs, shape[1] // group, *(dice.pick(1, 2, 3) for _ in range(axes)))
    y = g.add("Conv", x, weights, *[g.weights(outputs)] * dice.below(2), group=group, pads=pads, **numbers)
    if dice.chance(0.4) and g.opset >= 15:  # before that, ONNX's evaluator takes statistics from the batch
        y = g.add("BatchNormalization", y, *(abs(g.weights(outputs)) + 0.5 for _ in range(4)))
    return g.add(dice.pick("Add", "Mul"), y, g.weights(*dice.pick((outputs, *[1] * axes), (outputs,), ())))


def linear(g, x, shape):
    width = g.dice.pick(1, 6, 40)
    return g.add("Add", g.add("MatMul", x, g.weights(shape[-1], width)), g.weights(*g.dice.pick((width,), (1, 1))))


def norm(g, x, shape):
    axes = [g.dice.pick(-1, -1, g.axis(shape))]
    d = g.dice.pick(x, *[g.add("Sub", x, g.add("ReduceMean", x, axes=g.dice.pick(axes, axes, [0])))] * 2)
    variance = g.add("ReduceMean", g.add("Pow", d, g.dice.pick(2.0, 2.0, 2.0, 4.0)), axes=axes)
    y = g.add("Div", d, g.add("Sqrt", g.add("Add", variance, 0.01)))
    return g.add("Add", g.add("Mul", y, g.weights(g.dice.pick(1, shape[-1]))), g.weights(shape[-1]))


def gelu(g, x, shape):
    gate = g.add("Add", g.add("Erf", g.add("Div", x, g.dice.pick(2**0.5, 2**0.5, 1.5))), g.dice.pick(1.0, 1.0, 2.0))
    first, second, third = g.dice.rng.permutation([x, gate, g.constant(0.5)]).tolist()
    return g.add("Mul", g.add("Mul", first, second), third)


def attention(g, x, shape):
    rank = len(shape)
    keys = g.add("Transpose", g.add("Tanh", x), perm=[*range(rank - 2), rank - 1, rank - 2])
    scores = g.add("Div", g.add("MatMul", x, keys), 3.0)
    if g.dice.chance(0.5):
        scores = g.add("Add", g.add("ReduceMax", keys, axes=[-2]), scores)
    if g.dice.chance(0.5):
        hidden = g.add("Greater", g.add("Slice", keys, [0], [1], [-2]), g.add("ReduceMean", keys, axes=[-1, -2]))
        scores = g.add("Where", hidden, g.dice.pick(-1e4, -3.4e38), scores)
    return g.add("MatMul", g.add("Softmax", scores, axis=g.dice.pick(-1, rank - 1, -2 if g.opset > 12 else -1)), x)


def masked(g, x, shape):
    """`x[x > 0.123] *= 2`, which cuts the graph."""
    places = g.add("Transpose", g.add("NonZero", g.add("Greater", x, 0.123)))
    return g.add("ScatterND", x, places, g.add("Mul", g.add("GatherND", x, places), 2.0))


MOVES = (unary, binary, binary, transpose, sliced, reshaped, by_position, padded, reduced)
MOVES += (convolved, convolved, linear, norm, gelu, attention, masked)


def check_graph(seed: int) -> int:
    """The number of runs that were compared."""
    dice = Dice(seed)
    growth = Growth(dice)
    for _ in range(2 + dice.below(8)):
        growth.grow()
    model, runs = growth.model(), 0
    session = tw.onnx.InferenceSession(model)
    for feed in ({"x": growth.values["x"]}, growth.feed(), growth.feed()):
        try:
            expected = ReferenceEvaluator(model).run(None, feed)
        except Exception:  # weights may fit only the first size
            continue
        if not all(x.size for x in expected):  # where the evaluator slides a window that does not fit
            continue
        for got, want in zip(session.run(None, {"x": dice.place(feed["x"])}), expected, strict=True):
            limit = _TOLERANCE * max(float(abs(want[abs(want) < 1e30].astype(float)).max(initial=0)), 0.01)
            np.testing.assert_allclose(got, want, rtol=_TOLERANCE, atol=limit, strict=True)
        runs += 1
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first graph's seed")
    parser.add_argument("--graphs", type=int, default=100)
    options = parser.parse_args()
    faulthandler.enable()
    warnings.simplefilter("ignore")
    runs = 0
    for seed in range(options.first, options.first + options.graphs):
        try:
            runs += check_graph(seed)
        except Exception as error:
            error.add_note(f"Replay it with --first {seed} --graphs 1")
            raise
    print(runs, "runs matched the reference")


if __name__ == "__main__":
    main()
