"""A PReLU with a common bug, for `check` to find. prelu.py is the mended layer.

camloom check examples/layers/prelu_bug.py --input 2,8,5,5 --set slope=8
"""

import numpy as np

import camloom

KERNEL = """
__global__ void prelu(const float* x, const float* slope, float* out, int n, int channels) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i] > 0 ? x[i] : x[i] * slope[i % channels];
}
"""


def on_the_cpu(x: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """The kernel's indexing in NumPy, so that the bug shows without a GPU too."""
    i = np.arange(x.size).reshape(x.shape)
    return np.where(x > 0, x, x * slope.ravel()[i % x.shape[1]])


@camloom.layer(cuda=KERNEL, cpu=on_the_cpu)
def prelu(x: np.ndarray, *, slope: np.ndarray) -> np.ndarray:
    return np.where(x > 0, x, x * slope.reshape(-1, *[1] * (x.ndim - 2)))
