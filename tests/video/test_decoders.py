"""NVDEC's decoders: shared, handed on and lost. Most tests run on a stand-in for the driver too."""

import ctypes
import gc
import itertools
import random
import shutil
import weakref
from unittest import mock

import av
import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks import stand_in
from camloom.video import annexb, camera_set
from camloom.video.camera_set import decoding_gpu
from camloom.video.decode.nvdec import decoders
from camloom.video.decode.nvdec.self_test import made_up_video
from camloom.video.decode.state import NVDEC, SOFTWARE
from camloom.video.decode.steps import STALE_S
from camloom.video.ipc.messages import Down, Ended, Packet
from tests import needs
from tests.live import wait_for
from tests.media import picture, spot_pipeline, write_video
from tests.video.driving import Driven, reports_of

SIDE = 192
ON_A_GPU = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    needs.program("g++")
    return stand_in.build(tmp_path_factory.mktemp("nvdec"))


@pytest.fixture
def fake(library, tmp_path):
    return stand_in.StandInGpu(shutil.copy(library, tmp_path))  # a copy has variables of its own


@pytest.fixture(params=["stand-in", ON_A_GPU])
def gpu(request):
    return decoding_gpu(0) if request.param == "cuda" else request.getfixturevalue("fake")


@pytest.fixture
def crowded(monkeypatch):
    return lambda most=0: monkeypatch.setattr(decoders, "CARD_DECODERS", most)


