"""nvinfer's buffers, and the rules of C that a probe must keep to. The two bindings' stand-ins are built on it.

A breach is noted as well as raised, so that `push` fails even though the probe catches every exception.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

LABEL_FIELD = 128
breaches = []


def require(holds, rule):
    if not holds:
        breaches.append(rule)
        raise AssertionError(rule)


def unsigned(value):
    return isinstance(value, int) and 0 <= value < 2**64


def signed(value):
    return isinstance(value, int) and abs(value) < 2**31


def real(value):
    return isinstance(value, (int, float))


class Struct:
    """As with pybind11, only known fields can be set, to values of their type, and a struct is assigned by copy."""

    writable: ClassVar = {}  # each field's test, or its struct
    readable: ClassVar = ()

    def __init__(self, **values):
        for name in values:  # a stand-in can offer no field that it has not declared
            assert name[0] == "_" or name in self.readable or name in self.writable, name
        self.__dict__.update(values)

    def __getattr__(self, name):
        require(name in self.writable or name.startswith("__"), f"{type(self).__name__} has no {name}")
        if name not in self.writable:
            raise AttributeError(name)
        kind = self.writable[name]
        return self.__dict__.setdefault(name, kind() if isinstance(kind, type) else 0)

    def __setattr__(self, name, value):
        kind = self.writable.get(name)
        if kind is type(value):
            value = kind(**value.__dict__)
        elif kind is None or isinstance(kind, type) or not kind(value):
            require(False, f"{type(self).__name__}.{name} cannot be set to {value!r}")
        self.__dict__[name] = value


@dataclass
class Tensors:
    """One picture's outputs, by name. They are views of nvinfer's pool."""

    layers: dict
    unique_id: int = 1
    input_size: tuple = (640, 640)
    host_copy: bool = True

    @property
    def on_gpu(self):
        return not isinstance(next(iter(self.layers.values())), np.ndarray)


@dataclass
class Object:
    box: tuple  # left, top, width, height
    user_meta: list = field(default_factory=list)  # Tensors, or anything else for another kind of meta


@dataclass
class Frame:
    user_meta: list = field(default_factory=list)
    objects: list = field(default_factory=list)  # an earlier model's
    source_size: tuple = (720, 1280)
    infer_done: bool = False
    added: list = field(default_factory=list)  # of Added


@dataclass
class Added:
    label: str
    class_id: int
    score: float
    box: tuple
    parent: Object | None
    meta: Struct


def infer(outputs, batch_size=None, device="cpu", **facts):
    """What nvinfer attaches for {name: [B, ...]}. It fills one buffer for each output and batch of its own."""
    count, pictures = len(next(iter(outputs.values()))), []
    for start in range(0, count, batch_size or count):
        pool = {name: _on(device, array[start : start + (batch_size or count)]) for name, array in outputs.items()}
        rows = range(len(next(iter(pool.values()))))
        pictures += [Tensors({name: array[row] for name, array in pool.items()}, **facts) for row in rows]
    return pictures


def _on(device, array):
    padded = np.concatenate([array, array[:1]])  # so that two buffers never happen to follow each other
    if device == "cpu":
        return padded[:-1]
    import cupy

    copied = cupy.asarray(padded)
    cupy.cuda.Device().synchronize()
    return copied[:-1]


def address_of(array):
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


class Buffer:
    """What C owns for one call of the probe."""

    def __init__(self, frames, pool_size):
        self.frames, self.pool_size = frames, pool_size
        self.locks = 0
        self.loose, self.lent = {}, []  # objects from the pool that are on no frame; references handed out

    def lend(self, meta):
        self.lent.append(weakref.ref(meta))
        return meta

    def acquire(self, kind):
        if not self.pool_size:
            return None
        self.pool_size -= 1
        meta = kind()
        self.loose[id(meta)] = meta
        return meta

    def attach(self, meta):
        require(self.loose.pop(id(meta), None) is meta, "an object is not from the pool, or is attached twice")

    def close(self):
        if self.locks:
            breaches.append("the lock is still held")
        if self.loose:
            breaches.append("an object was taken from the pool and never attached")
        if any(reference() is not None for reference in self.lent):
            breaches.append("a reference outlives its buffer")
        found, breaches[:] = breaches[:], []
        assert not found, found


def added(meta, label, parent):
    rect = meta.rect_params
    return Added(label, meta.class_id, meta.confidence, (rect.left, rect.top, rect.width, rect.height), parent, meta)
