"""What commands check of their inputs: that text is text, an array is whole, and no output takes an input's place."""

import os
import re
from pathlib import Path
from tokenize import TokenError

import numpy as np

from tilewright.dtypes import Array

_UNDECODED = re.compile("[\ud800-\udfff]")  # what `errors="surrogateescape"` makes of a byte that is not UTF-8


def text_of(line: str, name: str, number: int) -> str:
    """Without its end, or a byte-order mark, which any line may have where files were joined."""
    if _UNDECODED.search(line):
        raise ValueError(f"{name}: line {number} is not UTF-8 text; save the file as UTF-8")
    if "\0" in line:
        raise ValueError(f"{name}: line {number} has a NUL byte, as UTF-16 and binary files do; save it as UTF-8 text")
    return line.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}").rstrip("\r\n")


def check_distinct(output: Path, *inputs: str | Path | int) -> None:
    """An input is a path or a file descriptor. Links and other spellings of a path count as that file."""
    if output.exists() and any(os.path.samestat(output.stat(), os.stat(given)) for given in inputs):
        raise ValueError(f"{output} is the input too; name another file")


def load_array(path: Path) -> Array:
    try:
        # Mapping refuses a file that is cut short before any allocation, and never unpickles.
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:  # the header is Python
        raise ValueError(f"{path} is not a complete .npy file of numbers: {error}") from None
