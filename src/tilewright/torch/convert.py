"""`quantize`: its arguments, and the change that it makes to a model."""

import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar, cast, get_args

from torch import Tensor, nn

from tilewright.calls.checks import as_flag, one_of
from tilewright.formats import Format
from tilewright.ops.format_checks import checked_bits
from tilewright.torch.choice import Inputs, Request, choose
from tilewright.torch.layer import empty_matrix, kind_of, packed_class
from tilewright.torch.matrix import Matrix
from tilewright.torch.sharing import identity, keeping_floats
from tilewright.torch.weight import as_parameter

Model = TypeVar("Model", bound=nn.Module)


class Conversion(NamedTuple):
    """What one layer is about to get. `PackedLayer` explains the fields."""

    weight: Tensor
    mirror: Matrix
    is_tied: bool


def quantize(
    model: Model,
    *,
    inputs: Inputs = "auto",
    skip: Iterable[str] = (),
    bits: Literal[4, 8] = 8,
    embeddings: bool = False,
    subclasses: Iterable[type[nn.Module]] = (),
) -> Model:
    """Give a model's `nn.Linear` and Hugging Face `Conv1D` layers weights of 8 or 4 `bits`, in place, and return it.

    `inputs` is "rotated", or as in `tw.pack`. "auto" is "rotated" for 8 bits and "row" for 4, except that a language
    model's output head keeps more precision. An `nn.Embedding` is converted if it is tied to a converted layer, or with
    `embeddings`. `skip` holds names or glob patterns of modules to leave alone, with all that they contain.
    `subclasses` holds classes to convert even though they have a `forward` of their own. A warning names any other
    layer that is left alone, and the reason. After an error nothing has changed.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model has type {type(model).__name__}; it must be a torch.nn.Module")
    formats, implied, remarks = choose(model, _checked_request(inputs, skip, bits, embeddings, subclasses))
    if remarks:
        warnings.warn("\n  ".join(["tilewright.torch.quantize:", *remarks]), stacklevel=2)
    convert(model, prepare(model, formats))
    for table in implied:
        table._is_implied = True
    return model


def _checked_request(inputs: Any, skip: Any, bits: Any, embeddings: Any, subclasses: Any) -> Request:
    one_of(get_args(Inputs), inputs, "inputs")
    if checked_bits(bits) == 4 and inputs == "group":
        raise ValueError('inputs="group" is for 8 bits: 4-bit weights have their inputs quantized in their own blocks')
    embeddings = as_flag(embeddings, "embeddings")
    patterns, classes = _one_or_many(skip), _one_or_many(subclasses)
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"skip holds {pattern!r}; it must hold names or glob patterns, such as '*.lm_head'")
    for cls in classes:
        if not isinstance(cls, type) or not kind_of(cls):
            raise TypeError(f"subclasses holds {cls!r}; it must hold subclasses of nn.Linear, nn.Embedding or Conv1D")
    return Request(cast(Inputs, inputs), int(bits), embeddings, patterns, classes)


def _one_or_many(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def prepare(model: nn.Module, formats: Mapping[Any, Format]) -> dict[Any, Conversion]:
    """All that can fail, before the first change."""
    mirrored = keeping_floats(model, formats)  # only in a model that is loaded as an earlier release converted it
    conversions = {}
    packed: dict[Hashable, Any] = {}
    for layer in sorted(formats, key=lambda layer: not isinstance(layer, nn.Embedding)):  # a table before its head
        weight, mirror = layer.weight, empty_matrix(layer, formats[layer])
        if layer in mirrored:
            conversions[layer] = Conversion(weight, mirror, is_tied=True)
        elif (shared := packed.get(identity(weight))) is not None:
            conversions[layer] = Conversion(shared, mirror, is_tied=shared.matrix.is_table)
        else:
            matrix = mirror.empty_like()
            matrix.fill(weight)
            packed[identity(weight)] = as_parameter(matrix, weight.dtype, weight.requires_grad)
            conversions[layer] = Conversion(packed[identity(weight)], mirror, is_tied=False)
    return conversions


def convert(model: nn.Module, conversions: Mapping[Any, Conversion]) -> None:
    classes = {layer: packed_class(layer.__class__) for layer in conversions}
    for layer, conversion in conversions.items():
        layer.__class__ = classes[layer]
        layer.weight, layer._mirror, layer._tied = conversion
    for block in model.modules():
        if isinstance(block, nn.TransformerEncoderLayer) and any(layer in conversions for layer in block.children()):
            block.activation_relu_or_gelu = 0  # turns off its fused float path, which never calls its layers
