"""A decode thread that falls behind a live camera."""

import pytest
from msgspec.structs import replace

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


@pytest.mark.parametrize(("options", "dropped"), [({"max_fps": 5}, 4), ({"interval": 9}, 2), ({"max_fps": 50}, 20)])
def test_lost_frames_that_were_not_wanted_count_as_skipped(options, dropped, tmp_path):
    (source,) = resolve(write_video(tmp_path / "clip.mp4", 40))
    camera, frames = Camera(0, "late", replace(source, **options), True), []
    feed = Feed(camera, lambda _, stream: SoftwareDecoder(stream, keep_on_host), None)
    for report in demux(0, source):
        if not isinstance(report, Packet):
            report.live = True
        feed.receive(report)
    steps = 0
    while feed.step(100, 0 if steps <= 10 else 2 * LATE_S):
        steps += 1
        feed.collect(frames)
    assert (camera.dropped, camera.skipped) == (dropped, 40 - dropped - len(frames))


def test_times_span_a_jump_that_comes_before_the_first_frame(tmp_path):
    (source,) = resolve(write_video(tmp_path / "clip.mp4", 40, params="bframes=2"))
    camera, frames = Camera(0, "late", source, True), []
    feed = Feed(camera, lambda _, stream: SoftwareDecoder(stream, keep_on_host), None)
    for number, report in enumerate(demux(0, source)):
        setattr(report, *(("arrived_s", 100 + number / 25) if isinstance(report, Packet) else ("live", True)))
        feed.receive(report)
    steps = 0
    while feed.step(100, 100 if steps < 2 else 102):  # the decoder takes long over its first packet
        steps += 1
        feed.collect(frames)
    assert [frame.number for frame in frames[:3]] == [0, 30, 31]
    assert [frame.pts_s for frame in frames] == pytest.approx([frame.number / 25 for frame in frames])
