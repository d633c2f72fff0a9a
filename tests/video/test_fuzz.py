"""Spoiled bytes through the parsers that camloom has of its own. The seeds are fixed."""

import contextlib
import random
import socket
import tracemalloc

import av
import pytest

from camloom.video import annexb
from camloom.video.link import Link, ReaderLostError
from camloom.video.messages import Command, Down, Gap, Opened, Packet, Report, Source, Start, Turn, Unpacker, pack
from camloom.video.reader.truncation import lacks_index, missing_bytes
from tests.media import packets_of, write_video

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


def framed(body):
    return len(body).to_bytes(4, "little") + body


@contextlib.contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("kinds", "sent"),
    [
        (Report, [Opened(1, "h264", 2, 2, "nv12", turn=Turn(True)), Packet(1, b"abc", -5), Down(1, "gone")]),
        (Command, [Start(1, Source("video", (b"/a.mp4",), "a", own=frozenset(["loop"])), 9, 0)]),
    ],
    ids=["reports", "commands"],
)
def test_spoiled_messages_are_messages_or_a_value_error(kinds, sent):
    refused = 0
    with little_memory():
        for body in spoiled(pack(sent)[4:], 500):
            try:
                assert all(isinstance(message, kinds) for message in Unpacker(kinds).feed(framed(body)))
            except ValueError:
                refused += 1
    assert 0 < refused < 500


def test_a_reader_that_speaks_nonsense_is_lost():
    nested = framed(b"\x91\x94" + pack([Gap(1, 2)])[6:] + b"\x91" * 50_000 + b"\0")  # in a field too many
    link = Link()
    link.close()
    for nonsense in (nested, framed(b"\xdd\xff\xff\xff\xff"), b"\xff" * 4):
        link._socket, theirs = socket.socketpair()
        link._unpacker = Unpacker(Report)
        with link._socket, theirs:
            theirs.sendall(nonsense)
            with pytest.raises(ReaderLostError, match="ended"):
                link.exchange([])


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
