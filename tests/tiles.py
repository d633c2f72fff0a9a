"""Pictures of coloured tiles, and models that tell colours."""

import av
import numpy as np
import onnx.parser

from tests.media import spot_pipeline, write_video

COLOURS = {"R": (220, 20, 20), "G": (20, 220, 20), "B": (20, 20, 220), "-": (20, 20, 20)}
PLAIN = {"scale": 1 / 255, "mean": 0, "std": 1}
_HEADER = '<ir_version: 8, opset_import: ["": 13]>\n'


def colour_classifier():
    """The logits of red, green and blue, baked at batch 1."""
    return onnx.parser.parse_model(
        _HEADER
        + """colours (float[1,3,8,8] images) => (float[1,3] logits) <float ten = {10}> {
            mean = ReduceMean<axes=[2,3], keepdims=0>(images)
            logits = Mul(mean, ten)
        }"""
    )


def colour_reader(order="BTC", blank_first=False):
    """Reads six stripes as R, G and B. A dark one is the blank."""
    shape = ",".join(str({"B": 1, "T": 6, "C": 4}[axis]) for axis in order)
    return onnx.parser.parse_model(
        _HEADER
        + f"""stripes (float[1,3,8,48] images) => (float[{shape}] logits)
        <float ten = {{10}}, float zero = {{0}}, float level = {{6}}, int64[1] axis = {{2}}> {{
            pooled = AveragePool<kernel_shape=[8,8], strides=[8,8]>(images)
            row = Squeeze(pooled, axis)
            colours = Mul(row, ten)
            one = ReduceMax<axes=[1]>(colours)
            nothing = Mul(one, zero)
            blank = Add(nothing, level)
            all = Concat<axis=1>({"blank, colours" if blank_first else "colours, blank"})
            logits = Transpose<perm={["BCT".index(axis) for axis in order]}>(all)
        }}"""
    )


def painted(rows, side=32):
    """Each letter of each row is a tile."""
    return np.array([[COLOURS[letter] for letter in row] for row in rows], np.uint8).repeat(side, 0).repeat(side, 1)


def write_tiles(path, pictures, side=32):
    frames = [av.VideoFrame.from_ndarray(painted(rows, side), "rgb24") for rows in pictures]
    return write_video(path, frames, (frames[0].width, frames[0].height))


def grid_head(rows, columns, side=64, score=0.9):
    """A head that finds the cells of a grid over the whole input. Their classes are 0 and 1 in turn."""
    cells = [(x, y, x + 1, y + 1) for y in range(rows) for x in range(columns)]
    boxes = np.array(cells, "f4") * side / ([columns, rows] * 2)

    def grid(outputs):
        count = len(next(iter(outputs.values())))
        one = {"boxes": boxes, "scores": np.full(len(cells), score), "class_ids": np.arange(len(cells)) % 2}
        return {name: np.stack([x] * count) for name, x in one.items()} | {"counts": np.full(count, len(cells))}

    return grid


def grid_pipeline(device, rows, columns, **settings):
    return spot_pipeline(device, head=grid_head(rows, columns), fit="stretch", labels=["even", "odd"], **settings)
