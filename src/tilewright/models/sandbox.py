"""Running a chat template. It comes with the model, so it runs in Jinja's sandbox, with transformers' own names."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache, partial
from itertools import count
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

MAX_CHARACTERS = 2**26  # of a conversation, which is some sixteen million tokens
_MAX_INTEGER_BITS = 2**12
_MAX_ITERATIONS = 2**22  # of all loops together, which is enough to pair every two of 2,000 messages


def run_template(template: str, names: Mapping[str, Any]) -> str:
    parts = []
    length = 0
    try:
        for part in _compile(template).generate(names, _within_limit=partial(_within_limit, count())):
            parts.append(part)
            length += len(part)
            if length > MAX_CHARACTERS:
                raise SecurityError(f"it writes more than {MAX_CHARACTERS} characters")
    except Exception as error:  # a template is a program, and can fail in any way
        raise ValueError(f"the model's chat template failed: {error}") from error
    return "".join(parts)


@lru_cache(maxsize=16)
def _compile(template: str) -> Template:
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag])
    sandbox.filters["tojson"] = _to_json
    sandbox.globals["raise_exception"] = _raise_exception
    sandbox.globals["strftime_now"] = lambda layout: datetime.now().strftime(layout)
    tree = sandbox.parse(template)
    for loop in list(tree.find_all(nodes.For)):
        loop.iter = nodes.Call(nodes.Name("_within_limit", "load"), [loop.iter], [], None, None)
    return sandbox.from_string(tree)


def _within_limit(iterations: Iterator[int], items: Iterable[Any]) -> Iterator[Any]:
    for item, iteration in zip(items, iterations, strict=False):
        if iteration > _MAX_ITERATIONS:
            raise SecurityError(f"its loops run more than {_MAX_ITERATIONS} times")
        yield item


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter sorts keys and escapes HTML, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


class _Sandbox(ImmutableSandboxedEnvironment):
    """Also refuses the two operators that can fill the memory in one step."""

    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        for value, times in ((left, right), (right, left)):
            if isinstance(value, Sequence) and isinstance(times, int) and len(value) * times > MAX_CHARACTERS:
                raise SecurityError(f"it repeats something {times} times")
        if operator == "**" and isinstance(left, int) and left.bit_length() * right > _MAX_INTEGER_BITS:
            raise SecurityError("it raises a number to a huge power")
        return super().call_binop(context, operator, left, right)


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012  (Jinja declares it so)

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)
