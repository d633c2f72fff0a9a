"""How an nvinfer config makes a model's input. Every part is stated, so that no head's default shows through."""

from collections.abc import Mapping
from typing import Any

from camloom.config.deepstream.group import Group

_SMOOTHER = {2: "cubic", 3: "super-sampling", 4: "Lanczos"}


def geometry(keys: Group) -> dict[str, Any]:
    """All that is needed to take a box back to its frame."""
    if keys.flag("input-tensor-from-meta"):
        raise keys.refusal(
            "input-tensor-from-meta",
            "leaves the preprocessing to nvdspreprocess, whose config is not read; state it with this file's keys",
        )
    values: dict[str, Any] = {"fit": "stretch"}
    if keys.flag("maintain-aspect-ratio"):
        values = {"fit": "center" if keys.flag("symmetric-padding") else "corner", "rounding": "down"}
    else:
        keys.ignore("the picture is stretched", "symmetric-padding")
    for key, length in (("infer-dims", 3), ("input-dims", 4), ("uff-input-dims", 4)):
        if "input_size" in values:
            keys.ignore("an earlier key gives the size", key)
        elif sizes := keys.integers(key):
            if len(sizes) != length or not all(0 < size <= 8192 for size in sizes[:3]):
                raise keys.refusal(key, f"is wrong; give channels;height;width{';order' * (length - 3)}, up to 8192")
            values["input_size"] = sizes[1:3]
    return values


def pixels(keys: Group, given: Mapping[str, Any]) -> dict[str, Any]:
    color = keys.integer("model-color-format", high=2)  # a model of one channel gets grey whatever this is
    scale, offsets = keys.number("net-scale-factor", 1.0), keys.numbers("offsets")
    if keys.text("mean-file") and "mean" not in given:
        raise keys.refusal("mean-file", "gives a mean for each pixel, which camloom lacks; use offsets, or --mean")
    if len(offsets) not in (0, 1 if color == 2 else 3):
        raise keys.refusal("offsets", f"has {len(offsets)} values; give one for each channel")
    if scale < 1e-9:
        keys.warn("net-scale-factor", "is not above 0, so it and the offsets are ignored, as in nvinfer")
        scale, offsets = 1.0, []
    scaling = keys.integer("scaling-filter", 6, high=6)
    if scaling in _SMOOTHER:
        keys.warn("scaling-filter", f"asks for {_SMOOTHER[scaling]}, which camloom lacks; it is bilinear here")
    keys.ignore("it is read from the model", "network-input-order", "uff-input-order")
    return {
        "color": "bgr" if color == 1 else "rgb",
        "interpolation": "linear" if 1 <= scaling <= 4 else "nearest",
        "pad": 0,
        "scale": scale,
        "mean": [scale * offset for offset in offsets] if any(offsets) else 0,
        "std": 1,
    }
