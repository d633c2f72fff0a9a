"""Small videos and models whose right answers are known."""

import json
from fractions import Fraction

import av
import numpy as np
import onnx
import onnx.parser

from camloom import Pipeline

SPOT = """
<ir_version: 8, opset_import: ["": 13]>
spot (float[1,3,64,64] images) => (float[1,1,6] rows)
<float half = {0.5}, float most = {0.6}, float side = {64}, float zero = {0}, float one = {1}, int64[3] shape = {1,1,6},
 float[1,1] sure = {1}>
{
    grey = ReduceMax<axes=[1], keepdims=0>(images)
    columns = ReduceMax<axes=[1], keepdims=0>(grey)
    lines = ReduceMax<axes=[2], keepdims=0>(grey)
    peak = ReduceMax<axes=[1]>(columns)
    level = Mul(peak, most)
    ramp = Range(zero, side, one)
    rising = Add(ramp, one)
    falling = Sub(side, ramp)
    %s
    %s
    row = Concat<axis=1>(columns_centre, lines_centre, columns_size, lines_size, peak, sure)
    rows = Reshape(row, shape)
}
"""
EXTENT = """
    @_lit = Greater(@, level)
    @_mask = Cast<to=1>(@_lit)
    @_up = Mul(@_mask, rising)
    @_down = Mul(@_mask, falling)
    @_end = ReduceMax<axes=[1]>(@_up)
    @_rest = ReduceMax<axes=[1]>(@_down)
    @_start = Sub(side, @_rest)
    @_size = Sub(@_end, @_start)
    @_sum = Add(@_end, @_start)
    @_centre = Mul(@_sum, half)
"""


def spot_model():
    """A YOLOv5-shaped model, baked at batch 1, that boxes the brightest thing and scores it by its brightness."""
    return onnx.parser.parse_model(SPOT % (EXTENT.replace("@", "columns"), EXTENT.replace("@", "lines")))


def spot_pipeline(device="cpu", model=None, **settings):
    quick = {"compile": False, "batch": 8, "precision": "fp32"} if device == "cuda" else {}
    defaults = {"head": "yolov5", "device": device, "pad": 0, "score": 0.1, **quick}
    return Pipeline(model or spot_model(), **defaults | settings)


def square(width, height):
    return [width // 4, height // 4, width // 2, 3 * height // 4]


def level(index):
    return 80 + 5 * (index % 32)


def picture(index, size=(320, 240)):
    """Frame `index` is black, with a square at a known place whose brightness gives the index away."""
    x1, y1, x2, y2 = square(*size)
    rgb = np.zeros((size[1], size[0], 3), np.uint8)
    rgb[y1:y2, x1:x2] = level(index)
    return rgb


def assert_shows(frame, index, size=(320, 240)):
    (found,) = frame.objects
    assert (frame.width, frame.height) == size
    assert abs(found.score * 255 - level(index)) < 2.5, f"frame {frame.frame} of {frame.camera} is not picture {index}"
    np.testing.assert_allclose(found.box, square(*size), atol=max(size) / 64)


def write_video(
    path, frames=30, size=(320, 240), codec="libx264", pix_fmt="yuv420p", params="bframes=0", muxer=None, **more
):
    """`frames` is a count of `picture`s, or a list of VideoFrames. `more` sets attributes of the encoder."""
    options = {
        "libx264": {"qp": "4", "x264-params": f"keyint=10:min-keyint=10:scenecut=0:b-adapt=0:{params}"},
        "libx265": {"x265-params": f"qp=4:keyint=10:min-keyint=10:scenecut=0:log-level=none:pools=none:{params}"},
    }.get(codec, {"qmin": "1", "qmax": "1"})
    if isinstance(frames, int):
        frames = [av.VideoFrame.from_ndarray(picture(index, size), "rgb24") for index in range(frames)]
    with av.open(f"file:{path}", "w", container_options=muxer) as container:
        stream = container.add_stream(codec, 25, options)
        for name, value in {"width": size[0], "height": size[1], "pix_fmt": pix_fmt, **more}.items():
            setattr(stream.codec_context, name, value)
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = index, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def packets_of(path):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


def read_events(path):
    text = path.read_text()
    assert text.endswith("\n")
    return [json.loads(line) for line in text.splitlines()]
