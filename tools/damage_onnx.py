"""Small ONNX models, and damage to them that gets past protobuf's parser. For `fuzz_files.py`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper, parser

FEED = {"x": np.linspace(-2, 2, 120, dtype=np.float32).reshape(1, 4, 5, 6)}

_CONSTANTS = {
    "w": np.ones((4, 4, 3, 3), np.float32),
    "by_channel": np.ones((4, 1, 3, 3), np.float32),
    "codes": np.ones((4, 4, 3, 3), np.int8),
    "m": np.ones((6, 6), np.float32),
    "b": np.ones(4, np.float32),
    "row": np.ones(6, np.float32),
    "gates": np.ones((1, 8, 6), np.float32),
    "s": np.float32(0.5),
    "z": np.uint8(3),
    "zw": np.int8(0),
    "one": np.int64(1),
    "three": np.int64(3),
    "nine": np.int64(9),
    "first": np.int64([1]),
    "last": np.int64([-1]),
    "shape": np.int64([4, -1, 6]),
    "sizes": np.int64([1, 4, 10, 3]),
    "pads": np.int64([0, 0, 1, 2, 0, 0, 2, 1]),
}
_GRAPHS = [
    "a = Conv<pads=[1,1,1,1], strides=[2,1], group=1>(x, w, b) c = BatchNormalization(a, b, b, b, b) y = Relu(c)",
    "a = Pad(x, pads) y = Conv<group=4, dilations=[1,2], kernel_shape=[3,3]>(a, by_channel)",
    "y = ConvTranspose<strides=[2,2], output_padding=[1,0], pads=[0,1,0,1]>(x, w)",
    "a = MaxPool<kernel_shape=[2,2], pads=[0,1,0,1], ceil_mode=1>(x) y = AveragePool<kernel_shape=[3,3]>(a)",
    'y = Resize<mode="linear", antialias=0>(x, , , sizes)',
    "q = QuantizeLinear(x, s, z) c = QLinearConv(q, s, z, codes, s, zw, s, z) y = DequantizeLinear<axis=1>(c, s, z)",
    "a = MatMul(x, m) c = Add(a, row) y = LayerNormalization<axis=-1, epsilon=0.01>(c, row, row)",
    "a = Flatten<axis=3>(x) c = Gemm<transB=1, alpha=2.0>(a, m, row) y = Softmax<axis=-1>(c)",
    "k = Transpose<perm=[0,1,3,2]>(x) a = MatMul(x, k) d = Mul(a, s) p = Softmax<axis=-1>(d) y = MatMul(p, x)",
    "a = Reshape(x, shape) c = Slice(a, first, last, first, first) d = Unsqueeze(c, first) y = Squeeze(d, first)",
    "n = Shape<start=0>(x) c = ConstantOfShape(n) d = Expand(row, n) y = Concat<axis=1>(x, c, d)",
    "r = Range(one, three, one) a = Gather<axis=2>(x, r) y = Tile(a, sizes)",
    'a, c = Split<axis=1, num_outputs=2>(x) d = Pad<mode="reflect">(a, pads) y = ReduceMean<keepdims=0>(d, last)',
    "a, i = TopK<axis=-1>(x, first) c = GatherElements<axis=3>(x, i) y = ScatterElements<axis=3>(x, i, c)",
    "a = CumSum(x, three) i = ArgMax<axis=1>(a) y = Cast<to=1>(i)",
    "g = Greater(x, s) i = NonZero(g) t = Transpose(i) y = GatherND(x, t)",
    'a = SpaceToDepth<blocksize=1>(x) c = DepthToSpace<blocksize=2>(a) y = Einsum<equation="abcd->adc">(c)',
    "a = InstanceNormalization(x, b, b) c = LRN<size=3>(a) d = Trilu(c, one) y = GlobalAveragePool(d)",
    "a = Reshape(x, shape) r = Constant<value=float[1,8,2] {1,0,1,0,1,0,1,0,1,0,1,0,1,0,1,0}>()"
    " y = LSTM<hidden_size=2>(a, gates, r)",
    "t = ReduceMax<keepdims=0>(x) g = Less(t, s)"
    " y = If<then_branch=yes () => (float[] p) { p = Relu(x) }, else_branch=no () => (float[] q) { q = Neg(x) }>(g)",
    "g = Less(one, three) y = Loop<body=again (int64 i, bool on, float[] v) => (bool more, float[] u)"
    " { more = Less(i, three) u = Add(v, x) }>(nine, g, x)",
    "y = Scan<num_scan_inputs=1, scan_input_axes=[1], body=each (float[] v) => (float[] u) { u = Neg(v) }>(x)",
    "a = ours.twice(x) y = ours.twice(a)",
]
_MODEL = """
    <ir_version: 10, opset_import: ["": 21, "ours": 1]>
    model (float[n, 4, 5, 6] x) => (float[] y) {{ {} }}
    <domain: "ours", opset_import: ["": 21]>
    twice (v) => (u) {{ u = Add(v, v) }}
