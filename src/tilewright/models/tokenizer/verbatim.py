"""A spec from JSON and back. Its vocabulary and merges stay text, since parsing them would double the time to load."""

import json
import re
from dataclasses import dataclass

from tilewright.models.tokenizer.specs import Spec

TABLES = ("vocab", "merges")

_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_SCALARS = rf'[^"\[\]{{}}]*+(?:{_STRING}[^"\[\]{{}}]*+)*+'
_TABLE = re.compile(rf"[\[{{]{_SCALARS}(?:\[{_SCALARS}\]{_SCALARS})*+[\]}}]")  # of scalars, or of lists of them


@dataclass(frozen=True)
class Verbatim:
    text: str


def parsed(text: str) -> Spec:
    rest, tables = text, {}
    for name in TABLES:
        key = re.search(rf'"{name}"\s*:\s*(?=[\[{{])', rest)
        if key and (table := _TABLE.match(rest, key.end())):
            rest, tables[name] = f"{rest[: table.start()]}null{rest[table.end() :]}", Verbatim(table[0])
    spec: Spec = json.loads(rest)
    if any(spec["model"].get(name, ...) is not None for name in tables):  # something else had that name
        return dict(json.loads(text))
    return spec | {"model": spec["model"] | tables}


def written(spec: Spec) -> str:
    def members(values: Spec) -> str:
        texts = {key: each.text if isinstance(each, Verbatim) else json.dumps(each) for key, each in values.items()}
        return "{" + ",".join(f"{json.dumps(key)}:{text}" for key, text in texts.items()) + "}"

    return members(spec | {"model": Verbatim(members(spec["model"]))})


def ids_of(spec: Spec) -> dict[str, int]:
    """Of each token in the vocabulary, which is a mapping, or a list with scores."""
    table = spec["model"]["vocab"]
    table = json.loads(table.text) if isinstance(table, Verbatim) else table
    return {token: index for index, (token, _) in enumerate(table)} if isinstance(table, list) else dict(table)
