"""Rotated and 4-bit layers, and converted embeddings, do all that the other converted layers do."""

import copy
import io
import pickle
import weakref
from multiprocessing.reduction import ForkingPickler

import pytest
import safetensors.torch
import torch
from torch import nn

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("error:tilewright.torch.quantize")

FORMATS = [
    {"inputs": "rotated"},
    {"bits": 4},
    {"embeddings": True},
    {"inputs": "rotated", "embeddings": True},
    {"inputs": "rotated", "bits": 4, "embeddings": True},
]
TOKENS = torch.arange(31)


@pytest.fixture(params=FORMATS, ids=lambda options: "-".join(map(str, options.values())))
def options(request):
    return request.param


class Tied(nn.Module):
    """Its width has a ragged block, and a tail that is not rotated. Its matrices have an odd number of values."""

    def __init__(self):
        super().__init__()
        self.embed, self.body, self.head = nn.Embedding(31, 75), nn.Linear(75, 75), nn.Linear(75, 31)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.body(self.embed(tokens)))


@pytest.fixture
def converted(options):
    return lambda: tw.torch.quantize(Tied(), **options)


@pytest.fixture
def tolerance(options):
    return 0.2 if "bits" in options else 0.02


def saved_bytes(model):
    return sum(x.nbytes for x in model.state_dict().values())


@pytest.mark.parametrize(("inputs", "bits"), [("rotated", 8), ("auto", 4), ("float", 4), ("rotated", 4)])
def test_a_layer_has_the_bits_of_gemm(transformers, inputs, bits):
    linear, conv, x = nn.Linear(150, 40), transformers.Conv1D(40, 150), torch.randn(2, 3, 150)
    conv.weight.data, conv.bias.data = linear.weight.data.T.clone(), linear.bias.data.clone()
    weights = tw.quantize(conv.weight, "column", bits=bits, rotate=inputs == "rotated")
    expected = tw.gemm(x, tw.pack(weights, inputs="float" if inputs == "float" else "row"), linear.bias)
    for layer in (linear, conv):
        tw.torch.quantize(layer, inputs=inputs, bits=bits)
        assert torch.equal(layer(x), expected)
        assert torch.equal(copy.deepcopy(layer)(x), expected)
    assert torch.equal(conv.weight, torch.from_numpy(weights.dequantize()))
    assert torch.equal(linear.weight.T, conv.weight)


def test_rotation_keeps_the_neighbours_of_an_outlier(error):
    layer, x = nn.Linear(256, 64, bias=False), torch.randn(8, 256)
    layer.weight.data[:, 5], x[:, 5] = 0, 200
    errors = [error(tw.torch.quantize(copy.deepcopy(layer), inputs=each)(x), layer(x)) for each in ("rotated", "row")]
    assert errors[0] < errors[1] / 3


def test_4_bit_weights_take_057_bytes_each():
    layer = tw.torch.quantize(nn.Linear(512, 256, bias=False), bits=4)
    assert saved_bytes(layer) <= 0.57 * 512 * 256
    assert layer.weight.matrix.packed.nbytes <= 0.57 * 512 * 256


def test_what_auto_chooses():
    def formats(**options):
        return [repr(layer).rpartition("True, ")[2] for layer in tw.torch.quantize(Tied(), **options).children()]

    table, head = "PackedEmbedding(31, 75, int8 weights)", "int8 weights, inputs='float')"
    assert formats(bits=4) == [table, "int4 weights, inputs='row')", head]
    assert formats(embeddings=True) == [table, "int8 weights, inputs='rotated')", head]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_is_close(options, dtype, error, tolerance):
    model = Tied().to(dtype)
    expected = model(TOKENS)
    y = tw.torch.quantize(model, **options)(TOKENS)
    assert y.dtype == model.body.weight.dtype == dtype
    assert 0 < error(y, expected) < tolerance
    assert torch.equal(model(TOKENS[3]), y[3])


@pytest.mark.parametrize("how", ["whole", "assigned", "in parts"])
def test_a_state_dict_loads_to_the_same_bits(converted, options, how):
    source, target = converted(), converted()
    state = safetensors.torch.load(safetensors.torch.save(source.state_dict()))
    if how == "in parts":
        for key, tensor in state.items():
            target.load_state_dict({key: tensor}, strict=False)
    else:
        target.load_state_dict(state, assign=how == "assigned")
    assert torch.equal(target(TOKENS), source(TOKENS))
    assert target.head.weight is target.embed.weight


def test_floats_and_codes_of_another_format_are_quantized_as_they_load(converted, options, error, tolerance):
    floats, target = Tied(), converted()
    target.load_state_dict(floats.state_dict())
    assert torch.equal(target(TOKENS), tw.torch.quantize(copy.deepcopy(floats), **options)(TOKENS))
    other = tw.torch.quantize(nn.Linear(75, 75))
    other.load_state_dict(target.body.state_dict())
    assert error(other.weight, floats.body.weight) < tolerance


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight_nibbles": torch.zeros(319, dtype=torch.uint8)}, "take 320 uint8"),
        ({"weight_scales": torch.ones(10, 1)}, "scales"),
        ({"weight_codes": torch.zeros(10, 64, dtype=torch.int8)}, "one kind of codes"),
    ],
)
def test_bad_nibbles_are_refused_by_name(change, message):
    layer = tw.torch.quantize(nn.Linear(64, 10), bits=4)
    with pytest.raises(RuntimeError, match=f"weight cannot be loaded: .*{message}"):
        layer.load_state_dict(layer.state_dict() | change)