"""
_INTEGERS = [0, 1, 2, 3, 4, 7, 9, 16, -1, -2, -9, 65, 1000, 2**20, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, -1.0, 1e-45, 1e9, 3e38, float("inf"), float("nan")]
_WORDS = ["", "\x1b[2J", "ours", "twice", "SAME_UPPER", "cubic", "wrap", "bidirectional", "a" * 9999, "-1", str(2**70)]
_PLACES = ["../outside.bin", "link.bin", "data.bin", "missing.bin", ".", "data.bin\0", "m.onnx", "data.bin/.."]


def good_models() -> list[onnx.ModelProto]:
    models = [parser.parse_model(_MODEL.format(text)) for text in _GRAPHS]
    for model, text in zip(models, _GRAPHS, strict=True):
        words = text.replace("(", " ").replace(")", " ").replace(",", " ").split()
        model.graph.initializer.extend(numpy_helper.from_array(_CONSTANTS[x], x) for x in _CONSTANTS if x in words)
        if "ours" not in text:
            del model.functions[:]
    return models


def write_surroundings(folder: Path) -> None:
    """External data in the model's folder, and some beside that folder, which must never be read."""
    folder.mkdir(exist_ok=True)
    (folder / "data.bin").write_bytes(np.ones(200, np.float32).tobytes())
    (folder / "../outside.bin").write_bytes(np.ones(200, np.float32).tobytes())
    (folder / "link.bin").unlink(missing_ok=True)
    (folder / "link.bin").symlink_to("../outside.bin")


def reads_outside(model: onnx.ModelProto) -> bool:
    places = [x.value for tensor in model.graph.initializer if tensor.data_location for x in tensor.external_data[:1]]
    return any("outside" in place or place == "link.bin" for place in places)


def damage(model: onnx.ModelProto, dice: Random) -> None:
    change = dice.choice([*[_change_a_field] * 5, *[_change_a_number] * 5, _add_an_attribute, _move_data_out, _nest])
    with suppress(DecodeError):  # protobuf cannot copy what is nested too deep
        change(model, dice)


def _fields(message: Message) -> Iterator[tuple[Message, FieldDescriptor]]:
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _fields(inner)


def _change_a_field(model: onnx.ModelProto, dice: Random, names: tuple[str, ...] = ()) -> None:
    """Another value's name makes cycles, and another number makes wrong types and sizes."""
    fields = list(_fields(model))
    message, field = dice.choice([place for place in fields if place[1].name in names] or fields)
    old = getattr(message, field.name)
    if dice.random() < 0.1 or isinstance(old, Message):
        message.ClearField(field.name)
    elif isinstance(old, int | float | str | bytes):
        setattr(message, field.name, _odd_value(model, field, old, dice))
    elif field.message_type or dice.random() < 0.3:
        item = old.pop(dice.randrange(len(old)))
        old.extend([item] * dice.choice([0, 1, 2, 70]))
    else:
        place = dice.randrange(len(old))
        old[place] = _odd_value(model, field, old[place], dice)


