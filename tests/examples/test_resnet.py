import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("PIL")
EXAMPLE = Path(__file__).parents[2] / "examples" / "resnet.py"


def test_it_has_the_logits_of_transformers_for_any_batch_and_size(tmp_path):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32, 256], depths=[1, 2], num_labels=50)
    model = transformers.ResNetForImageClassification(config)
    with torch.no_grad():
        model(torch.randn(4, 3, 32, 32) * 3 + 1)  # so that the norms have statistics
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * 0.05
    model.eval().save_pretrained(tmp_path)
    example = runpy.run_path(str(EXAMPLE))
    classify = example["build"](
        json.loads((tmp_path / "config.json").read_bytes()), tw.load(tmp_path / "model.safetensors")
    )
    for shape in [(1, 32, 32, 3), (3, 45, 38, 3)]:
        images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        pixels = (images / np.float32(255) - example["MEAN"]) / example["DEVIATION"]
        want = model(torch.from_numpy(pixels).permute(0, 3, 1, 2)).logits.detach().numpy()
        assert np.linalg.norm(classify(images) - want) < 0.02 * np.linalg.norm(want)
    assert "conv, add, maximum" in classify.explain(images)
