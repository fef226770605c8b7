"""What the tests of encoders and decoders share."""

import warnings

import pytest


@pytest.fixture
def add_adapter():
    """Saves a LoRA adapter with random weights in a network's folder, and gives the adapted network."""
    peft = pytest.importorskip("peft")
    import torch

    def add(network, folder, options):
        torch.manual_seed(0)
        with warnings.catch_warnings(action="ignore"):
            adapted = peft.get_peft_model(network, peft.LoraConfig(r=4, lora_alpha=6, **options)).eval()
            for parameter in adapted.parameters():
                if parameter.requires_grad:
                    parameter.data.normal_(0, 0.1)
            adapted.save_pretrained(folder)
        return adapted

    return add
