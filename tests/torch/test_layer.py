"""A converted model is still an ordinary module."""

import copy
import io
import multiprocessing
import pickle

import pytest
import safetensors.torch
import torch
from torch import nn

import tilewright as tw


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.body, self.head = nn.Embedding(30, 16), nn.Linear(16, 16), nn.Linear(16, 30)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.body(self.embed(tokens)))


class Untied(Tied):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(16, 30)


TOKENS = torch.arange(30, device="cpu")


def through_torch(value, weights_only=True):
    torch.save(value, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=weights_only)


def through_safetensors(state):
    return safetensors.torch.load(safetensors.torch.save(state))


@pytest.mark.parametrize("through", [through_torch, through_safetensors])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("inputs", ["auto", "row"])
@pytest.mark.parametrize("make", [Tied, Untied])
def test_a_state_dict_is_plain_tensors_and_loads_to_the_same_bits(make, inputs, dtype, through):
    source, target = (tw.torch.quantize(make().to(dtype), inputs=inputs) for _ in range(2))
    assert not torch.equal(target(TOKENS), source(TOKENS))
    state = source.state_dict()
    assert {type(x) for x in state.values()} == {torch.Tensor}
    codes = state["body.weight_codes" if inputs == "row" else "body.weight_rotated_codes"]
    assert (codes.dtype, state["body.weight_scales"].shape) == (torch.int8, (16, 1))
    target.load_state_dict(through(state))
    assert torch.equal(target(TOKENS), source(TOKENS))
    assert (target.head.weight is target.embed.weight) == (make is Tied)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("make", [Tied, Untied])
def test_a_float_checkpoint_is_quantized_as_it_loads(make, assign):
    source, target = make(), tw.torch.quantize(make())
    target.load_state_dict(source.state_dict(), assign=assign)
    assert torch.equal(target(TOKENS), tw.torch.quantize(source)(TOKENS))
    assert "body.weight_rotated_codes" in target.state_dict()


def test_a_tied_weight_is_saved_once_and_never_lost():
    model = tw.torch.quantize(Tied())
    assert "head.weight" not in model.state_dict()
    assert "weight" in model.head.state_dict()
    with pytest.raises(RuntimeError, match=r'Missing key.*"head\.weight"'):
        tw.torch.quantize(Untied()).load_state_dict(model.state_dict())


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("order", [list, reversed])
def test_a_checkpoint_may_come_one_tensor_at_a_time(mlp, order, assign):
    source, target, x = tw.torch.quantize(mlp()), tw.torch.quantize(mlp()), torch.randn(150)
    for key, tensor in order(source.state_dict().items()):
        assert not target.load_state_dict({key: tensor}, strict=False, assign=assign).unexpected_keys
    assert torch.equal(target(x), source(x))


@pytest.mark.parametrize(("given", "lacking"), [("codes", "scales"), ("scales", "codes")])
def test_half_a_weight_never_runs(given, lacking):
    source, target = (tw.torch.quantize(nn.Linear(8, 4, bias=False), inputs="row") for _ in range(2))
    state, x = source.state_dict(), torch.randn(8)
    result = target.load_state_dict({f"weight_{given}": state[f"weight_{given}"]}, strict=False)
    assert result.missing_keys == ["weight"]
    with pytest.raises(RuntimeError, match=f"new {given} and not their {lacking}"):
        target(x)
    target.load_state_dict({"weight": source.weight.clone()})
    assert torch.equal(target(x), source(x))


