"""A program sees the attributes that its function would, and keeps no object alive."""

import dataclasses
import gc
import logging
import types
import weakref
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest

import tilewright as tw

X = np.ones(3, np.float32)


class Slotted:
    __slots__ = ("factor",)


@dataclasses.dataclass
class Options:
    eps: float


def helper(model):
    return model.helped


class Scale:
    def __init__(self, gain):
        self.gain = gain

    def __call__(self, x):
        return x * self.gain


class Model:
    default = 1.0

    def __init__(self):
        self.gain, self.helped, self._hidden = X * 2, X * 3, X * 5
        self.layers = [Scale(X * 7)]
        self.table = OrderedDict(first=X * 11)
        self.slotted, self.options, self.space = Slotted(), Options(0.5), types.SimpleNamespace(flag=False)
        self.slotted.factor = 13
        self.runs = 0
        self.unread = 0

    @property
    def hidden(self):
        return self._hidden

    def plain(self, x):
        self.runs += 1
        x = x * (self.gain + 1) * helper(self) * self.hidden * self.default * self.slotted.factor + self.options.eps
        for layer in self.layers:
            x = layer(x)
        for bias in self.table.values():
            x = x + bias
        return -x if self.space.flag else x

    forward = tw.program(plain)


CHANGES = {
    "an array": lambda model: setattr(model, "gain", X * 17),
    "through a function": lambda model: setattr(model, "helped", X * 17),
    "behind a property": lambda model: setattr(model, "_hidden", X * 17),
    "over the class's": lambda model: setattr(model, "default", 17.0),
    "a slot": lambda model: setattr(model.slotted, "factor", 17),
    "a number": lambda model: setattr(model.options, "eps", 17.0),
    "a flag": lambda model: setattr(model.space, "flag", True),
    "a layer's": lambda model: setattr(model.layers[0], "gain", X * 17),
    "another layer": lambda model: model.layers.append(Scale(17)),
    "an item": lambda model: model.table.update(first=X * 17),
    "another item": lambda model: model.table.update(second=X * 17),
}
WAYS = {
    "decorated": lambda model: model.forward,
    "bound": lambda model: tw.program(model.plain),
    "closed over": lambda model: tw.program(lambda x: model.plain(x)),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("change", CHANGES)
def test_a_rebound_attribute_records_again(change, way):
    model = Model()
    program = WAYS[way](model)
    before = program(X)
    model.unread = model.new = 1
    assert np.array_equal(program(X), before)
    CHANGES[change](model)
    after = program(X)
    assert np.array_equal(program(X[:1]), after)
    assert model.runs == 2
    assert np.array_equal(after, model.plain(X))
    assert not np.array_equal(after, before)


SETTINGS = SimpleNamespace(gain=2.0)
LOG = logging.getLogger(__name__)


def test_a_global_object_is_followed_and_a_logger_is_not(monkeypatch):
    recordings = []

    @tw.program
    def function(x):
        LOG.debug("recording")
        recordings.append(None)
        return x * SETTINGS.gain

    x = np.ones(2, np.float32)
    assert function(x)[0] == 2
    logging.getLogger(f"{__name__}.another").setLevel(logging.INFO)
    assert (function(x)[0], len(recordings)) == (2, 1)
    monkeypatch.setattr(SETTINGS, "gain", 3.0)
    assert function(x)[0] == 3


def test_two_attributes_that_were_one_object():
    program = tw.program(lambda model, x: x * model.first[0] + model.second[0])
    model = Model()
    model.first = model.second = [2]
    assert program(model, X)[0] == 4
    model.second = [3]
    assert program(model, X)[0] == 5


def test_a_name_that_is_computed():
    program = tw.program(lambda model, x: x * getattr(model, f"gain{1 + 1}"))
    model = Model()
    for gain in (2, 3):
        model.gain2 = X * gain
        assert program(model, X)[0] == gain


def test_a_torch_module():
    torch = pytest.importorskip("torch")

    class Gain(torch.nn.Module):
        @tw.program
        def forward(self, x):
            return x * self.gain

    module = Gain()
    for gain in (2.0, 3.0):
        module.gain = torch.nn.Parameter(torch.full((3,), gain))
        assert module(torch.ones(3))[0] == gain


def test_neither_an_instance_nor_its_old_arrays_are_kept():
    gc.disable()
    try:
        model = Model()
        model.forward(X)
        old = weakref.ref(model.helped)
        model.helped = X * 17
        model.forward(X)
        assert old() is None
        dropped = [weakref.ref(thing) for thing in (model, model.helped, model.layers[0], model.layers[0].gain)]
        del model
        assert [reference() for reference in dropped] == [None] * 4
    finally:
        gc.enable()


def test_an_instance_at_a_dead_ones_address_is_another():
    program = tw.program(Scale.__call__)
    assert [program(Scale(X * gain), X)[0] for gain in range(20)] == list(range(20))


def test_the_collector_does_not_free_a_prepared_call_while_its_guards_run(python):
    """An argument that dies takes the program's prepared calls with it. Python's debugging allocator spoils them."""
    script = """
        import dataclasses, gc

        class Model: ...

        @dataclasses.dataclass
        class Settings:
            factor: float

        program, ones = tw.program(lambda model, x: x * model.settings.factor), np.ones(3, np.float32)
        dicts = []
        gc.disable()
        for allocations in range(-3, 12):
            kept, dying = Model(), Model()
            kept.settings, dying.settings, dying.itself = Settings(2.0), Settings(3.0), dying
            program(dying, ones), program(kept, ones)
            kept.settings = Settings(2.0)  # whose `__dict__` the guards will make
            dicts += [{} for _ in range(100)]  # so that Python has none to spare
            del dying
            gc.set_threshold(gc.get_count()[0] + allocations)
            gc.enable()
            assert program(kept, ones).tolist() == [2, 2, 2]
            gc.disable()
    """
    python(script, PYTHONMALLOC="debug")
