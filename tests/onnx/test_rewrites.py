"""What is recognized, what nearly matches and is not, and that the values are right either way."""

import warnings

import numpy as np
import pytest

import tilewright as tw

F = np.float32
NORM = """(float[a, b, 8] x) => (y{also}) {{
    mean = ReduceMean<axes = [{first}]>(x)  d = Sub({difference})  square = Pow(d, power)
    variance = ReduceMean<axes = [{second}]>(square)  sum = Add(variance, eps)  root = Sqrt(sum)
    unit = Div(d, root)  scaled = Mul(unit, weight)  y = Add(scaled, bias) }}"""
GELU = (
    "(float[n] x) => (y{also}) {{ a = Div(x, root)  e = Erf(a)  g = Add(e, one)  p = Mul({of}, g)  y = Mul(p, half) }}"
)
ATTENTION = """(float[n, 2, t, 8] q, float[n, 2, 8, s] k, float[n, 2, s, 8] v, float[n, 1, t, s] mask) => (y{also}) {{
    product = MatMul(q, k)  scaled = Div({quotient})  scores = Add(mask, scaled)
    p = Softmax<axis = {axis}>(scores)  y = MatMul(p, v) }}"""


@pytest.mark.parametrize(
    ("change", "operators"),
    [
        ({}, ["Norm"]),
        ({"first": 1, "second": 1}, ["Norm"]),
        ({"also": ", d"}, ["ReduceMean", "Sub", "Norm"]),
        ({"also": ", unit"}, ["Norm", "Mul", "Add"]),
        ({"first": 1}, ["ReduceMean", "Sub", "Norm"]),  # an RMS norm of the differences
        ({"difference": "mean, x"}, ["ReduceMean", "Sub", "Norm"]),
        ({"power": 4}, ["ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add"]),
    ],
)
def test_norms(model, agree, noise, change, operators):
    words = {"also": "", "first": -1, "second": -1, "difference": "x, mean", "power": 2} | change
    net = model(NORM.format(**words), 13, power=F(words["power"]), eps=F(1e-5), weight=noise(8), bias=noise(8))
    assert agree(net, {"x": noise(2, 5, 8)}) == operators


def test_a_norm_with_no_weight_does_not_take_its_bias_for_one(model, agree, noise):
    text = NORM.format(also="", first=-1, second=-1, difference="x, mean").replace(
        "Mul(unit, weight)", "Identity(unit)"
    )
    assert agree(model(text, 13, power=F(2), eps=F(1e-5), bias=noise(8)), {"x": noise(2, 5, 8)}) == ["Norm", "Add"]


@pytest.mark.parametrize(("of", "operators"), [("x", ["Activate"]), ("other", ["Sigmoid", "Mul"])])
def test_silu(model, agree, noise, of, operators):
    net = model(f"(float[n] x, float[n] other) => (y) {{ gate = Sigmoid({of})  y = Mul(x, gate) }}")
    assert agree(net, {"x": noise(9), "other": noise(9)}) == operators


@pytest.mark.parametrize(
    ("change", "is_gelu"),
    [({}, True), ({"also": ", e"}, True), ({"root": 1.414}, False), ({"half": 0.49}, False), ({"of": "a"}, False)],
)
def test_gelu(model, agree, noise, change, is_gelu):
    words = {"also": "", "of": "x", "root": 2**0.5, "half": 0.5} | change
    net = model(GELU.format(**words), root=F(words["root"]), half=F(words["half"]), one=F(1))
    assert ("Activate" in agree(net, {"x": 3 * noise(99)})) == is_gelu


