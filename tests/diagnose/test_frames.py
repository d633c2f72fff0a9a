import av
import numpy as np
import pytest
from PIL import Image

from camloom import check, layer
from camloom.diagnose.frames import rgb_frames
from camloom.diagnose.simulation import footage_of
from camloom.graph import Network
from camloom.video.sources import resolve
from tests.media import level, write_video
from tests.pipeline.test_footage import TILES, assert_tiles, remux, stored, write_still
from tests.tiles import painted


def turned(folder, **kind):
    return remux(write_still(folder / "in.mp4", stored(painted(TILES), 90), **kind), folder / "turned.mp4", (90,))


def test_a_model_is_checked_on_upright_frames(tmp_path):
    seen, net = [], Network()
    look = layer(lambda x: x, name="look", cpu=lambda x: seen.append(x.copy()) or x)
    net.output("y", look(net.input("x", (1, 3, 64, 96))))
    assert check(net, video=turned(tmp_path), device="cpu", batch=1, scale=1, fit="stretch").ok
    assert_tiles(seen[-1][0].transpose(1, 2, 0), "the input")


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_simulated_cameras_show_a_turned_video_upright(codec, tmp_path):
    footage = footage_of(resolve(turned(tmp_path, codec=codec)), None)
    (tmp_path / "sent.ts").write_bytes(b"".join(footage.transport_stream(10)))
    frames = list(rgb_frames(*resolve(tmp_path / "sent.ts")))
    assert footage.size == (96, 64) and len(frames) == 30
    assert_tiles(frames[0], codec)


def test_every_picture_follows_its_exif_tag_and_pillow_keeps_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10**6)
    exif = Image.Exif()
    exif[0x0112] = 8  # a quarter turn to the left
    for name in "ab":
        Image.fromarray(stored(painted(TILES), 90)).save(tmp_path / f"{name}.png", exif=exif)
    np.testing.assert_array_equal(list(rgb_frames(*resolve(tmp_path), 10)), [painted(TILES)] * 2)
    assert Image.MAX_IMAGE_PIXELS == 10**6


def test_steps_count_the_frames_that_an_edit_list_shows_up_to_the_last(tmp_path):
    whole = write_video(tmp_path / "all.mp4", 24, (64, 48), params="bframes=2")
    with av.open(str(whole)) as source, av.open(str(tmp_path / "cut.mp4"), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in [packet for packet in source.demux() if packet.size]:
            packet.pts, packet.dts = packet.pts - 3 * packet.duration, packet.dts - 3 * packet.duration
            packet.stream = stream
            target.mux(packet)
    levels = [rgb[24, 24, 0] for rgb in rgb_frames(*resolve(tmp_path / "cut.mp4"), 10)]
    np.testing.assert_allclose(levels, [level(3), level(13), level(23)], atol=2)
