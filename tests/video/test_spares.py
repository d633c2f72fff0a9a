"""Decoders that are kept for the next live stream."""

from contextlib import suppress

import av
import pytest

from camloom.errors import DeviceError
from camloom.pipeline.pixels import to_rgb
from camloom.video.decoder import DamagedError
from camloom.video.reader.demux import demux
from camloom.video.sources import resolve
from camloom.video.spares import MOST, Spares
from tests.media import picture, write_video


def test_the_newest_of_its_kind_is_taken_and_the_oldest_goes():
    spares = Spares()
    for number in range(MOST + 1):
        spares.keep(number % 2, f"decoder {number}")
    assert spares.take(2) is None
    assert [spares.take(0) for _ in range(5)] == ["decoder 8", "decoder 6", "decoder 4", "decoder 2", None]
    assert (spares.clear(), spares.clear(), spares.take(1)) == (True, False, None)


def decode(path, surfaces, most=None):
    """Which hardware did it, and the frames. With `most`, the stream breaks off."""
    from camloom.video.nvdec import decode_round, open_decoder

    stream, *packets = demux(0, resolve(path)[0])
    stream.live = True
    decoder, frames = open_decoder(stream, surfaces, pytest.fail), []
    for packet in packets[:most] if most else [*packets, None]:
        decoder.send(packet)
        decode_round(surfaces)
        frames += [(pts, to_rgb(found, 0, 64, 48)[0].tobytes()) for pts, found in decoder.receive()]
    return decoder._hardware._state.decoder, frames


@pytest.mark.gpu
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("params", ["bframes=0", "bframes=2"])
def test_a_spare_gives_what_a_new_decoder_gives(codec, params, tmp_path):
    import cupy

    from camloom.video.surfaces import Surfaces

    backwards = [av.VideoFrame.from_ndarray(picture(29 - index, (320, 240)), "rgb24") for index in range(30)]
    first = write_video(tmp_path / "first.mp4", codec=codec, params=params)
    second = write_video(tmp_path / "second.mp4", backwards, codec=codec, params=params)
    smaller = write_video(tmp_path / "smaller.mp4", size=(192, 144), codec=codec, params=params)
    pool, spares = cupy.cuda.MemoryPool(), Spares()
    lanes = [Surfaces(0, pool, spares) for _ in range(2)]
    _, expected = decode(second, Surfaces(0, pool))
    assert len(expected) == 30
    for most in (5, 12, 16, None):
        used, _ = decode(first, lanes[0], most)
        assert decode(smaller, lanes[0])[0] != used
        assert decode(second, lanes[1]) == (used, expected)


@pytest.mark.gpu
def test_spares_are_given_up_when_the_driver_has_no_room(tmp_path, monkeypatch):
    """The refusal is made up, since reaching the real limit would take the decoders of all else on the card."""
    import cupy

    from camloom.video import nvdec
    from camloom.video.surfaces import Surfaces

    surfaces = Surfaces(0, cupy.cuda.MemoryPool(), spares := Spares())
    decode(write_video(tmp_path / "first.mp4"), surfaces)
    assert len(spares._kept) == 1
    receive = nvdec.Hardware.receive

    def refused_beside_a_spare(hardware, *arguments):
        if spares._kept:
            raise DeviceError("CUDA_ERROR_OUT_OF_MEMORY")
        return receive(hardware, *arguments)

    monkeypatch.setattr(nvdec.Hardware, "receive", refused_beside_a_spare)
    stream, *packets = demux(0, resolve(write_video(tmp_path / "second.mp4", size=(192, 144)))[0])
    stream.live = True
    decoder, frames = nvdec.open_decoder(stream, surfaces, pytest.fail), []
    for packet in [*packets, None]:
        decoder.send(packet)
        nvdec.decode_round(surfaces)
        with suppress(DamagedError):
            frames += [pts for pts, _ in decoder.receive()]
    second_key = [index for index, packet in enumerate(packets) if packet.key][1]
    assert frames == sorted(packet.pts_us for packet in packets[second_key:])
    assert not decoder.in_software
