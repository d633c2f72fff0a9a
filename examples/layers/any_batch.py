"""A plate reader that was exported at batch 4 with a TensorRT plugin node, run at any batch up to 32.

python examples/layers/any_batch.py [MODEL.onnx]

Without a model, a small one of that kind is made up.
"""

import sys

import numpy as np
import onnx

import camloom


@camloom.layer(name="LReLU_TRT")  # the node's operator; `camloom inspect` shows what it takes
def leaky(x: np.ndarray, *, negSlope: float) -> np.ndarray:
    return np.where(x > 0, x, x * negSlope)


def made_up_export() -> onnx.ModelProto:
    net = camloom.Network()
    features = net.input("input", (4, 3, 24, 94)).conv2d(np.random.default_rng(0).normal(size=(68, 3, 24, 9)), stride=5)
    net.output("output", leaky(features, negSlope=0.1).reshape(4, 68, 18))
    return net.to_onnx()


if __name__ == "__main__":
    model = sys.argv[1] if len(sys.argv) > 1 else made_up_export()
    with camloom.Engine.build(model, batch=(1, 8, 32), compile=False) as engine:
        for count in (1, 5, 32):
            plates = np.ones((count, 3, 24, 94), np.float32)
            print(engine.run({"input": plates})["output"].shape)
