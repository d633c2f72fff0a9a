"""Events files that rotate."""

import os
import time

import pytest

from camloom import CamloomError
from camloom.config import make_settings
from camloom.pipeline.sinks import Sinks
from tests.media import read_events, spot_pipeline, write_video
from tests.pipeline.outputs import feed, started


@pytest.fixture
def out(tmp_path):
    (tmp_path / "log").mkdir()
    return tmp_path / "log" / "e[1].jsonl"


def numbers(out):
    """Of each file, in the order of their names."""
    return [[event["frame"] for event in read_events(path)] for path in sorted(out.parent.iterdir())]


def joined(out):
    return [number for file in numbers(out) for number in file]


def test_a_run_rotates_by_size(out, tmp_path):
    with spot_pipeline(cameras=[write_video(tmp_path / "clip.mp4")], out=out, rotate_bytes="1kB") as pipeline:
        pipeline.run()
    sizes = [path.stat().st_size for path in sorted(out.parent.iterdir())]
    assert joined(out) == list(range(30))
    assert len(sizes) > 3
    assert all(750 < size <= 1000 for size in sizes[:-1])


@pytest.mark.parametrize(("limit", "most"), [(1, 1), (500, 3)])
def test_a_batch_is_split_between_lines(limit, most, out):
    with started(out=out, rotate_bytes=limit) as sinks:
        feed(sinks, range(120), batch=50)
    assert joined(out) == list(range(120))
    assert max(map(len, numbers(out))) == most


def test_periods_follow_the_clock_across_restarts_and_steps(out, monkeypatch):
    hour = time.time() // 3600 * 3600

    def run(*steps):
        with started(out=out, rotate_every="1h", append=True) as sinks:
            for number, offset_s in steps:
                monkeypatch.setattr(time, "time", lambda now=hour + offset_s: now)
                feed(sinks, [number])
        os.utime(out, (time.time(), time.time()))

    run((0, 5), (1, 3599), (2, 3600))
    run((3, 3700))
    run((4, 50_000), (5, 10))
    assert numbers(out) == [[0, 1], [2, 3], [4], [5]]


def test_only_its_own_oldest_files_are_pruned(out):
    stamp = "00000001-20200101T000000Z"
    names = ["e[1]-old.jsonl", f"e1-{stamp}.jsonl", f"e[1]-{stamp}.jsonl.gz", f"xe[1]-{stamp}.jsonl", "e[1].jsonl.1"]
    for name in names:
        out.with_name(name).write_text("theirs")
    with started(out=out, rotate_bytes=1, rotate_keep=2, overwrite=True) as sinks:
        feed(sinks, range(12))
    for name in names:
        assert out.with_name(name).read_text() == "theirs"
        out.with_name(name).unlink()
    assert numbers(out) == [[9], [10], [11]]


def test_a_restart_appends_overwrites_or_is_refused(out):
    for start in (0, 10):
        with started(out=out, rotate_bytes=500, append=True) as sinks:
            feed(sinks, range(start, start + 10))
    assert joined(out) == list(range(20))
    out.unlink()
    with pytest.raises(CamloomError, match="rotated files beside it; pass --overwrite or --append"):
        Sinks(make_settings({"out": out, "rotate_bytes": 500}))
    with started(out=out, rotate_bytes=500, overwrite=True) as sinks:
        assert joined(out)[0] == 0  # nothing is touched before the first event
        feed(sinks, range(50, 60))
    assert joined(out) == list(range(50, 60))


def test_a_file_that_is_taken_away_is_made_again_and_locked(out):
    with started(out=out, rotate_bytes=1) as sinks:
        feed(sinks, [0])
        out.rename(out.with_name("a"))
        feed(sinks, [1, 2])
        with started(out=out, append=True) as second, pytest.raises(CamloomError, match="another run"):
            feed(second, [9])
    assert numbers(out) == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"out": "-", "rotate_bytes": 9}, "stdout: it cannot be rotated"),
        ({"out": "pipe", "rotate_every": 9}, "a pipe, device or link"),
        ({"out": os.devnull, "rotate_every": 9}, "a pipe, device or link"),
        ({"out": "e" * 240, "rotate_every": 9}, "shorten it"),
        ({"out": "e", "rotate_keep": 9}, "nothing rotates"),
        ({"rotate_every": 9}, "no events file"),
    ],
)
def test_refusals(settings, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    with pytest.raises(CamloomError, match=words):
        Sinks(make_settings(settings))
