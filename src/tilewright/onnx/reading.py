"""From a `ModelProto` to a `Net`. Whatever we lack is found here, and named in one error."""

import graphlib
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto

from tilewright.dtypes import NUMBERS, boolean
from tilewright.onnx.files import numpy_type, read_tensor
from tilewright.onnx.nets import Net, Step, Value
from tilewright.onnx.operators import OPERATORS
from tilewright.onnx.schemas import UNKNOWN, Schema, schema_of

_OPSETS = range(7, 30)  # before 7, broadcasting had other rules
_TYPES = {dtype.numpy for dtype in (*NUMBERS, boolean)}
_MOST_NODES = 500_000  # a few functions that call each other twice could otherwise fill the memory
_DEEPEST = 50  # functions and subgraphs within each other
_CONSTANT_TYPES = {"value_int": "int64", "value_ints": "int64", "value_float": "float32", "value_floats": "float32"}


@dataclass(frozen=True)
class _Scope:
    opset: int
    values: MutableMapping[str, Value] = field(default_factory=dict)
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)  # those of the function that it is in
    steps: list[Step] = field(default_factory=list)
    depth: int = 0
    caller: str = ""  # the name of the node whose function it is in
    declared: Mapping[str, TypeProto] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Value:
        if name not in self.values:
            raise ValueError(f"nothing gives the value {name!r}")
        return self.values[name]


class _DamageError(ValueError):
    """One that names its node already."""


def read_net(model: onnx.ModelProto, path: Path | None) -> Net:
    """Its inputs include those that have an initializer, which is then their `constant`."""
    reader = _Reader(model, path)
    net = reader.graph(model.graph, _Scope(_opset_of(model, _OPSETS[-1])))
    if reader.lacks:
        lacks = "; ".join(map(_shown, sorted(reader.lacks)))
        raise NotImplementedError(f"the model needs what tilewright lacks: {lacks}")
    return net


def _shown(text: str | bytes) -> str:
    """A file's text must not reach a terminal as control codes."""
    return text if isinstance(text, str) and text.isprintable() else repr(text)


def _opset_of(holder: onnx.ModelProto | FunctionProto, default: int) -> int:
    return max((entry.version for entry in holder.opset_import if entry.domain in ("", "ai.onnx")), default=default)


