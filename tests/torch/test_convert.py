"""Which layers are converted, and what they then compute."""

import copy
import gc
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import tilewright as tw
from tilewright.torch.matrix import Matrix

pytestmark = pytest.mark.filterwarnings("error:tilewright.torch.quantize")


def converted(model):
    return [name for name, module in model.named_modules() if type(module).__name__.startswith("Packed")]


@pytest.mark.parametrize("inputs", ["auto", "row", "group", "float"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_layer_has_the_bits_of_gemm(inputs, dtype, error):
    layer, x = nn.Linear(150, 40, dtype=dtype), torch.randn(2, 3, 150).to(dtype)
    floats = layer(x)
    codes = tw.quantize(layer.weight.T, "column", rotate=inputs == "auto")
    expected = tw.gemm(x, tw.pack(codes, inputs=inputs.replace("auto", "row")), layer.bias)
    assert tw.torch.quantize(layer, inputs=inputs) is layer
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            assert torch.equal(layer(x), expected)
    assert expected.dtype == dtype
    assert 0 < error(expected, floats) < 0.02


@pytest.mark.parametrize("shape", [(150,), (0, 150), (2, 0, 150), (2, 1, 3, 2, 150)])
def test_any_leading_axes(mlp, shape):
    model, x = mlp(), torch.randn(shape)
    expected = model(x)
    torch.testing.assert_close(tw.torch.quantize(model)(x), expected, atol=0.02, rtol=0)


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_empty_layers():
    model = nn.Sequential(nn.Linear(4, 0), nn.Linear(0, 3))
    nn.init.ones_(model[1].bias)
    assert tw.torch.quantize(model)(torch.randn(2, 4)).tolist() == [[1, 1, 1]] * 2


def test_a_wrong_input_is_named(mlp):
    model = tw.torch.quantize(mlp())
    with pytest.raises(ValueError, match="149 against 150"):
        model(torch.ones(2, 149))
    with pytest.raises(TypeError, match="int64"):
        model(torch.ones(2, 150, dtype=torch.int64))


def test_floats_are_released_and_so_are_packed_weights(mlp):
    model = mlp()
    floats = weakref.ref(model[0].weight.untyped_storage())
    gc.disable()
    try:
        tw.torch.quantize(model)(torch.ones(150))
        assert floats() is None
        packed = weakref.ref(model[0].weight.matrix)
        del model
        assert packed() is None
    finally:
        gc.enable()


def test_a_layer_keeps_its_identity_class_attributes_and_hooks():
    class Tagged(nn.Linear):
        def tag(self):
            return self.label

    layer, seen = Tagged(8, 4), []
    layer.label = "kept"
    layer.register_forward_pre_hook(lambda module, args: args[0] * 0)
    hook = layer.register_forward_hook(lambda module, args, y: seen.append(y))
    model = tw.torch.quantize(nn.Sequential(layer))
    model(torch.ones(8))
    hook.remove()
    model(torch.ones(8))
    assert model[0] is layer
    assert isinstance(layer, Tagged)
    assert (layer.tag(), layer.in_features, layer.out_features) == ("kept", 8, 4)
    assert [y.tolist() for y in seen] == [layer.bias.tolist()]
    assert repr(layer) == "PackedTagged(in_features=8, out_features=4, bias=True, int8 weights, inputs='rotated')"


def test_shared_layers_and_weights_stay_shared():
    a, b = nn.Linear(8, 8), nn.Linear(8, 8)
    b.weight = a.weight
    model = tw.torch.quantize(nn.Sequential(a, a, b))
    for each in (model, copy.deepcopy(model)):
        assert each[0] is each[1]
        assert each[0].weight is each[2].weight
        assert "2.weight_rotated_codes" in each.state_dict()


def test_a_weight_shared_with_a_skipped_layer_stays_exact_there():
    a, b, x = nn.Linear(8, 8), nn.Linear(8, 8), torch.randn(8)
    b.weight = a.weight
    expected = b(x)
    with pytest.warns(UserWarning, match="left '0' alone: a module that is not converted with it needs its floats"):
        assert not converted(tw.torch.quantize(nn.Sequential(a, b), skip=["1"]))
    assert a.weight is b.weight
    assert torch.equal(b(x), expected)


@pytest.mark.parametrize(
    ("skip", "expected"),
    [
        (["head[0]"], ["body.0", "body.2"]),
        ("body", ["head[0]"]),
        (["*.2"], ["body.0", "head[0]"]),
        (iter(["body.0", "h*"]), ["body.2"]),
    ],
)
def test_skip(mlp, skip, expected):
    model = nn.ModuleDict({"body": mlp(), "head[0]": nn.Linear(9, 2)})
    assert converted(tw.torch.quantize(model, skip=skip)) == expected


def test_a_pattern_or_a_model_that_finds_nothing_is_reported(mlp):
    with pytest.warns(UserWarning, match="skip='haed' matches no linear layer"):
        tw.torch.quantize(mlp(), skip=["haed"])
    with pytest.warns(UserWarning, match="has no nn.Linear"):
        tw.torch.quantize(nn.ReLU())


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def patched():
    layer = nn.Linear(4, 4)
    layer.forward = lambda x: x
    return layer


def sparse():
    layer = nn.Linear(4, 4)
    layer.weight = nn.Parameter(layer.weight.to_sparse())
    return layer


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Doubling(4, 4), "forward of its own"),
        (patched, "forward of its own"),
        (lambda: parametrizations.weight_norm(nn.Linear(4, 4)), "computed"),
        (lambda: prune.identity(nn.Linear(4, 4), "weight"), "computed"),
        (lambda: nn.LazyLinear(4), "lazy"),
        (sparse, "not a plain, dense matrix"),
        (lambda: nn.Linear(4, 4, device="meta"), "on meta"),
        (lambda: nn.Linear(4, 4, dtype=torch.float64), "float64"),
        (lambda: nn.MultiheadAttention(4, 2), "MultiheadAttention"),
    ],
)
def test_a_layer_left_alone_is_reported(make, reason):
    model = nn.ModuleDict({"odd\x1b": make(), "plain": nn.Linear(4, 4)})
    with pytest.warns(UserWarning, match=rf"left 'odd\\x1b.*' alone: .*{reason}") as caught:
        tw.torch.quantize(model)
    assert [warning.filename for warning in caught] == [__file__]
    assert converted(model) == ["plain"]


