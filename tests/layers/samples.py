"""Layers as users write them, for several test files."""

import numpy as np

import camloom

LEAKY = """
__global__ void leaky(const float* x, float* y, int n, float slope) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] > 0 ? x[i] : x[i] * slope;
}
"""
PRELU = """
template <typename T>
__global__ void prelu(const T* x, const T* slope, T* y, int n, int channels, int plane) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] > T(0) ? x[i] : x[i] * slope[i / plane % channels];
}
"""


def fast_leaky(x, *, slope):
    return np.maximum(x, 0) + np.minimum(x, 0) * slope


@camloom.layer(cuda=LEAKY, cpu=fast_leaky)
def leaky(x, *, slope: float):
    return np.where(x > 0, x, x * slope)


def prelu_reference(x, *, slope: np.ndarray):
    return np.where(x > 0, x, x * slope.reshape(-1, *[1] * (x.ndim - 2)))


prelu = camloom.layer(prelu_reference, name="my_prelu", cuda=PRELU)


@camloom.layer(shape=lambda x: (x[0], x[1] * x[2] * x[3]), cuda=lambda x: x.reshape(len(x), -1) + 0)
def flat(x):
    return x.reshape(len(x), -1)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)
