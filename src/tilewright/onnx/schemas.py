"""What ONNX's schemas say of a node: whether it is well formed, and the types of its results."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.defs import OpSchema

from tilewright.onnx.files import numpy_type
from tilewright.onnx.nets import Value

_RANGES = {"axis": range(-64, 65), **dict.fromkeys(("blocksize", "size"), range(1, 1 << 31))}
UNKNOWN = np.dtype("V1")  # the type of what comes from an operator that we lack

_TYPES = {f"tensor({name.lower()})": numpy_type(code) for name, code in onnx.TensorProto.DataType.items() if code}
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
_TYPED_LIKE_INPUT = {"DequantizeLinear": 1, "EyeLike": 0, "RandomNormalLike": 0, "RandomUniformLike": 0}


class _Formal(NamedTuple):
    name: str
    variable: str  # those with the same one have the same type
    types: frozenset[np.dtype[Any]]
    is_required: bool
    is_uniform: bool


class Schema:
    """Reading one from ONNX's library takes far longer than checking a node, so each is read once."""

    def __init__(self, schema: Any) -> None:
        self._source = schema
        self.has_function = schema.has_function or schema.has_context_dependent_function
        self.defaults = {name: x.default_value for name, x in schema.attributes.items() if x.default_value.type}
        self.fewest_inputs = schema.min_input
        self._name = schema.name
        self._inputs, self._outputs = _formals(schema.inputs), _formals(schema.outputs)
        self._input_counts = range(schema.min_input, schema.max_input + 1)
        self._output_counts = range(schema.min_output, schema.max_output + 1)
        self._attributes = {name: int(attribute.type) for name, attribute in schema.attributes.items()}
        self._required = {name for name, attribute in schema.attributes.items() if attribute.required}

    def check(self, inputs: Sequence[Value | None], outputs: int, attributes: Mapping[str, Any]) -> None:
        if len(inputs) not in self._input_counts or outputs not in self._output_counts:
            raise ValueError(f"it cannot have {len(inputs)} inputs and {outputs} outputs")
        if missing := self._required - attributes.keys():
            raise ValueError(f"it needs the attribute {min(missing)}")
        for name, attribute in attributes.items():
            if attribute.type != self._attributes.get(name, attribute.type):
                raise ValueError(f"its attribute {name} has the wrong type")
            if name in _RANGES and attribute.type == attribute.INT and attribute.i not in _RANGES[name]:
                raise ValueError(f"its {name} cannot be {attribute.i}")
        self._bound(inputs)

    def result_types(self, inputs: Sequence[Value | None], outputs: int, attributes: Mapping[str, Any]) -> list[Any]:
        bound = self._bound(inputs)
        formals = (_at(self._outputs, place) for place in range(outputs))
        return [bound[x.variable] if x.variable in bound else self._chosen(x, inputs, attributes) for x in formals]

    def takes(self, attributes: Mapping[str, Any]) -> bool:
        return attributes.keys() <= self._attributes.keys()

    def function(self, opset: int, node: onnx.NodeProto, attributes: Mapping[str, Any], types: Sequence[Any]) -> Any:
        """The operator in terms of others, if ONNX can say that for these attributes and types.

        The type of an input that is left out is None.
        """
        source = self._source
        fitted = source.context_dependent_function_opset_versions
        versions = fitted or source.function_opset_versions
        if not versions:
            return None
        version = max((version for version in versions if version <= opset), default=min(versions))
        if not fitted:
            return onnx.FunctionProto.FromString(source.get_function_with_opset_version(version))
        inputs = [name if given else "" for name, given in zip(node.input, types, strict=False)]
        call = onnx.NodeProto(op_type=node.op_type, input=inputs, output=node.output, attribute=attributes.values())
        for attribute, name in zip(call.attribute, attributes, strict=True):
            attribute.name = name  # in a function, it may have come under another
        context = call.SerializeToString(), [(given or onnx.TypeProto()).SerializeToString() for given in types]
        body = source.get_context_dependent_function_with_opset_version(version, *context)
        return onnx.FunctionProto.FromString(body) if body else None

    def _bound(self, inputs: Sequence[Value | None]) -> dict[str, np.dtype[Any]]:
        bound: dict[str, np.dtype[Any]] = {}
        for place, value in enumerate(inputs):
            formal = _at(self._inputs, place)
            if value is None:
                if formal.is_required:
                    raise ValueError(f"it needs the input {formal.name}")
                continue
            first = bound.setdefault(formal.variable, value.dtype) if formal.is_uniform else value.dtype
            if UNKNOWN not in (first, value.dtype) and (value.dtype != first or value.dtype not in formal.types):
                beside = f" beside {first}" * (value.dtype != first)
                raise ValueError(f"its input {formal.name} cannot be {value.dtype}{beside}")
        return bound

    def _chosen(self, formal: _Formal, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        """The type of a result that is tied to that of no input."""
        if len(formal.types) == 1:
            return next(iter(formal.types))
        for name in _TYPE_ATTRIBUTES:
            if attributes.get(name):
                return numpy_type(attributes[name])
        if "value" in attributes:
            return attributes["value"].dtype
        if self._name in _TYPED_LIKE_INPUT:
            return inputs[_TYPED_LIKE_INPUT[self._name]].dtype
        return np.dtype(np.uint8 if self._name == "QuantizeLinear" else np.float32)


@cache
def schema_of(name: str, opset: int) -> Schema | None:
    return Schema(onnx.defs.get_schema(name, opset)) if onnx.defs.has(name, opset) else None


def _formals(parameters: Sequence[OpSchema.FormalParameter]) -> list[_Formal]:
    optional = OpSchema.FormalParameterOption.Optional
    return [
        _Formal(
            formal.name,
            formal.type_str,
            frozenset(_TYPES[name] for name in formal.types if name in _TYPES),
            formal.option != optional,
            formal.is_homogeneous,
        )
        for formal in parameters
    ]


def _at(formals: Sequence[_Formal], place: int) -> _Formal:
    """The last may be repeated."""
    return formals[min(place, len(formals) - 1)]
