import pytest

SCRIPT = """
    import tracemalloc

    x = np.moveaxis(np.ones({planes}, np.float32), 1, -1)  # as PyTorch has it, so every operation needs copies
    channels, window = x.shape[-1], (3,) * (x.ndim - 2)
    dense, by_channel = np.ones((2, channels, *window), np.float32), np.ones((channels, 1, *window), np.float32)
    eight_bits = tw.nn.pack_filter(dense, bits=8)
    for name, call, value in [
        ("conv", lambda x: tw.nn.conv(x, dense, stride=2), dense[0].size),
        ("8 bits", lambda x: tw.nn.conv(x, eight_bits, stride=2), dense[0].size),
        ("depthwise", lambda x: tw.nn.conv(x, by_channel, stride=2, groups=channels), by_channel[0].size),
        ("transposed", lambda x: tw.nn.conv_transpose(x, by_channel, padding=2), by_channel.size),
        ("max_pool", lambda x: tw.nn.max_pool(x, 3), 1),
        ("resize", lambda x: tw.nn.resize(x, scale=0.25, mode="linear"), 1),
    ]:
        call(x[(slice(None), *[slice(8)] * len(window))].copy("K"))  # so that compiling is not counted
        tracemalloc.start()
        out = call(x)
        print(name, tracemalloc.get_traced_memory()[1] - out.nbytes, sep=":")
        tracemalloc.stop()
        assert abs(out.min() - value) < 1e-3 and abs(out.max() - value) < 1e-3, name
"""


@pytest.mark.parametrize("planes", [(1, 3, 3000, 4000), (1, 2, 3600 * 8000)], ids=["photograph", "hour of sound"])
def test_scratch_does_not_grow_with_the_image(python, planes):
    peaks = dict(line.split(":") for line in python(SCRIPT.format(planes=planes)).stdout.splitlines())
    assert len(peaks) == 6
    assert all(1 << 16 < int(peak) < 24 << 20 for peak in peaks.values()), peaks


def test_nor_with_a_filter_zero_or_uneven_pixels(python):
    script = """
        import tracemalloc

        for height in (4, 400):  # first so that compiling is not counted
            codes, wide = np.ones((1, height, 4000, 4), np.uint8), np.ones((1, height, 4001, 4), np.float32)
            x, uneven, out = codes.astype(np.float32), wide[:, :, 1:], np.empty(codes.shape, np.int32)
            if height > 4:
                tracemalloc.start()
            tw.nn.integer_conv(codes, np.full((4, 2, 1, 1), 3, np.uint8), groups=2, filter_zero=1, out=out)
            tw.nn.conv(x, np.ones((4, 4, 1, 1), np.float32), x[0, 0], residual=uneven, out=uneven)
            assert out.min() == out.max() == 4 and uneven.min() == uneven.max() == 6
        print(tracemalloc.get_traced_memory()[1])
    """
    assert 1 << 16 < int(python(script).stdout) < 12 << 20
