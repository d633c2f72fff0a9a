"""What stays in float16 when it is asked for, and what must not."""

import numpy as np
import pytest

from tests import needs
from tests.engine.lowering_graphs import CHANNEL, assert_matches, floats, model_of, picture

torch = needs.module("torch")
lowering = needs.module("camloom.engine.backends.torch.lowering")
CPU = torch.device("cpu")


def test_backbone_stays_half_and_channels_last():
    model = model_of(
        "a = Conv(x, w) b = BatchNormalization(a, scale, bias, bias, variance) c = PRelu(b, slope) d = Mul(c, slope)"
        " e = Add(slope, d) f = Clip(e, low, high) p = GlobalAveragePool(f) s = Sigmoid(p) h = Mul(f, s)"
        " i = Concat<axis=1>(h, f) j = Resize(i, , by) k = Pad(j, pads) y = Conv(k, v)",
        w=floats(4, 4, 3, 3),
        v=floats(2, 8, 1, 1),
        variance=np.ones(4),
        slope=floats(4, 1, 1),
        low=0.0,
        high=6.0,
        by=[1.0, 1, 2, 2],
        pads=[0, 0, 1, 0, 0, 0, 0, 1],
        **CHANNEL,
    )
    module = lowering.lower(model, CPU, True)
    interpreter = torch.fx.Interpreter(module, garbage_collect_values=False)
    interpreter.run(torch.from_numpy(picture(model, 2)).to(torch.float16, memory_format=torch.channels_last))
    maps = [value for value in interpreter.env.values() if isinstance(value, torch.Tensor) and value.ndim == 4]
    assert len(maps) > 15
    for value in maps[:-2]:  # The last two are the output's cast and layout.
        assert value.dtype == torch.float16
        assert value.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    "middle",
    [
        "b = Pow(a, two) m = ReduceMean(b) c = Div(b, m)",
        "b = Mul(a, a) m = ReduceMean(b) c = Div(b, m)",
        "m = ReduceSum(a) c = Div(a, m)",
        "b = Mul(a, huge) c = Div(b, huge)",
        "z = Sub(a, a) m = Add(z, tiny) c = Div(z, m)",
        "c = InstanceNormalization(a, scale, bias)",
    ],
)
def test_half_does_not_overflow(middle):
    weights = {"w": np.eye(4).reshape(4, 4, 1, 1), "two": 2.0, "huge": 1e6, "tiny": 1e-12, **CHANNEL}
    model = model_of(f"a = Conv(x, w) {middle} y = Conv(c, w)", **weights)
    x = torch.from_numpy(np.abs(picture(model, 2)) * 2000)
    assert_matches(lowering.lower(model, CPU, True), model, x, tolerance=1e-2)


def test_boxes_are_decoded_in_float32():
    model = model_of("a = Conv(x, w) y = Add(a, grid)", w=np.eye(4).reshape(4, 4, 1, 1), grid=floats(9, 10) + 600)
    assert_matches(lowering.lower(model, CPU, True), model, torch.from_numpy(picture(model, 2)), tolerance=1e-5)


def test_boxes_leave_a_sigmoid_in_float32():
    model = model_of("a = Conv(x, w) y = Sigmoid(a)", w=np.eye(4).reshape(4, 4, 1, 1))
    x = torch.from_numpy(picture(model, 2)).half().float()
    assert_matches(lowering.lower(model, CPU, True), model, x, tolerance=1e-6)


@pytest.mark.parametrize(
    "middle",
    [
        # Offsets of a pixel or so from a place near the right edge, where float16's steps are half a pixel.
        "o = MatMul(x, pick) s = Div(o, width) grid = Add(s, edge) c = GridSample(a, grid)",
        "grid = MatMul(x, thirds) c = GridSample(a, grid)",
        "s = Mul(a, width) angles = Add(s, a) c = Sin(angles)",
        "angles = MatMul(x, frequencies) c = Cos(angles)",
    ],
)
def test_positions_between_products_are_float32(middle):
    weights = {"pick": np.eye(2000, 2), "thirds": np.eye(2000, 2) / 3, "frequencies": np.eye(2000, 2) * 333.3}
    model = model_of(
        f"a = Conv(x, w) {middle} y = Conv(c, w)",
        16,
        shape=(1, 8, 2000),
        w=np.ones((1, 1, 1, 1)),
        width=1000.0,
        edge=[0.9, 0.0],
        **weights,
    )
    x = torch.from_numpy(picture(model, 2)).half().float()
    assert_matches(lowering.lower(model, CPU, True), model, x, tolerance=3e-3)
