"""The row-wise operations mean what PyTorch's and sentence-transformers' do. The truth is computed in float64."""

from functools import partial

import pytest

from tilewright import nn

torch = pytest.importorskip("torch")
F = torch.nn.functional

ACTIVATIONS = {
    "relu": F.relu,
    (0, 6): F.relu6,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "sigmoid": F.sigmoid,
    "silu": F.silu,
    "tanh": F.tanh,
}


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def assert_close(got, want, atol=1e-6):
    assert got.dtype == torch.float32
    torch.testing.assert_close(got.double(), want, rtol=2e-6, atol=atol)


@pytest.mark.parametrize("width", [1, 7, 384, 50257])
@pytest.mark.parametrize("scale", [1e-3, 1, 100])
def test_norms_and_softmax(width, scale):
    x = noise(2, 3, width) * scale
    x[0, 0, 0] *= 1000  # an outlier, as real models have
    x[0, 1, -1] *= 1000
    weight, bias = noise(2, width, seed=1)
    wide = x.double()
    assert_close(nn.layer_norm(x, weight, bias), F.layer_norm(wide, [width], weight.double(), bias.double()), 1e-4)
    assert_close(nn.layer_norm(x[1], eps=1e-12), F.layer_norm(wide[1], [width], eps=1e-12))
    assert_close(nn.rms_norm(x[1], weight), F.rms_norm(wide[1], [width], weight.double(), 1e-6))
    assert_close(nn.normalize(x[1]), F.normalize(wide[1], dim=-1), 0)
    assert_close(nn.softmax(x), F.softmax(wide, -1), 1e-7)


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_activations(activation):
    x = torch.linspace(-30, 30, 5001)
    assert_close(nn.activate(x, activation), ACTIVATIONS[activation](x.double()))


@pytest.mark.parametrize("activation", ["silu", "gelu_tanh"])
def test_gated_products(activation):
    gate, up = noise(5, 200).chunk(2, -1)
    assert_close(nn.gated(gate, up, activation=activation), ACTIVATIONS[activation](gate.double()) * up)


def test_a_module_of_bfloat16_parameters():
    table = torch.nn.Embedding.from_pretrained(noise(30, 64).bfloat16(), freeze=False)
    norm = torch.nn.LayerNorm(64, dtype=torch.bfloat16)
    ids = torch.tensor([[3, 29, 3], [0, 1, 2]])
    x = nn.embedding(ids, table.weight)
    assert torch.equal(x, table(ids))
    torch.testing.assert_close(nn.layer_norm(x, norm.weight, norm.bias), norm(x))


@pytest.mark.parametrize(
    ("how", "mode"),
    [
        ("first", "cls"),
        ("last", "lasttoken"),
        ("max", "max"),
        ("mean", "mean"),
        ("mean_sqrt_len", "mean_sqrt_len_tokens"),
        ("weighted_mean", "weightedmean"),
    ],
)
def test_poolings(how, mode):
    modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")
    lengths = torch.tensor([5, 1, 512, 2])
    padded = noise(4, 512, 300)
    mask = torch.arange(512) < lengths[:, None]
    features = modules.Pooling(300, mode)({"token_embeddings": padded.double(), "attention_mask": mask.long()})
    assert_close(nn.pool(padded[mask], lengths, how), features["sentence_embedding"], 5e-6)
