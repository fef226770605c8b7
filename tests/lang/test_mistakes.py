"""A mistake is an error at the user's own line."""

import math
import traceback

import numpy as np
import pytest

from tilewright.lang import In, Out, Scalar, Tile, Var, f16, f32, i8, i32, kernel

SIGNATURE = In("x", f32, "... n"), Out("y", f32, "... n"), Out("total", f32, "...")


def run(body):
    return kernel(*SIGNATURE, over="...")(body)(np.ones((2, 40), np.float32))


def no_count(fn, args, row):
    for j, count in fn.sweep(args.n, 16):
        x = args.x.at(row, j).load(16, count)
        (args.y.at(row, 0) + j).store(x)  # here


def no_var(fn, args, row):
    total = fn.const(f32, 0)
    with fn.loop(args.n) as j:  # here
        total = total + args.x[row, j]


def early_return(fn, args, row):
    with fn.when(args.n == 0):
        return  # here
    args.total[row] = 1


def early_break(fn, args, row):
    for j in range(4):
        with fn.when(args.x[row, j] > 0):
            break  # here


def no_with(fn, args, row):
    fn.when(args.n > 1)  # here
    args.total[row] = 1


def whole_array(fn, args, row):
    args.total = args.x[row, 0]  # here


def in_a_helper(fn, args, row):
    def halve(x):
        return x // 2  # here

    with fn.loop(args.n) as j:
        args.y[row, j] = halve(args.x[row, j])


MISTAKES = [
    (no_count, IndexError, "may pass the end of y"),
    (no_var, TypeError, "make it a Var"),
    (whole_array, TypeError, "cannot be assigned to"),
    (lambda fn, args, row: args.y.at(row, 0).store(0, args.n), TypeError, "fills one element"),  # here
    (lambda fn, args, row: row.to(np.int32), TypeError, "not a type of the language"),  # here
    (in_a_helper, TypeError, "float32 has no //"),
    (lambda fn, args, row: args.x.at(row, 0).store(1), TypeError, "x is an In"),  # here
    (lambda fn, args, row: args.x[0], IndexError, "takes 2 indices, not 1"),  # here
    (lambda fn, args, row: args.x[row, -1], IndexError, "do not count from the end"),  # here
    (lambda fn, args, row: args.x[row, :4], TypeError, "not a slice"),  # here
    (lambda fn, args, row: args.z, AttributeError, "no 'z', only batch, n, x, y, total"),  # here
    (lambda fn, args, row: range(args.n), TypeError, "use fn.loop"),  # here
    (lambda fn, args, row: math.exp(args.x[row, 0]), TypeError, "our functions"),  # here
    (lambda fn, args, row: args.x[row, 0] * args.n, TypeError, "float32 with 1 x int64"),  # here
    (lambda fn, args, row: Var(row) + row, TypeError, "use its .value"),  # here
    (lambda fn, args, row: args.x.at(row, 0).load(args.n), TypeError, r"load\(lanes, count\)"),  # here
    (lambda fn, args, row: args.total.at(row).load(4), TypeError, "along a named axis"),  # here
    (lambda fn, args, row: Tile(fn, i8, 4, 16), TypeError, "float32 or int16"),  # here
    (lambda fn, args, row: Tile(fn, f32, 4, 8), ValueError, "multiple of 16"),  # here
    (lambda fn, args, row: Tile(fn, f32, 1, 16).multiply(lambda *_: row, max, 4), TypeError, "a gives"),  # here
]


@pytest.mark.parametrize(("body", "kind", "message"), MISTAKES)
def test_the_traceback_ends_at_the_mistake(body, kind, message):
    with pytest.raises(kind, match=message) as error:
        run(body)
    assert traceback.extract_tb(error.tb)[-1].line.endswith("# here")


@pytest.mark.parametrize("body", [early_return, early_break, no_with])
def test_a_block_is_entered_and_left_only_by_with(body):
    with pytest.raises(SyntaxError, match=r"would leave this block|needs `with`") as error:
        run(body)
    assert error.value.text.endswith("# here\n")


def test_a_result_is_stored_and_the_stack_is_small():
    with pytest.raises(TypeError, match="stores its results"):
        run(lambda fn, args, row: args.x[row, 0])
    with pytest.raises(ValueError, match="may have 65536"):
        run(lambda fn, args, row: fn.stack(f32, 20_000).store(0))


@pytest.mark.parametrize(
    ("signature", "over", "message"),
    [
        ([In("x", f32, "n")], "", "needs an Out"),
        ([no_var], "", "made of In, Out and Scalar"),
        ([Out("y", np.float32, "n")], "", "such as f32"),
        ([Scalar("a", f16), Out("y", f32, "n")], "", "an integer type, f32 or f64"),
        ([Out("y", f32, "m, n")], "", "'m,' cannot name"),
        ([Out("n", f32, "n")], "", "a name of their own"),
        ([In("x", f32, "... n"), Out("y", f32, "n")], "", "every Out must begin"),
        ([In("x", f32, "m n"), Out("y", i32, "m")], "m n", "threads would write the same elements"),
        ([Out("y", f32, "n")], "n/0", "an axis in runs"),
        ([Out("y", f32, "n")], "n n/4", "n twice"),
        ([Out("y", f32, "m n")], "m n", r"must take \(fn, args, m, n\)"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(signature, over, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kernel(*signature, over=over)(no_var)
