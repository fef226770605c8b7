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


def refuse_jumps(function: FunctionType) -> None:
    """A `return` under `fn.when` would drop the code after it, whatever the condition. Only source shows it.

    A function that has no source, as at the plain prompt, is passed.
    """
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    own_lines = {line for _, _, line in code.co_lines()}
    for jump in _jumps_in_source("".join(lines)):
        if jump.lineno in own_lines:
            word = type(jump).__name__.lower()
            message = (
                f"`{word}` would leave this block while code is generated, not when it runs: use fn.when or select"
            )
            raise SyntaxError(message, (code.co_filename, jump.lineno, jump.col_offset + 1, lines[jump.lineno - 1]))


@lru_cache(16)
def _jumps_in_source(source: str) -> list[ast.stmt]:
    try:
        return list(_jumps(ast.parse(source), ()))
    except SyntaxError:  # the file is being edited
        return []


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
