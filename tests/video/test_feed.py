"""A decode thread that falls behind a live camera."""

import pytest

from camloom.pipeline.pixels import to_rgb
from camloom.video.camera import Camera
from camloom.video.feed import LATE_S, Feed
from camloom.video.messages import Packet
from camloom.video.reader.demux import demux
from camloom.video.software import SoftwareDecoder, keep_on_host
from camloom.video.sources import resolve
from tests.media import level, write_video
from tests.needs import DEVICES


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("params", ["bframes=0", "bframes=2"])
def test_it_jumps_to_the_newest_keyframe(device, params, tmp_path):
    surfaces = None
    if device == "cuda":
        import cupy

        from camloom.video.nvdec import decode_round, open_decoder
        from camloom.video.surfaces import Surfaces

        surfaces = Surfaces(0, cupy.cuda.MemoryPool())
    (source,) = resolve(write_video(tmp_path / "clip.mp4", 40, params=params))
    camera, frames = Camera(0, "late", source, True), []
    feed = Feed(
        camera,
        lambda _, s: open_decoder(s, surfaces, pytest.fail) if surfaces else SoftwareDecoder(s, keep_on_host),
        None,
    )
    for report in demux(0, source):
        if not isinstance(report, Packet):
            report.live = True
        feed.receive(report)
    steps = 0
    while feed.step(100, 0 if steps <= 10 else 2 * LATE_S):  # on time for the opening and one GOP
        steps += 1
        if surfaces:
            decode_round(surfaces)
        feed.collect(frames)
    numbers = [frame.number for frame in frames]
    assert numbers == [*range(10), *range(30, 40)][: len(numbers)]
    assert len(numbers) >= (20 if params == "bframes=0" else 12)
    assert (camera.received, camera.dropped) == (40, 20)
    for frame in frames:
        rgb, _ = to_rgb(frame.picture, surfaces and 0, 32, 24)
        assert int(rgb[12, 12, 1]) == pytest.approx(level(frame.number), abs=2)
