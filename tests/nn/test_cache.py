"""A cache gives each token the bits of plain causal attention, however the tokens reach it."""

import copy
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw


def sequence(tokens, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal((tokens, heads, 24), np.float32) for heads in (6, 2, 2)]


def new_cache():
    return tw.nn.Cache(2, 2, 24)


def plain(q, k, v, **options):
    k, v = (tw.reference.as_cached(x) for x in (k, v))
    return tw.nn.attention(q, k, v, causal=True, **options)


def feed(cache, arrays, count, layer=1, **options):
    q, k, v = (x[len(cache) : len(cache) + count] for x in arrays)
    with tw.nn.extending([cache], [count]) as step:
        return tw.nn.cached_attention(q, k, v, step, layer, **options)


@pytest.mark.parametrize("window", [None, 1, 50, 129])
@pytest.mark.parametrize("counts", [[400], [1] * 400, [5, 0, 122, 1, 1, 200, 2, 69]], ids=["whole", "single", "mixed"])
def test_the_cutting_and_the_threads_change_no_bit(counts, window):
    arrays = sequence(400)
    want = plain(*arrays, window=window, scale=0.3)
    for threads in (1, 16):
        tw.set_num_threads(threads)
        cache = new_cache()
        assert_array_equal(np.concatenate([feed(cache, arrays, n, window=window, scale=0.3) for n in counts]), want)
        assert len(cache) == 400


def test_sequences_in_one_step_of_a_program_are_as_they_are_alone():
    @tw.program
    def layers(q, k, v, step):
        return [tw.nn.cached_attention(q, k, v * (1.0 + layer), step, layer) for layer in range(2)], step.positions * 1

    sequences = [sequence(300, seed) for seed in range(3)]
    wanted = [[plain(q, k, v * (1 + layer)) for q, k, v in sequences] for layer in range(2)]
    caches = [new_cache() for _ in sequences]
    for counts in ([130, 1, 0], [1, 1, 1], [1, 270, 17], [0, 0, 0], [1, 1, 1]):
        new = [range(len(cache), len(cache) + count) for cache, count in zip(caches, counts, strict=True)]

        def packed(arrays, new=new):
            return np.concatenate([x[own.start : own.stop] for x, own in zip(arrays, new, strict=True)])

        with tw.nn.extending(caches, counts) as step:
            results, positions = layers(*map(packed, zip(*sequences, strict=True)), step)
        assert positions.tolist() == [position for own in new for position in own]
        for got, want in zip(results, wanted, strict=True):
            assert_array_equal(got, packed(want))


@pytest.mark.parametrize("power", [-100, -30, -17, 17, 30, 100])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 3e-3), (np.float32, 0)])
def test_keys_and_values_may_be_beyond_float16(dtype, tolerance, power):
    q, k, v = sequence(140)
    gain = np.float32(2.0**power)
    cache = tw.nn.Cache(2, 2, 24, dtype)
    got = [feed(cache, (q / gain, k * gain, v * gain), 130)]
    got.append(feed(pickle.loads(pickle.dumps(cache)), (q / gain, k * gain, v * gain), 10))
    assert_allclose(np.concatenate(got) / gain, tw.nn.attention(q, k, v, causal=True), rtol=0, atol=tolerance + 1e-7)


def test_an_infinite_value_does_not_become_finite():
    q, k, v = sequence(5)
    v[3, 0, 0] = np.inf
    assert np.isinf(feed(new_cache(), (q, k, v), 5)[:, 0, 0]).tolist() == [False, False, False, True, True]


def test_a_layer_that_a_step_left_out_is_refused_until_that_step_is_forgotten():
    arrays = sequence(9)
    cache = new_cache()
    feed(cache, arrays, 3, layer=1)
    with tw.nn.extending([cache], [2]):
        pass
    for duplicate in (cache, copy.copy(cache)):
        with pytest.raises(ValueError, match="layer 1 lacks tokens: an earlier step left it out"):
            feed(duplicate, arrays, 1, layer=1)
    cache.truncate(3)
    assert_array_equal(feed(cache, arrays, 6, layer=1), plain(*arrays)[3:])


def test_a_cache_that_an_earlier_release_pickled_goes_on():
    arrays = sequence(150)
    cache, opened = new_cache(), tw.nn.Cache.__new__(tw.nn.Cache)
    feed(cache, arrays, 140)
    opened.__setstate__({name: cache.__getstate__()[name] for name in ("shape", "length", "pages")})
    assert_array_equal(feed(opened, arrays, 10), plain(*arrays)[140:])


