"""Each operation gives what Python would, or is an error at the generator's line."""

import operator
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest

from tilewright.calls import run_once
from tilewright.dtypes import bf16, boolean, f16, f32, f64, i8, i32, i64, u8, u32
from tilewright.ir import Function, Pointer, Ptr, Target, Value, Var, concat, maximum, select
from tilewright.isa import baseline, runnable
from tilewright.runtime import In, InOut, Job, Kernel, Subroutine
from tilewright.testing import guarded


@dataclass(frozen=True)
class Script(Kernel):
    body: Callable
    signature = In("x", u8, "inputs"), InOut("out", u8, "results")

    def plan(self, fn, args, machine):
        return Job(tasks=1, nanoseconds=0)

    def task(self, fn, args, job, index, scratch):
        self.body(fn, args.x.data, args.out.data)


def run(body, x, out, isa=None):
    """Run `body(fn, x, out)` on pointers to bytes. The inputs are read at run time, so LLVM folds nothing."""
    run_once(Script(isa or baseline(), body), x=x.reshape(-1).view(np.uint8), out=out.reshape(-1).view(np.uint8))
    return out


def wrapped(number, dtype):
    return np.array(number % (1 << dtype.bits), f"u{dtype.size}").astype(dtype.numpy).item()


@pytest.mark.parametrize("dtype", [i8, u8, i32, i64])
def test_integer_operators_are_pythons(dtype):
    bits, info = dtype.bits, np.iinfo(dtype.numpy)
    numbers = {info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 5, 7, bits - 1, bits, 100, info.max}
    pairs = [(x, y) for x in numbers for y in numbers if min(x, y) >= info.min]
    binary = {
        operator.floordiv: lambda x, y: x // y if y else 0,
        operator.mod: lambda x, y: x % y if y else x,
        operator.lshift: lambda x, y: x << (y if 0 <= y < bits else bits),
        operator.rshift: lambda x, y: x >> (y if 0 <= y < bits else bits),
    }
    like_python = [operator.eq, operator.ne, operator.lt, lambda x, _: abs(x), lambda x, _: ~x, lambda x, _: x == 7]
    for n in (1, 2, 3, 64, 100, *([-1, -2, -3] if info.min else [])):
        like_python += [lambda x, _, n=n: x // n, lambda x, _, n=n: x % n, lambda x, _, n=n: divmod(x, n)[1]]
    operations = binary | {operation: operation for operation in like_python}

    def body(fn, x, out):
        with fn.loop(len(pairs)) as i:
            for n, operation in enumerate(operations):
                result = operation(*(x.view(dtype) + 2 * i).load(2))
                out.view(dtype)[n * len(pairs) + i] = result.to(dtype)

    results = run(body, np.array(pairs, dtype.numpy), np.zeros((len(operations), len(pairs)), dtype.numpy))
    assert results.tolist() == [[wrapped(truth(*pair), dtype) for pair in pairs] for truth in operations.values()]


def test_conversions_constants_and_lanes_mean_what_they_say():
    floats = np.float32([1.9, -1.9, 3e9, -3e9, np.nan, np.inf, 100, 2])
    expressions = [
        (lambda v: v.to(i32), [1, -1, 2**31 - 1, -(2**31), 0, 2**31 - 1, 100, 2]),
        (lambda v: v.to(u8), [1, 0, 255, 0, 0, 255, 100, 2]),
        (lambda v: v[6:].to(i32).to(boolean), [1, 1]),
        (lambda v: v.fn.const(f16, [1.5, -2, -0.0]).to(f32), [1.5, -2, 0]),
        (lambda v: -v.fn.const(bf16, 3), [-3]),
        (lambda v: v[6:].to(f16) > 2.5, [1, 0]),
        (lambda v: maximum(v[6:].to(bf16), 50), [100, 50]),
        (lambda v: v[-1], [2]),
        (lambda v: sum(v[6:]), [102]),
        (lambda v: np.float32(0.5) * v[6:], [50, 1]),
        (lambda v: select(v[6:] > 50, v[6], v[7] + 1), [100, 3]),
        (lambda v: v[6].take([1], v[7]), [2]),
        (lambda v: v[7].to(i32).reduce("add"), [2]),
        (lambda v: (v[6:].to(i32) * -1).bit_count(), [28, 31]),
        (lambda v: v[:3].reduce("max"), [3e9]),
        (lambda v: v[4:7].reduce("max") != v[4:7].reduce("max"), [1]),
        (lambda v: v[6:].reduce("min"), [2]),
        (lambda v: 1 << v[7].to(i32), [4]),
        (lambda v: 7 % v[7].to(i32), [1]),
        (lambda v: -v[7].to(i32) & 0xFFFFFF00, [-256]),
        (lambda v: (v[:7] > 0).bitmask(), [0b1100101]),
        (lambda v: v[7].to(i64).leading_zeros(), [62]),
    ]

    def body(fn, x, out):
        for n, (expression, _) in enumerate(expressions):
            (out.view(f64) + 8 * n).store(expression(x.view(f32).load(8)).to(f64))

    results = run(body, floats, np.zeros((len(expressions), 8)))
    assert [row[: len(want)].tolist() for row, (_, want) in zip(results, expressions, strict=True)] == [
        want for _, want in expressions
    ]


def test_a_narrow_index_is_widened_before_it_is_scaled():
    def body(fn, x, out):
        out.view(f32)[0] = x.view(f32)[x.view(f32)[100].to(u8)]

    assert run(body, np.arange(128, dtype=np.float32), np.zeros(1, np.float32)) == 100


@pytest.mark.parametrize("isa", runnable(), ids=lambda isa: isa.name)
@pytest.mark.parametrize(("dtype", "lanes"), [(i32, 1), (i32, 8), (i32, 12), (u8, 16)])
def test_partial_loads_and_stores_take_any_count(isa, dtype, lanes):
    def load(fn, x, out):
        out.view(dtype).store((x + 8).view(dtype).load(lanes, x.view(i64)[0]))

    def store(fn, x, out):
        out.view(dtype).store(fn.const(dtype, range(1, lanes + 1)), x.view(i64)[0])

    for count in (-1, *range(lanes + 2), 1 << 32):
        values = np.arange(1, np.clip(count, 0, lanes) + 1, dtype=dtype.numpy)
        x = guarded(np.frombuffer(np.int64(count).tobytes() + values.tobytes(), np.uint8))
        for body in (load, store):
            assert run(body, x, np.zeros(lanes + 1, dtype.numpy), isa).tolist() == [
                *values.tolist(),
                *[0] * (lanes + 1 - len(values)),
            ]


def test_loops_iterate_as_range_does():
    def body(fn, x, out):
        first, stop, step = x.view(i64).load(3)
        for row, stride in enumerate([step, -3]):
            iteration = Var(fn.index(0))
            with fn.loop(first, stop, stride) as i:
                out.view(i64)[16 * row + iteration.value] = i
                iteration.value += 1
        for i, _ in fn.sweep(stop, 4):
            out.view(i64)[32 + i // 4] = i

    for first, stop, step in [(0, 9, 2), (9, 0, -2), (9, -3, 2), (0, 9, -1), (-4, -9, -4), (3, 3, 1), (0, 9, 0)]:
        results = run(body, np.int64([first, stop, step]), np.full((3, 16), 99, np.int64))
        ranges = [range(first, stop, step) if step else [], range(first, stop, -3), range(0, stop, 4)]
        assert [row[row != 99].tolist() for row in results] == [list(expected) for expected in ranges]


@dataclass(frozen=True)
class Scale(Subroutine):
    def emit(self, fn, values: Annotated[Pointer, f32], factor: Annotated[Value, f32], place: Annotated[Value, i32]):
        values[place] *= factor


def start():
    fn = Function("f", (i32, u8, f32, Ptr(f32)), Target(16))
    return fn, *fn.args


def test_plain_numbers_take_the_types_of_a_subroutines_parameters():
    fn, *_ = start()
    assert [fn.argument("factor", dtype, 2).dtype for dtype in (f32, i32)] == [f32, i32]


MISTAKES = {
    "half of an integer": (lambda fn, n, byte, x, p: n * 0.5, "0.5 does not fit in int32"),
    "past a byte": (lambda fn, n, byte, x, p: byte < 256, "256 does not fit in uint8"),
    "below a byte": (lambda fn, n, byte, x, p: byte == -1, "-1 does not fit in uint8"),
    "wide mask": (lambda fn, n, byte, x, p: byte & 0x100, "256 does not fit"),
    "past float16": (lambda fn, n, byte, x, p: fn.const(f16, 70000), "does not fit in float16"),
    "past float32": (lambda fn, n, byte, x, p: x + 1e39, "does not fit in float32"),
    "fractions to select": (lambda fn, n, byte, x, p: select(n > 0, 0.5, 1.5), "does not fit in int64"),
    "text": (lambda fn, n, byte, x, p: x + "1", "with a str"),
    "long shift": (lambda fn, n, byte, x, p: n << 32, "cannot be shifted by 32"),
    "negative shift": (lambda fn, n, byte, x, p: n >> -1, "cannot be shifted by -1"),
    "division by zero": (lambda fn, n, byte, x, p: n % 0, "constant 0"),
    "floor of floats": (lambda fn, n, byte, x, p: x // 2, "float32 has no //"),
    "sum of booleans": (lambda fn, n, byte, x, p: (n > 0) + (n > 1), "bool has no add"),
    "count of booleans": (lambda fn, n, byte, x, p: (n.repeat(4) > 0).reduce("add"), "cannot be reduced"),
    "Python's range": (lambda fn, n, byte, x, p: range(n), "use fn.loop"),
    "unordered sum": (lambda fn, n, byte, x, p: p.load(4).reduce("add"), "sum_lanes"),
    "two roundings": (lambda fn, n, byte, x, p: x.to(f64).to(f16), "rounded twice"),
    "ragged view": (lambda fn, n, byte, x, p: byte.repeat(3).view(u32), "no whole number"),
    "lane past the end": (lambda fn, n, byte, x, p: p.load(4)[4], "no lane 4"),
    "lane of a scalar": (lambda fn, n, byte, x, p: x[1], "no lane 1"),
    "run-time lane": (lambda fn, n, byte, x, p: p.load(4)[n], "while code is generated"),
    "lanes past the end": (lambda fn, n, byte, x, p: p.load(4).take([3, 4]), "cannot take lanes"),
    "three to concat": (lambda fn, n, byte, x, p: concat([x, x, x]), "cannot take lanes from"),
    "float index": (lambda fn, n, byte, x, p: p[x], "one integer"),
    "vector index": (lambda fn, n, byte, x, p: p[n.repeat(4)], "one integer"),
    "sum of a pointer": (lambda fn, n, byte, x, p: sum(p), "no length"),
    "equal pointers": (lambda fn, n, byte, x, p: p == p + n, "address"),
    "narrow address": (lambda fn, n, byte, x, p: Pointer.at(n), "64-bit"),
    "vector in an element": (lambda fn, n, byte, x, p: operator.setitem(p, 0, p.load(4)), "one element"),
    "vector in a scalar Var": (lambda fn, n, byte, x, p: setattr(Var(x), "value", p.load(4)), "does not fit in a Var"),
    "Var for its value": (lambda fn, n, byte, x, p: Var(n) == 3, r"\.value"),
    "truth of a Var": (lambda fn, n, byte, x, p: not Var(n), r"\.value"),
    "Python's max": (lambda fn, n, byte, x, p: max(n, 3), "no truth"),
    "integer condition": (lambda fn, n, byte, x, p: fn.when(n).__enter__(), "one run-time comparison"),
    "vector condition": (lambda fn, n, byte, x, p: fn.when(p.load(4) > 0).__enter__(), "one run-time comparison"),
    "narrow mask": (lambda fn, n, byte, x, p: select(p.load(4) > 0, p.load(8), 0), "cannot select"),
    "no step": (lambda fn, n, byte, x, p: fn.loop(0, n, 0).__enter__(), "cannot be 0"),
    "another function's": (lambda fn, n, byte, x, p: n + start()[1], "with one of"),
    "too few arguments": (lambda fn, n, byte, x, p: Scale(baseline()).call(fn, values=p, factor=x), "is given"),
    "swapped arguments": (
        lambda fn, n, byte, x, p: Scale(baseline()).call(fn, values=p, factor=n, place=x),
        "factor of Scale",
    ),
    "pointer to another type": (
        lambda fn, n, byte, x, p: Scale(baseline()).call(fn, values=p.view(i32), factor=x, place=n),
        "values of",
    ),
    "number for a pointer": (
        lambda fn, n, byte, x, p: Scale(baseline()).call(fn, values=0, factor=x, place=n),
        "values of",
    ),
    "two signatures": (lambda fn, n, byte, x, p: (fn.call("g", i32), fn.call("g", f32)), "elsewhere as"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_mistakes_are_refused_where_they_are_written(name):
    mistake, message = MISTAKES[name]
    with pytest.raises((TypeError, ValueError, IndexError, ZeroDivisionError), match=message):
        mistake(*start())


def carried_value(fn, n, x, p):
    with fn.loop(n) as i:  # here
        x = x + p[i]
        p[i] = x


def carried_number(fn, n, x, p):
    total = 0
    with fn.loop(n) as i:  # here
        total += p[i]
        p[i] = total


def carried_pointer(fn, n, x, p):
    for _, count in fn.sweep(n, 4):  # here
        p.store(x.repeat(4), count)
        p += 4


def carried_predecessor(fn, n, x, p):
    with fn.forever() as leave:  # here
        leave.when(p[0] == x)
        x = p[0]


def conditional_assignment(fn, n, x, p):
    result = x
    with fn.when(n > 0):  # here
        result = 1.0
    p[0] = result


def value_after_its_loop(fn, n, x, p):
    with fn.loop(n) as i:
        last = [p[i]]
    p[0] = last[0]  # here


def value_of_the_other_arm(fn, n, x, p):
    with fn.branch(n > 0) as (then, otherwise):
        with then:
            place = p + n
        with otherwise:
            place[0] = x  # here


def var_after_its_branch(fn, n, x, p):
    with fn.switch(n) as case, case(1):
        total = Var(x)
    p[0] = total.value  # here


def code_between_arms(fn, n, x, p):
    with fn.branch(n > 0) as (then, _):
        p[0] = x
        with then:  # here
            p[1] = x


def abandoned_sweep(fn, n, x, p):
    for _ in fn.sweep(n, 4):
        break
    fn.finish()  # here


@pytest.mark.parametrize(
    ("generator", "message"),
    [
        (carried_value, "`x` would not carry"),
        (carried_number, "`total` would not carry"),
        (carried_pointer, "`p` would not carry"),
        (carried_predecessor, "`x` would not carry"),
        (conditional_assignment, "`result` would change"),
        (value_after_its_loop, "has ended"),
        (value_of_the_other_arm, "has ended"),
        (var_after_its_branch, "has ended"),
        (code_between_arms, "between the arms"),
        (abandoned_sweep, "half written"),
    ],
)
def test_mistakes_of_control_flow_are_refused_at_their_line(generator, message):
    fn, n, _, x, p = start()
    with pytest.raises(TypeError, match=message) as caught:
        generator(fn, n, x, p)
    [line] = [frame.line for frame in traceback.extract_tb(caught.tb) if frame.name == generator.__name__]
    assert line.endswith("# here")


def test_a_name_may_be_used_afresh_in_a_loop():
    def body(fn, x, out):
        value = x[0]
        for i in range(2):
            out[i] = value
        with fn.loop(2, 4) as i:
            out = out.view(u8)
            value = x[1]
            value += 1
            out[i] = value

    assert run(body, np.uint8([5, 8]), np.zeros(4, np.uint8)).tolist() == [5, 5, 9, 9]
