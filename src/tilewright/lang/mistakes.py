"""Puts a user's mistake at the user's own line."""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from types import FunctionType

from tilewright.lang.reads import is_library

_BLOCKS = ("loop", "when", "branch", "forever", "sweep")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def end_at_users_line(error: BaseException) -> None:
    """Drop the frames of the language itself from the end of the traceback."""
    entry, last = error.__traceback__, None
    while entry:
        if not is_library(entry.tb_frame.f_globals.get("__name__")):
            last = entry
        entry = entry.tb_next
    if last:
        last.tb_next = None


def check_blocks(function: FunctionType) -> None:
    """A `return` under `fn.when` would drop the code after it, and a block with no `with` would do nothing.

    Only the source shows those. A function that has none, as at the plain prompt, is passed.
    """
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    own_lines = {line for _, _, line in code.co_lines()}
    for node, message in _mistakes_in("".join(lines)):
        if node.lineno in own_lines:
            raise SyntaxError(message, (code.co_filename, node.lineno, node.col_offset + 1, lines[node.lineno - 1]))


@lru_cache(16)
def _mistakes_in(source: str) -> list[tuple[ast.stmt, str]]:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # the file is being edited
        return []
    leaves = "would leave this block while code is generated, not when it runs: use fn.when or select"
    jumps = [(node, f"`{type(node).__name__.lower()}` {leaves}") for node in _jumps(tree, ())]
    return jumps + [(node, "this opens a block, and needs `with`") for node in _blocks_without_with(tree)]


def _blocks_without_with(tree: ast.AST) -> Iterator[ast.stmt]:
    for node in ast.walk(tree):
        match node:
            case ast.Expr(ast.Call(callee)) | ast.For(iter=ast.Call(callee)):
                if ast.unparse(callee) in ("fn.loop", "fn.when", "fn.forever"):
                    yield node


def _jumps(node: ast.AST, refused: tuple[type[ast.stmt], ...]) -> Iterator[ast.stmt]:
    """The statements that leave a block of generated code. `refused` are the kinds that would, from here."""
    if isinstance(node, refused):
        yield node
    if isinstance(node, _FUNCTIONS):
        refused = ()
    elif isinstance(node, ast.With) and any(_opens_block(item.context_expr) for item in node.items):
        refused = (ast.Return, ast.Break, ast.Continue)
    elif isinstance(node, ast.For) and _opens_block(node.iter):
        refused = (ast.Return, ast.Break)
    elif isinstance(node, ast.For | ast.While):
        refused = (ast.Return,) if ast.Return in refused else ()
    for child in ast.iter_child_nodes(node):
        yield from _jumps(child, refused)


def _opens_block(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _BLOCKS
