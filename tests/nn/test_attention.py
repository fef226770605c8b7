"""Attention against PyTorch's, and the promises that PyTorch's does not make."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw

BOTH_INPUTS = pytest.mark.parametrize("inputs", ["float", "int16"])
TOLERANCE = {"float": 5e-6, "int16": 2e-3}


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def operands(queries, keys=None, *, heads=4, key_heads=2, size=32, batch=()):
    keys = queries if keys is None else keys
    shapes = [(queries, heads, size), (keys, key_heads, size), (keys, key_heads, size)]
    return [noise(*batch, *shape, seed=seed) for seed, shape in enumerate(shapes)]


def pytorchs(q, k, v, mask=None, scale=None):
    torch = pytest.importorskip("torch")
    q, k, v = (torch.from_numpy(x.astype(np.float64)).transpose(-2, -3) for x in (q, k, v))
    mask = None if mask is None else torch.from_numpy(mask if mask.dtype == bool else mask.astype(np.float64))
    result = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)
    return result.transpose(-2, -3).numpy()


def assert_same_bits(got, want):
    assert got.dtype == want.dtype
    assert_array_equal(got.view(np.uint32), want.view(np.uint32))


@BOTH_INPUTS
@pytest.mark.parametrize(("queries", "keys", "size"), [(1, 1, 1), (30, 30, 32), (7, 300, 64), (300, 131, 20)])
def test_it_is_pytorchs(queries, keys, size, inputs):
    q, k, v = operands(queries, keys, size=size, batch=(2,))
    assert_allclose(tw.nn.attention(q, k, v, inputs=inputs), pytorchs(q, k, v), atol=TOLERANCE[inputs])
    got = tw.nn.attention(q, k, v[..., :9], scale=0.1, inputs=inputs)
    assert_allclose(got, pytorchs(q, k, v[..., :9], scale=0.1), atol=TOLERANCE[inputs])


@BOTH_INPUTS
@pytest.mark.parametrize("window", [None, 1, 17, 200, 10**18])
@pytest.mark.parametrize("queries", [1, 40, 300])
def test_the_last_causal_query_sees_the_last_key(queries, window, inputs):
    q, k, v = operands(queries, 300)
    age = np.arange(300 - queries, 300)[:, None] - np.arange(300)
    want = pytorchs(q, k, v, (age >= 0) & (age < (window or 300)))
    assert_allclose(tw.nn.attention(q, k, v, causal=True, window=window, inputs=inputs), want, atol=TOLERANCE[inputs])


@BOTH_INPUTS
@pytest.mark.parametrize("window", [1, 2, 65, 200, 2**63 - 1])
@pytest.mark.parametrize(("queries", "keys"), [(700, 700), (40, 300), (300, 40)])
def test_a_window_that_is_not_causal_has_the_bits_of_its_mask(queries, keys, window, inputs):
    q, k, v = operands(queries, keys)
    is_near = abs(np.arange(keys - queries, keys)[:, None] - np.arange(keys)) < window
    got = tw.nn.attention(q, k, v, window=window, inputs=inputs)
    assert_same_bits(got, tw.nn.attention(q, k, v, bias=np.where(is_near, 0, -np.inf).astype("f"), inputs=inputs))
    sees_any = is_near.any(axis=1)
    assert_allclose(got[sees_any], pytorchs(q, k, v, is_near)[sees_any], atol=TOLERANCE[inputs])


@pytest.mark.parametrize("shape", [(), (150,), (20, 1), (20, 150), (4, 1, 150), (2, 1, 20, 150), (2, 4, 20, 150)])
def test_a_bias_broadcasts(shape):
    q, k, v = operands(20, 150, batch=(2,))
    bias = noise(*shape)
    want = pytorchs(q, k, v, np.broadcast_to(bias, (2, 4, 20, 150)))
    assert_allclose(tw.nn.attention(q, k, v, bias=bias), want, atol=5e-6)


@BOTH_INPUTS
@pytest.mark.parametrize("causal", [False, True])
def test_a_packed_sequence_has_the_bits_that_it_has_alone(causal, inputs):
    lengths = [0, 3, 140, 0, 1, 300, 16, 33, 0]
    q, k, v = operands(sum(lengths))
    bias = noise(4, 310, 320)[:, ::-1]
    packed = tw.nn.attention(q, k, v, causal=causal, bias=bias, lengths=lengths, inputs=inputs)
    for stop, length in zip(np.cumsum(lengths), lengths, strict=True):
        own = slice(stop - length, stop)
        alone = tw.nn.attention(q[own], k[own], v[own], causal=causal, bias=bias[:, :length, :length], inputs=inputs)
        assert_same_bits(packed[own], alone)


@BOTH_INPUTS
def test_threads_and_later_tokens_change_no_bit(inputs):
    q, k, v = operands(400)
    tw.set_num_threads(1)
    want = tw.nn.attention(q, k, v, causal=True, window=150, inputs=inputs)
    for threads, start, stop in [(2, 0, 400), (16, 0, 400), (3, 0, 131), (5, 255, 256), (2, 129, 390)]:
        tw.set_num_threads(threads)
        got = tw.nn.attention(q[start:stop], k[:stop], v[:stop], causal=True, window=150, inputs=inputs)
        assert_same_bits(got, want[start:stop])


@BOTH_INPUTS
@pytest.mark.parametrize("poison", [np.nan, np.inf, -3e38])
def test_masked_keys_are_never_multiplied_in(poison, inputs):
    q, k, v = operands(140)
    bias = np.zeros(140, np.float32)
    bias[[3, 130]] = -np.inf
    options = {"causal": True, "window": 20, "bias": bias, "inputs": inputs}
    want = tw.nn.attention(q, k, v, **options)
    k[[3, 70]] = v[[3, 70, 130]] = poison
    got = tw.nn.attention(q, k, v, **options)
    sees_it = np.isin(np.arange(140), range(70, 90))
    assert_same_bits(got[~sees_it], want[~sees_it])
    assert np.isfinite(poison) or np.isnan(got[sees_it]).all()


@BOTH_INPUTS
def test_a_query_that_is_not_finite_spoils_only_its_own_row(inputs):
    q, k, v = operands(30)
    want = tw.nn.attention(q, k, v, inputs=inputs)
    q[0, 0, 5], q[9, 3, 0] = np.nan, np.inf
    want[0, 0] = want[9, 3] = np.nan
    assert_array_equal(tw.nn.attention(q, k, v, inputs=inputs), want)


@BOTH_INPUTS
def test_a_query_with_no_keys_gives_zeros(inputs):
    q, k, v = operands(5, 2)
    zeros = np.zeros_like(q)
    assert_same_bits(tw.nn.attention(q, k[:0], v[:0], inputs=inputs, out=np.full_like(q, 7)), zeros)
    assert_same_bits(tw.nn.attention(q, k, v, causal=True, inputs=inputs)[:3], zeros[:3])
    assert_same_bits(tw.nn.attention(q, k, v, bias=np.float32(-np.inf), inputs=inputs), zeros)


@pytest.mark.parametrize("place", [(0, 0), (47, 127), (59, 149)])
def test_one_term_among_zeros_is_not_passed_over(place):
    q, k, v = noise(60, 1, 16), noise(150, 1, 16), noise(150, 1, 16)
    bias = np.zeros((60, 150), np.float32)
    bias[place] = 200
    want = tw.nn.attention(q, k, v, inputs="int16")
    for terms in (bias, np.asfortranarray(bias), bias[place[0]]):
        got = tw.nn.attention(q, k, v, bias=terms, inputs="int16")
        assert_allclose(got[place[0]], v[place[1]], atol=1e-3)
        if terms.ndim == 2:
            assert_same_bits(np.delete(got, place[0], 0), np.delete(want, place[0], 0))


def test_the_least_float_as_a_bias_is_finite_as_in_pytorch():
    q, k, v = operands(2, 3, key_heads=4)
    bias = np.array([[1, 1, 1], [1, 0, 1]], np.float32) * np.finfo(np.float32).min
    assert_allclose(tw.nn.attention(q, k, v, bias=bias), [v.mean(0), v[1]], atol=1e-6)


def test_empty_arrays():
    q, k, v = operands(0, 5)
    assert tw.nn.attention(q, k, v).shape == (0, 4, 32)
    assert tw.nn.attention(q, k[:0], v[:0], lengths=[]).shape == (0, 4, 32)
    assert tw.nn.attention(*operands(3, batch=(0,))).shape == (0, 3, 4, 32)


@BOTH_INPUTS
@pytest.mark.parametrize("magnitude", [0.0, 1e-40, 1e-20, 1e4, 1e15])
def test_tiny_and_huge_operands_stay_finite(magnitude, inputs):
    q, k, v = (x * np.float32(magnitude) for x in operands(9, 200))
    got = tw.nn.attention(q, k, v, inputs=inputs)
    assert_allclose(got, pytorchs(q, k, v), atol=2e-3 * magnitude + 1e-36)


@pytest.mark.parametrize("size", [1, 2, 32, 64, 129, 1000])
def test_integer_sums_do_not_overflow(size):
    q = k = np.ones((128, 1, size), np.float32)
    k = k * np.where(np.arange(128) % 2, 1, 0.5).astype(np.float32)[:, None, None]
    for sign in (1, -1):
        assert_allclose(tw.nn.attention(sign * q, k, sign * k, inputs="int16"), pytorchs(sign * q, k, sign * k), 3e-3)


def test_integers_keep_small_values_beside_a_huge_one_that_has_little_weight():
    q, k, v = operands(8, 100)
    v[0] *= 1e6
    bias = np.where(np.arange(100) == 0, -20, 0).astype(np.float32)
    assert_allclose(tw.nn.attention(q, k, v, bias=bias, inputs="int16"), pytorchs(q, k, v, bias[None]), atol=2e-3)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_are_summed_in_float32(dtype):
    q, k, v = np.full((1, 1, 64), 200, dtype), np.full((4096, 1, 64), 200, dtype), np.ones((4096, 1, 64), dtype)
    got = tw.nn.attention(q, k, v)
    assert got.dtype == dtype
    assert (got == 1).all()


def test_a_mix_of_types_gives_float32_unless_out_has_another():
    q, k, v = operands(5)
    k = k.astype(np.float16)
    want = tw.nn.attention(q, k.astype(np.float32), v)
    assert_same_bits(tw.nn.attention(q, k, v), want)
    assert_array_equal(tw.nn.attention(q, k, v, out=np.empty(q.shape, np.float16)), want.astype(np.float16))


def test_out_may_overlap_an_input():
    q, k, v = operands(300, key_heads=4)
    want = tw.nn.attention(q, k, v)
    assert tw.nn.attention(q, k, v, out=k) is k
    assert_same_bits(k, want)


def test_tensors_give_a_tensor():
    torch = pytest.importorskip("torch")
    q, k, v = operands(9, batch=(2,))
    heads_first = [torch.from_numpy(x).transpose(1, 2).contiguous() for x in (q, k, v)]
    got = tw.nn.attention(*(x.transpose(1, 2) for x in heads_first))
    assert_same_bits(got.numpy(), tw.nn.attention(q, k, v))


def test_memory_does_not_grow_with_the_square(python):
    pytest.importorskip("resource")
    script = """
        import resource
        q = np.ones((20_000, 1, 8), np.float32)
        bias = np.zeros((20_000, 1), np.float32)
        tw.nn.attention(q[:9], q[:9], q[:9], bias=bias[:9])
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        assert np.allclose(tw.nn.attention(q, q, q, bias=bias), 1)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / before)
    """
    assert float(python(script).stdout) < 1.2


def test_a_program_takes_any_lengths():
    bias = noise(4, 200, 200)

    def attend(x, lengths):
        heads = x.reshape(-1, 3, 4, 8)
        return tw.nn.attention(heads[:, 0], heads[:, 1], heads[:, 2], bias=bias, lengths=lengths).reshape(-1, 32)

    program = tw.program(attend)
    for lengths in ([5, 9], [1], [200, 0, 3, 130], [0]):
        x = noise(sum(lengths), 96)
        assert_same_bits(program(x, np.array(lengths)), attend(x, lengths))
    with pytest.raises(ValueError, match="the bias covers 200 tokens, but the longest sequence has 201"):
        program(noise(201, 96), np.array([201]))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": np.ones((6, 32), np.float32)}, ValueError, r"q has shape \(6, 32\)"),
        ({"q": np.ones((6, 4, 32))}, TypeError, "q is float64"),
        ({"q": np.ones((6, 3, 32), np.float32)}, ValueError, "3 heads, which must be a multiple of the 2"),
        ({"k": np.ones((6, 2, 16), np.float32)}, ValueError, "only their tokens and heads may differ"),
        ({"v": np.ones((5, 2, 32), np.float32)}, ValueError, "only their last axes may differ"),
        ({"window": 0, "causal": True}, ValueError, "window is 0"),
        ({"window": 2.5, "causal": True}, TypeError, "window must be an integer"),
        ({"causal": "no"}, TypeError, "True or False"),
        ({"scale": np.nan}, ValueError, "must be finite"),
        ({"scale": "1"}, TypeError, "scale"),
        ({"inputs": "int8"}, ValueError, "'float' or 'int16'"),
        ({"bias": np.ones((6, 6), bool)}, TypeError, "bias is bool"),
        ({"bias": np.ones((6, 5), np.float32)}, ValueError, r"must broadcast to \(heads, queries, keys\), \(4, 6, 6\)"),
        ({"lengths": [2, 3]}, ValueError, "add up to 5, but there are 6 tokens"),
        ({"lengths": [6, -1, 1]}, ValueError, r"lengths\[1\] is -1"),
        ({"lengths": [1 << 62] * 4 + [6]}, ValueError, r"lengths\[0\]"),
        ({"lengths": [3.0, 3.0]}, TypeError, "lengths is float64"),
        ({"lengths": [[6]]}, ValueError, "one axis"),
    ],
)
def test_bad_arguments_are_named_and_out_is_left_alone(change, error, message):
    arguments = dict(zip("qkv", operands(6), strict=True))
    out = np.full((6, 4, 32), 7, np.float32)
    with pytest.raises(error, match=message):
        tw.nn.attention(**arguments | change, out=out)
    assert (out == 7).all()
