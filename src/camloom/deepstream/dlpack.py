"""Where a DLPack tensor lies.

pyservicemaker's `__dlpack_device__` answers "CUDA" for host memory too, so only the capsule can be believed. Reading
that also spares building an array for each frame.
"""

import ctypes
from typing import Any

import numpy as np

from camloom.deepstream.binding import Output
from camloom.errors import ModelError

_CUDA = 2
_DTYPES = {(2, 32): "f4", (2, 16): "f2", (0, 8): "i1", (0, 32): "i4", (0, 64): "i8", (1, 8): "u1"}  # by code and bits
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


def describe(name: str, tensor: Any) -> tuple[Output, int | None, int]:
    """What it is, its GPU and its address. It must be packed, as every output of nvinfer is."""
    capsule = tensor.__dlpack__()  # not consumed, so it frees itself
    found = _Tensor.from_address(_pointer_in(capsule, b"dltensor"))
    if (dtype := _DTYPES.get((found.code, found.bits))) is None:
        raise ModelError(f'the output "{name}" has a type that cannot be read; export it as float32 or float16')
    output = Output(name, tuple(found.shape[: found.ndim]), np.dtype(dtype))
    return output, found.device_id if found.device_type == _CUDA else None, found.data + found.byte_offset