def _odd_value(model: onnx.ModelProto, field: FieldDescriptor, old: Any, dice: Random) -> Any:
    if field.enum_type:
        return dice.choice(field.enum_type.values).number
    if isinstance(old, int):
        return dice.choice(_INTEGERS) if field.type == field.TYPE_INT64 else dice.randrange(-1, 30)
    if isinstance(old, float):
        return dice.choice(_FLOATS)
    if isinstance(old, bytes):
        return dice.choice([old[:-1], old * 2, b"\xff", dice.choice(_WORDS).encode()])
    if field.name == "op_type":
        return dice.choice(sorted({schema.name for schema in onnx.defs.get_all_schemas()}))
    names = [name for node in model.graph.node for name in (*node.input, *node.output)]
    return dice.choice(dice.choice([_WORDS, names or _WORDS, names or _WORDS]))


def _change_a_number(model: onnx.ModelProto, dice: Random) -> None:
    """In an attribute or a tensor's shape, or in a tensor that holds a shape or an index."""
    tensors = [x for x in model.graph.initializer if x.data_type == x.INT64 and len(x.raw_data) >= 8]
    if tensors and dice.random() < 0.6:
        tensor = dice.choice(tensors)
        numbers = np.frombuffer(tensor.raw_data, np.int64, len(tensor.raw_data) // 8).copy()
        numbers[dice.randrange(len(numbers))] = dice.choice(_INTEGERS)
        tensor.raw_data = numbers.tobytes()
    else:
        _change_a_field(model, dice, dice.choice([("i", "ints", "f"), ("i", "ints", "f"), ("dims", "dim_value")]))


def _add_an_attribute(model: onnx.ModelProto, dice: Random) -> None:
    for node in dice.sample(list(model.graph.node), min(len(model.graph.node), 1)):
        known = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else ()
        numbers = dice.choices(_INTEGERS, k=dice.choice([1, 2, 4]))
        value = dice.choice([numbers, numbers[0], dice.choice(_FLOATS), dice.choice(_WORDS)])
        node.attribute.append(helper.make_attribute(dice.choice(sorted(known) or ["axis"]), value))


def _move_data_out(model: onnx.ModelProto, dice: Random) -> None:
    for tensor in model.graph.initializer[:1]:
        tensor.ClearField("raw_data")
        tensor.data_location = tensor.EXTERNAL
        tensor.external_data.add(key="location", value=dice.choice([*_PLACES, str(Path("outside.bin").absolute())]))
        for key in dice.sample(["offset", "length"], dice.randrange(3)):
            tensor.external_data.add(key=key, value=str(dice.choice([*_INTEGERS, *_WORDS])))


def _nest(model: onnx.ModelProto, dice: Random) -> None:
    """A last node, in branches within branches, or in functions that each call the next one twice."""
    depth, graph = dice.choice([2, 20, 31, 45, 120]), model.graph
    graph.output.add(name="deep")
    if dice.random() < 0.5:
        graph.initializer.append(numpy_helper.from_array(np.array(True), "true"))
        for level in range(depth):
            node = graph.node.add(op_type="If", input=["true"], output=[graph.output[-1].name])
            node.attribute.add(name="else_branch", type=onnx.AttributeProto.GRAPH).g.output.add(name="x")
            graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
            graph.output.add(name=f"deep{level}")
        graph.node.add(op_type="Neg", input=["x"], output=[graph.output[-1].name])
        return
    graph.node.add(op_type="f0", domain="ours", input=["x"], output=["deep"])
    for level in range(depth):
        inner = {"op_type": f"f{level + 1}", "domain": "ours"} if level + 1 < depth else {"op_type": "Neg"}
        function = model.functions.add(name=f"f{level}", domain="ours", input=["v"], output=["u"])
        function.node.add(**inner, input=["v"], output=["t"])
        function.node.add(**inner, input=["t"], output=["u"])
