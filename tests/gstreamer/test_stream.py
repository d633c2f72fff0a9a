"""From planes and strides to results. No GStreamer is needed."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from camloom import Detection, Frame, Pipeline
from camloom.deepstream.gst.layouts import LAYOUTS
from camloom.deepstream.gst.options import choose
from camloom.deepstream.gst.overlay import draw
from camloom.deepstream.gst.raw import RawFrame, Video
from camloom.deepstream.gst.stream import ElementStream
from camloom.demo import MODEL
from camloom.pipeline.results.pixels import to_rgb
from camloom.video.source import Source
from tests import needs
from tests.gstreamer.frames import padded, planes, street


def raw(name, rgb, slack=5):
    layout, parts = LAYOUTS[name], [padded(x, slack + 2 * i) for i, x in enumerate(planes(name, rgb))]
    video = Video(layout, rgb.shape[1], rgb.shape[0], "bt601" if layout.is_yuv else "rgb", not layout.is_yuv)
    strides = [x.shape[1] for x in parts]
    return RawFrame(video, [x.ravel()[:n] for x, n in zip(parts, video.plane_bytes(strides), strict=True)], strides)


def shown(frame):
    return to_rgb(frame.picture(), None, frame.video.width, frame.video.height)[0].astype(int)


@pytest.mark.parametrize("device", needs.DEVICES)
def test_every_format_gives_the_pipelines_objects(device, tmp_path):
    rgb, seen = street(0, 637, 359), []
    Image.fromarray(rgb).save(tmp_path / "a.png")
    settings = {"device": device, "precision": "fp32", "compile": False}
    with Pipeline(MODEL, cameras=[tmp_path / "a.png"], **settings) as pipeline:
        (wanted,) = pipeline
    assert len(wanted.objects) >= 3
    chosen = choose({"model": MODEL, "probe": lambda frames: seen.append(frames[0].pixels()), **settings}, None, None)
    with (
        closing(ElementStream("gate", *chosen)) as stream,
        ThreadPoolExecutor(1) as thread,
    ):  # as GStreamer's streaming thread
        for name, layout in LAYOUTS.items():
            found = thread.submit(stream.analyse, raw(name, rgb), stream.count(), None).result()
            if name == "GRAY8":
                assert (seen[-1] == rgb[..., 1:2]).all()
            elif layout.is_yuv:
                assert np.abs(seen[-1].astype(int) - rgb).mean() < 2, name
                assert np.allclose(found.objects[0].box, min((x.box for x in wanted.objects), key=_off(found)), atol=2)
            else:
                assert (seen[-1] == rgb).all() and found.objects == wanted.objects, name


def _off(frame):
    return lambda box: np.abs(np.subtract(box, frame.objects[0].box)).sum()


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_overlay_draws_in_the_frames_own_format(name):
    rgb = np.full((179, 321, 3), 90, np.uint8)
    frame = Frame("gate", 0, None, 0, 321, 179, [Detection(0, "person", 0.9, [100, 80, 330, 190])])
    drawn, reference = raw(name, rgb), raw("RGB", rgb)
    before = [plane.copy() for plane in drawn.planes]
    for each in (drawn, reference):
        draw(each, frame, Source("url", (), ""), None)
    assert tuple(shown(reference)[120, 100]) == (255, 228, 89)  # class 0's colour
    wanted = shown(reference)[70, 100] @ [0.299, 0.587, 0.114] if name == "GRAY8" else shown(reference)[70, 100]
    assert np.abs(shown(drawn)[70, 100] - wanted).max() <= 6 and np.ptp(shown(reference)[70, 100]) > 100  # its tag
    for component in drawn.components():  # all that may change
        component[len(component) // 3 :, component.shape[1] // 4 :] = 0
    for component in drawn._replace(planes=before).components():
        component[len(component) // 3 :, component.shape[1] // 4 :] = 0
    assert all((a == b).all() for a, b in zip(drawn.planes, before, strict=True))


def test_properties_go_before_options_and_those_before_the_file(tmp_path):
    (tmp_path / "a.yaml").write_text("model: a.onnx\nscore: 0.1\niou: 0.1\npad: 1\ntrack_memory: 2s\n")
    model, settings = choose(
        {"score": 0.3}, "score=0.2 iou=0.2 input-size=320 remap='a=b c' remap=d=", f"{tmp_path}/a.yaml"
    )
    assert model == str(tmp_path / "a.onnx") and settings.track
    assert (settings.score, settings.iou, settings.pad, settings.input_size) == (0.3, 0.2, 1, (320, 320))
    assert settings.remap == {"a": "b c", "d": ""}
