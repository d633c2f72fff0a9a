"""A decode thread that falls behind a live camera."""

import pytest
from msgspec.structs import replace

from camloom.pipeline.results.pixels import to_rgb
from camloom.video.camera_set import decoding_gpu
from camloom.video.decode.state import MAX_READY
from camloom.video.decode.steps import JITTER_S, LATE_S, STALE_S
from camloom.video.ipc.messages import Ended, Gap
from tests.media import level, write_video
from tests.needs import DEVICES
from tests.video.driving import Driven, reports_of


def fall_behind(driven, path, **options):
    """On time for the opening and one GOP."""
    camera = driven.new_camera(live=True, **options)
    reports = reports_of(path, live=True)
    driven.receive(camera, *reports[:11])
    driven.run(0)
    driven.receive(camera, *reports[11:])
    driven.run(2 * LATE_S)
    return camera.counters, driven.frames[camera]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("params", ["bframes=0", "bframes=2"])
def test_it_jumps_to_the_newest_keyframe(device, params, tmp_path):
    gpu = 0 if device == "cuda" else None
    with Driven(decoding_gpu(gpu), lambda frame: int(to_rgb(frame.picture, gpu, 32, 24)[0][12, 12, 1])) as driven:
        counters, frames = fall_behind(driven, write_video(tmp_path / "clip.mp4", 40, params=params))
    numbers = [frame.number for frame in frames]
    assert numbers == [*range(10), *range(30, 40)][: len(numbers)]
    assert len(numbers) >= (20 if params == "bframes=0" else 12)
    assert (counters.received, counters.shed, driven.notices) == (40, 20, [])
    assert [frame.seen for frame in frames] == pytest.approx(list(map(level, numbers)), abs=2)


@pytest.mark.parametrize(("options", "dropped"), [({"max_fps": 5}, 4), ({"interval": 9}, 2), ({"max_fps": 50}, 20)])
def test_lost_frames_that_were_not_wanted_count_as_skipped(options, dropped, tmp_path):
    with Driven() as driven:
        counters, frames = fall_behind(driven, write_video(tmp_path / "clip.mp4", 40), **options)
    assert (counters.shed, counters.skipped) == (dropped, 40 - dropped - len(frames))


def test_times_span_a_jump_that_comes_before_the_first_frame(tmp_path):
    opened, *packets = reports_of(write_video(tmp_path / "clip.mp4", 40, params="bframes=2"), live=True)
    packets = [replace(packet, arrived_s=100 + number / 25) for number, packet in enumerate(packets, 1)]
    with Driven() as driven:
        driven.receive(camera := driven.new_camera(live=True), opened, packets[0])
        driven.run(100)
        driven.receive(camera, *packets[1:])  # the decoder has taken long over its first packet
        driven.run(102)
    frames = driven.frames[camera]
    assert [frame.number for frame in frames[:3]] == [0, 30, 31]
    assert [frame.pts_s for frame in frames] == pytest.approx([frame.number / 25 for frame in frames])


def test_without_room_packets_are_shed_before_they_are_decoded(tmp_path):
    reports, decoded = reports_of(write_video(tmp_path / "clip.mp4", 30), live=True), []
    with Driven() as driven:
        driven.receive(camera := driven.new_camera(live=True), *reports)
        driven.step()
        stream, counters = driven.stream(camera), camera.counters
        decode, stream.decode = stream.decode, lambda: decoded.append(stream.state.sent) or decode()
        counters.waiting = 4  # its quota
        driven.run(JITTER_S / 2)
        assert (len(decoded), counters.shed) == (0, 0)
        driven.run((JITTER_S + STALE_S) / 2)
        assert (len(decoded), counters.shed) == (0, 20)
        counters.waiting = 0
        driven.run(STALE_S)
    assert [frame.number for frame in driven.frames[camera]] == list(range(20, 30))
    assert len(decoded) == 10


def test_what_is_left_at_the_end_is_counted(tmp_path):
    with Driven() as driven:
        reports = reports_of(write_video(tmp_path / "clip.mp4", 10), live=True)
        driven.receive(camera := driven.new_camera(live=True), *reports, Gap(0, 7))
    assert (camera.counters.received, camera.counters.skipped, camera.counters.shed) == (17, 10, 7)


def test_files_that_all_end_at_once_lose_no_frame(tmp_path):
    """Each gives up the two frames that it has held back, which are more than a thread has rows for."""
    reports = reports_of(write_video(tmp_path / "clip.mp4", 5, (32, 32), params="bframes=3"))
    with Driven() as driven:
        for camera in (cameras := [driven.new_camera() for _ in range(MAX_READY // 2 + 8)]):
            driven.receive(camera, *reports, Ended(0, None))
        driven.run()
    assert {len(driven.frames[camera]) for camera in cameras} == {5}
