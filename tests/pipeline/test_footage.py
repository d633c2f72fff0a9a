"""Videos as cameras and phones make them: each gives what a player shows, or a message that names the cause."""

from fractions import Fraction

import av
import numpy as np
import pytest

from camloom import CamloomError
from camloom.video.reader.demux import demux
from camloom.video.sources import resolve
from tests.media import assert_shows, picture, spot_pipeline, write_video
from tests.needs import DEVICES
from tests.tiles import PLAIN, colour_classifier, grid_pipeline, painted
from tests.video.fields import field_pairs

on_devices = pytest.mark.parametrize("device", DEVICES)
SIZE, COUNT, B_FRAMES = (192, 144), 12, "bframes=2"
TILES = ["RGB", "BRR"]  # no turn or mirroring leaves it as it was
IDR_SLICE, QUARTER_LEFT_SEI = bytes.fromhex("00000165"), bytes.fromhex("000001062f0308000980")
DEEP_HEVC = {"codec": "libx265", "pix_fmt": "yuv420p10le"}


def frames_of(pictures):
    return [av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb24") for rgb in pictures]


def write_still(path, rgb, **kind):
    return write_video(path, frames_of([rgb] * 3), rgb.shape[1::-1], **kind)


def clip(path, **kind):
    return write_video(path, COUNT, SIZE, **kind)


def remux(source, path, turn=None, times=None, sound=False, cover=False, muxer=None):
    """`turn` is degrees counterclockwise, then two mirrorings. `times` takes a frame's index to its time in 1/25 s."""
    with av.open(str(source)) as reading, av.open(str(path), "w", container_options=muxer) as writing:
        audio = writing.add_stream("aac", 8000, layout="mono") if sound else None
        art = add_cover(writing) if cover else None
        template = reading.streams.video[0]
        stream = writing.add_stream_from_template(template, opaque=True)
        if turn:
            stream.set_display_rotation(*turn)
        if art:
            writing.mux(art)
        for packet in [packet for packet in reading.demux() if packet.size]:
            if times:
                step = round(1 / (25 * template.time_base))
                packet.pts, packet.dts = times(packet.pts // step) * step, times(packet.dts // step) * step
            packet.stream = stream
            writing.mux(packet)
        if audio:
            add_silence(writing, audio)
    return path


def add_silence(container, stream):
    """Two seconds, which outlast the pictures."""
    silence = av.AudioFrame.from_ndarray(np.zeros((1, 16000), "f4"), "fltp", "mono")
    silence.sample_rate, silence.pts = 8000, 0
    container.mux(stream.encode(silence) + stream.encode(None))


def add_cover(container):
    stream = container.add_stream("mjpeg", 1, width=320, height=320, pix_fmt="yuvj420p")
    stream.disposition = av.stream.Disposition.attached_pic
    return stream.encode(frames_of([picture(31, (320, 320))])[0])


def watch(device, paths):
    """Each camera's frames and pixels, by its file's name."""
    seen = {path.name: [] for path in paths}
    with spot_pipeline(device, cameras={path.name: path for path in paths}) as pipeline:
        for frame in pipeline:
            seen[frame.camera].append((frame, frame.pixels()))
        assert not any(camera.errors for camera in pipeline.stats().values())
        return seen, pipeline.stats()


def assert_tiles(rgb, name):
    height, width, _ = rgb.shape
    centres = rgb[height // 4 :: height // 2, width // 6 :: width // 3]
    np.testing.assert_allclose(centres.astype(int), painted(TILES, 1), atol=6, err_msg=name)


def stored(upright, degrees, mirror_x=False, mirror_y=False):
    """What a file with this tag holds."""
    return np.rot90(upright[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1], -round(degrees / 90))


@on_devices
def test_every_turn_and_mirroring_comes_out_upright(device, tmp_path, caplog):
    kinds = {
        "left.mp4": ((90,), {"params": B_FRAMES}),
        "over.mov": ((180,), {}),
        "right.mov": ((270,), DEEP_HEVC),
        "mirrored.mkv": ((0, True), {}),
        "flipped.mp4": ((0, False, True), {"codec": "mpeg4"}),
        "transposed.mkv": ((90, True), {"pix_fmt": "yuv422p"}),
        "transverse.mp4": ((270, True), {"codec": "mjpeg", "pix_fmt": "yuvj420p"}),
        "packed.mov": ((90,), {"codec": "rawvideo", "pix_fmt": "rgb24"}),
    }
    paths = [
        remux(write_still(tmp_path / "in.mov", stored(painted(TILES), *turn), **kind), tmp_path / name, turn)
        for name, (turn, kind) in kinds.items()
    ]
    paths.append(bare := write_still(tmp_path / "sei.h264", stored(painted(TILES), 90), params=B_FRAMES))
    bare.write_bytes(bare.read_bytes().replace(IDR_SLICE, QUARTER_LEFT_SEI + IDR_SLICE))
    seen, stats = watch(device, paths)
    for name, frames in seen.items():
        assert [(frame.frame, frame.width, frame.height) for frame, _ in frames] == [(x, 96, 64) for x in range(3)], (
            name
        )
        assert stats[name].video.endswith(" 96x64")
        for _, rgb in frames:
            assert_tiles(rgb, name)
    assert caplog.text.count("decoded in software: it is tagged as rotated") == (device == "cuda")


@on_devices
def test_boxes_are_in_the_pixels_that_a_player_shows(device, tmp_path, caplog):
    def write(name, size, turn=(0,), **kind):
        frames = frames_of(stored(picture(index, size), *turn) for index in range(3))
        return remux(
            write_video(tmp_path / "in.mp4", frames, (frames[0].width, frames[0].height), **kind), tmp_path / name, turn
        )

    def aspect(ratio):
        return {"sample_aspect_ratio": Fraction(ratio)}

    sizes = {
        write("portrait.mp4", (144, 192), (270,)): (144, 192),
        write("odd.mkv", (191, 143), (90, True), codec="mjpeg", pix_fmt="yuvj420p"): (191, 143),
        write("wide.mkv", SIZE, **aspect("4/3")): (256, 144),
        write("narrow.mov", SIZE, codec="mpeg4", **aspect("2/3")): (128, 144),
        write("wide_and_turned.mp4", SIZE, (90,), **aspect(2)): (192, 288),
        write("nearly_square.mp4", SIZE, **aspect("255/254")): SIZE,
        write("absurd.mp4", SIZE, **aspect(100)): SIZE,
        write("slanted.mp4", SIZE, (10,), codec="mpeg4"): SIZE,
    }
    seen, _ = watch(device, sizes)
    for path, size in sizes.items():
        assert len(seen[path.name]) == 3
        for frame, _ in seen[path.name]:
            assert_shows(frame, frame.frame, size)
    assert '"slanted.mp4", like any other of its kind, is tagged with a slanted rotation' in caplog.text
    assert caplog.text.count("decoded in software: it is anamorphic") == (device == "cuda")


@on_devices
def test_crops_and_annotated_video_are_upright(device, tmp_path):
    phone = remux(write_still(tmp_path / "in.mp4", stored(painted(TILES, 64), 270)), tmp_path / "phone.mp4", (270,))
    colour = {"model": colour_classifier(), "labels": list("RGB"), **PLAIN}
    video = str(tmp_path / "out_{camera}.mp4")
    with grid_pipeline(device, 2, 3, cameras=[phone], crop_models={"colour": colour}, video=video) as pipeline:
        answers = ["".join(found.attributes["colour"].label for found in frame.objects) for frame in pipeline]
    assert answers == ["".join(TILES)] * 3
    with av.open(str(tmp_path / "out_phone.mp4")) as container:
        frame = next(container.decode(video=0))
    assert (frame.width, frame.height, frame.rotation) == (192, 128, 0)
    np.testing.assert_array_equal(frame.to_ndarray(format="rgb24")[44::64, 32::64] > 120, painted(TILES, 1) > 120)


@on_devices
def test_depth_chroma_and_range_keep_their_colours_and_hdr_is_named(device, tmp_path, caplog):
    def write(name, matrix=6, full=False, **kind):
        red, blue = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}[matrix]
        rgb = painted(TILES, 80) / 255
        luma = rgb @ (red, 1 - red - blue, blue)
        chroma = np.stack([(rgb[..., 2] - luma) / (2 - 2 * blue), (rgb[..., 0] - luma) / (2 - 2 * red)])
        planes = [luma * 1023, *(512 + chroma * 1023)] if full else [64 + luma * 876, *(512 + chroma * 896)]
        frames = [av.VideoFrame(240, 160, "yuv444p10le") for _ in range(2)]
        for frame in frames:
            frame.colorspace, frame.color_range = matrix, 1 + full
            for plane, values in zip(frame.planes, planes, strict=True):
                np.frombuffer(plane, "<u2").reshape(160, -1)[:, :240] = values.round()
        return write_video(tmp_path / name, frames, (240, 160), colorspace=matrix, color_range=1 + full, **kind)

    paths = [
        write("high10.mp4", 1, pix_fmt="yuv420p10le"),
        write("422.mp4", 1, pix_fmt="yuv422p"),
        write("422_10.mov", 1, pix_fmt="yuv422p10le"),
        write("full_10.mp4", 1, True, **DEEP_HEVC),
        write("hlg.mov", 9, color_primaries=9, color_trc=18, **DEEP_HEVC),
        write("pq.ts", 9, color_primaries=9, color_trc=16, **DEEP_HEVC),
    ]
    for name, frames in watch(device, paths)[0].items():
        assert len(frames) == 2
        assert_tiles(frames[1][1], name)
    assert caplog.text.count("is HDR") == 2
    assert '"hlg.mov", like any other of its kind, is HDR (HLG)' in caplog.text
    assert '"pq.ts", like any other of its kind, is HDR (PQ)' in caplog.text


def write_fields(path, together):
    """Each packet is a field, as in broadcasts, or both of a frame's, as from camcorders."""
    pairs = list(field_pairs(picture(index, (192, 128)) for index in range(COUNT)))
    path.with_suffix(".h264").write_bytes(b"".join(top + bottom for top, bottom in pairs))
    with av.open(str(path.with_suffix(".h264"))) as bare, av.open(str(path), "w") as container:
        stream = container.add_stream_from_template(bare.streams.video[0])
        for index, (top, bottom) in enumerate(pairs):
            for half, data in enumerate([top + bottom] if together else [top, bottom], 2 * index):
                packet = av.Packet(data)
                packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, 50), half % 20 == 0
                packet.pts, packet.dts, packet.duration = half, half, 1 + together
                container.mux(packet)
    return path


@on_devices
def test_interlaced_video_gives_one_frame_for_two_fields(device, tmp_path, caplog):
    paths = [
        write_video(tmp_path / "mbaff.ts", COUNT, (192, 128), params=f"{B_FRAMES}:interlaced=1"),
        write_fields(tmp_path / "pairs.mp4", together=True),
        write_fields(tmp_path / "fields.ts", together=False),
        tmp_path / "fields.h264",
    ]
    seen, stats = watch(device, paths)
    for name, frames in seen.items():
        assert [frame.frame for frame, _ in frames] == list(range(COUNT)), name
        assert stats[name].received - stats[name].skipped == COUNT
        for frame, _ in frames:
            assert_shows(frame, frame.frame, (192, 128))
            assert frame.pts_s == (None if name == "fields.h264" else pytest.approx(frame.frame / 25)), name
    assert ("in software: it is interlaced" in caplog.text) == (device == "cuda")
    assert all(next(demux(0, *resolve(path))).interlaced for path in paths)
    assert not next(demux(0, *resolve(clip(tmp_path / "progressive.mp4")))).interlaced


@on_devices
def test_times_and_order_whatever_the_container_holds(device, tmp_path):
    def uneven(index):
        return index + 7 * max(index // 3, 0)

    source = clip(tmp_path / "source.mp4", params=B_FRAMES)
    steady = range(COUNT)
    expected = {  # the first picture, and the times in 1/25 s
        remux(source, tmp_path / "uneven.mp4", times=uneven): (0, map(uneven, steady)),
        remux(source, tmp_path / "uneven.mkv", times=uneven): (0, map(uneven, steady)),
        remux(source, tmp_path / "trimmed.mp4", times=lambda index: index - 4): (4, steady[:-4]),
        remux(source, tmp_path / "delayed.mp4", times=lambda index: index + 9, sound=True): (0, steady),
        remux(source, tmp_path / "sound.ts", sound=True): (0, steady),
        remux(source, tmp_path / "fragments.mp4", sound=True, muxer={"movflags": "frag_keyframe+delay_moov"}): (
            0,
            steady,
        ),
        remux(source, tmp_path / "cover.mp4", cover=True): (0, steady),
        remux(source, tmp_path / "cover.mkv", cover=True): (0, steady),
    }
    seen, stats = watch(device, expected)
    for path, (first, times) in expected.items():
        frames = [frame for frame, _ in seen[path.name]]
        assert [frame.pts_s * 25 for frame in frames] == pytest.approx(list(times)), path.name
        for number, frame in enumerate(frames):
            assert frame.frame == number
            assert_shows(frame, first + number, SIZE)
    assert stats["sound.ts"].total == pytest.approx(COUNT, abs=2)


def test_what_cannot_be_played_says_why(tmp_path):
    whole = clip(tmp_path / "whole.mp4").read_bytes()
    data, index = whole.index(b"mdat") - 4, whole.rindex(b"moov") - 4
    (tmp_path / "no_index.mp4").write_bytes(whole[:index])
    (tmp_path / "no_power.mp4").write_bytes(whole[:data] + bytes(4) + whole[data + 4 : index - 99])
    pieces = clip(tmp_path / "pieces.mp4", muxer={"movflags": "frag_keyframe+empty_moov"}).read_bytes()
    (tmp_path / "no_data.mp4").write_bytes(pieces[: pieces.rindex(b"mdat") - 4])
    with av.open(str(tmp_path / "song.mp4"), "w") as container:
        art, audio = add_cover(container), container.add_stream("aac", 8000, layout="mono")
        container.mux(art)
        add_silence(container, audio)
    causes = {
        "no_index": "it is cut short, and has no index (moov box)",
        "no_power": "it is cut short, and has no index (moov box)",
        "no_data": "it is cut short, by 8 bytes or more",
        "song": "it has no video stream, only cover art",
    }
    with spot_pipeline(cameras=[tmp_path / f"{name}.mp4" for name in causes]) as pipeline:
        with pytest.raises(CamloomError, match="failed"):
            pipeline.run()
        stats = pipeline.stats()
    assert {name: stats[name].problem.partition(";")[0] for name in causes} == causes
    assert stats["no_data"].processed == 10
