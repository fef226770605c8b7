import pickle

import numpy as np
import pytest

import tilewright as tw
from tilewright import reference
from tilewright.nn import strips

# x without its batch, the weights, the groups, then the stride, dilation, padding and output padding.
LAYERS = {
    "doubling": ((5, 6, 70), (70, 35, 4, 4), 1, (2, 1, 1, 0)),
    "gaps": ((4, 3, 5), (5, 3, 2, 1), 1, ((3, 2), 1, 0, (2, 1))),
    "stride with dilation": ((19, 7, 6), (6, 4, 3, 4), 1, ((4, 3), (6, 2), (5, 0), (3, 0))),
    "groups": ((4, 5, 12), (12, 5, 3, 3), 3, (2, 1, 1, 1)),
    "depthwise": ((6, 5, 20), (20, 2, 3, 4), 20, (2, (1, 3), 1, 0)),
    "signal": ((50, 16), (16, 1, 16), 1, (8, 1, 4, 0)),
}
layers = pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)


def operands(layer):
    rng = np.random.default_rng(0)
    given = dict(zip(("stride", "dilation", "padding", "output_padding"), layer[3], strict=True))
    return rng.standard_normal((2, *layer[0]), np.float32), rng.standard_normal(layer[1], np.float32), given


@layers
def test_floats_are_pytorchs(layer):
    torch = pytest.importorskip("torch")
    x, weight, given = operands(layer)
    bias = np.arange(weight.shape[1] * layer[2], dtype=np.float32)
    theirs = torch.conv_transpose2d if x.ndim == 4 else torch.conv_transpose1d
    want = theirs(*map(torch.tensor, (np.moveaxis(x, -1, 1), weight, bias)), groups=layer[2], **given).relu().numpy()

    out, filter = np.empty_like(want), tw.nn.pack_filter(weight, groups=layer[2], transposed=True)
    got = tw.nn.conv_transpose(x, filter, bias, **given, activation="relu", out=np.moveaxis(out, 1, -1))
    np.testing.assert_allclose(out, want, atol=1e-5 * abs(want).max())
    np.testing.assert_array_equal(
        tw.nn.conv_transpose(x, weight, bias, **given, groups=layer[2], activation="relu"), got
    )
    assert tw.nn.conv_transpose(x[:0], filter, bias, **given, activation="relu").shape == (0, *got.shape[1:])


@layers
def test_eight_bits_are_the_references_in_strips_and_from_files(layer, monkeypatch, tmp_path):
    x, weight, given = operands(layer)
    axes = zip(*(np.broadcast_to(option, x.ndim - 2) for option in layer[3]), strict=True)
    geometry = [(stride, dilation, padding, padding - more) for stride, dilation, padding, more in axes]
    want = reference.conv_transpose(x, weight, geometry, layer[2], reference.quantized_conv)
    exact = reference.conv_transpose(x, weight, geometry, layer[2])
    assert np.linalg.norm(want - exact) < 0.02 * np.linalg.norm(exact)

    filter = tw.nn.pack_filter(weight, groups=layer[2], bits=8, transposed=True)
    tw.save(tmp_path / "filter", {"f": filter})
    for copy in (filter, tw.load(tmp_path / "filter")["f"], pickle.loads(pickle.dumps(filter))):
        assert (copy.shape, copy.transposed) == (weight.shape, True)
        np.testing.assert_array_equal(tw.nn.conv_transpose(x, copy, **given), want)
    monkeypatch.setattr(strips, "_STRIP_BYTES", 600)
    np.testing.assert_array_equal(tw.program(lambda x: tw.nn.conv_transpose(x, filter, **given))(x), want)


@pytest.mark.parametrize(
    ("size", "padding", "pair"), [(5, "same", (1, 1)), (4, "same", (0, 1)), (4, "same_lower", (1, 0))]
)
def test_same_padding_multiplies_the_length(size, padding, pair):
    x, weight, _ = operands(((7, 3), (3, 2, size), 1, (1, 1, 0, 0)))
    got = tw.nn.conv_transpose(x, weight, stride=3, padding=padding)
    assert got.shape == (2, 21, 2)
    np.testing.assert_array_equal(got, tw.nn.conv_transpose(x, weight, stride=3, padding=pair))


def test_what_does_not_fit_is_refused():
    x, weight, _ = operands(LAYERS["groups"])
    for call, message in [
        (lambda: tw.nn.conv_transpose(x[..., 1:], weight), r"\(2, 4, 5, 11\).*\(12, 5, 3, 3\).*12 channels"),
        (lambda: tw.nn.conv_transpose(x, weight, padding=3), "leaves no result"),
        (lambda: tw.nn.conv_transpose(x, weight, stride=0), r"stride is 0.*\(2, 4, 5, 12\)"),
        (lambda: tw.nn.conv_transpose(x, tw.nn.pack_filter(weight)), "transposed=True"),
        (lambda: tw.nn.conv(x, tw.nn.pack_filter(weight, transposed=True)), "transposed=False"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