class _Reader:
    def __init__(self, model: onnx.ModelProto, path: Path | None) -> None:
        self.lacks: set[str] = set()
        self._path = path
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._sizes: dict[tuple[str, str, str], int] = {}
        self._declared: dict[Value, TypeProto] = {}
        if self._size(model.graph.node, 0) > _MOST_NODES:
            raise ValueError(f"the model has more than {_MOST_NODES} nodes, once its functions are written out")

    def _size(self, nodes: Iterable[NodeProto], depth: int) -> int:
        if depth > _DEEPEST:
            raise ValueError(f"the model's functions call themselves, or are nested more than {_DEEPEST} deep")
        size = 0
        for node in nodes:
            key = (node.domain, node.op_type, node.overload)
            if key in self._functions and key not in self._sizes:
                self._sizes[key] = self._size(self._functions[key].node, depth + 1)
            size += 1 + self._sizes.get(key, 0) + sum(self._size(g.node, depth + 1) for g in _subgraphs(node))
        return size

    def graph(self, graph: GraphProto, outer: _Scope, input_types: Sequence[Any] = ()) -> Net:
        declared = {x.name: x.type for x in graph.value_info}
        scope = replace(outer, values=ChainMap({}, outer.values), steps=[], depth=outer.depth + 1, declared=declared)
        constants = {tensor.name: self._initializer(tensor) for tensor in graph.initializer}
        scope.values.update(constants)
        for sparse in graph.sparse_initializer:
            self.lacks.add("sparse tensors")
            scope.values[sparse.values.name] = Value(sparse.values.name, UNKNOWN)
        for place, given in enumerate(graph.input):
            if given.name not in constants:
                dtype = input_types[place] if place < len(input_types) else self._type_of(given)
                scope.values[given.name] = self._value(given.name, dtype)
            scope[given.name].ndim = len(given.type.tensor_type.shape.dim)
            self._declared[scope[given.name]] = given.type
        self._nodes(graph.node, scope)
        # Before the format's version 4, a subgraph too listed its initializers as inputs. Nothing can feed those.
        inputs = [scope[x.name] for x in graph.input if not (outer.depth and x.name in constants)]
        return Net(inputs, scope.steps, [scope[x.name] for x in graph.output])

    def _initializer(self, tensor: onnx.TensorProto) -> Value:
        """One of a type that we lack is not read: its items may be smaller than bytes."""
        dtype = numpy_type(tensor.data_type)
        return self._value(tensor.name, dtype, read_tensor(tensor, self._path) if dtype in _TYPES else None)

    def _type_of(self, given: onnx.ValueInfoProto) -> np.dtype[Any]:
        kind = given.type.WhichOneof("value")
        if kind is None:
            raise ValueError(f"the input {given.name!r} has no type")
        if kind == "tensor_type":
            return numpy_type(given.type.tensor_type.elem_type)
        self.lacks.add(f"the type {kind.removesuffix('_type')}")
        return UNKNOWN

    def _value(self, name: str, dtype: np.dtype[Any], constant: Any = None) -> Value:
        if dtype in _TYPES or dtype == UNKNOWN:
            return Value(name, dtype, constant)
        self.lacks.add(f"the type {'string' if dtype.kind in 'OUS' else dtype}")
        return Value(name, UNKNOWN)

    def _nodes(self, nodes: Sequence[NodeProto], scope: _Scope) -> None:
        if scope.depth > _DEEPEST:
            raise ValueError(f"functions and subgraphs are nested more than {_DEEPEST} deep")
        for node in _in_order(nodes):
            try:
                results = self._node(node, scope)
            except _DamageError:
                raise
            except ValueError as error:
                operator, name = _shown(node.op_type), _name_of(node)
                raise _DamageError(f"the model is not valid, at its {operator} node {name!r}: {error}") from None
            for name, value in zip(node.output, results, strict=False):
                if name:
                    scope.values[name] = value
                if name in scope.declared:
                    self._declared[value] = scope.declared[name]

    def _node(self, node: NodeProto, scope: _Scope) -> Sequence[Value]:
        if not all(isinstance(text, str) for text in (node.op_type, node.name, *node.output)):
            raise ValueError("a name is not UTF-8")
        inputs = [scope[name] if name else None for name in node.input]
        outputs = _trimmed(node.output)
        own = [x for x in node.attribute if x.name[:2] != "__"]  # the others are tools' notes, as ONNX's checker has it
        given = {x.name: scope.attributes.get(x.ref_attr_name) if x.ref_attr_name else x for x in own}
        attributes = {name: attribute for name, attribute in given.items() if attribute is not None}
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, node, inputs, attributes, scope)

        is_standard = node.domain in ("", "ai.onnx")
        schema = schema_of(node.op_type, scope.opset) if is_standard and scope.opset in _OPSETS else None
        if schema is None:
            is_opset = is_standard and scope.opset not in _OPSETS
            name = f"opset {scope.opset}" if is_opset else f"{node.domain}.{node.op_type}".lstrip(".")
            return self._lacking([name], node, scope)
        inputs = _trimmed(inputs, schema.fewest_inputs)
        schema.check(inputs, len(outputs), attributes)
        if node.op_type == "Constant":
            return [self._constant(outputs[0], attributes, scope)]
        if node.op_type not in OPERATORS:
            return self._expanded([node.op_type], schema, node, inputs, attributes, scope)

        plain = {name: self._attribute(x, scope, _body_types(node.op_type, inputs)) for name, x in attributes.items()}
        types = _subnet_types(node.op_type, plain, len(outputs)) or schema.result_types(inputs, len(outputs), plain)
        results = [self._value(name, dtype) for name, dtype in zip(outputs, types, strict=True)]
        operator = OPERATORS[node.op_type]
        step = Step(node.op_type, inputs, results, plain, scope.caller or _name_of(node))
        if lacks := [f"{node.op_type} {what}" for what in operator.lacks(step)]:
            return self._expanded(lacks, schema, node, inputs, attributes, scope)
        plain |= operator.context(scope.opset, results)
        if node.op_type in ("Loop", "Scan"):
            plain["shapes"] = list(map(_least_shape, attributes["body"].g.output))
        scope.steps.append(step)
        return results

    def _constant(self, name: str, attributes: Mapping[str, AttributeProto], scope: _Scope) -> Value:
        if len(attributes) != 1:
            raise ValueError("it must have one attribute")
        ((kind, attribute),) = attributes.items()
        if kind not in ("value", *_CONSTANT_TYPES):
            self.lacks.add(f"Constant with {kind}")
            return Value(name, UNKNOWN)
        array = np.asarray(self._attribute(attribute, scope), _CONSTANT_TYPES.get(kind))
        return self._value(name, array.dtype, array)

    def _attribute(self, attribute: AttributeProto, scope: _Scope, body_types: Sequence[Any] = ()) -> Any:
        if attribute.type == AttributeProto.GRAPH:
            return self.graph(attribute.g, scope, body_types)
        if attribute.type == AttributeProto.TENSOR:
            return read_tensor(attribute.t, self._path)
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode() for text in attribute.strings]
        value = onnx.helper.get_attribute_value(attribute)
        return value.decode() if isinstance(value, bytes) else value

    def _call(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, AttributeProto],
        outer: _Scope,
    ) -> list[Value]:
        values: dict[str, Any] = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        attributes = {default.name: default for default in function.attribute_proto} | dict(attributes)
        opset = _opset_of(function, outer.opset)
        scope = _Scope(opset, values, attributes, outer.steps, outer.depth + 1, outer.caller or _name_of(node))
        self._nodes(function.node, scope)
        return [
            scope[own] if name else Value(own, UNKNOWN) for own, name in zip(function.output, node.output, strict=False)
        ]

    def _expanded(
        self,
        lacks: list[str],
        schema: Schema,
        node: NodeProto,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, AttributeProto],
        scope: _Scope,
    ) -> Sequence[Value]:
        """ONNX defines many operators in terms of others."""
        if not schema.takes(attributes) or any(x and x.dtype == UNKNOWN for x in inputs):
            return self._lacking([] if schema.takes(attributes) and schema.has_function else lacks, node, scope)
        types = [x and _type_proto(x, self._declared.get(x)) for x in inputs]
        function = schema.function(scope.opset, node, attributes, types)
        if function is None:
            return self._lacking(lacks, node, scope)
        return self._call(function, node, inputs, {**schema.defaults, **attributes}, scope)

    def _lacking(self, lacks: list[str], node: NodeProto, scope: _Scope) -> list[Value]:
        self.lacks.update(lacks)
        for graph in _subgraphs(node):
            self.graph(graph, scope, [UNKNOWN] * len(graph.input))
        return [Value(name, UNKNOWN) for name in node.output]


