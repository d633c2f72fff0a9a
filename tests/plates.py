"""The demo's streets with real plates on their vehicles, and a locator for those plates."""

import av
import numpy as np
import onnx.parser
from onnx import numpy_helper
from PIL import Image

from camloom.demo import Scene
from tests.needs import data

WIDTH, HEIGHT, FPS, STRIP = 1280, 720, 10, 8
LOCATOR = """
<ir_version: 8, opset_import: ["": 13]>
plates (float[1,3,192,256] images) => (float[1,1,192,256] hm, float[1,2,192,256] wh, float[1,2,192,256] reg)
<float zero = {0}, float one = {1}, float sixty = {60}>
{
    tint = Conv(images, magenta, threshold)
    strip = Clip(tint, zero, one)
    along = MatMul(strip, bump)
    mass = Conv<pads=[6,0,6,0]>(along, ridge)
    whole = Add(mass, sixty)
    hm = Div(mass, whole)
    width = MatMul(strip, flat)
    wh = Conv(width, shape)
    reg = Conv(width, above, middle)
}
"""


def plate_locator():
    """A CenterNet with set weights. It finds the magenta strip under a plate, whose length gives the plate's size."""
    model = onnx.parser.parse_model(LOCATOR)
    # Filters of 161 columns, as banded matrices: a convolution that wide is slow on a CPU.
    apart = np.subtract.outer(np.arange(256), np.arange(256)) / 80
    weights = {
        "magenta": np.reshape([3.5, -7, 3.5], (1, 3, 1, 1)),
        "bump": np.maximum(1 - apart**2, 0),
        "ridge": (1 - np.linspace(-1, 1, 13) ** 2).reshape(1, 1, -1, 1),
        "flat": abs(apart) <= 1,
        "shape": np.reshape([1, 24 / 94], (2, 1, 1, 1)),
        "above": np.reshape([0, -(24 + STRIP) / 2 / 94], (2, 1, 1, 1)),
        "middle": np.full(2, 0.5),
    }
    # The head's own preprocessing is undone, so that the model needs no settings.
    std, mean = np.array([0.289, 0.274, 0.278]), np.array([0.408, 0.447, 0.470])
    weights["threshold"] = np.array([weights["magenta"].ravel() @ mean - 3])
    weights["magenta"] = weights["magenta"] * std.reshape(1, 3, 1, 1)
    model.graph.initializer.extend(numpy_helper.from_array(x.astype(np.float32), name) for name, x in weights.items())
    return model


def labelled_plates():
    rows = (line.split("\t") for line in data("plates/labels.tsv").read_text().splitlines())
    return [(text, np.asarray(Image.open(data(f"plates/{name}")).convert("RGB"))) for name, text in rows]


def write_street(path, seed, frames, plates):
    """Each vehicle takes the next of `plates`, and shows it while it is in full view.

    Gives, for each frame, the vehicles' texts with their boxes and whether the plate shows.
    """
    scene, owned, truth = Scene(seed, WIDTH, HEIGHT, FPS), {}, []
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "ultrafast", "crf": "18"})
        stream.width, stream.height = WIDTH, HEIGHT
        stream.codec_context.colorspace = 6  # the BT.601 that the encoder's converter uses
        for index in range(frames):
            rgb, vehicles = scene.render(index), {}
            for actor in (each for each in scene.truth(index) if each.class_id):
                if actor.track_id not in owned:
                    owned[actor.track_id] = next(plates)
                text, plate = owned[actor.track_id]
                x1, y1, x2, y2 = actor.box
                vehicles[text] = actor.box, (shows := actor.visible > 0.9 and x2 - x1 > 120)
                if shows:
                    left, top = int((x1 + x2) / 4) * 2 - 46, int((0.4 * y1 + 0.6 * y2) / 2) * 2 - 12
                    rgb[top : top + 24, left : left + 94] = plate
                    rgb[top + 24 : top + 24 + STRIP, left : left + 94] = 255, 0, 255
            truth.append(vehicles)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode(None))
    return truth