def test_memory_is_taken_as_it_is_needed_and_given_back():
    cache = new_cache()
    page = 128 * 2 * 2 * 2 * (32 * 2 + 1)  # tokens, layers, heads, keys and values, and a padded row with its exponent
    sizes = [cache.nbytes]
    for count in (1, 127, 1):
        feed(cache, sequence(200), count)
        sizes.append(cache.nbytes)
    cache.truncate(128)
    assert [*sizes, cache.nbytes] == [0, page, page, 2 * page, page]


def test_truncated_tokens_leave_no_trace():
    arrays = sequence(200)
    spoiled = [np.concatenate([x[:133], np.full_like(x[133:], np.nan)]) for x in arrays]
    cache = new_cache()
    feed(cache, spoiled, 200)
    cache.truncate(133)
    assert_array_equal(np.concatenate([feed(cache, arrays, count) for count in (1, 2, 30)]), plain(*arrays)[133:166])


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_after_an_error_every_cache_is_as_it_was(error):
    arrays = sequence(130)
    caches = [new_cache(), new_cache()]
    feed(caches[0], arrays, 120)
    nbytes = caches[0].nbytes

    def fail():
        with tw.nn.extending(caches, [50, 9]) as step:
            tw.nn.cached_attention(*(x * np.nan for x in sequence(59)), step, 1)
            raise error

    with pytest.raises(error):
        fail()
    assert [(len(cache), cache.nbytes) for cache in caches] == [(120, nbytes), (0, 0)]
    assert_array_equal(feed(caches[0], arrays, 10), plain(*arrays)[120:])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda cache: pickle.loads(pickle.dumps(cache))])
def test_a_copy_goes_its_own_way(duplicate):
    arrays = sequence(150)
    cache = new_cache()
    feed(cache, arrays, 140)
    other = duplicate(cache)
    cache.truncate(3)
    feed(cache, sequence(150, seed=1), 147)
    assert_array_equal(feed(other, arrays, 10), plain(*arrays)[140:])


def test_a_cache_is_in_one_step_at_a_time():
    cache = new_cache()
    with pytest.raises(ValueError, match="given twice"), tw.nn.extending([cache, cache], [1, 1]):
        pass
    refusals = []

    def truncate():
        with pytest.raises(ValueError, match="being extended") as refusal:
            cache.truncate(0)
        refusals.append(refusal)

    with tw.nn.extending([cache], [1]) as step:
        thread = threading.Thread(target=truncate)
        thread.start()
        thread.join()
        tw.nn.cached_attention(*sequence(1), step, 0)
    assert (len(refusals), len(cache)) == (1, 1)
    with pytest.raises(ValueError, match="the step is over"):
        tw.nn.cached_attention(*sequence(1), step, 0)
    with pytest.raises(TypeError, match="cannot be copied or pickled"):
        pickle.dumps(step)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda c: feed(c, sequence(3), 3, layer=2), ValueError, "no layer 2 in a cache of 2 layers"),
        (lambda c: feed(c, sequence(3), 3, layer=-1), ValueError, "no layer -1"),
        (lambda c: feed(c, sequence(3), 4), ValueError, "3 and 3 tokens; the step has 4"),
        (lambda c: feed(c, [x[..., :8] for x in sequence(3)], 3), ValueError, "size 8, but the cache has 2 of size 24"),
        (lambda c: feed(c, [x[:, :1] for x in sequence(3)], 3), ValueError, "1 heads of size 24, but the cache has 2"),
        (lambda c: feed(c, sequence(3), 3, window=0), ValueError, "window is 0"),
        (lambda c: feed(c, sequence(3), -1), ValueError, "a count must be at least 0"),
        (lambda c: tw.nn.cached_attention(*sequence(3), c, 0), TypeError, "step must be"),
        (lambda c: tw.nn.extending(c, 3).__enter__(), TypeError, "a list of caches"),
        (lambda c: tw.nn.extending([c], [1, 2]).__enter__(), ValueError, "a count for each"),
        (lambda c: tw.nn.extending([c, tw.nn.Cache(1, 2, 24)], [1, 2]).__enter__(), ValueError, "differ"),
        (lambda c: tw.nn.extending([c], [10**15]).__enter__(), ValueError, "a step takes at most"),
        (lambda c: tw.nn.extending([c, tw.nn.Cache(2, 2, 24, "f")], [1, 2]).__enter__(), ValueError, "types differ"),
        (lambda c: tw.nn.Cache(1, 1, 1, np.int8), TypeError, "dtype is int8"),
        (lambda c: c.truncate(1), ValueError, "0 tokens cannot be truncated to 1"),
        (lambda c: tw.nn.Cache(0, 1, 1), ValueError, "layers must be at least 1"),
        (lambda c: tw.nn.Cache(1, 1, 2.0), TypeError, "size must be an integer"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(call, error, message):
    cache = new_cache()
    with pytest.raises(error, match=message):
        call(cache)
    assert (len(cache), cache.nbytes) == (0, 0)
