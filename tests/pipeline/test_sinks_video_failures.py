"""What was recorded stays and plays: after a kill, a power cut or a full disk, and beside another run."""

import os
import resource
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import av
import numpy as np
import pytest
from PIL import Image

from camloom import CamloomError
from camloom.pipeline.sinks.video import encoding, growing_file
from camloom.pipeline.sinks.video.encoding import VideoFile
from camloom.pipeline.sinks.video.mosaic import MosaicWriter
from camloom.pipeline.sinks.video.recordings import Recordings
from tests.media import spot_pipeline, write_video

SUFFIXES = ["mp4", "mkv", "mov", "ts", "avi"]
SIZE = (64, 48)
NOISE = np.random.default_rng(0).integers(0, 256, (200, 48, 64, 3), np.uint8)


def count(path):
    with av.open(str(path)) as video:
        return sum(1 for _ in video.decode())


def fill(file, frames=100):
    for picture in NOISE[:frames]:
        file.add(Image.fromarray(picture))
    return file


@contextmanager
def room_for(size):
    """As on a full disk, the write that meets the limit is cut short, and the next one fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


KILLED = """
import os, sys
from pathlib import Path
from PIL import Image
from camloom.pipeline.sinks.video.encoding import VideoFile
files = [VideoFile(Path(name), (64, 48), 25, timed="timed" in name) for name in sys.argv[1:]]
for number in range(100):
    for file in files:
        file.add(Image.new("RGB", (64, 48), (number,) * 3))
os.kill(os.getpid(), 9)
"""


def test_after_a_kill_all_but_the_last_moment_plays(tmp_path):
    names = sorted(f"{kind}.{suffix}" for kind in ("mosaic", "timed") for suffix in SUFFIXES)
    assert subprocess.run([sys.executable, "-c", KILLED, *names], cwd=tmp_path, check=False).returncode == -9
    assert sorted(path.name for path in tmp_path.iterdir()) == names
    counts = {name: count(tmp_path / name) for name in names}
    assert min(counts.values()) >= 60, counts


def test_the_file_is_synced_while_it_grows(tmp_path, monkeypatch):
    synced = threading.Event()
    monkeypatch.setattr(growing_file, "SYNC_EVERY_S", 0.01)
    monkeypatch.setattr(os, "fdatasync", lambda descriptor: os.fstat(descriptor).st_size and synced.set())
    file = fill(VideoFile(tmp_path / "a.mp4", SIZE, 25))
    assert synced.wait(60)
    file.finish()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("timed", [False, True])
def test_a_full_disk_keeps_what_was_written(suffix, timed, tmp_path):
    whole, cut = tmp_path / f"whole.{suffix}", tmp_path / f"cut.{suffix}"
    fill(VideoFile(whole, SIZE, 25, timed=timed), 200).finish()
    file = VideoFile(cut, SIZE, 25, timed=timed)
    with room_for(whole.stat().st_size // 2), pytest.raises(encoding.FAILURES):
        fill(file, 200)
    file.abandon()
    assert count(whole) == 200 and 60 <= count(cut) <= 105


@pytest.mark.parametrize(("limit", "stated"), [(1 << 20, 100), (1000, 0)])
def test_a_small_mp4_ends_as_an_ordinary_one_and_a_large_one_in_fragments(limit, stated, tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "_MAX_INDEXED_BYTES", limit)
    fill(VideoFile(tmp_path / "a.mp4", SIZE, 25)).finish()
    with av.open(str(tmp_path / "a.mp4")) as video:
        assert video.streams.video[0].frames == stated and video.duration == 4 * av.time_base
        assert [frame.time for frame in video.decode()] == pytest.approx(np.arange(100) / 25)


def test_an_older_file_makes_way_only_for_one_that_plays(tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(b"older")
    file = VideoFile(path, SIZE, 25, replace=True)
    with pytest.raises(FileExistsError):
        VideoFile(path, SIZE, 25, replace=True)
    with room_for(1000), pytest.raises(encoding.FAILURES):
        fill(file)
    file.abandon()
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"older"]
    file = fill(VideoFile(path, SIZE, 25, replace=True))
    assert list(tmp_path.iterdir()) == [path] and count(path) >= 60
    file.finish()


@pytest.fixture
def clip(tmp_path):
    return write_video(tmp_path / "clip.mp4", 10)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_mosaic_that_another_run_is_writing_is_refused(overwrite, clip, tmp_path):
    path = tmp_path / "all.mp4"
    late = spot_pipeline(cameras=[clip], video=path, overwrite=overwrite)
    other = fill(VideoFile(path, SIZE, 25))
    with pytest.raises(CamloomError, match="another run is writing it"):
        MosaicWriter(str(path), overwrite, None)
    with pytest.raises(CamloomError, match="another run is writing it"), late:
        late.run()
    other.finish()
    assert count(path) == 100


def test_a_recording_that_another_run_is_writing_is_left_to_it(clip, tmp_path):
    other = fill(VideoFile(tmp_path / "a.mp4", SIZE, 25))
    with spot_pipeline(cameras={"a": clip}, video=tmp_path / "{camera}.mp4", overwrite=True) as pipeline:
        pipeline.run()
    other.finish()
    assert (count(tmp_path / "a.mp4"), count(tmp_path / "a~2.mp4")) == (100, 10)


@pytest.mark.parametrize("name", ["a.ts", "{camera}.ts"])
def test_a_failed_video_is_not_started_again_and_stops_no_other(name, tmp_path, monkeypatch):
    add, errors, added = VideoFile.add, [], []

    def failing(file, *arguments):
        added.append(file.path.name)
        if added[-1] == "a.ts" and added.count("a.ts") == 30:
            raise OSError(28, "No space left on device")
        add(file, *arguments)

    def going_on(writer, *arguments, write=(Recordings if "{" in name else MosaicWriter).write):
        try:
            write(writer, *arguments)
        except CamloomError as error:
            errors.append(str(error))

    monkeypatch.setattr(VideoFile, "add", failing)
    monkeypatch.setattr(Recordings if "{" in name else MosaicWriter, "write", going_on)
    clip = write_video(tmp_path / "long.mp4", 40)
    with spot_pipeline(cameras={"a": clip, "b": clip}, video=tmp_path / name, overwrite=True) as pipeline:
        pipeline.run()
    assert errors and all('a.ts": No space left on device' in text for text in errors)
    assert 15 <= count(tmp_path / "a.ts") <= 29 and added.count("a.ts") == 30
    assert [count(path) for path in tmp_path.glob("b*.ts")] == [40] * ("{" in name)


def test_a_cameras_video_is_complete_when_the_run_returns(clip, tmp_path):
    with spot_pipeline(cameras={"a": clip}, video=tmp_path / "{camera}.mp4", probe=lambda _: time.sleep(0.05)) as each:
        each.run()
        with av.open(str(tmp_path / "a.mp4")) as video:
            assert video.streams.video[0].frames == 10
