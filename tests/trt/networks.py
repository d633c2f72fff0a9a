"""Small networks, each with its answer in NumPy."""

import numpy as np

import camloom
from camloom.engine import BatchProfile
from camloom.engine.backends.tensorrt.backend import TensorRT
from camloom.engine.choice import Choices
from camloom.engine.opening import plan_for
from tests.layers.samples import flat, leaky, noise, prelu, prelu_reference

W, SLOPE = noise(6, 5, seed=1), np.float32([0.1, 0.5, -1])


@camloom.layer
def host_only(x):
    return np.cumsum(x, -1)


@camloom.layer(
    outputs={"halves": None, "signs": "int32"},
    shape=lambda x: ((x[0] * 2, (x[1] + 3) // 2 - 1), x),
    cuda=lambda x: (x.reshape(len(x) * 2, -1), (x > 0).astype("int32")),
)
def halve(x):
    return x.reshape(len(x) * 2, -1), (x > 0).astype(np.int32)


def build(model, batch=(1, 2, 4), precision="fp32", **options):
    return camloom.Engine.build(model, batch, "tensorrt", "cuda", precision, **options)


def network(function, *shape):
    net = camloom.Network()
    net.output("y", function(net.input("x", ("batch", *shape))))
    return net


def plain(weights=W):
    return network(lambda x: x @ weights + 1, 6)


def layered():
    """Kernels with an attribute and with a weight, a function with a shape rule, and standard nodes between them."""
    return network(lambda x: flat(prelu(leaky(x * 2, slope=0.3) - 1, slope=SLOPE)) @ W, 3, 2, 1)


def layered_answer(x):
    return prelu_reference(np.where(x > 0, x * 2, x * 0.6) - 1, slope=SLOPE).reshape(len(x), -1) @ W


def close(actual, expected, tolerance=1e-5):
    actual = actual.get() if hasattr(actual, "get") else actual
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def build_plan(model, profile, precision="auto"):
    return TensorRT.build_plan(plan_for(model, Choices(BatchProfile.of(profile), precision=precision), None, {}))
