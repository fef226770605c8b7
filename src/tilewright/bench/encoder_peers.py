"""Encoders in other CPU runtimes, each in its fastest settings. Converting a model needs PyTorch and transformers."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tilewright.bench.conversions import converted, ctranslate2_model
from tilewright.dtypes import Array
from tilewright.isa import host

Padded: TypeAlias = tuple[Array, Array]  # int64 ids, padded on the right, and a mask that is 0 on the padding
Peer: TypeAlias = Callable[[Array, Array], Array]  # from those to hidden states, which the next call may overwrite

_FUSIONS = ("Attention", "SkipLayerNormalization", "BiasGelu")


def padded(sequences: Sequence[Sequence[int]]) -> Padded:
    ids = np.zeros((len(sequences), max(map(len, sequences))), np.int64)
    mask = np.zeros_like(ids)
    for row, sequence in enumerate(sequences):
        ids[row, : len(sequence)] = sequence
        mask[row, : len(sequence)] = 1
    return ids, mask


def onnxruntime_encoder(model: str, threads: int) -> Peer:
    """Attention, norms and GELU are fused. Weights have a scale for each column, and activations one in all."""
    import onnxruntime

    def convert(path: Path) -> None:
        from onnx import TensorProto, helper
        from onnxruntime.quantization import quantize_dynamic
        from onnxruntime.transformers.optimizer import optimize_model

        fused = optimize_model(_float_onnx(model), "bert", opt_level=0)
        counts = fused.get_fused_operator_statistics()
        if _is_bert(model) and not all(counts[fusion] for fusion in _FUSIONS):
            raise RuntimeError(f"a fusion did not take place: {counts}")
        fused.model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        extra = {"DefaultTensorType": TensorProto.FLOAT}
        quantize_dynamic(fused.model, path, ["MatMul", "Attention"], per_channel=True, extra_options=extra)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(converted(model, "int8.onnx", convert), options, ["CPUExecutionProvider"])
    types = {value.name: np.int32 if "int32" in value.type else np.int64 for value in session.get_inputs()}
    return lambda ids, mask: session.run(None, {"ids": ids.astype(types["ids"]), "mask": mask.astype(types["mask"])})[0]


def openvino_encoder(model: str, threads: int) -> Peer:
    """Activations are quantized as they come, in groups of 128. The default, 32, is slower."""

    def quantize(nncf: Any, graph: Any) -> Any:
        return nncf.compress_weights(graph, mode=nncf.CompressWeightsMode.INT8_ASYM)

    return _openvino(_quantized(model, "dynamic.xml", quantize), threads, "f32")


def bfloat16_openvino_encoder(model: str, threads: int) -> Peer:
    """No conversion but a switch, which pays where the CPU has instructions for bfloat16."""
    if "avx512bf16" not in host.features():
        raise RuntimeError("this CPU has no instructions for bfloat16")
    return _openvino(_float_onnx(model), threads, "bf16")


def calibrated_openvino_encoder(model: str, threads: int, calibration: Sequence[Padded]) -> Peer:
    """The activations' scales are fixed by sample texts when the model is first converted, with SmoothQuant."""

    def quantize(nncf: Any, graph: Any) -> Any:
        samples = nncf.Dataset([{"ids": ids, "mask": mask} for ids, mask in calibration])
        return nncf.quantize(graph, samples, model_type=nncf.ModelType.TRANSFORMER, subset_size=len(calibration))

    rest = "bf16" if "amx-bf16" in host.features() else "f32"
    return _openvino(_quantized(model, "calibrated.xml", quantize), threads, rest)


def ctranslate2_encoder(model: str, threads: int) -> Peer:
    """Weights have a scale for each column, and activations for each row. Its products skip the padding."""
    folder = ctranslate2_model(model)
    import ctranslate2

    encoder = ctranslate2.Encoder(folder, compute_type="int8", intra_threads=threads)

    def encode(ids: Array, mask: Array) -> Array:
        rows = [row[:length] for row, length in zip(ids.tolist(), mask.sum(1).tolist(), strict=True)]
        return np.asarray(encoder.forward_batch(rows).last_hidden_state)

    return encode


def _quantized(model: str, file: str, quantize: Callable[[Any, Any], Any]) -> str:
    def convert(path: Path) -> None:
        import nncf
        import openvino

        graph = openvino.Core().read_model(_float_onnx(model))
        openvino.save_model(quantize(nncf, graph), path, compress_to_fp16=False)

    return str(converted(model, file, convert))


def _openvino(path: str, threads: int, precision: str) -> Peer:
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": precision,  # of all that is not int8
        "ENABLE_CPU_PINNING": False,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "128",
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda ids, mask: request.infer({"ids": ids, "mask": mask}, share_inputs=True, share_outputs=True)[0]


def _float_onnx(model: str) -> str:
    return str(converted(model, "float.onnx", lambda path: _export(model, path)))


def _is_bert(model: str) -> bool:
    import transformers

    return bool(transformers.AutoConfig.from_pretrained(model).model_type == "bert")


def _export(model: str, path: Path) -> None:
    """Spells BERT's attention out as transformers 4 did, which is the pattern that ONNX Runtime's fusions look for."""
    import torch
    import transformers

    class Plain(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bert: Any = transformers.AutoModel.from_pretrained(model, dtype=torch.float32)

        def forward(self, ids: Any, mask: Any) -> Any:
            if not _is_bert(model):
                return self.bert(input_ids=ids, attention_mask=mask).last_hidden_state
            x = self.bert.embeddings(input_ids=ids, token_type_ids=torch.zeros_like(ids))
            bias = (1.0 - mask[:, None, None, :].float()) * -10000.0
            for layer in self.bert.encoder.layer:
                attention = layer.attention.self
                size = attention.attention_head_size
                projected = (attention.query(x), attention.key(x), attention.value(x))
                q, k, v = (y.view(*y.shape[:2], attention.num_attention_heads, size) for y in projected)
                scores = q.permute(0, 2, 1, 3) @ k.permute(0, 2, 3, 1) / size**0.5 + bias
                mixed = (scores.softmax(-1) @ v.permute(0, 2, 1, 3)).permute(0, 2, 1, 3)
                x = layer.attention.output(mixed.reshape(*mixed.shape[:2], attention.all_head_size), x)
                x = layer.output(layer.intermediate(x), x)
            return x

    plain = Plain().eval()
    length = min(200, plain.bert.config.max_position_embeddings)  # so that no mask or window is traced as absent
    ids, mask = map(torch.from_numpy, padded([[1] * length, [1] * 8]))
    torch.onnx.export(
        plain,
        (ids, mask),
        path,
        input_names=["ids", "mask"],
        output_names=["hidden"],
        dynamic_axes={name: {0: "batch", 1: "length"} for name in ("ids", "mask", "hidden")},
        opset_version=17,
        dynamo=False,
    )
