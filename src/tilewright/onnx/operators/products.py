"""`MatMul`, `Gemm` and `Einsum`."""

from math import prod
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.onnx.operators.table import Tensor, arange, is_float, operator, recorded_like


@operator()
def MatMul(a: Tensor, b: Tensor) -> Tensor:
    """float64 and integers have no kernel for this, so all their products are stored, and then summed."""
    if is_float(a):
        return tw.matmul(a, b)
    if a.shape[-1] != b.shape[-2:][0]:
        raise ValueError(f"tensors of shapes {a.shape} and {b.shape} cannot be multiplied")
    if b.ndim == 1:
        return np.sum(a * b, -1)
    return np.sum(a[..., None] * (b if a.ndim == 1 else b[..., None, :, :]), -2)


@operator()
def Gemm(
    a: Tensor, b: Tensor, c: Tensor = None, *, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0
) -> Tensor:
    if b.ndim != 2:
        raise ValueError(f"B has shape {b.shape}; it must be a matrix")
    a, b = a.mT if transA and a.ndim > 1 else a, b.T if transB else b
    if is_float(a):
        return tw.gemm(a, b, c, alpha=alpha, beta=beta)
    product = MatMul(a, b) if alpha == 1 else MatMul(a, b) * alpha
    return product if c is None or not beta else product + (c if beta == 1 else c * beta)


@operator("tilewright.Linear")
def linear(x: Tensor, weights: Any, bias: Tensor = None, *, result: Any) -> Tensor:
    """A product with constant weights, and perhaps a bias for each output."""
    return tw.gemm(x, weights, bias, out_dtype=result)


@operator()
def Einsum(*operands: Tensor, equation: str) -> Tensor:
    """From left to right, each pair as one batched product."""
    operands = tuple(recorded_like(x, operands) for x in operands)
    inputs, output = _labels(equation, [x.ndim for x in operands])
    x, labels = _without_repeats(operands[0], inputs[0])
    for place in range(1, len(operands)):
        later = "".join([output, *inputs[place + 1 :]])
        x, labels = _contracted(x, labels, *_without_repeats(operands[place], inputs[place]), later)
    x, labels = _summed(x, labels, output)
    return _arranged(x, labels, output)


def _labels(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The axes of an ellipsis get digits."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    spans = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
    batch = "0123456789"[: max(spans)]
    inputs = [term.replace("...", batch[len(batch) - span :]) for term, span in zip(terms, spans, strict=True)]
    if list(map(len, inputs)) != ranks:
        raise ValueError(f"the equation {equation!r} does not fit inputs of {ranks} axes")
    once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
    return inputs, output.replace("...", batch) if arrow else batch + "".join(once)


def _without_repeats(x: Tensor, labels: str) -> tuple[Tensor, str]:
    """A repeated label takes a diagonal."""
    for label in dict.fromkeys(labels):
        while (last := labels.rindex(label)) != (first := labels.index(label)):
            if x.shape[first] != x.shape[last]:
                raise ValueError(f"the axes {label!r} of one input have different lengths")
            index = arange(x.shape[first])[tuple(slice(None) if n == first else None for n in range(x.ndim))]
            x, labels = np.squeeze(np.take_along_axis(x, index, last), last), labels[:last] + labels[last + 1 :]
    return x, labels


def _summed(x: Tensor, labels: str, kept: str) -> tuple[Tensor, str]:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
    return np.sum(x, axes) if axes else x, "".join(label for label in labels if label in kept)


def _arranged(x: Tensor, labels: str, wanted: str) -> Tensor:
    return np.transpose(x, [labels.index(label) for label in wanted])


def _contracted(a: Tensor, left: str, b: Tensor, right: str, later: str) -> tuple[Tensor, str]:
    (a, left), (b, right) = _summed(a, left, right + later), _summed(b, right, left + later)
    batch = "".join(label for label in left if label in right and label in later)
    inner = "".join(label for label in left if label in right and label not in later)
    rows, columns = ("".join(x for x in labels if x not in batch + inner) for labels in (left, right))
    a, b = _arranged(a, left, batch + rows + inner), _arranged(b, right, batch + inner + columns)
    a_batch, a_rest = a.shape[: len(batch)], a.shape[len(batch) :]
    b_batch, b_rest = b.shape[: len(batch)], b.shape[len(batch) :]
    row_shape, column_shape = a_rest[: len(rows)], b_rest[len(inner) :]
    product = MatMul(
        a.reshape([*a_batch, prod(row_shape), prod(a_rest[len(rows) :])]),
        b.reshape([*b_batch, prod(b_rest[: len(inner)]), prod(column_shape)]),
    )
    return product.reshape([*product.shape[:-2], *row_shape, *column_shape]), batch + rows + columns
