"""Encoders in other CPU runtimes, each in its fastest settings. Converting a model needs PyTorch and transformers."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tilewright.bench import onnx_peers
from tilewright.bench.conversions import converted, ctranslate2_model
from tilewright.dtypes import Array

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

    def convert(path: Path) -> None:
        from onnx import TensorProto, helper
        from onnxruntime.quantization import quantize_dynamic
        from onnxruntime.transformers.optimizer import optimize_model

        fused = optimize_model(str(_float_onnx(model)), "bert", opt_level=0)
        counts = fused.get_fused_operator_statistics()
        if _is_bert(model) and not all(counts[fusion] for fusion in _FUSIONS):
            raise RuntimeError(f"a fusion did not take place: {counts}")
        fused.model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        extra = {"DefaultTensorType": TensorProto.FLOAT}
        quantize_dynamic(fused.model, path, ["MatMul", "Attention"], per_channel=True, extra_options=extra)

    session = onnx_peers.onnxruntime_session(converted(model, "int8.onnx", convert), threads)
    types = {value.name: np.int32 if "int32" in value.type else np.int64 for value in session.get_inputs()}
    return lambda ids, mask: session.run(None, {"ids": ids.astype(types["ids"]), "mask": mask.astype(types["mask"])})[0]


def openvino_encoder(model: str, threads: int) -> Peer:
    return _on_ids(onnx_peers.dynamic_openvino(model, _float_onnx(model), threads))


def bfloat16_openvino_encoder(model: str, threads: int) -> Peer:
    """No conversion but a switch, which pays where the CPU has instructions for bfloat16."""
    return _on_ids(onnx_peers.openvino(_float_onnx(model), threads, "bf16"))


def calibrated_openvino_encoder(model: str, threads: int, calibration: Sequence[Padded]) -> Peer:
    samples = [{"ids": ids, "mask": mask} for ids, mask in calibration]
    return _on_ids(onnx_peers.calibrated_openvino(model, _float_onnx(model), threads, lambda: samples))


def ctranslate2_encoder(model: str, threads: int) -> Peer:
    """Weights have a scale for each column, and activations for each row. Its products skip the padding."""
    folder = ctranslate2_model(model)
    import ctranslate2

    encoder = ctranslate2.Encoder(folder, compute_type="int8", intra_threads=threads)

    def encode(ids: Array, mask: Array) -> Array:
        rows = [row[:length] for row, length in zip(ids.tolist(), mask.sum(1).tolist(), strict=True)]
        return np.asarray(encoder.forward_batch(rows).last_hidden_state)

    return encode


def _on_ids(peer: onnx_peers.Peer) -> Peer:
    return lambda ids, mask: peer({"ids": ids, "mask": mask})


def _float_onnx(model: str) -> Path:
    return converted(model, "float.onnx", lambda path: _export(model, path))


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
