"""A stand-in for CuPy on the CPU. Like CuPy's, its arrays refuse to mix with NumPy's, and it has
only the functions and options that CuPy has. It counts calls, and copies back to the host."""

import operator

import numpy
from thinc.api import NumpyOps, Ops

FUNCTIONS = """abs add arange ascontiguousarray clip concatenate copyto dot empty equal exp
    flatnonzero full greater greater_equal matmul max maximum multiply ones sign sqrt square stack
    subtract where zeros""".split()  # noqa: SIM905
METHODS = "any argmax astype copy fill max ravel reshape sum take transpose view".split()  # noqa: SIM905
BINARY = "add sub mul truediv pow matmul and or".split()  # noqa: SIM905
COMPARISONS = "eq ne lt le gt ge".split()  # noqa: SIM905


class Calls:
    to_host = on_device = 0


def unwrap(value):
    if isinstance(value, DeviceArray):
        return value.data
    if isinstance(value, numpy.ndarray):
        raise TypeError("a NumPy array was mixed with a device array")
    if isinstance(value, list | tuple):
        return type(value)(map(unwrap, value))
    return value


def on_device(function):
    def call(*args, **kwargs):
        assert "mode" not in kwargs, "CuPy has no such option"
        if function is numpy.matmul and "out" in kwargs:
            assert kwargs["out"].ndim > 1, "CuPy 12 and 13 crash on this"
        Calls.on_device += 1
        result = function(*unwrap(args), **{key: unwrap(value) for key, value in kwargs.items()})
        # CuPy has no scalars: a reduction gives an array without dimensions.
        is_array = isinstance(result, numpy.ndarray | numpy.generic)
        return DeviceArray(numpy.asarray(result)) if is_array else result

    return call


class DeviceArray:
    __array_ufunc__ = None

    def __init__(self, data):
        self.data = data

    shape = property(lambda self: self.data.shape)
    size = property(lambda self: self.data.size)
    ndim = property(lambda self: self.data.ndim)
    dtype = property(lambda self: self.data.dtype)
    T = property(lambda self: DeviceArray(self.data.T))

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit conversion to a NumPy array")

    def __len__(self):
        return len(self.data)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def get(self):
        Calls.to_host += 1
        return self.data.copy()

    def __float__(self):
        return float(self.get())

    def __bool__(self):
        return bool(self.get())


for name in METHODS:
    setattr(DeviceArray, name, on_device(getattr(numpy.ndarray, name)))
for name in ["neg", "getitem", "setitem", *COMPARISONS, *BINARY, *(f"i{op}" for op in BINARY)]:
    setattr(DeviceArray, f"__{name}__", on_device(getattr(operator, f"__{name}__")))
for name in BINARY:
    setattr(DeviceArray, f"__r{name}__", on_device(getattr(numpy.ndarray, f"__r{name}__")))


class Module:
    @staticmethod
    def array(value, **options):
        data = value.data if isinstance(value, DeviceArray) else value
        return DeviceArray(numpy.array(data, **options))

    def asarray(self, value):
        return value if isinstance(value, DeviceArray) else self.array(value)


XP = Module()
for name in FUNCTIONS:
    setattr(XP, name, on_device(getattr(numpy, name)))


class DeviceOps(Ops):
    def __init__(self):
        super().__init__("gpu", 0)
        self.xp = XP

    def to_numpy(self, data, **options):
        return data.get()

    def scatter_add(self, table, indices, values):
        numpy.add.at(*unwrap((table, indices, values)))


def move_to_device(nlp):
    """As `require_gpu` would have built it: array layers and what is under `with_cpu` stay on the
    host."""
    ops = DeviceOps()

    def move(node):
        assert isinstance(node.ops, NumpyOps)
        if "array_layer" in node.attrs:
            return
        node.ops = ops
        for name in node.param_names:
            node.set_param(name, XP.array(node.get_param(name)))
        if not node.name.startswith("with_cpu") or len(node.layers) > 1:
            for child in node.layers:
                move(child)

    for _, pipe in nlp.pipeline:
        move(pipe.model)
    return nlp
