"""Coloured things that walk about, a model that finds them, and a webhook's receiver."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import onnx.parser
from PIL import Image

from camloom import Pipeline
from tests.media import write_video

SIZE, SIDE = (320, 240), 40
COLOURS = ["red", "green", "blue"]
MODEL = {"head": "yolov5", "labels": COLOURS, "pad": 0, "fit": "stretch"}
LEFT, RIGHT = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]], [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]
MIDDLE = [[0.5, 1], [0.5, 0]]  # to the right is in
_EXTENT = """
    @_lit = Greater(@, level) @_mask = Cast<to=1>(@_lit)
    @_up = Mul(@_mask, rising) @_down = Mul(@_mask, falling)
    @_end = ReduceMax<axes=[2]>(@_up) @_rest = ReduceMax<axes=[2]>(@_down) @_start = Sub(side, @_rest)
    @_span = Sub(@_end, @_start) @_size = Relu(@_span)
    @_sum = Add(@_end, @_start) @_centre = Mul(@_sum, half)
"""


def colour_model(gain=1.0):
    """YOLOv5-shaped: a box around all that is red, green or blue, scored by how pure that is."""
    return onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 13]>
        colours (float[1,3,64,64] images) => (float[1,3,8] rows)
        <float zero = {{0}}, float one = {{1}}, float side = {{64}}, float half = {{0.5}}, float gain = {{{gain}}},
         float[1,1,3] none = {{0,0,0}}, float[1,3,3] classes = {{1,0,0,0,1,0,0,0,1}}> {{
            least = ReduceMin<axes=[1]>(images) pure = Sub(images, least)
            columns = ReduceMax<axes=[2], keepdims=0>(pure) lines = ReduceMax<axes=[3], keepdims=0>(pure)
            peak = ReduceMax<axes=[2]>(columns) level = Mul(peak, half) score = Mul(peak, gain)
            ramp = Range(zero, side, one) rising = Add(ramp, one) falling = Sub(side, ramp)
            {_EXTENT.replace("@", "columns")} {_EXTENT.replace("@", "lines")}
            nothing = Mul(peak, none) sure = Add(nothing, classes)
            rows = Concat<axis=2>(columns_centre, lines_centre, columns_size, lines_size, score, sure)
        }}"""
    )


def colour_pipeline(device="cpu", model=None, **settings):
    quick = {"compile": False, "batch": 8, "precision": "fp32"} if device == "cuda" else {}
    return Pipeline(model or colour_model(), **MODEL | quick | {"device": device} | settings)


def painted(**things):
    """Each colour's x, y and perhaps purity. A thing has fine stripes, which blurring wipes out."""
    rgb = np.zeros((*SIZE[::-1], 3), np.uint8)
    for colour, (x, y, *purity) in things.items():
        patch = rgb[y : y + SIDE, x : x + SIDE, COLOURS.index(colour)]
        patch[:] = 255 * (purity or [0.9])[0]
        patch[:, 2::4] //= 2
    return rgb


def write_scene(path, scenes, **options):
    """At 25 frames/s, with a keyframe at every tenth."""
    return write_video(path, [av.VideoFrame.from_ndarray(painted(**each), "rgb24") for each in scenes], **options)


def walk(colour, start, end, frames, y=100):
    return [{colour: (round(x), y)} for x in np.linspace(start, end, frames)]


def pictures_of(path):
    if path.suffix == ".jpg":
        return [np.array(Image.open(path))]
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def shows(rgb, colour):
    purity = rgb[..., COLOURS.index(colour)].astype(int) - np.delete(rgb, COLOURS.index(colour), 2).max(2)
    return (purity > 80).sum() > SIDE * SIDE / 2


def stripes(rgb, x, y):
    """How much is left of them in the thing at this place: about 25 when all, and about 0 when none."""
    row = rgb[y + SIDE // 2, x + 8 : x + SIDE - 8].astype(float).sum(1)
    return abs(np.fft.rfft(row)[len(row) // 4]) / len(row)


class Receiver:
    """`answer(frames)` gives a status, or that and headers. It listens from `start` on; until then the port refuses."""

    def __init__(self, answer=lambda frames: 200):
        self.requests, self.frames, outer = [], [], self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status, headers = given if isinstance(given := answer(json.loads(body)), tuple) else (given, {})
                outer.requests.append((self.path, self.headers, body))
                outer.frames += json.loads(body) if status == 200 else []
                self.send_response(status)
                for pair in headers.items():
                    self.send_header(*pair)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self._server.server_bind()
        self.url, self._thread = f"http://127.0.0.1:{self._server.server_port}/alerts", None

    def start(self):
        self._server.server_activate()
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.02,))
        self._thread.start()
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._thread:
            self._server.shutdown()
            self._thread.join()
        self._server.server_close()