def driving(gpu):
    def look(frame):
        form, start = frame.picture.format, frame.picture.planes[0]
        if form.x_strides[1] == 1:  # from software
            return None
        pixels = ctypes.create_string_buffer(form.width * form.height * 3 // 2)
        assert not gpu.library().call("cuMemcpyDtoH_v2", ctypes.addressof(pixels), start, len(pixels))
        return pixels.raw

    return Driven(gpu, look)


def video(seed, references=1, side=SIDE):
    """Ten frames, with keyframes at 0 and 6."""
    opened, packets = made_up_video(seed, references, side)
    return [opened, *(Packet(0, data, 40_000 * index, index in (0, 6)) for index, data in enumerate(packets))]


def play(driven, videos):
    """All at once, a report of each in turn. Gives each one's pixels by frame number."""
    cameras = [driven.new_camera() for _ in videos]
    for reports in itertools.zip_longest(*([*each, Ended(0, None)] for each in videos)):
        for camera, report in zip(cameras, reports, strict=True):
            driven.receive(camera, *filter(None, [report]))
        driven.run()
    return [{frame.number: frame.seen for frame in driven.frames[camera]} for camera in cameras]


def alone(gpu, videos):
    with driving(gpu) as driven:
        frames = play(driven, videos)
        assert not driven.notices and not any(decoder.is_shared for decoder in driven.decoders._decoders)
    return frames


def in_use(driven):
    return {session.decoder for stream in driven._streams.values() for session in stream._sessions}


@pytest.mark.parametrize("references", [1, 3, 7])
def test_shared_decoders_give_the_same_pixels(gpu, references, crowded):
    videos = [video(seed, references) for seed in range(9)]
    expected = alone(gpu, videos)
    assert len({pixels for frames in expected for pixels in frames.values()}) == 90
    crowded()
    with driving(gpu) as driven:
        assert play(driven, videos) == expected
        made = driven.decoders._decoders
        assert all(x.is_shared for x in made) and len(made) == -(-9 // (16 // (references + 1)))


@pytest.mark.gpu
def test_shared_pixels_are_those_of_software(crowded):
    crowded()
    with driving(decoding_gpu(0)) as driven:
        played = play(driven, videos := [video(seed, 2, 200) for seed in range(5)])
    for reports, frames in zip(videos, played, strict=True):
        decoder = av.CodecContext.create("h264", "r")
        decoded = [x for packet in reports[1:] for x in decoder.decode(av.Packet(packet.data))] + decoder.decode(None)
        assert [x.to_ndarray(format="nv12").tobytes() for x in decoded] == list(frames.values())


def test_cameras_move_to_seats_at_a_keyframe_and_lose_nothing(gpu, crowded):
    videos = [video(seed) for seed in range(6)]
    expected = alone(gpu, videos)
    crowded(5)
    with driving(gpu) as driven:
        cameras = [driven.new_camera() for _ in range(5)]
        for camera, reports in zip(cameras, videos, strict=False):
            driven.receive(camera, *reports[:4])
        driven.run()
        assert len(in_use(driven)) == 5
        assert play(driven, videos[5:]) == expected[5:]
        for camera, reports in zip(cameras, videos, strict=False):
            driven.receive(camera, *reports[4:])
        driven.run()
        assert len(in_use(driven)) == 1
    assert [{x.number: x.seen for x in driven.frames[camera]} for camera in cameras] == expected[:5]


def test_a_card_that_is_full_early_still_takes_every_camera(fake):
    videos = [video(seed) for seed in range(4)] * 10
    expected = alone(fake, videos[:4]) * 10
    fake.variable("most_decoders").value = 24
    with driving(fake) as driven:
        cameras = [driven.new_camera() for _ in videos]
        for camera, reports in zip(cameras, videos, strict=True):
            driven.receive(camera, reports[0])
        while not all(len(driven.frames[camera]) >= 10 for camera in cameras):
            assert not driven.notices
            for camera, reports in zip(cameras, videos, strict=True):
                driven.receive(camera, *(() if driven.stream(camera).state.head else reports[1:]))
            driven.step(waits=False)
    assert [{x.number: x.seen for x in driven.frames[camera][:10]} for camera in cameras] == expected
    assert fake.variable("decoders").value == 0


def test_without_the_self_test_nothing_is_shared(fake, crowded, monkeypatch, caplog):
    crowded()
    monkeypatch.setattr(decoders, "sharing_problem", lambda *_: "it gives other pixels")
    fake.variable("most_decoders").value = 2
    with driving(fake) as driven:
        frames = play(driven, [video(seed) for seed in range(3)])
    assert sorted((len(each), each[0] is None) for each in frames) == [(10, False), (10, False), (10, True)]
    assert "cannot share them, and use the CPU: it gives other pixels" in caplog.text
    assert "all the decoders that it allows" in driven.notices[0]


def test_the_self_test_notices_seats_that_overlap(gpu, monkeypatch):
    from camloom.video.decode.nvdec import self_test

    class Overlapping(self_test.Decoder):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.free[0] = self.free[-1]

    gpu.use()
    arguments = gpu.library(), gpu.allocate, (stream := gpu.new_stream()).ptr
    assert self_test.sharing_problem(*arguments) is None and stream
    monkeypatch.setattr(self_test, "Decoder", Overlapping)
    assert "other pixels" in self_test.sharing_problem(*arguments)


def changed(reports, number, change):
    return [replace(x, data=change(x.data)) if index == number + 1 else x for index, x in enumerate(reports)]


@pytest.mark.parametrize(("number", "shown"), [(0, [6, 7, 8, 9]), (3, [0, 1, 2, 6, 7, 8, 9])])
def test_after_a_patched_frame_a_shared_camera_shows_none_until_a_keyframe(fake, crowded, number, shown):
    videos = [video(0), video(1)]
    expected = alone(fake, videos)
    crowded()
    with driving(fake) as driven:
        frames = play(driven, [videos[0], changed(videos[1], number, lambda data: data + b"DAMAGE")])
        counters = list(driven.frames)[-1].counters
    assert frames == [expected[0], {each: expected[1][each] for each in shown}]
    assert (counters.received, counters.skipped, counters.errors) == (10, 10 - len(shown), 10 - len(shown))


def noisy(data, seed=0, first=12):
    chance, spoiled = random.Random(seed), bytearray(data)
    start = data.index(annexb.first_slice("h264", data))
    for _ in range(8):
        spoiled[chance.randrange(start + first, start + 12 if first < 12 else len(data))] = chance.randrange(1, 256)
    return bytes(spoiled)


def hostile_videos(folder):
    plain, deep, other = video(99), video(98, 5), video(97, side=96)
    reordered = reports_of(write_video(folder / "b.mp4", 10, (SIDE, SIDE), params="bframes=2:direct=temporal"))
    for number in (0, 2, 6):
        yield changed(plain, number, lambda data: data[: len(data) * 2 // 3])
        yield from (changed(plain, number, lambda x, seed=seed: noisy(x, seed)) for seed in range(3))
        yield from (changed(plain, number, lambda x, seed=seed: noisy(x, seed, first=4)) for seed in range(3))
        yield plain[: number + 1] + plain[number + 2 :]
    # What the reader would announce as a new stream, smuggled in under the old one's name.
    for smuggled in (deep, other, reordered):
        yield plain[:4] + smuggled[1:]
        yield plain[:4] + smuggled[2:]


@pytest.mark.gpu
def test_no_damage_brings_in_another_cameras_pixels(crowded, tmp_path):
    """Whatever a damaged camera shows is the same beside any neighbours, and theirs is untouched."""
    gpu, hostile = decoding_gpu(0), list(hostile_videos(tmp_path))
    groups = [[video(seed) for seed in range(first, first + 7)] for first in (0, 10)]
    expected = [alone(gpu, group) for group in groups]
    crowded()
    shown = []
    for group, theirs in zip(groups, expected, strict=True):
        with driving(gpu) as driven:
            keeper = driven.new_camera()  # so that the decoders, and what they hold, stay from one turn to the next
            shown.append([])
            for index, reports in enumerate(hostile):
                frames = play(driven, [*group[: index % 8], reports, *group[index % 8 :]])
                shown[-1].append(frames.pop(index % 8))
                assert frames == theirs, f"damage {index} has harmed a neighbour"
            assert keeper and driven.decoders._may_share
    assert [index for index in range(len(hostile)) if shown[0][index] != shown[1][index]] == []
    assert sum(map(len, shown[0])) > 3 * len(hostile)


@pytest.mark.gpu
@pytest.mark.parametrize(("codec", "params"), [("libx264", "bframes=2"), ("libx265", "bframes=0")])
def test_kinds_that_are_not_proved_keep_their_own_decoders(codec, params, crowded, tmp_path):
    crowded()
    reports = reports_of(write_video(tmp_path / "a.mp4", codec=codec, params=params))
    assert [len(frames) for frames in alone(decoding_gpu(0), [reports] * 2)] == [30, 30]


def test_a_b_slice_sends_a_camera_to_a_decoder_of_its_own(fake, crowded):
    crowded()
    reports = changed(video(0), 3, lambda data: b"\0\0\0\1\x01\x9e" + data[6:])
    with driving(fake) as driven:
        driven.receive(camera := driven.new_camera(), *reports)
        driven.run()
        assert [decoder.is_shared for decoder in in_use(driven)] == [False]
    assert [frame.number for frame in driven.frames[camera]] == [0, 1, 2, 6, 7, 8, 9]


@pytest.mark.gpu
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("params", ["bframes=0", "bframes=2"])
def test_a_used_decoder_gives_what_a_new_one_gives(codec, params, tmp_path):
    backwards = [av.VideoFrame.from_ndarray(picture(29 - index, (320, 240)), "rgb24") for index in range(30)]
    first = reports_of(write_video(tmp_path / "first.mp4", codec=codec, params=params))
    second = reports_of(write_video(tmp_path / "second.mp4", backwards, codec=codec, params=params))
    expected = alone(gpu := decoding_gpu(0), [second])
    assert len(expected[0]) == 30
    with driving(gpu) as driven:
        driven.new_camera()
        for most in (6, 13, 17, None):
            driven.receive(camera := driven.new_camera(), *first[:most])
            driven.run()
            driven._end(camera, None)
            assert play(driven, [second]) == expected
        assert len(driven.decoders._decoders) == 1


def test_a_camera_that_comes_back_gets_an_old_decoder_and_few_are_kept(fake):
    with driving(fake) as driven:
        camera = driven.new_camera(live=True)
        for _ in range(5):
            driven.receive(camera, *video(0), Down(0, "gone"))
            driven.run()
        assert (len(driven.frames[camera]), fake.variable("decoders_made").value) == (50, 1)
        for side in range(48, 48 + 16 * 12, 16):
            driven.receive(camera, *video(0, side=side))
            driven.run()
        assert fake.variable("decoders").value == decoders.MOST_IDLE + 1
        fake.variable("most_decoders").value = fake.variable("decoders").value  # they go before a camera does
        driven.receive(camera, *video(0, 2))
        driven.run()
        assert (driven.stream(camera).state.decoder, driven.notices) == (NVDEC, [])


@pytest.mark.parametrize(("number", "decoder", "shown"), [(0, SOFTWARE, range(10)), (2, NVDEC, [0, 1, 6, 7, 8, 9])])
def test_an_error_of_the_driver(fake, number, decoder, shown):
    """Before the first frame, software starts over. After it, a new decoder begins at the next keyframe."""
    reports = video(0)
    with driving(fake) as driven:
        driven.receive(camera := driven.new_camera(), *reports[: number + 1])
        driven.run()
        fake.variable("failing_decodes").value = 1
        driven.receive(camera, *reports[number + 1 :])
        driven.run()
        assert driven.stream(camera).state.decoder == decoder
    assert [frame.number for frame in driven.frames[camera]] == list(shown)
    assert camera.counters.received == len(shown) + camera.counters.skipped


def test_a_running_camera_does_not_wait_while_decoders_open(fake):
    with driving(fake) as driven:
        driven.receive(running := driven.new_camera(), *(reports := video(0))[:2])
        driven.run()
        fake.variable("opening_us").value = 1_000_000
        driven.receive(starting := driven.new_camera(), *reports)
        driven.receive(running, *reports[2:])
        for _ in range(20):
            driven.step(waits=False)
        assert (len(driven.frames[running]), starting.connection.state) == (10, "connecting")


def test_only_wanted_frames_take_memory(fake):
    with driving(fake) as driven:
        driven.receive(camera := driven.new_camera(interval=4), *video(0))
        driven.run()
        assert np.array_equal([frame.number for frame in driven.frames[camera]], [0, 5])
        assert (driven.stream(camera)._sessions[0].pool.state.lent, camera.counters.skipped) == (0, 8)


def test_a_camera_that_has_gone_is_freed_without_the_garbage_collector(fake):
    gc.disable()
    try:
        with driving(fake) as driven:
            driven.receive(camera := driven.new_camera(), *video(0))
            driven.run()
            stream = weakref.ref(driven.stream(camera))
            driven._end(camera, None)
            wait_for(lambda: stream() is None, "the stream's end")
    finally:
        gc.enable()


def test_a_full_gpu_ends_the_run_rather_than_skip_a_files_frames(fake):
    fake.allocate = mock.Mock(side_effect=MemoryError)
    with driving(fake) as driven, pytest.raises(MemoryError):
        driven.receive(driven.new_camera(), *video(0))
        driven.run()


def test_a_frame_that_is_displaced_by_the_last_one_does_not_count_towards_max_frames(fake):
    opened, *packets = video(0)
    with Driven(fake, max_frames=5, takes=False) as driven:
        driven.receive(camera := driven.new_camera(live=True), replace(opened, live=True), *packets)
        driven.run(STALE_S)
        counters = camera.counters  # it is still starting, so the two before the second keyframe are skipped
        assert (camera.connection.state, counters.waiting, counters.skipped, counters.displaced) == ("running", 4, 2, 4)


@pytest.mark.parametrize("kind", ["probe", "head"])
def test_errors_that_the_users_code_keeps_do_not_keep_frames(kind, fake, monkeypatch, tmp_path):
    """A traceback holds the variables of all callers, and a file waits while its pool's frames are lent."""
    errors = []

    def fail(_):
        errors.append(error := ValueError())
        raise error

    monkeypatch.setattr(camera_set, "decoding_gpu", lambda _: fake)
    clip = write_video(tmp_path / "clip.mp4", 60, (SIDE, SIDE), params="bframes=0:ref=1")
    with spot_pipeline(cameras=[clip], batch=1, duration=20, **{kind: fail}) as pipeline:
        pipeline.run()
        assert [(x.state, x.skipped) for x in pipeline.stats().values()] == [("finished", 60)]
    assert len(errors) >= 60
