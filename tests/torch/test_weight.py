"""Code that reads or writes a converted layer's `weight`."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import tilewright as tw


@pytest.fixture
def layer():
    return tw.torch.quantize(nn.Linear(12, 5))


def values_of(layer):
    state = layer.state_dict()
    return state["weight_rotated_codes"] * state["weight_scales"]


def test_metadata_and_linear_unpack_nothing(layer, monkeypatch):
    monkeypatch.delattr("tilewright.torch.matrix.Matrix.state")
    weight, x = layer.weight, torch.randn(12)
    assert isinstance(weight, nn.Parameter)
    assert (weight.shape, weight.dtype, weight.device.type) == ((5, 12), torch.float32, "cpu")
    assert (weight.size(1), weight.numel(), weight.is_floating_point()) == (12, 60, True)
    assert torch.ones(1).half().type_as(weight).dtype == torch.float32
    assert [name for name, _ in layer.named_parameters()] == ["weight", "bias"]
    assert torch.equal(nn.functional.linear(x, weight, layer.bias), layer(x))
    assert torch.equal(nn.functional.linear(x, weight, bias=layer.bias), layer(x))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_reading(layer, mode):
    reads = [
        lambda w: w.T,
        lambda w: w[1:3],
        lambda w: w.data.view(-1),
        lambda w: w.half(),
        lambda w: w.norm(),
        lambda w: torch.ones(2, 12) @ w.t(),
        lambda w: torch.cat([w, w]).chunk(2)[1],
        lambda w: nn.functional.embedding(torch.tensor([4, 0]), w),
        lambda w: torch.zeros(5, 12).copy_(w),
        lambda w: torch.tensor(w.tolist()),
        lambda w: torch.tensor(w.detach().cpu().numpy()),
        lambda w: torch.tensor(np.asarray(w.data)),
        lambda w: torch.ones(3, 5) @ tw.pack(w),
    ]
    with mode():
        for read in reads:
            assert torch.equal(read(layer.weight), read(values_of(layer)))


def add_to_data(weight):
    weight.data += 1


@pytest.mark.parametrize(
    "write",
    [
        lambda w: w.copy_(torch.arange(12.0)),
        lambda w: w.data.mul_(-2),
        lambda w: nn.init.eye_(w),
        lambda w: w.__setitem__(2, 7),
        lambda w: setattr(w, "data", torch.ones(5, 12)),
        lambda w: torch.neg(w, out=w),
        lambda w: w[1:3, ::2].zero_(),
        lambda w: w.data.T[0].fill_(3),
        lambda w: w.T[0].fill_(3),
        lambda w: w.view(-1)[7:9].zero_(),
        lambda w: w.detach().chunk(2)[1].mul_(3),
        add_to_data,
    ],
)
@torch.no_grad()
def test_writing_quantizes_again(layer, write):
    floats = nn.Linear(12, 5)
    floats.weight.data, floats.bias = values_of(layer), layer.bias
    write(floats.weight)
    write(layer.weight)
    x = torch.randn(12)
    assert torch.equal(layer(x), tw.torch.quantize(floats)(x))


def test_a_write_through_numpy_is_refused_and_not_lost(layer):
    for array in (layer.weight.detach().numpy(), layer.weight.data.numpy(), np.asarray(layer.weight.data[1:])):
        with pytest.raises(ValueError, match="read-only"):
            array += 1
    assert np.array(layer.weight.data).flags.writeable


@torch.no_grad()
def test_a_stale_view_cannot_undo_a_write(layer):
    first, second = layer.weight[0], layer.weight[1]
    first.fill_(1).zero_()
    with pytest.raises(RuntimeError, match="changed since the view was taken"):
        second.zero_()
    assert not layer.weight[0].any()


def test_data_of_another_shape_is_refused(layer):
    with pytest.raises(RuntimeError, match=r"cannot become torch\.float32 of shape \(6, 12\)"):
        layer.weight.data = torch.ones(6, 12)


def test_a_float_layer_can_take_the_values(layer):
    floats = nn.Linear(12, 5)
    floats.weight.data = layer.weight.data
    assert torch.equal(floats.weight, values_of(layer))
    floats.weight.data = layer.weight  # PyTorch gives us no say in this, but it must not crash or look right
    assert floats(torch.ones(12)).isnan().all()


def test_values_are_copied_and_saved_as_plain_tensors(layer, tmp_path):
    torch.save(layer.weight.data, tmp_path / "values")
    for values in (torch.load(tmp_path / "values"), copy.deepcopy(layer.weight.data), layer.weight.clone()):
        assert type(values) is torch.Tensor
        assert torch.equal(values, values_of(layer))


@torch.no_grad()
def test_every_change_of_the_bias_is_seen(layer):
    def bias():
        return layer(torch.zeros(12)).unique().tolist()

    bias()
    layer.bias.data.fill_(1)
    assert bias() == [1]
    layer.bias.data = torch.full((5,), 2.0)
    assert bias() == [2]
    layer.share_memory().bias.fill_(3)
    assert bias() == [3]
    layer.bias = None
    assert bias() == [0]


def test_pruning_a_converted_layer(layer):
    prune.custom_from_mask(layer, "weight", torch.zeros(5, 12))
    assert torch.equal(layer(torch.ones(12)), layer.bias)


def test_a_new_parameter_is_used(layer):
    x, other = torch.randn(12), nn.Linear(12, 7)
    swapped = torch.func.functional_call(layer, dict(other.named_parameters()), x)
    layer.weight, layer.bias = other.weight, other.bias
    assert torch.equal(layer(x), swapped)
    assert torch.equal(layer(x), tw.torch.quantize(other)(x))
