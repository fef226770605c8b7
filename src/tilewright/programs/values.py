"""What a function sees in place of its arguments while it is recorded. All that a graph cannot hold is refused."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from tilewright.graph import Node
from tilewright.graph.operators import of_python
from tilewright.ops import matmul

if TYPE_CHECKING:
    from tilewright.programs.recording import Recording


def refuse(what: str, advice: str = "") -> NoReturn:
    raise TypeError(f"{what} cannot be recorded in a tw.program{advice and '; '}{advice}")


def _refusing(what: str, advice: str = "") -> Callable[..., NoReturn]:
    return lambda *args, **kwargs: refuse(what, advice)


class Recorded:
    """A value that will be another in later calls."""

    __slots__ = ("_node", "_recording")

    def __init__(self, recording: "Recording", node: Node) -> None:
        self._recording = recording
        self._node = node

    @property
    def _value(self) -> Any:
        """As a lowering sees it, in the call that is being recorded."""
        return self._recording.value_of(self)


class RecordedOperand(Recorded):
    """One that holds arrays, whose values are not known until the call runs."""

    __slots__ = ()

    __bool__ = _refusing("an `if` on a value", "np.where chooses between arrays")
    __int__ = __index__ = __float__ = __complex__ = __round__ = _refusing("the use of a value as a Python number")
    __array__ = _refusing(
        "a conversion to a NumPy array", "to index or take from a plain array, use np.asarray(array, like=x)"
    )
    __torch_function__: Any = classmethod(_refusing("a PyTorch function"))
    __reduce_ex__ = _refusing("a pickle, or the copy module,")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"the attribute {name}")


class RecordedObject(RecordedOperand):
    """A `Quantized`, a `Packed`, or another object that holds arrays."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy then leaves `array @ self` to us

    __len__ = _refusing("len() of anything but an array", "its shape has the length")
    __getitem__ = _refusing("an index on anything but an array")

    def __repr__(self) -> str:
        return f"<a recorded {type(self._value).__name__.removesuffix('View')}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or callable(getattr(self._value, name, len)):
            return super().__getattr__(name)
        return self._recording.take(of_python(getattr), self, name)

    def __matmul__(self, other: Any) -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return matmul(other, self)
