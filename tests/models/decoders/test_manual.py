"""The manual's example of a new family, added as the manual says, gives transformers' logits."""

import re
from pathlib import Path

import numpy as np

from tilewright.models import decoders

PAGE = Path(__file__).parents[3] / "docs" / "contributing" / "adding-a-model.md"


def test_starcoder2(random_model, monkeypatch):
    [code] = re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S)
    exec(code, names := {})
    monkeypatch.setitem(decoders.FAMILIES, "starcoder2", names["StarCoder2"])
    folder = random_model("starcoder2", sliding_window=5)
    expected = folder.expected(range(20))
    for bits, tolerance in {32: 1e-3, 8: 0.05}.items():
        found = folder.load(bits=bits).context().feed(range(20), all_logits=True)
        assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)
