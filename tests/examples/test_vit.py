import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("PIL")
EXAMPLE = Path(__file__).parents[2] / "examples" / "vit.py"


def test_it_has_the_logits_of_transformers_for_any_batch(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.ViTConfig(image_size=24, patch_size=8, num_labels=50, **sizes)
    model = transformers.ViTForImageClassification(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * 0.05  # so that no bias is 0, and no gain 1
    model.save_pretrained(tmp_path)
    build = runpy.run_path(str(EXAMPLE))["build"]
    classify = build(json.loads((tmp_path / "config.json").read_bytes()), tw.load(tmp_path / "model.safetensors"))
    for batch in (1, 3):
        images = np.random.default_rng(batch).integers(0, 256, (batch, 24, 24, 3), np.uint8)
        want = model(torch.from_numpy(images).permute(0, 3, 1, 2) / 127.5 - 1).logits.detach().numpy()
        assert np.linalg.norm(classify(images) - want) < 0.03 * np.linalg.norm(want)
    assert "layer_norm, matmul, add, activate" in classify.explain(images)
