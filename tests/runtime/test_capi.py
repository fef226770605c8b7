"""An interpreter whose objects are laid out otherwise is refused, and does not crash."""

import sys

import pytest

from tilewright.runtime import capi


@pytest.mark.parametrize(
    ("name", "change", "field"),
    [
        ("OBJECT_TYPE", -8, "an object's type"),
        ("FLOAT_VALUE", -8, "a float's value"),
        ("SEQUENCE_LENGTH", 8, "a sequence's length"),
        ("TUPLE_ITEMS", -8, "a tuple's items"),
        ("LIST_ITEMS", 8, "a list's items"),
        ("_NUMPY_ABI", 1, "NumPy's functions"),
        ("ARRAY_DATA", 8, "an array's data"),
        ("ARRAY_NDIM", -8, "an array's number of axes"),
        ("ARRAY_DTYPE", -8, "an array's type"),
        ("ARRAY_FLAGS", -8, "an array's flags"),
        ("WRITEABLE", -0x300, "an array's flags"),
        ("ARRAY_SHAPE", 8, "an array's shape"),
        ("ARRAY_STRIDES", -8, "an array's strides"),
        ("DTYPE_CODES", 8, "a type's codes"),
    ],
)
def test_a_field_that_has_moved_is_named(monkeypatch, name, change, field):
    monkeypatch.setattr(capi, name, getattr(capi, name) + change)
    with pytest.raises(ImportError, match=f"keeps {field};"):
        capi.check_interpreter()


def test_the_import_fails_without_the_gil(python):
    script = """
        import sys
        sys._is_gil_enabled = lambda: False
        try:
            import tilewright
        except ImportError as error:
            print(error)
    """
    assert "PYTHON_GIL=1" in python(script, prelude="").stdout


def test_another_implementation_is_refused(monkeypatch):
    monkeypatch.setattr(sys.implementation, "name", "pypy")
    with pytest.raises(ImportError, match="64-bit CPython"):
        capi.check_interpreter()
