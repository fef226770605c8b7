import numpy as np
import pytest

import tilewright as tw

onnx = pytest.importorskip("onnx")


def pytest_addoption(parser):
    parser.addoption("--operator", help="of ONNX's node tests, run only this operator's, and say why any is refused")


def parsed(text, opset=21, **constants):
    """A model from ONNX's own notation, with these initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> graph {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model


@pytest.fixture
def model():
    return parsed


@pytest.fixture
def noise():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.standard_normal(shape, np.float32)


@pytest.fixture
def agree():
    """Holds a model against ONNX's reference evaluator on each feed, and gives the operators that it came to."""
    from onnx.reference import ReferenceEvaluator

    def check(model, *feeds, tolerance=1e-5):
        session = tw.onnx.InferenceSession(model)
        for feed in feeds:
            with np.errstate(all="ignore"):
                expected = ReferenceEvaluator(model).run(None, feed)
            for got, want in zip(session.run(None, feed), expected, strict=True):
                np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)
        return [step.operator.removeprefix("tilewright.") for step in session._net.steps]

    return check