@pytest.mark.parametrize(
    ("steps", "cubic", "is_gelu"),
    [
        ("cube = Pow(x, three)  small = Mul(cubic, cube)", 0.044715, True),
        ("cube = Pow(x, three)  small = Mul(cubic, cube)", 0.05, False),
        ("scaled = Mul(cubic, x)  small = Pow(scaled, three)", 0.044715, False),
    ],
)
def test_gelu_with_tanh(model, agree, noise, steps, cubic, is_gelu):
    text = f"""(float[n] x) => (y) {{ {steps}  sum = Add(x, small)
        inner = Mul(slope, sum)  t = Tanh(inner)  gate = Add(one, t)  halved = Mul(half, x)  y = Mul(halved, gate) }}"""
    net = model(text, three=F(3), cubic=F(cubic), slope=F((2 / np.pi) ** 0.5), one=F(1), half=F(0.5))
    assert (agree(net, {"x": 3 * noise(99)}) == ["Activate"]) == is_gelu


@pytest.mark.parametrize(
    ("change", "is_fused"),
    [({}, True), ({"axis": 2}, True), ({"also": ", p"}, False), ({"quotient": "c, product"}, False)],
)
@pytest.mark.parametrize("hidden", [-np.inf, -10000, np.finfo(F).min])
def test_attention(model, agree, noise, change, is_fused, hidden):
    net = model(ATTENTION.format(**{"also": "", "quotient": "product, c", "axis": -1} | change), c=F(3))
    mask = np.where(np.tri(5, 7, dtype=bool) | np.eye(5, 7, 2, dtype=bool), 0, F(hidden))[None, None]
    feed = {"q": noise(1, 2, 5, 8), "k": noise(1, 2, 8, 7), "v": noise(1, 2, 7, 8), "mask": mask}
    assert (agree(net, feed, tolerance=1e-4) == ["Attention"]) == is_fused


@pytest.mark.parametrize("where", ["Where(seen, product, filler)", "Where(seen, filler, product)"])
@pytest.mark.parametrize(("filler", "is_fused"), [(np.finfo(F).min, True), (-2, False)])
def test_only_a_filler_that_swamps_any_score_is_a_mask(model, agree, noise, where, filler, is_fused):
    text = f"""(float[n, 2, t, 8] q, float[n, 2, 8, s] k, float[n, 2, s, 8] v, bool[t, s] seen) => (y) {{
        product = MatMul(q, k)  scores = {where}  p = Softmax(scores)  y = MatMul(p, v) }}"""
    feed = {"q": noise(1, 2, 2, 8), "k": noise(1, 2, 8, 3), "v": noise(1, 2, 3, 8), "seen": np.tri(2, 3, dtype=bool)}
    assert ("Attention" in agree(model(text, filler=F(filler)), feed)) == is_fused


def test_a_row_that_is_all_masked(model, agree, noise):
    net = model(ATTENTION.format(also="", quotient="product, c", axis=-1), c=F(3))
    feed = {"q": noise(1, 2, 1, 8), "k": noise(1, 2, 8, 7), "v": noise(1, 2, 7, 8)}
    agree(net, *(feed | {"mask": np.full((1, 1, 1, 7), x, F)} for x in (-10000, np.finfo(F).min)), tolerance=2e-3)
    assert not tw.onnx.InferenceSession(net).run(None, feed | {"mask": np.full((1, 1, 1, 7), -np.inf, F)})[0].any()


@pytest.mark.parametrize("key_heads", [2, 1])  # one head of keys for all is not the kernel's
def test_pytorchs_guard_for_a_row_that_is_all_masked(model, agree, noise, key_heads):
    text = """(float[n, 2, t, 8] q, float[n, h, 8, s] k, float[n, h, s, 8] v, float[t, s] mask) => (y) {
        product = MatMul(q, k)  scores = Add(product, mask)  p = Softmax(scores)
        lost = IsNaN(p)  kept = Where(lost, zero, p)  y = MatMul(kept, v) }"""
    feed = {"q": noise(1, 2, 2, 8), "k": noise(1, key_heads, 8, 3), "v": noise(1, key_heads, 3, 8)}
    feed["mask"] = F([[-np.inf] * 3, [0] * 3])
    assert agree(model(text, zero=F(0)), feed) == ["Attention"]
    assert "Attention" not in agree(model(text, zero=F(1)), feed)


