"""Spoiled bytes through the parsers that camloom has of its own. The seeds are fixed."""

import contextlib
import random
import tracemalloc

import av
import pytest

from camloom.video import annexb
from camloom.video.ipc.messages import Damaged, Down, Gap, Packet
from camloom.video.ipc.wire import CONTROL, HEADER, PACKET, pack_reports
from camloom.video.reader.truncation import lacks_index, missing_bytes
from tests.media import packets_of, write_video
from tests.video.driving import Driven

# Sizes and counts at their limits, start codes, and MessagePack's longest array, map and bytes.
EDGES = [bytes(4), b"\xff" * 8, b"\0\0\0\1", b"\0\0\1", b"\x7f\xff\xff\xff", b"\xdd\xff", b"\xdf\xff", b"\xc6\xff"]
MOST_BYTES = 1 << 20


def spoiled(data, count):
    chance = random.Random(0)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(chance.randint(1, 4)):
            at = chance.randint(0, min(len(changed), chance.choice([64, len(changed)])))
            new = chance.choice([chance.choice(EDGES), chance.randbytes(1), b""])
            changed[at : at + chance.choice([len(new), len(new), 0, 1, len(changed)])] = new
        yield bytes(changed)


@contextlib.contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
    finally:
        tracemalloc.stop()


def test_spoiled_reports_are_reports_or_lose_the_reader():
    sent, lost = b"".join(pack_reports([Damaged(0), Packet(0, b"abc", -5), Gap(0, 2), Down(0, "gone")])), 0
    for data in spoiled(sent, 300):
        with Driven() as driven:
            counters = driven.new_camera().counters
            driven.take_in(data)
            driven.run()
            lost += driven.take_in(b"")
        assert counters.received == counters.skipped
    assert 0 < lost < 300


def test_reports_may_be_cut_anywhere():
    sent = b"".join(pack_reports([Packet(0, b"abc"), Gap(0, 2), Packet(7, b"nobody's"), Down(0, "gone")]))
    for cut in range(len(sent)):
        with Driven() as driven:
            camera = driven.new_camera()
            assert not driven.take_in(sent[:cut]) and not driven.take_in(sent[cut:])
            driven.run()
            assert (camera.counters.received, camera.connection.problem) == (3, "gone")


def test_a_reader_that_speaks_nonsense_is_lost():
    nested = b"\x94\xa4Down\0\xa0" + b"\x91" * 50_000 + b"\0"  # in a field too many
    controls = [HEADER.pack(CONTROL, 0, 0, len(body), 0, 0, 0) + body for body in (nested, b"\xdd\xff\xff\xff\xff")]
    for nonsense in (*controls, b"\xff" * HEADER.size, HEADER.pack(PACKET, 0, 0, 1 << 40, 1, 0, 0)):
        with Driven() as driven:
            driven.new_camera()
            driven.take_in(nonsense)
            driven.run()
            assert driven.take_in(b"")


@pytest.mark.parametrize(("codec", "encoder"), [("h264", "libx264"), ("hevc", "libx265")])
def test_spoiled_headers_give_only_parameter_sets(codec, encoder, tmp_path):
    with av.open(str(write_video(tmp_path / "a.mp4", 1, (64, 64), encoder))) as container:
        extradata = container.streams.video[0].codec_context.extradata[:200]
    (keyframe,) = packets_of(write_video(tmp_path / f"a.{codec}", 1, (64, 64), encoder))
    with little_memory():
        for data in (*spoiled(extradata, 200), *spoiled(keyframe[:200], 200)):
            headers = annexb.from_extradata(codec, data)
            assert len(headers) <= 2 * len(data)
            assert annexb.parameter_sets(codec, headers) == headers
            assert annexb.sequence_header(codec, data) in data


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts", "flv", "asf"])
def test_a_spoiled_container_is_measured_or_passed_over(suffix, tmp_path):
    path = write_video(tmp_path / f"a.{suffix}", 3, (64, 64))
    assert (missing_bytes(path), lacks_index(path)) == (0, False)
    missing = []
    with little_memory():
        for data in spoiled(path.read_bytes(), 100):
            path.write_bytes(data)
            missing.append(missing_bytes(path))
            assert not lacks_index(path) or b"mdat" in data
    assert min(missing) == 0 < max(missing)
