"""Each library's `x @ w` for constant weights: float32 in and out, with `x` quantized inside the call.

Each is called in the quickest way that it offers, and reuses its output where it can.
"""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import tilewright as tw
from tilewright.bench.contests import OURS
from tilewright.bench.onnx_peers import onnxruntime_session
from tilewright.bench.timing import Call
from tilewright.dtypes import Array

Linear: TypeAlias = Callable[[Array, Array, int], Call]  # (x, w, threads) -> the call to time

NCNN_INT8_TAG = np.uint32(0x000D4B38)  # it goes before codes in a file of weights


def tilewright_int8(x: Array, w: Array, threads: int, *, inputs: Any = "row", **format: Any) -> Call:
    packed, out = tw.pack(tw.quantize(w, per="column", **format), inputs=inputs), _output(x, w)
    return lambda: tw.matmul(x, packed, out=out)


def numpy_float32(x: Array, w: Array, threads: int) -> Call:
    out = _output(x, w)
    return lambda: np.matmul(x, w, out=out)


def xnnpack_int8(x: Array, w: Array, threads: int) -> Call:
    """The dynamically quantized fully connected operator, reached through LiteRT."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.interpreter import Interpreter

    def make(kind: type, **fields: object) -> Any:
        made = kind()
        vars(made).update(fields)
        return made

    codes, scales = _quantize(w, axis=0)
    (m, k), n = x.shape, w.shape[1]
    types, code = schema.TensorType, schema.BuiltinOperator.FULLY_CONNECTED
    quantization = make(schema.QuantizationParametersT, scale=scales, zeroPoint=np.zeros(n, np.int64))
    tensors = [
        make(schema.TensorT, name="x", shape=[m, k], type=types.FLOAT32),
        make(schema.TensorT, name="w", shape=[n, k], type=types.INT8, buffer=1, quantization=quantization),
        make(schema.TensorT, name="y", shape=[m, n], type=types.FLOAT32),
    ]
    operator = make(
        schema.OperatorT,
        inputs=[0, 1, -1],
        outputs=[2],
        builtinOptionsType=schema.BuiltinOptions.FullyConnectedOptions,
        builtinOptions=make(schema.FullyConnectedOptionsT, asymmetricQuantizeInputs=True),
    )
    model = make(
        schema.ModelT,
        version=3,
        operatorCodes=[make(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code, version=12)],
        subgraphs=[make(schema.SubGraphT, tensors=tensors, inputs=[0], outputs=[2], operators=[operator])],
        buffers=[schema.BufferT(), make(schema.BufferT, data=codes.T.copy().view(np.uint8).ravel())],
    )
    builder = flatbuffers.Builder(codes.nbytes + 1024)
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = Interpreter(model_content=bytes(builder.Output()), num_threads=threads)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    out = _View(lambda: interpreter.get_tensor(2))
    return lambda: interpreter.invoke() or out


def onnxruntime_int8(x: Array, w: Array, threads: int, *, signed: bool) -> Call:
    """Signed weights take the faster path, which saturates on x86 without VNNI."""
    codes, scales = _quantize(w, axis=0)
    constants = {"w": codes, "scales": scales}
    if not signed:
        constants |= {"w": codes.view(np.uint8) ^ 128, "zero_points": np.full(len(scales), 128, np.uint8)}
    return _onnx_operator("DynamicQuantizeMatMul", x, constants, _output(x, w), threads)


def onnxruntime_int4(x: Array, w: Array, threads: int, *, zero_points: bool) -> Call:
    """Blocks of 32 from its own quantizer. An accuracy level of 4 multiplies in int8, and is its fastest."""
    from onnxruntime.capi._pybind_state import quantize_matmul_4bits

    (k, n), block = w.shape, 32
    blocks = -(-k // block)
    codes, scales = np.zeros((n, blocks, block // 2), np.uint8), np.zeros((n, blocks), np.float32)
    zeros = np.zeros((n, -(-blocks // 2)), np.uint8)
    quantize_matmul_4bits(codes, np.pad(w, ((0, -k % block), (0, 0))), scales, zeros, block, n, k, not zero_points)
    constants = {"w": codes, "scales": scales} | ({"zero_points": zeros} if zero_points else {})
    attributes = {"K": k, "N": n, "bits": 4, "block_size": block, "accuracy_level": 4}
    return _onnx_operator("MatMulNBits", x, constants, _output(x, w), threads, **attributes)


def _onnx_operator(
    operator: str, x: Array, constants: Mapping[str, Array], out: Array, threads: int, **attributes: Any
) -> Call:
    from onnx import TensorProto, helper, numpy_helper

    graph = helper.make_graph(
        [helper.make_node(operator, ["x", *constants], ["y"], domain="com.microsoft", **attributes)],
        "linear",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    session = onnxruntime_session(model.SerializeToString(), threads, spins=True)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, np.float32, out.shape, out.ctypes.data)
    return lambda: session.run_with_iobinding(binding) or out


def torch_int8(x: Array, w: Array, threads: int) -> Call:
    """The layer that `quantize_dynamic` makes."""
    import torch

    torch.set_num_threads(threads)
    linear = torch.nn.Linear(w.shape[0], w.shape[1], bias=False, device="meta")
    linear.weight = torch.nn.Parameter(torch.from_numpy(w.T.copy()))
    quantization: Any = torch.ao.quantization
    layer = quantization.quantize_dynamic(torch.nn.Sequential(linear), {torch.nn.Linear}, inplace=True)[0]
    return partial(layer.forward, torch.from_numpy(x))


def ncnn_int8(x: Array, w: Array, threads: int) -> Call:
    """The int8 Gemm layer with a constant B, which has one scale for all of it."""
    import ncnn

    codes, scale = _quantize(w, axis=None)
    k, n = w.shape
    # Constant B, no C, a plain row-major output, int8.
    layers = ["Input x 0 1 x", f"Gemm gemm 1 1 x y 5=1 6=1 8={n} 9={k} 10=-1 12=1 18=2"]
    net, options, workspace = ncnn_net(layers, [NCNN_INT8_TAG, codes, np.float32(1 / scale)], threads)
    forward, matrix, out = net.layers()[1].forward, ncnn.Mat(x), ncnn.Mat()

    def call(borrowed: object = (x, net, workspace)) -> Any:  # ncnn does not keep these alive
        # An extractor would be slower. Without the keywords, the binding picks an overload that crashes.
        forward(bottom_blob=matrix, top_blob=out, opt=options)
        return out

    return call


def ncnn_net(layers: Sequence[str], weights: Sequence[Any], threads: int) -> tuple[Any, Any, Any]:
    """Of layers with one output each. With the net come its options, and a workspace that must be kept alive."""
    import ncnn

    net, workspace = ncnn.Net(), ncnn.PoolAllocator()
    options = net.opt
    options.num_threads, options.workspace_allocator = threads, workspace
    options.use_fp16_storage = options.use_bf16_storage = False
    net.load_param_mem("\n".join(["7767517", f"{len(layers)} {len(layers)}", *layers, ""]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.bin")
        path.write_bytes(b"".join(part.tobytes() + bytes(-part.nbytes % 4) for part in weights))
        if net.load_model(str(path)):
            raise RuntimeError("ncnn refused the weights")
    return net, options, workspace


LINEARS: dict[str, Linear] = {
    OURS: tilewright_int8,
    "NumPy f32": numpy_float32,
    "XNNPACK": xnnpack_int8,
    "ONNX Runtime s8": partial(onnxruntime_int8, signed=True),
    "ONNX Runtime u8": partial(onnxruntime_int8, signed=False),
    "PyTorch": torch_int8,
    "ncnn": ncnn_int8,
}


class _View:
    """An answer that is fetched only when it is judged, outside the timing."""

    def __init__(self, fetch: Callable[[], Array]) -> None:
        self._fetch = fetch

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._fetch(), dtype, copy=copy)


def _output(x: Array, w: Array) -> Array:
    return np.empty((len(x), w.shape[1]), np.float32)


def _quantize(w: Array, axis: int | None) -> tuple[Array, Array]:
    scales = np.abs(w).max(axis=axis) / np.float32(127)
    return np.rint(w / scales).astype(np.int8), scales