def through_torch(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def through_multiprocessing(model):
    return pickle.loads(ForkingPickler.dumps(model))


@pytest.mark.parametrize("clone", [copy.deepcopy, through_torch, through_multiprocessing])
def test_copies_are_equal_and_stay_tied(converted, clone):
    model = converted()
    other = clone(model)
    assert torch.equal(other(TOKENS), model(TOKENS))
    assert other.head.weight is other.embed.weight
    assert (repr(other), list(other.state_dict())) == (repr(model), list(model.state_dict()))


def test_a_write_reaches_every_layer_that_holds_the_weight(converted, error, tolerance):
    model, floats = converted(), Tied()
    for ours, theirs in zip(model.parameters(), floats.parameters(), strict=True):
        ours.data *= 0
        ours.data += theirs.data
    assert error(model(TOKENS), floats(TOKENS)) < tolerance


def test_a_change_of_dtype_keeps_the_codes_and_the_tie(converted):
    model = converted()
    weight = model.body.weight.clone()
    assert model.half()(TOKENS).dtype == torch.float16
    assert model.head.weight is model.embed.weight
    assert torch.equal(model.float().body.weight, weight)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@torch.no_grad()
def test_graphs_unpack_nothing(monkeypatch):
    model = tw.torch.quantize(Tied(), inputs="rotated", bits=4, embeddings=True)
    torch.compiler.reset()
    graphs = [
        torch.compile(model, backend="aot_eager", fullgraph=True),
        torch.export.export(model, (TOKENS.flip(0),)).module(),
        torch.jit.trace(model, TOKENS.flip(0)),
        torch.fx.symbolic_trace(model),
    ]
    monkeypatch.delattr("tilewright.torch.matrix.Matrix.values")
    for graph in graphs:
        assert torch.equal(graph(TOKENS), model(TOKENS))


@pytest.mark.parametrize("options", [{"embeddings": True}, {"bits": 4}])
def test_a_tied_head_shares_the_one_copy_of_its_table(options):
    model = Tied()
    floats = weakref.ref(model.embed.weight.untyped_storage())
    tw.torch.quantize(model, skip="body", **options)
    assert floats() is None
    assert model.head.weight is model.embed.weight
    assert [key for key in model.state_dict() if "body" not in key] == [
        "embed.weight_codes",
        "embed.weight_scales",
        "head.bias",
    ]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("ids", [torch.tensor(4), TOKENS[:0], TOKENS.int()[:30].reshape(5, 6).T], ids=["0", "1", "2"])
@pytest.mark.parametrize("inputs", ["row", "rotated"])
def test_an_embedding_gives_the_rows_of_its_weight(inputs, ids, mode):
    table = tw.torch.quantize(nn.Embedding(31, 75, padding_idx=4), inputs=inputs, embeddings=True)
    with mode():
        assert torch.equal(table(ids), table.weight[ids])
        assert torch.equal(nn.functional.embedding(ids, table.weight), table.weight[ids])
    assert not table(torch.tensor(4)).any()


def test_an_embedding_refuses_what_pytorchs_does_and_gradients():
    table = tw.torch.quantize(nn.Embedding(31, 8), embeddings=True)
    for id in (-1, 31):
        with pytest.raises(IndexError, match=str(id)):
            table(torch.tensor([id]))
    with pytest.raises(TypeError, match="float32"):
        table(torch.ones(1))
    with pytest.raises(RuntimeError, match="no gradient flows"):
        table(TOKENS).sum().backward()


def test_an_embedding_that_cannot_lose_its_floats_is_reported():
    with pytest.warns(UserWarning, match="left 'embed' alone: a module that is not converted with it needs"):
        tw.torch.quantize(Tied(), embeddings=True, skip="head")
    with pytest.warns(UserWarning, match="with max_norm"):
        tw.torch.quantize(nn.Embedding(4, 4, max_norm=1), embeddings=True)


@pytest.mark.parametrize("name", ["gpt2", "llama", "bert", "t5"])
def test_a_folder_loads_to_the_same_bits(make, logits, options, name, tmp_path):
    model = tw.torch.quantize(make(name), **options)
    model.save_pretrained(tmp_path)
    loaded, report = type(model).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert torch.equal(logits(loaded), logits(model))
    assert (repr(loaded), saved_bytes(loaded)) == (repr(model), saved_bytes(model))


@pytest.mark.parametrize("name", ["gpt2", "llama", "bert"])
def test_a_converted_table_is_tied_again_and_grows(make, logits, name, error):
    model = tw.torch.quantize(make(name), embeddings=True)
    expected = logits(model)
    model.tie_weights()
    assert torch.equal(logits(model), expected)
    model.resize_token_embeddings(95)
    assert logits(model).shape == (2, 7, 95)
    assert error(logits(model)[..., :90], expected) < 0.02
    assert model.get_input_embeddings()(torch.tensor(94)).shape == (32,)


def test_a_subclass_of_embedding_keeps_its_forward(make, logits, error, monkeypatch):
    model = make("gemma")
    expected = logits(model)
    tw.torch.quantize(model, embeddings=True, subclasses=type(model.get_input_embeddings()))
    assert repr(model.get_input_embeddings()).startswith("Packed")
    monkeypatch.delattr("tilewright.torch.matrix.Matrix.values")
    assert 0 < error(logits(model), expected) < 0.03
