"""Raw frames of the demo's street, laid out by hand."""

from functools import cache

import numpy as np

from camloom.demo import Scene


@cache
def street(number=0, width=640, height=360):
    return Scene(0).render(number)[:height, :width]


def yuv(rgb):
    """BT.601 in the limited range, with chroma of half the size."""
    weights = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]]) / 255
    y, u, v = np.rint(np.einsum("hwr,cr->chw", rgb, weights) + np.reshape([16, 128, 128], (3, 1, 1))).astype(np.uint8)
    return y, u[::2, ::2], v[::2, ::2]


def planes(name, rgb):
    """Two-dimensional, in bytes. Every YUV format holds the same picture."""

    def woven(*parts):
        return np.stack(parts, -1).reshape(len(parts[0]), -1)

    if name == "GRAY8":
        return [rgb[..., 1]]
    if "R" in name:
        return [woven(*(rgb[..., "RGB".index(x)] if x in "RGB" else np.full_like(rgb[..., 0], 7) for x in name))]
    y, u, v = yuv(rgb)
    tall_u, tall_v = (x.repeat(2, 0)[: len(y)] for x in (u, v))
    even = np.pad(y, ((0, 0), (0, y.shape[1] % 2)))
    return {
        "I420": [y, u, v],
        "YV12": [y, v, u],
        "NV12": [y, woven(u, v)],
        "NV21": [y, woven(v, u)],
        "Y42B": [y, tall_u, tall_v],
        "Y444": [y, *(x.repeat(2, 1)[:, : y.shape[1]] for x in (tall_u, tall_v))],
        "YUY2": [woven(even[:, ::2], tall_u, even[:, 1::2], tall_v)],
        "UYVY": [woven(tall_u, even[:, ::2], tall_v, even[:, 1::2])],
    }[name]


def padded(plane, slack):
    return np.pad(plane, ((0, 0), (0, slack)), constant_values=255)