def test_a_model_goes_to_a_spawned_process():
    model = tw.torch.quantize(Tied())
    names = {"model": model, "data": model.body.weight.data, "tokens": TOKENS, "expected": model(TOKENS).detach()}
    check = "assert model(tokens).equal(expected) and data.equal(model[1].weight.data)"
    names["model"] = nn.Sequential(*model.children())  # the child cannot import this file
    child = multiprocessing.get_context("spawn").Process(target=exec, args=(check, names))
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_a_float_model_refuses_codes(mlp):
    with pytest.raises(RuntimeError, match=r"Unexpected key.*0\.weight_rotated_codes"):
        mlp().load_state_dict(tw.torch.quantize(mlp()).state_dict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"0.weight_rotated_codes": torch.ones(40, 150)}, r"0\.weight cannot be loaded: codes is float32"),
        ({"0.weight_rotated_codes": torch.ones(40, 151, dtype=torch.int8)}, r"size mismatch for 0\.weight"),
        ({"0.weight_scales": torch.ones(39, 1)}, "do not broadcast"),
        ({"0.weight_scales": torch.arange(150.0)[None]}, "vary along K"),
        ({"0.weight_scales": "1"}, "weight_scales must be a tensor"),
        ({"0.weight_scales": None}, r'Missing key.*"0\.weight"'),
    ],
)
def test_a_bad_state_dict_is_refused_by_name(mlp, change, message):
    model = tw.torch.quantize(mlp())
    before, state = model[0].weight.clone(), tw.torch.quantize(mlp()).state_dict() | change
    with pytest.raises(RuntimeError, match=message):
        model.load_state_dict({key: x for key, x in state.items() if x is not None})
    assert torch.equal(model[0].weight, before)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), lambda m: through_torch(m, False)]
)
def test_copies_are_equal_and_independent(clone):
    model = tw.torch.quantize(Tied())
    expected, other = model(TOKENS), clone(model)
    assert torch.equal(other(TOKENS), expected)
    assert other.head.weight is other.embed.weight
    assert isinstance(other.body.weight, nn.Parameter)
    other.load_state_dict(Tied().state_dict())
    assert torch.equal(model(TOKENS), expected)
    assert not torch.equal(other(TOKENS), expected)


@torch.no_grad()
def test_a_tied_head_follows_its_embedding():
    model, x = tw.torch.quantize(Tied()), torch.ones(16)
    model.embed.weight[3] = 2
    assert model.head(x)[3] == 32 + model.head.bias[3]
    model.embed.weight.data = torch.ones(30, 16)
    assert torch.equal(model.head(x), 16 + model.head.bias)


def add_to_data(weight):
    weight.data += 1


WRITES = [add_to_data, lambda w: w.data[:].mul_(2), lambda w: w.add_(1), lambda w: setattr(w, "data", w.data + 1)]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("clone", [lambda model: model, copy.deepcopy, lambda model: through_torch(model, False)])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_tied_head_sees_every_write(write, clone, mode):
    with mode():
        model = nn.Sequential(nn.Embedding.from_pretrained(torch.ones(2, 2)), nn.Linear(2, 2, bias=False))
        model[1].weight = model[0].weight
        embed, head = clone(tw.torch.quantize(model))
        for expected in (2, 4):
            assert head(torch.ones(2)).tolist() == [expected] * 2
            write(embed.weight)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("shares_only_memory", [False, True])
def test_a_tied_head_sees_a_write_to_one_value(shares_only_memory, mode):
    with mode():
        embed, head = nn.Embedding.from_pretrained(torch.zeros(64, 64)), nn.Linear(64, 64, bias=False)
        if shares_only_memory:
            head.weight.data = embed.weight.data
        else:
            head.weight = embed.weight
        tw.torch.quantize(nn.Sequential(embed, head))
        embed.weight.data[3, 5] = 7
        assert head(torch.ones(64)).tolist() == [0, 0, 0, 7] + 60 * [0]


def test_a_tied_pair_has_one_copy_so_a_write_through_numpy_cannot_part_them():
    embed, head = nn.Embedding.from_pretrained(torch.ones(64, 64)), nn.Linear(64, 64, bias=False)
    head.weight = embed.weight
    taken_earlier = embed.weight.detach().numpy()
    tw.torch.quantize(nn.Sequential(embed, head))
    taken_earlier[3] = 2
    with pytest.raises(ValueError, match="read-only"):
        embed.weight.detach().numpy()[3] = 2
    assert head(torch.ones(64))[3] == embed(torch.tensor(3)).sum() == 64
    assert "data" not in vars(nn.Parameter)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_floats_that_a_layer_is_given_are_packed_again_after_any_write_and_only_then(dtype, monkeypatch):
    layer, x = tw.torch.quantize(nn.Linear(64, 64, bias=False), inputs="float"), torch.ones(64, dtype=dtype)
    layer.weight = nn.Parameter(torch.zeros(64, 64, dtype=dtype))
    assert not layer(x).any()
    layer.weight.detach().view(torch.uint8).numpy()[3] = torch.full_like(x, 127).view(torch.uint8).numpy()
    assert layer(x).tolist() == [0, 0, 0, 64 * 127] + 60 * [0]
    monkeypatch.delattr("tilewright.torch.matrix.Matrix.fill")
    assert layer(x)[3] == 64 * 127


