"""One convolution in each library, as it would run inside a model. None is charged for converting a layout.

With `calibrated`, codes go in and codes come out. Otherwise floats do.
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import tilewright as tw
from tilewright.bench.conv_layers import Work
from tilewright.bench.onnx_peers import onnxruntime_session, openvino_core, openvino_request
from tilewright.bench.peers import NCNN_INT8_TAG, ncnn_net
from tilewright.bench.timing import Call
from tilewright.calls.arrays import aligned_empty
from tilewright.dtypes import Array

_TO_PLANES, _FROM_PLANES = (0, 3, 1, 2), (0, 2, 3, 1)
_ONNX_LAYOUT_CHANGES = ("Transpose", "ReorderInput", "ReorderOutput")
_OPENVINO_LAYOUT_CHANGES = ("Parameter", "Result", "Reorder", "Transpose", "Reshape")


@dataclass(frozen=True)
class Run:
    call: Call
    answer: Callable[[Any], Array]  # from what the call gives, to channels-last floats
    share: Callable[[], float] = lambda: 1.0  # of the time of the calls so far, that which the layer itself took


Convolution: TypeAlias = Callable[[Work, bool, int], Run]  # of the work, whether it is calibrated, and the threads


def tilewright_conv(work: Work, calibrated: bool, threads: int, bits: int | None = None) -> Run:
    layer, weight = work.layer, work.weight_codes if calibrated else work.weight
    filter = tw.nn.pack_filter(weight, groups=layer.groups, bits=bits)
    options: dict[str, Any] = {"stride": layer.stride, "padding": layer.padding}
    x = _aligned(work.x_codes if calibrated else work.x)
    options["out"] = _aligned(np.zeros(layer.result, x.dtype))
    if calibrated:  # saturating at a zero point of 0 is the ReLU
        bias, scale = work.bias_codes, work.sum_scales / np.float32(work.out_scale)
        return Run(lambda: tw.nn.integer_conv(x, filter, bias, scale=scale, **options), lambda y: y * work.out_scale)
    bias = work.bias
    return Run(lambda: tw.nn.conv(x, filter, bias, activation="relu", **options), np.asarray)


def onnxruntime_conv(work: Work, calibrated: bool, threads: int) -> Run:
    """Its own optimized graph is cut in three, and the changes of layout on either side run outside the timing."""
    import onnx
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        optimized = str(Path(folder, "optimized.onnx"))
        onnxruntime_session(_onnx_model(work, calibrated), threads, optimized_model_filepath=optimized)
        model = onnx.load(optimized)
    as_it_is = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    x, nodes = work.x_codes if calibrated else work.x, list(model.graph.node)
    (place,) = (place for place, node in enumerate(nodes) if node.op_type not in _ONNX_LAYOUT_CHANGES)

    def session(nodes: Sequence[Any]) -> Any:
        kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        inputs, outputs = (
            [onnx.helper.make_tensor_value_info(name, kind, None)] for name in (nodes[0].input[0], nodes[-1].output[0])
        )
        part = onnx.helper.make_graph(nodes, "part", inputs, outputs, model.graph.initializer)
        whole = onnx.helper.make_model(part, opset_imports=model.opset_import, ir_version=model.ir_version)
        return onnxruntime_session(whole.SerializeToString(), threads, spins=True, graph_optimization_level=as_it_is)

    def through(nodes: Sequence[Any], x: Array) -> Array:
        return session(nodes).run(None, {nodes[0].input[0]: x})[0] if nodes else x

    layer, (source, *_), (target,) = session([nodes[place]]), nodes[place].input, nodes[place].output
    x = _aligned(through(nodes[:place], x))
    out, binding = _aligned(layer.run(None, {source: x})[0]), layer.io_binding()
    binding.bind_cpu_input(source, x)
    binding.bind_output(target, "cpu", 0, out.dtype, out.shape, out.ctypes.data)
    scale = work.out_scale if calibrated else 1
    return Run(lambda: layer.run_with_iobinding(binding), lambda _: through(nodes[place + 1 :], out) * scale)


def openvino_conv(work: Work, calibrated: bool, threads: int) -> Run:
    """Its own profile says what share of a call the layer takes."""
    import openvino

    if calibrated and work.layer.window == (1, 1) and work.layer.stride > 1:
        # With no layer before it, this one would fall back to floats.
        work = work.without_stride()
    x = _aligned(work.x_codes if calibrated else work.x)
    request = openvino_request(openvino_core().read_model(_onnx_model(work, calibrated)), threads, PERF_COUNT=True)
    request.set_input_tensor(openvino.Tensor(x, shared_memory=True))
    seconds: list[float] = []

    def call(borrowed: object = x) -> None:
        start = time.perf_counter()
        request.infer(share_outputs=True)
        seconds.append(time.perf_counter() - start)

    def mean_seconds() -> float:
        nodes = [node for node in request.profiling_info if node.node_type not in _OPENVINO_LAYOUT_CHANGES]
        return float(sum(node.real_time.total_seconds() for node in nodes))

    def share() -> float:
        """Its means include the first call, which is far slower."""
        return (mean_seconds() * (len(seconds) + 1) - first) / sum(seconds)

    request.infer()
    first = mean_seconds()
    if calibrated and any("Conv" in node.node_type and "f32" in node.exec_type for node in request.profiling_info):
        raise RuntimeError("it multiplies in floats")
    scale = work.out_scale if calibrated else 1
    return Run(call, lambda _: request.get_output_tensor().data * scale, share)


def torch_conv(work: Work, calibrated: bool, threads: int) -> Run:
    """Channels-last, on packed weights: the operator that `torch.compile` emits, or that of a quantized module."""
    import torch

    torch.set_num_threads(threads)
    layer, ops = work.layer, torch.ops
    x, weight, bias = torch.tensor(work.x).permute(0, 3, 1, 2), torch.tensor(work.weight), torch.tensor(work.bias)
    if not calibrated:
        geometry = (layer.padding, (layer.stride,) * 2, (1, 1), layer.groups)
        packed = ops.mkldnn._reorder_convolution_weight(weight, *geometry, x.shape)
        conv = ops.mkldnn._convolution_pointwise.default
        return Run(lambda: conv(x, packed, bias, *geometry, "relu", [], ""), lambda y: y.movedim(1, -1).numpy())
    x, scales = torch.quantize_per_tensor(x, work.x_scale, 0, torch.quint8), torch.tensor(work.weight_scales)
    weight = torch.quantize_per_channel(weight, scales, torch.zeros(layer.outputs, dtype=torch.int64), 0, torch.qint8)
    packed = ops.quantized.conv2d_prepack(weight, bias, (layer.stride,) * 2, layer.padding, (1, 1), layer.groups)
    conv, scale = ops.quantized.conv2d_relu.new, work.out_scale
    return Run(lambda: conv(x, packed, scale, 0), lambda y: y.dequantize().movedim(1, -1).numpy())


def ncnn_conv(work: Work, calibrated: bool, threads: int) -> Run:
    """The layer alone, on what the layer before it gives. Its codes are signed, so their scales are twice as large."""
    import ncnn

    layer = work.layer
    (height, width), (above, left) = layer.window, layer.padding
    fields = (
        f"0={layer.outputs} 1={width} 11={height} 3={layer.stride} 4={left} 14={above} 5=1 6={work.weight.size} 9=1"
    )
    kind, fields = (
        ("ConvolutionDepthWise", f"{fields} 7={layer.groups}") if layer.groups > 1 else ("Convolution", fields)
    )
    planes = np.ascontiguousarray(np.moveaxis(work.x[0], -1, 0))
    x_scale, out_scale = np.float32(2 * work.x_scale), np.float32(work.out_scale * 255 / 127)
    if calibrated:
        before, fields = "Quantize before 1 1 planes x 0=1", f"{fields} 8=101"
        scales = [1 / work.weight_scales, 1 / x_scale, 1 / out_scale]
        weights = [1 / x_scale, NCNN_INT8_TAG, work.weight_codes, work.bias, *scales]
    else:
        before, weights = "ReLU before 1 1 planes x", [np.uint32(0), work.weight, work.bias]
    layers = ["Input planes 0 1 planes", before, f"{kind} conv 1 1 x y {fields}"]
    net, options, workspace = ncnn_net(layers, weights, threads)
    extractor = net.create_extractor()
    extractor.input("planes", ncnn.Mat(planes).clone())
    forward, x, out = net.layers()[2].forward, extractor.extract("x", 1)[1].clone(), ncnn.Mat()
    extractor.clear()

    def call(borrowed: object = (net, workspace)) -> None:  # ncnn does not keep these alive
        forward(bottom_blob=x, top_blob=out, opt=options)

    def answer(_: None) -> Array:
        unpacked = ncnn.convert_packing(out, 1)
        return np.asarray(np.moveaxis(np.array(unpacked), 0, -1)[None] * (out_scale if calibrated else 1))

    return Run(call, answer)


PEERS: dict[str, Convolution] = {
    "ONNX Runtime": onnxruntime_conv,
    "OpenVINO": openvino_conv,
    "PyTorch": torch_conv,
    "ncnn": ncnn_conv,
}


def _onnx_model(work: Work, calibrated: bool) -> bytes:
    """Channels-last at both ends. Calibrated, it is as their quantizing tools write it."""
    from onnx import helper, numpy_helper

    layer, node = work.layer, helper.make_node
    attributes: dict[str, Any] = {"strides": [layer.stride] * 2, "pads": layer.padding * 2, "group": layer.groups}
    constants = {"w": work.weight, "b": work.bias}
    conv = [node("Conv", ["x", "w", "b"], ["sums"], **attributes), node("Relu", ["sums"], ["y"])]
    nodes = [
        node("Transpose", ["in"], ["x"], perm=_TO_PLANES),
        *conv,
        node("Transpose", ["y"], ["out"], perm=_FROM_PLANES),
    ]
    if calibrated:
        constants = {"w_codes": work.weight_codes, "w_scales": work.weight_scales, "b_codes": work.bias_codes}
        constants |= {"b_scales": work.sum_scales, "w_zeros": np.zeros(layer.outputs, np.int8)}
        constants |= {"x_scale": np.array(work.x_scale, np.float32), "y_scale": np.array(work.out_scale, np.float32)}
        constants |= {"zero": np.zeros((), np.uint8)}
        nodes = [
            # OpenVINO multiplies in int8 only what it has seen being quantized. Both fold these steps away.
            node("DequantizeLinear", ["in", "x_scale", "zero"], ["pixels"]),
            node("Transpose", ["pixels"], ["planes"], perm=_TO_PLANES),
            node("QuantizeLinear", ["planes", "x_scale", "zero"], ["x_codes"]),
            node("DequantizeLinear", ["x_codes", "x_scale", "zero"], ["x"]),
            node("DequantizeLinear", ["w_codes", "w_scales", "w_zeros"], ["w"], axis=0),
            node("DequantizeLinear", ["b_codes", "b_scales"], ["b"], axis=0),
            *conv,
            node("QuantizeLinear", ["y", "y_scale", "zero"], ["y_codes"]),
            node("Transpose", ["y_codes"], ["out"], perm=_FROM_PLANES),
        ]
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(np.uint8 if calibrated else np.float32))
    inputs, outputs = (
        [helper.make_tensor_value_info(name, kind, shape)]
        for name, shape in [("in", work.x_codes.shape), ("out", layer.result)]
    )
    tensors = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "layer", inputs, outputs, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return bytes(model.SerializeToString())


def _aligned(x: Array) -> Array:
    """A copy that starts a cache line, as every library's own arrays do."""
    copy = aligned_empty((x.nbytes,)).view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy
