"""Running a chat template. It comes with the model, so it runs in Jinja's sandbox, with transformers' own names.

The sandbox keeps it from files and from Python's objects. A `Budget` keeps it from using up time or memory.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache, partial, wraps
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from tilewright.models.budget import Budget

_budget: ContextVar[Budget] = ContextVar("budget")


def run_template(template: str, names: Mapping[str, Any]) -> str:
    try:
        compiled = _compile(template)
        _budget.set(Budget())
        return compiled.render(names)
    except Exception as error:  # a template is a program, and can fail in any way
        raise ValueError(f"the model's chat template failed: {error}") from error


@lru_cache(maxsize=16)
def _compile(template: str) -> Template:
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[loopcontrols, _GenerationTag])
    sandbox.filters["tojson"] = _to_json
    sandbox.filters = {name: _metered(name, function) for name, function in sandbox.filters.items()}
    sandbox.filters |= {"#iterated": _iterated, "#written": _written, "#built": _built}  # no template can spell these
    sandbox.globals |= {"raise_exception": _raise_exception, "strftime_now": _strftime_now, "namespace": _Namespace}
    del sandbox.globals["lipsum"]
    return sandbox.from_string(_Metering().visit(sandbox.parse(template)))


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter sorts keys and escapes HTML, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _strftime_now(layout: str) -> str:
    return datetime.now().strftime(layout)


class _Namespace(Namespace):
    def __repr__(self) -> str:
        """What it holds has no bound."""
        return "<Namespace>"


def _listed(name: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """What is joined must be counted first."""
    return tuple(list(each) if name == "join" and isinstance(each, Iterator) else each for each in arguments)


def _metered(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    leading = int(hasattr(function, "jinja_pass_arg"))  # Jinja gives some filters an argument of its own

    @wraps(function)
    def metered(*arguments: Any, **options: Any) -> Any:
        arguments = _listed(name, arguments)
        operands = [*arguments[leading:], *options.values()]
        return _budget.get().run(name, operands, partial(function, *arguments, **options))

    return metered


@pass_context  # which keeps Jinja from running it while it compiles
def _iterated(context: Context, items: Iterable[Any]) -> Iterator[Any]:
    budget = _budget.get()
    for item in items:
        budget.spend(0)
        yield item


@pass_context
def _written(context: Context, value: Any) -> str:
    text = str(value)
    _budget.get().spend(len(text))
    return text


@pass_context
def _built(context: Context, value: Any) -> Any:
    return _budget.get().run("", list(value.values()) if isinstance(value, dict) else value, lambda: value)


def _filtered(node: nodes.Node, name: str) -> nodes.Expr:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _Metering(NodeTransformer):
    """Leads through the budget whatever repeats or builds something, and is no call, filter or operator."""

    def visit(self, node: Any, *arguments: Any, **options: Any) -> Any:
        node = self.generic_visit(node)
        match node:
            case nodes.For():
                node.iter = _filtered(node.iter, "#iterated")
            case nodes.Output():
                node.nodes = [_filtered(child, "#written") for child in node.nodes]
            case nodes.Concat():
                return _filtered(_filtered(nodes.List(node.nodes, lineno=node.lineno), "#built"), "join")
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load"):
                return _filtered(node, "#built")
        return node


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        return _budget.get().run(operator, [left, right], partial(self.binop_table[operator], left, right))

    def call(self, context: Context, function: Any, /, *arguments: Any, **options: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps `str.format`
        name = str(getattr(method, "__name__", ""))
        arguments = _listed(name, arguments)
        given = [value for key, value in options.items() if key not in ("_loop_vars", "_block_vars")]
        operands = [getattr(method, "__self__", None), *arguments, *given]
        work = partial(super().call, context, function, *arguments, **options)
        return _budget.get().run(name, operands, work)


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012  (Jinja declares it so)

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)