@torch.inference_mode()
def test_everything_in_inference_mode():
    source, target = tw.torch.quantize(Tied()), tw.torch.quantize(Tied())
    target.load_state_dict(source.state_dict())
    assert torch.equal(copy.deepcopy(target)(TOKENS), source(TOKENS))
    assert torch.equal(target(TOKENS), source(TOKENS))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_change_of_dtype_keeps_the_codes(dtype, error):
    model = tw.torch.quantize(Tied())
    expected, before = model(TOKENS), model.state_dict()
    y = model.to(dtype).cpu().share_memory()(TOKENS)
    assert {x.dtype for x in model.parameters()} == {y.dtype} == {dtype}
    assert error(y, expected) < 0.02
    assert model.head.weight is model.embed.weight
    for key in ("body.weight_rotated_codes", "body.weight_scales"):
        assert torch.equal(model.state_dict()[key], before[key])


def test_leaving_the_cpu_is_an_error(mlp):
    model, x = tw.torch.quantize(mlp()), torch.randn(150)
    expected = model(x)
    with pytest.raises(RuntimeError, match="runs only on the CPU, and cannot move to meta"):
        model.to("meta")
    with pytest.raises(TypeError, match=r"holds floats, not torch\.int32"):
        model.type(torch.int32)
    assert torch.equal(model(x), expected)


def test_autocast(mlp):
    model, x = tw.torch.quantize(mlp()), torch.randn(3, 150)
    with torch.autocast("cpu", torch.bfloat16):
        y = model(x)
    assert y.dtype == torch.bfloat16
    assert torch.equal(y, model(x.bfloat16()))


@pytest.mark.parametrize("learner", ["input", "weight", "bias"])
def test_a_backward_pass_is_an_error(learner):
    layer, x = tw.torch.quantize(nn.Linear(8, 4)).requires_grad_(False), torch.randn(8)
    (x if learner == "input" else getattr(layer, learner)).requires_grad_()
    with pytest.raises(RuntimeError, match="no gradient flows through a layer converted"):
        layer(x).relu_().sum().backward()


def test_a_head_trains_on_a_frozen_model(mlp):
    body, head, x = tw.torch.quantize(mlp()).requires_grad_(False), nn.Linear(9, 1), torch.randn(150)
    head(body(x)).backward()
    assert torch.equal(head.weight.grad[0], body(x))


@pytest.mark.filterwarnings("ignore:tilewright.torch.quantize", "ignore:The PyTorch API of nested")
@pytest.mark.parametrize("skip", [(), "layers.0"])  # with a float first layer, the others get nested tensors
@torch.no_grad()
def test_transformer_encoder_calls_its_converted_layers(skip, error, monkeypatch):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 5, 32), torch.arange(5) >= torch.tensor([[5], [3]])
    expected = model(x, src_key_padding_mask=padding)
    tw.torch.quantize(model, skip=skip)
    monkeypatch.delattr("tilewright.torch.matrix.Matrix.values")  # nothing may be unpacked
    assert 1e-4 < error(model(x, src_key_padding_mask=padding)[~padding], expected[~padding]) < 0.01


def test_jagged_tensors():
    layer, parts = tw.torch.quantize(nn.Linear(8, 8)), [torch.randn(2, 8), torch.randn(3, 8)]
    x = torch.nested.nested_tensor(parts, layout=torch.jagged)
    for y, part in zip((x + layer(x)).unbind(), parts, strict=True):
        assert torch.equal(y, part + layer(part))