@pytest.mark.parametrize(("layer", "shape"), [("Conv", (6, 2, 3, 3)), ("ConvTranspose", (4, 6, 3, 3))])
@pytest.mark.parametrize(("also", "shift", "steps"), [("", (6, 1, 1), 1), (", sums", (6, 1, 1), 3), ("", (6,), 2)])
def test_a_convolution_takes_in_its_batch_norm(model, agree, noise, layer, shape, also, shift, steps):
    text = f"""(float[n, 4, h, w] x) => (y{also}) {{
        sums = {layer}<group = {4 // shape[1] or 1}, pads = [1, 1, 1, 1]>(x, filter, bias)
        normed = BatchNormalization<epsilon = 0.1>(sums, a, b, mean, variance)  y = Add(normed, shift) }}"""
    statistics = {name: abs(noise(6)) + 0.1 for name in ("a", "b", "mean", "variance")}
    net = model(text, filter=noise(*shape), bias=noise(6), shift=noise(*shift), **statistics)
    assert len(agree(net, {"x": noise(2, 4, 5, 6)}, tolerance=1e-4)) == steps


@pytest.mark.parametrize(
    ("change", "is_fused"),
    [
        ({}, True),
        ({"conv": "pads = [1, 0, 2, 4]"}, True),  # in all, wider than the window
        ({"pad": "<pads = [0, 0, 1, 2, 0, 0, 0, 1]>(x)", "opset": 10}, True),
        ({"pad": "<pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 1.0>(x)", "opset": 10}, False),
        ({"pad": "(x, widths, one)"}, False),
        ({"pad": "(x, widths, given)"}, False),
        ({"pad": '<mode = "edge">(x, widths)'}, False),
        ({"pad": "(x, widths, zero, axes)"}, False),
        ({"widths": [1, 0, 1, 2, 0, 0, 0, 1]}, False),
        ({"widths": [0, 0, -1, 2, 0, 0, 0, 1]}, False),
        ({"conv": 'auto_pad = "SAME_UPPER"'}, False),
    ],
)
def test_a_convolution_takes_in_its_padding(model, agree, noise, change, is_fused):
    words = {"pad": "(x, widths, zero)", "conv": "group = 1", "widths": [0, 0, 1, 2, 0, 0, 0, 1], "opset": 21} | change
    text = "(float[n, 4, h, w] x, float given) => (y) {{ p = Pad{pad}  y = Conv<{conv}, strides = [2, 1]>(p, filter) }}"
    constants = {"widths": words["widths"], "zero": F(0), "one": F(1), "axes": [0, 1, 3, 2]}
    net = model(text.format(**words), words["opset"], filter=noise(6, 4, 3, 3), **constants)
    assert (agree(net, {"x": noise(2, 4, 5, 6), "given": np.array(2, F)}) == ["Conv"]) == is_fused


def test_small_float16_weights_take_in_no_scale(model):
    text = "(float16[1, 1, n] x) => (y) { sums = Conv(x, w)  y = Mul(sums, scale) }"
    session = tw.onnx.InferenceSession(model(text, w=np.float16([[[1e-3]]]), scale=np.float16(1e-4)))
    np.testing.assert_allclose(session.run(None, {"x": [[[60000]]]})[0], 6e-3, rtol=2e-3)


def test_weights_take_in_no_scale_that_overflows_them(model, agree):
    text = "(float[1, 1, n] x) => (y) { sums = Conv(x, w)  y = Mul(sums, scale) }"
    agree(model(text, w=F([[[1e30]]]), scale=F(1e10)), {"x": F([[[0, 1e-20]]])})


