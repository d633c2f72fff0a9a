"""A PReLU layer in CUDA: checked, and then put in the place of a model's PRelu nodes.

camloom check examples/layers/prelu.py --input 2,8,5,5 --set slope=8
python examples/layers/prelu.py mtcnn_rnet.onnx
"""

import sys

import numpy as np

import camloom

KERNEL = """
__global__ void prelu(const float* x, const float* slope, float* out, int n, int channels, int plane) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i] > 0 ? x[i] : x[i] * slope[i / plane % channels];
}
"""


@camloom.layer(cuda=KERNEL)
def prelu(x: np.ndarray, *, slope: np.ndarray) -> np.ndarray:
    return np.where(x > 0, x, x * slope.reshape(-1, *[1] * (x.ndim - 2)))


if __name__ == "__main__":
    example, slope = np.random.randn(2, 8, 5, 5), np.random.rand(8)
    print(camloom.check(prelu, example.astype("f4"), slope=slope.astype("f4")))  # the kernel needs a GPU
    net = camloom.Network(sys.argv[1])
    print("replaced", net.replace("PRelu", prelu), "nodes")
    print(camloom.check(net, precision="fp32", compile=False))