class Transposing(nn.Linear):
    def forward(self, x, gain):
        return gain * (x @ self.weight.T) + self.weight.T[0]


def test_a_subclass_that_is_asked_for_keeps_its_forward():
    model, x = nn.ModuleList([Doubling(8, 4), Transposing(8, 4, bias=False)]), torch.randn(3, 8)
    plain = nn.ModuleList([nn.Linear(8, 4), nn.Linear(8, 4, bias=False)])
    plain.load_state_dict(model.state_dict())
    tw.torch.quantize(plain)
    with pytest.warns(UserWarning, match=r"subclasses=\[Transposing\] converts it"):
        tw.torch.quantize(model, subclasses=Doubling)
    tw.torch.quantize(model, subclasses=[Transposing])
    for each in (model, copy.deepcopy(model)):
        assert torch.equal(each[0](x), 2 * plain[0](x))
        assert torch.equal(each[1](x, gain=3), 3 * plain[1](x) + plain[1].weight[:, 0])


def test_a_model_that_stays_mostly_float_is_reported():
    model = nn.ModuleDict({"conv": nn.Conv1d(10, 10, 9), "linear": nn.Linear(10, 10), "table": nn.Embedding(999, 10)})
    with pytest.warns(UserWarning, match="90% of the model's weights stay float.*3-D weights of Conv1d$"):
        tw.torch.quantize(model)
    del model["conv"]
    tw.torch.quantize(model)  # a table is only looked up, so it is no reason to warn


def test_converting_twice_changes_nothing(mlp):
    model, x = tw.torch.quantize(mlp(), skip="2"), torch.randn(150)
    hidden = model[0](x)
    assert converted(tw.torch.quantize(model)) == ["0", "2"]
    with pytest.warns(UserWarning, match="'0', '2' alone: it is converted already"):
        tw.torch.quantize(model, inputs="float")
    assert torch.equal(model[0](x), hidden)


def test_an_error_leaves_the_model_as_it_was(mlp, monkeypatch):
    model, fill = mlp(), Matrix.fill
    weights = list(model.parameters())
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        tw.torch.quantize(model, skip=["nothing"])

    def fail_on_the_last(self, weight):
        if weight is model[2].weight:
            raise MemoryError
        fill(self, weight)

    monkeypatch.setattr(Matrix, "fill", fail_on_the_last)
    with pytest.raises(MemoryError):
        tw.torch.quantize(model)
    assert not converted(model)
    assert all(a is b for a, b in zip(weights, model.parameters(), strict=True))


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"model": {}}, TypeError, "model has type dict"),
        ({"inputs": "half"}, ValueError, "inputs is 'half'"),
        ({"inputs": torch.int8}, TypeError, "inputs is torch.int8"),
        ({"skip": {nn.Linear}}, TypeError, "skip holds <class"),
        ({"bits": 6}, ValueError, "bits is 6"),
        ({"bits": "4"}, TypeError, "bits is '4'"),
        ({"bits": 4, "inputs": "group"}, ValueError, "is for 8 bits"),
        ({"embeddings": "yes"}, TypeError, "embeddings must be True or False"),
        ({"skip": None}, TypeError, "skip holds None"),
        ({"subclasses": [nn.Conv2d]}, TypeError, "subclasses holds <class"),
        ({"subclasses": "Doubling"}, TypeError, "subclasses holds 'Doubling'"),
    ],
)
def test_bad_arguments(mlp, arguments, kind, message):
    with pytest.raises(kind, match=message):
        tw.torch.quantize(**{"model": mlp()} | arguments)


@pytest.mark.parametrize("sign", ["name", "tie", "shape", "none"])
def test_auto_finds_the_output_head(sign):
    head = nn.Linear(8, 50)
    model = nn.ModuleDict({"embed": nn.Embedding(50, 8), "lm_head" if sign == "name" else "out": head})
    if sign == "tie":
        head.weight = model.embed.weight
    if sign != "shape":
        model["value"] = nn.Linear(8, 1)
    assert "int8" in repr(tw.torch.quantize(copy.deepcopy(model), inputs="group"))
    assert repr(tw.torch.quantize(model)).count("16-bit") == {"tie": 2, "none": 0}.get(sign, 1)
    assert ("16-bit" in repr(head)) == (sign != "none")


@pytest.mark.parametrize(
    ("value", "dtype"), [(1 + 2**-10, torch.float16), (2.0**-100, torch.bfloat16), (1e6 + 1, torch.bfloat16)]
)
def test_a_head_takes_the_16_bit_type_that_suits_it(value, dtype):
    model = nn.ModuleDict({"lm_head": nn.Linear(1, 1, bias=False)})
    nn.init.constant_(model.lm_head.weight, value)
    assert tw.torch.quantize(model).lm_head(torch.ones(1)).item() == torch.tensor(value).to(dtype).item()
