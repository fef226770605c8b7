"""`InferenceSession`: ONNX Runtime's interface."""

import pickle
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from tilewright.dtypes import Array
from tilewright.onnx.feeds import Inputs, NodeArg, described
from tilewright.onnx.files import open_model
from tilewright.onnx.nets import Net
from tilewright.onnx.parts import Runner
from tilewright.onnx.reading import read_net
from tilewright.onnx.rewrites import Packer, layers_of, simplify
from tilewright.onnx.sparing import harmless_layers


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A model that is ready to run. `path_or_bytes` may be a `ModelProto` too.

    By default it computes what the file says. `bits=8` quantizes the constant weights of products and convolutions,
    except those of the nodes that `skip` names. With `samples`, a list of feeds, the most harmful layers stay float
    too, until every output is within 2% of the float model's. `float_layers` lists all that did.

    `sess_options`, `providers` and `provider_options` are there so that a call of ONNX Runtime's can stay as it is.
    """

    __module__ = "tilewright.onnx"

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        *,
        bits: int | None = None,
        skip: Iterable[str] = (),
        samples: Iterable[Mapping[str, Any]] | None = None,
    ) -> None:
        skip, samples = _checked_choice(bits, skip, samples)
        proto, path = open_model(path_or_bytes)
        net = read_net(proto, path)
        names = {step.name for each in net.all_nets() for step in each.steps}
        if unknown := [name for name in skip if name not in names]:
            raise ValueError(f"skip has {unknown[0]!r}, and the model has no node of that name")
        self._meta = _metadata_of(proto)
        self._outputs = [described(x, value) for x, value in zip(proto.graph.output, net.outputs, strict=True)]
        self._inputs = Inputs(proto, net)
        self._as_read = pickle.dumps(net) if self._inputs.optional else b""  # for a feed that overrides a constant
        del proto  # with its copy of the weights

        packer = self._packer(net, ())
        layers = layers_of(net)
        self._quantized = [name for name in layers if bits and name not in skip]
        if samples:
            self._quantized = self._harmless(packer, samples)
        self.float_layers = [name for name in layers if name not in self._quantized]
        self._net = packer.packed(self._quantized)
        self._runners: dict[tuple[str, ...], Runner] = {}

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None) -> Any:
        """A list of new arrays: the outputs of these names, or all of them."""
        places = self._places_of(output_names) if output_names else None
        overridden, arrays = self._inputs.checked(input_feed)
        results = self._runner(overridden)(*arrays)
        return results if places is None else [results[place] for place in places]

    def get_inputs(self) -> list[NodeArg]:
        return [given.described for given in self._inputs.required.values()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [given.described for given in self._inputs.optional.values()]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return self._meta

    def get_providers(self) -> list[str]:
        return ["CPUExecutionProvider"]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runners": {}}

    def _places_of(self, wanted: Iterable[str]) -> list[int]:
        places = {output.name: place for place, output in enumerate(self._outputs)}
        if isinstance(wanted, str):
            raise TypeError(f"output_names is the string {wanted!r}; it must be a list of names, or None")
        if unknown := [name for name in wanted if name not in places]:
            raise ValueError(f"the model has no output {unknown[0]!r}; its outputs are {list(places)}")
        return [places[name] for name in wanted]

    def _runner(self, overridden: tuple[str, ...]) -> Runner:
        if overridden not in self._runners:
            net = self._net
            if overridden:
                net = self._packer(pickle.loads(self._as_read), overridden).packed(self._quantized)
            self._runners.setdefault(overridden, Runner(net, self._inputs.shapes(overridden)))
        return self._runners[overridden]

    def _packer(self, net: Net, overridden: tuple[str, ...]) -> Packer:
        by_name = {value.name: value for value in net.inputs}
        net.inputs = [by_name[name] for name in (*self._inputs.required, *overridden)]
        for value in net.inputs:
            value.constant = None
        simplify(net)
        return Packer(net)

    def _harmless(self, packer: Packer, samples: list[Mapping[str, Any]]) -> list[str]:
        feeds = list(map(self._inputs.checked, samples))
        if any(overridden for overridden, _ in feeds):
            raise ValueError("a sample feeds an initializer; it must have only the inputs of get_inputs()")

        def outputs_with(quantized: Collection[str]) -> list[list[Array]]:
            runner = Runner(packer.packed(quantized), self._inputs.shapes(()))
            return [runner(*arrays) for _, arrays in feeds]

        return harmless_layers(self._quantized, outputs_with)


def _checked_choice(bits: Any, skip: Any, samples: Any) -> tuple[list[str], list[Mapping[str, Any]]]:
    if bits not in (None, 8):
        raise ValueError(f"bits is {bits!r}; it must be 8, or None for what the file says")
    if isinstance(skip, str) or isinstance(samples, Mapping):
        raise TypeError("skip must be a list of names, and samples a list of feeds")
    names, feeds = list(skip), list(samples or ())
    if (names or feeds) and not bits:
        raise ValueError("skip and samples choose the layers that stay float, so they need bits=8")
    if samples is not None and not feeds:
        raise ValueError("samples is empty; it must have at least one feed")
    return names, feeds


def _metadata_of(model: onnx.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=model.producer_name,
        graph_name=model.graph.name,
        graph_description=model.graph.doc_string,
        domain=model.domain,
        description=model.doc_string,
        version=model.model_version,
        custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
    )
