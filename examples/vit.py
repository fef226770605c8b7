"""A vision transformer in NumPy's notation, run as one native call with 8-bit weights. It labels photographs.

pip install ".[examples]"
python examples/vit.py photograph.jpg
"""

import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import tilewright as tw


def build(config, weights):
    """A program from (batch, height, width, 3) bytes to logits, for a checkpoint of transformers."""
    weights = {name.removeprefix("vit."): array for name, array in weights.items()}
    matrices = {name: w.reshape(len(w), -1).T for name, w in weights.items() if name.endswith("weight") and w.ndim > 1}
    packed = {name: tw.pack(tw.quantize(w, "column", rotate=True)) for name, w in matrices.items()}
    starts = weights["embeddings.position_embeddings"][0].copy()
    starts[0] += weights["embeddings.cls_token"][0, 0]
    patch, heads = config["patch_size"], config["num_attention_heads"]

    def linear(x, name):
        return x @ packed[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x, name):
        return tw.nn.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"], eps=config["layer_norm_eps"])

    def forward(images):
        batch, height, width, _ = images.shape
        grid = images.reshape(batch, height // patch, patch, width // patch, patch, 3).transpose(0, 1, 3, 5, 2, 4)
        patches = grid.reshape(batch, -1, 3 * patch * patch).astype(np.float32) / 127.5 - 1
        x = np.pad(linear(patches, "embeddings.patch_embeddings.projection"), [(0, 0), (1, 0), (0, 0)]) + starts
        for layer in (f"encoder.layer.{number}" for number in range(config["num_hidden_layers"])):
            normed = norm(x, f"{layer}.layernorm_before")
            qkv = [linear(normed, f"{layer}.attention.attention.{part}") for part in ("query", "key", "value")]
            attended = tw.nn.attention(*(part.reshape(*x.shape[:2], heads, -1) for part in qkv))
            x = linear(attended.reshape(x.shape), f"{layer}.attention.output.dense") + x
            inner = linear(norm(x, f"{layer}.layernorm_after"), f"{layer}.intermediate.dense")
            x = linear(tw.nn.activate(inner, "gelu"), f"{layer}.output.dense") + x
        return linear(norm(x[:, 0], "layernorm"), "classifier")

    return tw.program(forward)


if __name__ == "__main__":
    model = "google/vit-base-patch16-224"
    config = json.loads(Path(hf_hub_download(model, "config.json")).read_bytes())
    classify = build(config, tw.load(hf_hub_download(model, "model.safetensors")))
    for path in sys.argv[1:]:
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB").resize((224, 224), Image.BILINEAR)
        print(f"{path}: {config['id2label'][str(classify(np.asarray(image)[None]).argmax())]}")
