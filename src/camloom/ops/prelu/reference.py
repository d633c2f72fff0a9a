"""PReLU, slow and obvious."""

from typing import Any

import numpy as np


def prelu(x: Any, slope: Any, axis: int = 1) -> Any:
    slopes, shape = np.asarray(slope, np.float32), [1] * x.ndim
    if slopes.size != 1:
        shape[axis] = slopes.size
    with np.errstate(all="ignore"):
        return np.where(x > 0, x, x.astype(np.float32) * slopes.reshape(shape)).astype(x.dtype)
