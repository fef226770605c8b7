"""A setting is used, harmless or refused."""

import json

import pytest

from tilewright.models.files import Files
from tilewright.models.ledger import Ledger

LISTS = {"harmless": {r"\w+_dropout": "only for training"}, "refused": {"beams": [1]}}


def account(settings, *, is_saved=False, **options):
    files = Files.of_mapping("model", {"config.json": json.dumps(settings).encode()}, is_saved=is_saved)
    files.config().size("width", 1)
    files.config().account(Ledger(**LISTS, **options))


def test_what_is_read_harmless_idle_or_empty_passes():
    account({"width": 2, "mlp_dropout": 0.1, "beams": 1, "odd": None, "odder": {}})


@pytest.mark.parametrize("settings", [{"beams": 2}, {"odd": False}, {"mlp_dropout_kind": 2}])
def test_the_rest_is_refused_by_name_unless_the_model_was_saved(settings):
    with pytest.raises(ValueError, match=rf"model/config\.json: {next(iter(settings))} is \w+, which is not supported"):
        account(settings)
    account(settings, is_saved=True)


def test_strays_may_be_allowed():
    account({"odd": 1}, allows_strays=True)
    with pytest.raises(ValueError, match="beams is 2"):
        account({"beams": 2}, allows_strays=True)
