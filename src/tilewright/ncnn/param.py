"""The .param file: a magic number, the counts of layers and blobs, then a line for each layer.

Type name n_inputs n_outputs input_blobs... output_blobs... id=value...
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

MAGIC = "7767517"
LONGEST_LINE = 2**20  # a .bin passed by mistake is not read whole

_FIELD = re.compile(r'-?[0-9]+="[^"]*"|[^ \t\n]+')  # only a quoted string may hold spaces
_INTEGER = re.compile(r"[-+]?[0-9]{1,10}")
_REAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_ARRAY_KEY = -23300  # an array with id i may be written `-23300-i=length,values...`


@dataclass(frozen=True)
class Layer:
    line: int
    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    params: dict[int, str]  # as text: most are never read

    def integer(self, key: int, default: int = 0) -> int:
        return _integer(self.params[key], f"parameter {key}") if key in self.params else default

    def real(self, key: int, default: float) -> float:
        if key in self.params and not _REAL.fullmatch(self.params[key]):
            raise ValueError(f"parameter {key} is {quoted(self.params[key])}; it must be a number")
        return float(self.params.get(key, default))


def quoted(text: str) -> str:
    """A file's text, safe and short enough for a message."""
    return repr(text[:100]) + "..." * (len(text) > 100)


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Says where in a file a fault lies."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def read_layers(path: Path) -> list[Layer]:
    lines = _lines(path)
    line, fields = next(lines, (1, []))
    if fields != [MAGIC]:
        found = f"starts with {quoted(' '.join(fields)[:20])}" if fields else "is empty"
        raise ValueError(
            f"{path}, line {line}: a .param file is UTF-8 text that starts with the line {MAGIC}, and this {found}"
        )
    line, fields = next(lines, (line + 1, []))
    with blaming(f"{path}, line {line}"):
        if len(fields) != 2:
            raise ValueError(f"expected the counts of layers and blobs, not {quoted(' '.join(fields))}")
        layer_count, blob_count = (_count(field, "a count") for field in fields)

    layers: list[Layer] = []
    blobs: set[str] = set()
    for line, fields in islice(lines, layer_count):  # ncnn reads no further, whatever follows
        with blaming(f"{path}, line {line}"):
            layers.append(layer := _layer(line, fields))
            blobs.update(layer.inputs, layer.outputs)
            if len(blobs) > blob_count:
                raise ValueError(f"there are more blobs than the {blob_count} that the file declares")
    if len(layers) < layer_count:
        raise ValueError(f"{path} is cut short: it ends at line {line}, after {len(layers)} of {layer_count} layers")
    return layers


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The number and the fields of each line that is not blank."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:  # to ncnn, names are any bytes
        for line, text in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), ""), 1):
            if len(text) > LONGEST_LINE:
                raise ValueError(f"{path}, line {line}: no line of a .param file has over {LONGEST_LINE} characters")
            if fields := _FIELD.findall(text):
                yield line, fields


def _layer(line: int, fields: list[str]) -> Layer:
    if any("\0" in field for field in fields):  # which a crash leaves in the place of a file's last parameters
        raise ValueError("it has a NUL byte, so the file is damaged")
    if len(fields) < 4:
        raise ValueError(
            f"expected a layer's type, name and counts of inputs and outputs, not {quoted(' '.join(fields))}"
        )
    kind, name, *rest = fields
    inputs, outputs = _count(rest[0], "the count of inputs"), _count(rest[1], "the count of outputs")
    blobs, pairs = rest[2 : 2 + inputs + outputs], rest[2 + inputs + outputs :]
    if len(blobs) < inputs + outputs or any(re.match(r"-?[0-9]+=", blob) for blob in blobs):
        raise ValueError(f"layer {quoted(name)} names fewer than the {inputs + outputs} blobs that it counts")
    return Layer(line, kind, name, blobs[:inputs], blobs[inputs:], dict(map(_parameter, pairs)))


def _parameter(pair: str) -> tuple[int, str]:
    key_text, _, value = pair.partition("=")
    if not (value and _INTEGER.fullmatch(key_text)):
        raise ValueError(f"expected id=value, not {quoted(pair)}")
    if (key := int(key_text)) <= _ARRAY_KEY:
        length, _, values = value.partition(",")
        key, value = _ARRAY_KEY - key, f"[{values}]"
        if _count(length, "an array's length") != sum(map(bool, values.split(","))):
            raise ValueError(f"the array {quoted(pair)} does not have the length that it starts with")
    if not 0 <= key <= 31:
        raise ValueError(f"the id of {quoted(pair)} must be from 0 to 31")
    return key, value


def _integer(text: str, name: str) -> int:
    if not _INTEGER.fullmatch(text) or abs(int(text)) >= 2**31:
        raise ValueError(f"{name} is {quoted(text)}; it must be a 32-bit integer")
    return int(text)


def _count(text: str, name: str) -> int:
    if (count := _integer(text, name)) < 0:
        raise ValueError(f"{name} is {count}; it cannot be negative")
    return count
