"""A camera's counts of frames, in memory that compiled code shares."""

from ctypes import Structure, c_int64

import numpy as np

from camloom.ops._core.native import fields


class Counters(Structure):
    """Each has one thread that writes it, or the batcher's lock, so any thread may read them."""

    _fields_ = (
        *fields(c_int64, "live received processed errors reconnects"),
        ("skipped", c_int64),  # never decoded or never wanted: damaged, or left over at a stop
        ("unread", c_int64),  # skipped too, but because the user's head or probe raised
        ("shed", c_int64),  # dropped by a live camera before decoding, to stay current
        ("displaced", c_int64),  # likewise, but by a newer frame in the batcher
        ("superseded", c_int64),  # likewise, but after the model
        ("waiting", c_int64),  # in the batcher
        ("regular", c_int64),  # its first frames, as far as each has been one packet
    )


COUNTERS = np.dtype(Counters)
