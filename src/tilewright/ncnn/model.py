"""`load`: the Gemm layers of a model's two files."""

import os
from collections import Counter, deque
from pathlib import Path
from typing import Any

from tilewright.dtypes import i8
from tilewright.ncnn.blocks import Blocks
from tilewright.ncnn.gemm import Gemm
from tilewright.ncnn.layers import step_over
from tilewright.ncnn.options import NO_C, c_shape, flag, integer, is_int8
from tilewright.ncnn.param import Layer, blaming, quoted, read_layers
from tilewright.ncnn.weights import Cursor, Stored

_FLAGS = {
    2: "transA",
    3: "transB",
    4: "constantA",
    5: "constantB",
    6: "constantC",
    11: "output_N1M",
    14: "output_transpose",
}
_READ_IDS = {*_FLAGS, 0, 1, 7, 8, 9, 10, 13, 18}
# ncnn's own layout and tiles, and what any layer may have: hints of shapes, and a mask of ncnn's features.
_HARMLESS_IDS = {12, 20, 21, 22, 30, 31}


def load(param_path: str | os.PathLike[str], bin_path: str | os.PathLike[str]) -> dict[str, Gemm]:
    """The Gemm layers of an ncnn model, by name, in the file's order.

    A file that is cut short, inconsistent or unsupported is a `ValueError` that names the line. So is one with
    no Gemm.
    """

    def place(layer: Layer) -> str:
        return f"{param_path}, line {layer.line}, layer {quoted(layer.name)} of type {quoted(layer.kind)}"

    layers = read_layers(Path(param_path))
    if all(layer.kind != "Gemm" for layer in layers):
        raise ValueError(f"{param_path} has no Gemm layer, the only type that tilewright runs: {_census(layers)}")
    with Path(bin_path).open("rb") as file:
        # Every array is found before any is read, so that a bad file costs no memory.
        cursor = Cursor(file)
        found: dict[str, tuple[Layer, dict[str, Any], dict[str, Stored]]] = {}
        passed: deque[Layer] = deque()  # their sizes matter only once a constant follows
        for layer in layers:
            if layer.kind != "Gemm":
                passed.append(layer)
                continue
            with blaming(place(layer)):
                if layer.name in found:
                    raise ValueError(f"the Gemm on line {found[layer.name][0].line} has the same name")
                options = _options(layer)
                shapes = _stored_shapes(layer, options)
            while shapes and passed:
                with blaming(place(passed[0])):
                    step_over(passed.popleft(), cursor)
            with blaming(place(layer)):
                found[layer.name] = layer, options, _find(cursor, shapes, options["int8_scale_term"])

        gemms = {}
        for name, (layer, options, arrays) in found.items():
            with blaming(place(layer)):
                options.update((key, stored.read(file)) for key, stored in arrays.items())
                gemms[name] = Gemm(**options)
        return gemms


def _census(layers: list[Layer]) -> str:
    if not layers:
        return "it declares no layers"
    commonest = Counter(layer.kind for layer in layers).most_common(5)
    listed = ", ".join(f"{count} {quoted(kind)}" for kind, count in commonest)
    return f"of the {len(layers)} that it declares, up to line {layers[-1].line}, the commonest are {listed}"


def _options(layer: Layer) -> dict[str, Any]:
    for key in sorted(layer.params.keys() - _READ_IDS - _HARMLESS_IDS):
        if layer.params[key] != "0":
            raise ValueError(f"parameter {key} is not one that tilewright knows, and it may change the result")
    options: dict[str, Any] = {name: flag(layer.integer(key), name) for key, name in _FLAGS.items()}
    options |= {"alpha": layer.real(0, 1.0), "beta": layer.real(1, 1.0), "int8_scale_term": layer.integer(18)}
    options["output_elemtype"] = integer(layer.integer(13), "output_elemtype", 0, 3)
    if options["constantC"]:
        options["constant_broadcast_type_C"] = integer(layer.integer(10), "the type of C", NO_C, 4)
    if blocks := Blocks.of(options["int8_scale_term"]):
        blocks.check_flags(**options)
        options["constantK"] = layer.integer(9)  # which a row's bytes do not tell
    if len(layer.inputs) < (needed := 2 - options["constantA"] - options["constantB"]):
        raise ValueError(f"it has {len(layer.inputs)} inputs, but {needed} of A and B are not constant")
    return options


def _stored_shapes(layer: Layer, options: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """The layer's arrays, in the file's order, under the names of `Gemm`'s arguments."""
    m, n, k = map(layer.integer, (7, 8, 9))
    int8, shapes = is_int8(options["int8_scale_term"]), dict[str, tuple[int, ...]]()
    blocks = Blocks.of(options["int8_scale_term"])
    if options["constantA"]:
        shapes["A_data"] = (k, m) if options["transA"] else (m, k)
    if blocks:
        shapes["B_data"] = (n, blocks.row_bytes(k))
    elif options["constantB"]:
        shapes["B_data"] = (n, k) if options["transB"] else (k, n)
    if (c_type := options.get("constant_broadcast_type_C", NO_C)) != NO_C:
        shapes["C_data"] = c_shape(c_type, m, n)
    if int8 and options["constantA"]:
        shapes["A_data_int8_scales"] = (m,)
    if blocks:
        shapes["B_data_quantize_scales"] = (n, blocks.count(k))
        if blocks.has_input_scales:
            shapes["B_data_input_scales"] = (k,)
    elif int8 and options["constantB"]:
        shapes["B_data_int8_scale"] = (1,)
    for name, shape in shapes.items():
        if min(shape) <= 0:
            raise ValueError(f"{name} has shape {shape}; its sizes, from parameters 7 to 9, must be positive")
    return shapes


def _find(cursor: Cursor, shapes: dict[str, tuple[int, ...]], scale_term: int) -> dict[str, Stored]:
    int8, arrays = is_int8(scale_term), {}
    for name, shape in shapes.items():
        if name == "B_data" and Blocks.of(scale_term):
            stored = cursor.streams(*shape)
        else:
            stored = cursor.tagged(*shape) if name.endswith("_data") else cursor.raw(*shape)
        arrays[name] = stored
        if (stored.dtype is i8) != (wants_int8 := int8 and name in ("A_data", "B_data")):
            raise ValueError(
                f"{name} is stored as {'floats' if wants_int8 else 'int8'}; "
                f"in {'an int8' if int8 else 'a float'} layer it must be {'int8' if wants_int8 else 'floats'}"
            )
    return arrays
