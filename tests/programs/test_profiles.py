import numpy as np

import tilewright as tw


def test_a_profile_counts_each_kernel_and_changes_no_result():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((64, 256), np.float32)
    w = tw.pack(tw.quantize(rng.standard_normal((256, 256)), "column"))
    program = tw.program(lambda x: tw.nn.softmax(x.reshape(-1, 256) @ w @ w))
    want = program(x)
    with tw.profile() as report:
        results = [program(x) for _ in range(5)]
        tw.square_abs(np.int16([3, 4]))
    program(x)

    assert all(np.array_equal(y, want) for y in results)
    assert {row.kernel.split()[0]: row.launches for row in report.kernels} == {"Gemm": 10, "Softmax": 5, "SquareAbs": 1}
    assert 0 < sum(row.seconds for row in report.kernels) < report.seconds
    assert "k=256 n=256" in str(report)