def test_constants_with_the_same_bytes_may_differ(model, agree, noise):
    text = "(float[2, 2] x) => (a, b) { a = Add(x, row)  b = Add(x, column) }"
    agree(model(text, row=F([[1, 2]]), column=F([[1], [2]])), {"x": noise(2, 2)})


def test_a_convolution_and_a_transposed_one_share_their_weights(model, agree, noise):
    text = "(float[n, 4, h, w] x) => (y) { code = Conv(x, filter)  y = ConvTranspose(code, filter) }"
    agree(model(text, filter=noise(6, 4, 3, 3)), {"x": noise(2, 4, 5, 6)}, tolerance=1e-4)


def test_layers_share_a_product_only_if_all_or_none_have_a_bias(model, agree, noise):
    """Whisper's keys have none."""
    text = """(float[n, 8] x) => (keys, queries, values) { k = Gemm(x, w)  q = Gemm(x, u, a)  v = Gemm(x, w, b)
        keys = Reshape(k, heads)  queries = Reshape(q, heads)  values = Reshape(v, heads) }"""
    net = model(text, w=noise(8, 6), u=noise(8, 6), a=noise(6), b=noise(6), heads=[0, 2, 3])
    assert agree(net, {"x": noise(5, 8)}).count("Linear") == 2


def test_a_residual_block_is_one_launch_for_each_convolution(model, noise):
    text = """(float[n, h, w, 8] pixels) => (out) { x = Transpose<perm = [0, 3, 1, 2]>(pixels)
        a = Conv<pads = [1, 1, 1, 1]>(x, first, bias)  b = Relu(a)  c = Conv(b, second, bias)  d = Add(c, x)
        e = Relu(d)
        out = GlobalMaxPool(e) }"""
    session = tw.onnx.InferenceSession(model(text, first=noise(8, 8, 3, 3), second=noise(8, 8, 1, 1), bias=noise(8)))
    with tw.profile() as report:
        session.run(None, {"pixels": noise(1, 6, 6, 8)})
    assert sum(row.launches for row in report.kernels if row.kernel.startswith(("Gemm", "Map"))) == 2


@pytest.mark.parametrize("dynamo", [False, True])
def test_both_of_pytorchs_exporters_reach_our_kernels(tmp_path, dynamo):
    torch = pytest.importorskip("torch")

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.LayerNorm(16)
            self.q, self.k, self.v = (torch.nn.Linear(16, 16) for _ in range(3))

        def forward(self, x, mask):
            heads = (layer(self.norm(x)).view(*x.shape[:2], 2, 8).transpose(1, 2) for layer in (self.q, self.k, self.v))
            y = torch.nn.functional.scaled_dot_product_attention(*heads, mask[:, None, None])
            return torch.nn.functional.gelu(y.transpose(1, 2).reshape(x.shape))

    def inputs(batch, length):
        return torch.randn(batch, length, 16), (torch.arange(length) % 3 != 1).expand(batch, length)

    torch.manual_seed(0)
    block, path, axes = Block().eval(), tmp_path / "block.onnx", {0: "batch", 1: "length"}
    options = {"dynamic_shapes": (axes, axes)} if dynamo else {"dynamic_axes": {"x": axes, "mask": axes}}
    with warnings.catch_warnings(action="ignore"):
        version = 20 if dynamo else 14
        torch.onnx.export(
            block, inputs(2, 5), path, input_names=["x", "mask"], dynamo=dynamo, opset_version=version, **options
        )
    session = tw.onnx.InferenceSession(path)
    x, mask = inputs(3, 9)
    [y] = session.run(None, {"x": x.numpy(), "mask": mask.numpy()})
    np.testing.assert_allclose(y, block(x, mask).detach(), atol=1e-5)
    operators = [step.operator.removeprefix("tilewright.") for step in session._net.steps]
    assert (operators.count("Linear"), operators.count("Attention")) == (1, 1)
    assert not {"Softmax", "MatMul", "ReduceMean", "Erf"}.intersection(operators)