def _type_proto(value: Value, declared: TypeProto | None) -> TypeProto:
    """Some operators can be written out only for a known shape."""
    shape = None if value.constant is None else value.constant.shape
    found = onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(value.dtype), shape)
    if declared and declared.tensor_type.HasField("shape"):
        found.tensor_type.shape.CopyFrom(declared.tensor_type.shape)
    return found


def _least_shape(declared: onnx.ValueInfoProto) -> list[int]:
    return [max(length.dim_value, 0) for length in declared.type.tensor_type.shape.dim]


def _body_types(operator: str, inputs: Sequence[Value | None]) -> list[Any]:
    """A body need not declare its inputs' types."""
    types = [value.dtype if value else UNKNOWN for value in inputs]
    return [np.dtype(np.int64), np.dtype(bool), *types[2:]] if operator == "Loop" else types


def _subnet_types(operator: str, attributes: Mapping[str, Any], outputs: int) -> list[Any]:
    """The types of the results of an If, a Loop or a Scan."""
    nets = [net for net in attributes.values() if isinstance(net, Net)]
    types = [[value.dtype for value in net.outputs[operator == "Loop" :]] for net in nets]
    if any(len(listed) < outputs for listed in types):
        raise ValueError(f"it has {outputs} outputs, and a subgraph has fewer")
    return types[0][:outputs] if types else []


def _name_of(node: NodeProto) -> str:
    return node.name or next(filter(None, node.output), "")


def _trimmed(given: Sequence[Any], fewest: int = 0) -> list[Any]:
    """Without the last inputs or outputs that are left out."""
    kept = list(given)
    while len(kept) > fewest and not kept[-1]:
        kept.pop()
    return kept


def _subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _names_read(node: NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for graph in _subgraphs(node):
        own = {x.name for x in (*graph.input, *graph.initializer)}.union(*(inner.output for inner in graph.node))
        read = [*(name for inner in graph.node for name in _names_read(inner)), *(x.name for x in graph.output)]
        yield from (name for name in read if name not in own)


def _in_order(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """Tools that edit a graph often leave it unsorted."""
    makers: dict[str, int] = {}
    for place, node in enumerate(nodes):
        for name in filter(None, node.output):
            if makers.setdefault(name, place) != place:
                raise ValueError(f"the model is not valid: two nodes give the value {name!r}")
    needs = {place: [makers[x] for x in _names_read(node) if x in makers] for place, node in enumerate(nodes)}
    if all(earlier < place for place, places in needs.items() for earlier in places):
        return nodes
    try:
        return [nodes[place] for place in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        raise ValueError(f"the model has a cycle, through the value {nodes[error.args[1][0]].output[0]!r}") from None
