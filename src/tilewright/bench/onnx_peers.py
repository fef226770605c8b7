"""A whole ONNX file in other CPU runtimes, each in its fastest settings. A peer gives the first output for a feed."""

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

from tilewright.bench.conversions import converted
from tilewright.bench.onnx_models import Feed
from tilewright.dtypes import Array
from tilewright.isa import host

Peer: TypeAlias = Callable[[Feed], Array]


def onnxruntime(path: Path, threads: int) -> Peer:
    """The file as it is, be it float or quantized."""
    session = onnxruntime_session(path, threads)
    return lambda feed: session.run(None, feed)[0]


def onnxruntime_session(model: Path | bytes, threads: int, *, spins: bool = False, **settings: Any) -> Any:
    """With `spins`, its threads stay awake between calls, which suits a single operator."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    for name, value in {"intra_op_num_threads": threads, "log_severity_level": 3, **settings}.items():
        setattr(options, name, value)
    if not spins:
        options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def dynamic_file(name: str, path: Path) -> Path:
    """ONNX Runtime's int8 with no calibration. Convolutions stay float, since its ConvInteger is slower than that."""

    def convert(out: Path) -> None:
        from onnxruntime import quantization

        quantization.quantize_dynamic(path, out, ["MatMul", "Gemm"], per_channel=True)

    return converted(name, "dynamic.onnx", convert)


def calibrated_file(name: str, path: Path, samples: Callable[[], Sequence[Feed]]) -> Path:
    """ONNX Runtime's calibrated int8, as QuantizeLinear and DequantizeLinear nodes."""

    def convert(out: Path) -> None:
        import onnx
        from onnxruntime import quantization

        feeds = iter(samples())
        simple = out.with_name("simple.onnx")
        model = onnx.load(path)
        if model.opset_import[0].version < 13:  # which brought scales by channel
            model = onnx.version_converter.convert_version(model, 13)
        quantization.quant_pre_process(model, simple, skip_symbolic_shape=True)
        options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(simple, out, SimpleNamespace(get_next=lambda: next(feeds, None)), **options)
        simple.unlink()

    return converted(name, "calibrated.onnx", convert)


def openvino(path: Path, threads: int, precision: str = "f32") -> Peer:
    """The next call overwrites the output."""
    request = openvino_request(path, threads, precision)
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True)[0]


@cache
def openvino_core() -> Any:
    """Each core swaps the thread's signal stack. Several may leave a freed one, on which a signal then crashes."""
    from openvino import Core

    return Core()


def openvino_request(model: Any, threads: int, precision: str = "f32", **more: Any) -> Any:
    """`precision` is that of all that is not int8."""
    if precision == "bf16" and "avx512bf16" not in host.features():
        raise RuntimeError("this CPU has no instructions for bfloat16")
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": precision,
        "ENABLE_CPU_PINNING": False,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "128",  # the default, 32, is slower
    }
    return openvino_core().compile_model(model, "CPU", settings | more).create_infer_request()


def dynamic_openvino(name: str, path: Path, threads: int) -> Peer:
    """Activations are quantized as they come."""

    def quantize(nncf: Any, graph: Any) -> Any:
        return nncf.compress_weights(graph, mode=nncf.CompressWeightsMode.INT8_ASYM)

    return openvino(_by_nncf(name, path, "dynamic.xml", quantize), threads)


def calibrated_openvino(name: str, path: Path, threads: int, samples: Callable[[], Sequence[Feed]]) -> Peer:
    rest = "bf16" if "amx-bf16" in host.features() else "f32"
    return openvino(calibrated_by_nncf(name, path, samples), threads, rest)


def calibrated_by_nncf(name: str, path: Path, samples: Callable[[], Sequence[Feed]]) -> Path:
    """The samples fix the activations' scales. A transformer gets SmoothQuant too."""

    def quantize(nncf: Any, graph: Any) -> Any:
        has_attention = any(node.get_type_name() == "Softmax" for node in graph.get_ops())
        kind, feeds = nncf.ModelType.TRANSFORMER if has_attention else None, samples()
        return nncf.quantize(graph, nncf.Dataset(feeds), model_type=kind, subset_size=len(feeds))

    return _by_nncf(name, path, "calibrated.xml", quantize)


def _by_nncf(name: str, path: Path, file: str, quantize: Callable[[Any, Any], Any]) -> Path:
    def convert(out: Path) -> None:
        from openvino import save_model

        with redirect_stdout(sys.stderr):  # NNCF reports its progress there
            import nncf

            save_model(quantize(nncf, openvino_core().read_model(path)), out, compress_to_fp16=False)

    return converted(name, file, convert)
