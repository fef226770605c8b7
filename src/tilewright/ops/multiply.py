"""Lists the launches of a product whose arguments have been checked."""

from collections.abc import Mapping

from tilewright.calls import Real, Trace, View, merged_axes
from tilewright.kernels.gemm import Epilogue, Gemm, Recipe
from tilewright.kernels.gemm.sources import MatrixRows, NormedRows, Source
from tilewright.ops.factors import Codes, Factor, Normed, Prepacked
from tilewright.ops.quantizing import to_codes
from tilewright.ops.selftest import vouch_for
from tilewright.ops.thin import is_thin, multiply_thin, sums_in_lanes
from tilewright.ops.weights import lay_out


def multiply(
    trace: Trace,
    recipe: Recipe,
    epilogue: Epilogue,
    a: Factor,
    b: Factor,
    arrays: Mapping[str, View],
    numbers: Mapping[str, float],
) -> None:
    """`arrays` and `numbers` are the epilogue's. The arrays broadcast to `out`, which has the result's shape."""
    assert not isinstance(a, Prepacked) and not isinstance(b, Normed)
    for dot in recipe.dots:
        vouch_for(trace.isa, dot)
    if isinstance(b, Prepacked) and recipe.weights.dtype.is_float and sums_in_lanes(*b.shape):
        b = b.columns()
    source: Source = MatrixRows()
    parameters: Mapping[str, View | Real] = {}
    if isinstance(a, Normed) and isinstance(b, Prepacked):
        source, parameters, a = NormedRows(a.norm), a.parameters, a.x
    elif isinstance(a, Normed):
        a = a.computed(trace)

    by_row = _by_row(trace, a, len(b.shape), arrays)
    if not isinstance(b, Prepacked):
        b = _like(trace, a, _distinct_matrices(b))
    if len(b.shape) == 2:
        by_row = _stacked(by_row)
    if not isinstance(b, Prepacked) and is_thin(recipe, by_row["out"].shape[-2], b):
        multiply_thin(trace, recipe, epilogue, by_row, b, numbers)
        return
    packed = b.laid_out(trace, recipe.layout) if isinstance(b, Prepacked) else lay_out(trace, recipe.layout, b)
    input_scales = b.input_scales if isinstance(b, Prepacked) else None
    kernel = Gemm(trace.isa, recipe, epilogue, source)
    trace.launch(kernel, b=packed, input_scales=input_scales, **by_row, **parameters, **numbers)


def _like(trace: Trace, a: View | Codes, b: View | Codes) -> View | Codes:
    """Floats that meet codes take their blocks and their rotation."""
    if isinstance(a, Codes) and isinstance(b, View):
        return to_codes(trace, b, "column", a.format.in_bytes)
    return b


def _by_row(trace: Trace, a: View | Codes, b_axes: int, arrays: Mapping[str, View]) -> dict[str, View]:
    """Every array that has a row for each row of the result, as a batch of matrices of one batch shape."""
    shape = arrays["out"].shape
    by_row = {name: x.broadcast_to(shape) for name, x in arrays.items()}
    if b_axes == 1:  # put back the axes that a vector drops
        by_row = {name: x[..., None] for name, x in by_row.items()}
    if len(a.shape) == 1:
        by_row = {name: x[..., None, :] for name, x in by_row.items()}

    rows = by_row["out"].shape[:-1]
    inputs = {"a": a.codes, "a_scales": a.by_block(trace, -1, "a")[0]} if isinstance(a, Codes) else {"a": a}
    return by_row | {name: x.broadcast_to((*rows, x.shape[-1])) for name, x in inputs.items()}


def _stacked(by_row: dict[str, View]) -> dict[str, View]:
    """A batch that shares its weights is one tall matrix, as far as the strides allow."""
    merged = merged_axes(list(by_row.values()), by_row["out"].ndim - 1)
    return dict(zip(by_row, merged, strict=True))


def _distinct_matrices(b: View | Codes) -> View | Codes:
    """`b` with at least two axes, and with a matrix that is broadcast along the batch given once."""
    if len(b.shape) == 1:
        return b.mapped(lambda part: part[:, None], b.format.along(-2)) if isinstance(b, Codes) else b[:, None]
    parts = b.parts if isinstance(b, Codes) else [b]
    once = tuple(
        slice(1) if all(part.strides[axis] == 0 or part.shape[axis] == 1 for part in parts) else slice(None)
        for axis in range(len(b.shape) - 2)
    )
    is_shared = slice(None) not in once and all(b.shape[:-2])
    index = (0,) * len(once) if is_shared else once
    return b.mapped(lambda part: part[index]) if isinstance(b, Codes) else b[index]
