"""Opens a model's file, and reads its tensors. External data must lie in the model's folder."""

import os
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tilewright.dtypes import Array

_LARGEST_FILE = 2 << 30  # protobuf's limit


def open_model(model: Any) -> tuple[onnx.ModelProto, Path | None]:
    """With its path, if it has one."""
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    if path:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size >= _LARGEST_FILE:
                raise ValueError(f"{path} is not an ONNX model, since it has more than 2 GiB")
            model = file.read()
    if isinstance(model, bytes | bytearray | memoryview):
        if bytes(model[:23]) == b"version https://git-lfs":
            raise ValueError(f"{path or 'the model'} is only Git LFS's pointer to a model; run `git lfs pull`")
        try:
            model = onnx.ModelProto.FromString(bytes(model))
        except (DecodeError, UnicodeDecodeError):
            raise ValueError(f"{path or 'the model'} is not an ONNX model, or is damaged or cut short") from None
    if not isinstance(model, onnx.ModelProto):
        raise TypeError(f"the model has type {type(model).__name__}; it must be a path, bytes or a ModelProto")
    if not (model.HasField("graph") and model.opset_import):
        raise ValueError(f"{path or 'the model'} is not an ONNX model, or is cut short: it has no graph or no opset")
    return model, path


def numpy_type(code: int) -> np.dtype[Any]:
    if not code or code not in onnx.TensorProto.DataType.values():
        raise ValueError(f"{code} is none of ONNX's element types")
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


def read_tensor(tensor: onnx.TensorProto, path: Path | None) -> Array:
    dtype, shape = numpy_type(tensor.data_type), tuple(tensor.dims)
    try:
        if min(shape, default=0) < 0:
            raise ValueError("a length is negative")
        if tensor.data_location == tensor.EXTERNAL:
            return _external({entry.key: entry.value for entry in tensor.external_data}, dtype, shape, path)
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"the tensor {tensor.name!r}, of shape {shape}, cannot be read: {error}") from None


def _external(place: dict[str, str], dtype: np.dtype[Any], shape: tuple[int, ...], model: Path | None) -> Array:
    location, offset = place.get("location", ""), int(place.get("offset", 0))
    if model is None:
        raise ValueError(f"its data is in the file {location!r}, so the model must be given by its path")
    file = _inside(model, location)
    size = prod(shape) * dtype.itemsize
    if int(place.get("length", size)) != size or not 0 <= offset <= file.stat().st_size - size:
        raise ValueError(f"{location!r} does not have its {size} bytes at offset {offset}")
    return np.fromfile(file, dtype, prod(shape), offset=offset).reshape(shape)


def _inside(model: Path, location: str) -> Path:
    """In the hub's cache, both files are links into one other folder."""
    file = Path(os.path.realpath(model.parent / location))  # for a loop of links, `resolve` raises a RuntimeError
    is_inside = file.is_relative_to(model.parent.resolve()) or file.parent == model.resolve().parent
    if Path(location).anchor or ".." in Path(location).parts or not is_inside:
        raise ValueError(f"its data is in {location!r}, which is outside the model's folder")
    if not file.is_file():
        raise ValueError(f"its data is in {location!r}, and there is no such file beside the model")
    return file
