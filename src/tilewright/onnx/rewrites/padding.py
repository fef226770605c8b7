"""A convolution takes in the zeros that a `Pad` puts round its image, which saves a copy."""

from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.onnx.nets import Step
from tilewright.onnx.rewrites.rules import Before


def padded_image(step: Any, before: Before) -> list[Step] | None:
    pad = before.maker(step.inputs[0], "Pad") if step.operator == "Conv" else None
    if not pad or not _adds_zeros(pad) or step.attributes.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    widths, ndim = pad.attributes.get("pads", pad.constant(1)), np.ndim(step.constant(1))
    if pad.has(3) or ndim < 3 or np.shape(widths) != (2 * ndim,):
        return None
    others, added = np.split(np.reshape(widths, (2, ndim)), [2], axis=1)  # the batch and the channels come first
    own = step.attributes.get("pads", [0] * added.size)
    if others.any() or len(own) != added.size or min(*own, *added.flat) < 0:
        return None
    pads = [a + b for a, b in zip(own, added.ravel().tolist(), strict=True)]
    return [replace(step, inputs=[pad.inputs[0], *step.inputs[1:]], attributes=step.attributes | {"pads": pads})]


def _adds_zeros(pad: Step) -> bool:
    value = pad.constant(2) if pad.has(2) else pad.attributes.get("value", 0)
    is_constant: bool = pad.attributes.get("mode", "constant") == "constant"
    return is_constant and np.array_equal(np.ravel(value), [0])


RULES = [padded_image]
