"""A prepared call, as the interpreter reads it: 64-bit words.

    | registers | most arguments | constants | the constants, the last first | the instructions |

An instruction is four words, `(op, target, x, y)`. It sets register `target` from its operands `x` and `y`. An
operand is the number of a register or, below zero, counts back from the first instruction to a constant.
"""

from enum import IntEnum, auto

HEADER_WORDS = 3
ARGUMENTS_REGISTER = 0  # starts as the tuple of the call's arguments
ISA_REGISTER = 1  # starts as the instruction set that the caller has forced, or None


class Op(IntEnum):
    # Arithmetic saturates, so that sizes that are too large fail to be allocated.
    ADD = 0
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()  # rounds down
    MINIMUM = auto()
    MAXIMUM = auto()
    AND = auto()
    TO_REAL = auto()  # the bits of x as a float64
    REAL_AT_MOST = auto()  # 1 if x <= y as float64, else 0
    LOAD = auto()  # the word at address x + y

    # Any of these may find that the call was prepared for other arguments. They come before BEGIN.
    GUARD_EQUAL = auto()
    GUARD_UNEQUAL = auto()
    GUARD_LESS = auto()
    GUARD_AT_MOST = auto()
    ATTRIBUTE = auto()  # getattr(x, y)
    ITEM = auto()  # x[y]
    APPLY = auto()  # x(y), for a function that is written in C
    INTEGER = auto()  # the value of the Python int x

    BEGIN = auto()  # the address of an arena of x bytes
    ARGUMENTS = auto()  # `target` operands follow, and are the next instruction's arguments
    NEW_ARRAY = auto()  # of type x with y axes; its arguments are data, base, flags, the shape and the strides
    LAUNCH = auto()  # the kernel at address x
    JUMP_IF_LESS = auto()  # by `target` words, if x < y
    END = auto()  # the GIL is held again
    NEW_INTEGER = auto()  # the Python int x
    SCALAR = auto()  # the NumPy scalar in x, an array with no axes
    TUPLE = auto()  # of its x arguments
    CALL = auto()  # x(*y)
    RETURN = auto()  # x
