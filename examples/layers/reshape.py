"""A network built in code around a custom Reshape, saved by one process and loaded by another.

python examples/layers/reshape.py save reshape.loom
python examples/layers/reshape.py load reshape.loom
"""

import math
import sys

import numpy as np

import camloom

KERNEL = """
__global__ void copy(const float* x, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i];
}
"""


@camloom.layer(cuda=KERNEL, shape=lambda x, rows: (x[0], rows, math.prod(x[1:]) // rows))
def reshape(x: np.ndarray, *, rows: int) -> np.ndarray:
    return x.reshape(len(x), rows, -1)


if __name__ == "__main__":
    action, path = sys.argv[1:]
    if action == "save":
        net = camloom.Network()
        net.output("y", reshape(net.input("x", ("batch", 1, 4, 4)).scale(2), rows=2))
        camloom.Engine.build(net, batch=(1, 4, 16), compile=False).save(path)
    else:
        x = np.arange(-10, 6, dtype=np.float32).reshape(1, 1, 4, 4)
        print(camloom.Engine.load(path).run({"x": x})["y"].tolist())
