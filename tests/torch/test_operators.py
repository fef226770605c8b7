"""Converted layers inside graphs. `aot_eager` traces as the default backend does, but needs no compiler."""

import pytest
import torch
from torch import nn

import tilewright as tw

FLOATS = [torch.float32, torch.float16, torch.bfloat16]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.body, self.head = nn.Embedding(30, 16), nn.Linear(16, 16), nn.Linear(16, 30, False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        x = self.embed(tokens).to(self.body.weight.dtype)
        return self.head(self.body(x) + self.body.weight[0])


def compiled(model, **options):
    torch.compiler.reset()
    return torch.compile(model, backend="aot_eager", fullgraph=True, **options)


@torch.no_grad()
def test_one_graph_serves_any_batch_and_new_weights():
    model, other = tw.torch.quantize(Model()), tw.torch.quantize(Model())
    run, tokens = compiled(model, dynamic=True), torch.arange(5)
    assert torch.equal(run(tokens), model(tokens))
    with torch.compiler.set_stance("fail_on_recompile"):
        model.load_state_dict(other.state_dict())
        assert torch.equal(run(torch.arange(9)), other(torch.arange(9)))


@pytest.mark.parametrize("stored", FLOATS)
@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64])
@torch.no_grad()
def test_a_16_bit_head_gives_the_type_that_its_graph_expects(stored, dtype, error):
    model, x = nn.ModuleDict({"lm_head": nn.Linear(16, 30, dtype=stored)}), torch.randn(3, 16).to(dtype)
    expected = model.lm_head(x.to(stored))
    head = tw.torch.quantize(model).to(dtype).lm_head
    assert head(x).dtype == dtype
    assert error(head(x), expected) < 0.02
    arguments = x, head.weight.handle, head.bias, None, 30
    torch.library.opcheck(torch.ops.tilewright.linear.default, arguments, test_utils="test_faketensor")


@torch.no_grad()
def test_a_tied_head_follows_autocast():
    model, tokens = tw.torch.quantize(Model()), torch.arange(5)
    with torch.autocast("cpu", torch.bfloat16):
        assert model(tokens).dtype == compiled(model)(tokens).dtype == torch.bfloat16


@torch.no_grad()
def test_layers_of_one_shape_share_a_graph_but_not_their_weights():
    a, b = (tw.torch.quantize(nn.Linear(8, 4)) for _ in range(2))
    run, x = compiled(lambda layer, x: layer(x)), torch.randn(8)
    assert torch.equal(run(a, x), a(x))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert torch.equal(run(b, x), b(x))


def test_a_compiled_model_runs_with_gradients_on_and_refuses_only_backward(mlp):
    model, x = tw.torch.quantize(mlp()), torch.randn(3, 150)
    y = compiled(model)(x)
    assert torch.equal(y, model(x))
    with pytest.raises(RuntimeError, match="no gradient flows"):
        y.sum().backward()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@torch.no_grad()
def test_a_trace_records_the_product_and_not_its_result(mlp):
    model, x = tw.torch.quantize(mlp()), torch.randn(3, 150)
    assert torch.equal(torch.jit.trace(model, torch.ones(3, 150))(x), model(x))


def test_fx_and_export(mlp):
    model, x = tw.torch.quantize(mlp()), torch.randn(3, 150)
    assert torch.equal(torch.fx.symbolic_trace(model)(x), model(x))
    assert torch.equal(torch.export.export(model, (torch.ones(3, 150),)).module()(x), model(x))


@pytest.mark.filterwarnings("ignore:tilewright.torch.quantize")
@torch.no_grad()
def test_a_compiled_transformer_layer_unpacks_nothing(monkeypatch):
    layer = tw.torch.quantize(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval())
    x = torch.randn(2, 5, 32)
    monkeypatch.delattr("tilewright.torch.matrix.Matrix.values")
    torch.testing.assert_close(compiled(layer)(x), layer(x), atol=0.01, rtol=0)


def test_a_handle_from_elsewhere_is_an_error():
    tw.torch.quantize(nn.Linear(4, 4))
    with pytest.raises(RuntimeError, match="packed weights are gone"):
        torch.ops.tilewright.linear(torch.ones(4), torch.tensor([1]), None, None, 4)
