"""ResNet-50 from its safetensors file, at 8 bits with no calibration and no PyTorch. It labels photographs.

pip install ".[examples]"
python examples/resnet.py photograph.jpg
"""

import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import tilewright as tw

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def build(config, weights, bits=8):
    """A program from (batch, height, width, 3) bytes to logits, for a checkpoint of transformers with bottlenecks."""

    def folded(name):
        """A batch norm is a factor for each output, which the weights can take, and a bias."""
        norm = f"{name}.normalization"
        factors = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        filter = tw.nn.pack_filter(weights[f"{name}.convolution.weight"] * factors[:, None, None, None], bits=bits)
        return filter, weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * factors

    names = [name.removesuffix(".convolution.weight") for name in weights if name.endswith(".convolution.weight")]
    layers = {name.removeprefix("resnet."): folded(name) for name in names}
    classifier, offsets = tw.pack(weights["classifier.1.weight"].T), weights["classifier.1.bias"]

    def conv(x, name, **options):
        filter, bias = layers[name]
        return tw.nn.conv(x, filter, bias, padding=filter.shape[-1] // 2, **options)

    def forward(images):
        x = (images.astype(np.float32) / 255 - MEAN) / DEVIATION
        x = tw.nn.max_pool(conv(x, "embedder.embedder", stride=2, activation="relu"), 3, stride=2, padding=1)
        for stage, depth in enumerate(config["depths"]):
            for number in range(depth):
                block, stride = f"encoder.stages.{stage}.layers.{number}", 2 if stage and not number else 1
                y = conv(x, f"{block}.layer.0", activation="relu")
                y = conv(y, f"{block}.layer.1", stride=stride, activation="relu")
                shortcut = conv(x, f"{block}.shortcut", stride=stride) if f"{block}.shortcut" in layers else x
                x = np.maximum(conv(y, f"{block}.layer.2") + shortcut, 0)
        return x.mean((1, 2)) @ classifier + offsets

    return tw.program(forward)


if __name__ == "__main__":
    model = "microsoft/resnet-50"
    config = json.loads(Path(hf_hub_download(model, "config.json")).read_bytes())
    classify = build(config, tw.load(hf_hub_download(model, "model.safetensors")))
    for path in sys.argv[1:]:
        image = ImageOps.fit(ImageOps.exif_transpose(Image.open(path)).convert("RGB"), (224, 224))
        print(f"{path}: {config['id2label'][str(classify(np.asarray(image)[None]).argmax())]}")
