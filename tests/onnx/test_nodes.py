"""ONNX's own node tests. Each case gives the expected values, or is refused when it is loaded."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import tilewright as tw

# Cases whose expected values need more than their own tolerance, as (rtol, atol), and why.
LOOSER = {
    r"geglu": (1e-3, 1e-6),  # GELU errs by up to 1e-6, which is much of its value at -4
    r"attention_4d_causal_fp16": (2e-3, 1e-7),  # the expected values were rounded to float16 at every step
    r"logsoftmax_small_log_probability.*expanded": (1e-3, 1e-3),  # these graphs take the log of a sum that is 1.0
}
RANDOM = r"bernoulli"
# Here ONNX's expected values differ from ONNX Runtime's, which are ours too.
DISPUTED = r"averagepool_3d_dilations_large_\w+_is_1_ceil_mode_is_True"


@pytest.fixture(scope="module")
def cases(pytestconfig):
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(pytestconfig.getoption("operator"))


def arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values]


def check(case):
    prepared = tw.onnx.backend.prepare(case.model)
    looser = [limits for pattern, limits in LOOSER.items() if re.search(pattern, case.name)]
    rtol, atol = looser[0] if looser else (case.rtol, case.atol)
    for inputs, outputs in case.data_sets:
        if re.search(DISPUTED, case.name):
            peer = pytest.importorskip("onnxruntime").InferenceSession(case.model.SerializeToString())
            outputs = peer.run(None, {x.name: given for x, given in zip(peer.get_inputs(), inputs, strict=True)})
        for got, want in zip(prepared.run(arrays(inputs)), arrays(outputs), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if re.search(RANDOM, case.name):
                assert np.isin(got, (0, 1)).all()
            elif want.dtype.name == "bfloat16":  # as in ONNX's runner
                np.testing.assert_allclose(got.astype("f4"), want.astype("f4"), max(rtol, 2**-6), atol)
            elif want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, rtol, atol)
            else:
                np.testing.assert_array_equal(got, want)


def test_each_case_passes_or_is_refused(cases, pytestconfig):
    passed, wrong = 0, {}
    for case in cases:
        try:
            check(case)
            passed += 1
        except NotImplementedError as error:
            if pytestconfig.getoption("operator"):
                print(f"{case.name}: {error}")
            assert not tw.onnx.backend.is_compatible(case.model), f"{case.name} was refused only when it ran"
        except (AssertionError, ValueError) as error:
            wrong[case.name] = str(error)
    print(f"{passed} of {len(cases)} pass")
    assert wrong == {}
    assert passed > 0.75 * len(cases)
