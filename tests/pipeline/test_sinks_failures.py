"""An events file that is taken away, and outputs that fail beside others."""

import shutil

import pytest

from camloom.errors import OutputError, SourceError
from camloom.pipeline.results.batch import ENCODER
from camloom.pipeline.sinks import spool
from camloom.pipeline.sinks.video.mosaic import MosaicWriter
from tests.media import read_events, spot_pipeline, write_video
from tests.pipeline.outputs import falling_short, feed, frames, started, write


@pytest.fixture
def out(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs" / "e.jsonl"


def numbers(path):
    return [event["frame"] for event in read_events(path)]


@pytest.mark.parametrize("settings", [{}, {"overwrite": True}, {"rotate_bytes": 400}], ids=str)
@pytest.mark.parametrize("how", ["move", "move and create", "delete", "delete the folder", "copy and truncate"])
def test_log_rotation(how, settings, out, tmp_path):
    old = tmp_path / "old"
    with started(out=out, **settings) as sinks:
        feed(sinks, [0, 1])
        (shutil.move if "move" in how else shutil.copy)(out, old)
        if how == "delete":
            out.unlink()
        elif how == "delete the folder":
            shutil.rmtree(out.parent)
        elif "and" in how:
            out.write_bytes(b"")
        feed(sinks, [2, 3], batch=1)
    assert (numbers(old), numbers(out), list(out.parent.iterdir())) == ([0, 1], [2, 3], [out])


def test_the_moved_file_is_used_while_its_name_cannot_be_had(out):
    with started(out=out) as sinks:
        feed(sinks, [0])
        old = out.rename(out.with_name("old"))
        out.mkdir()
        feed(sinks, [1])
        out.rmdir()
        feed(sinks, [2])
    assert (numbers(old), numbers(out)) == ([0, 1], [2])


def test_the_events_file_fails_and_recovers_while_a_function_goes_on(out):
    got = []
    with falling_short("Is a directory.*; the events file lost 2 frames", out=out, sink=got.extend) as sinks:
        feed(sinks, [0])
        out.unlink()
        out.mkdir()
        feed(sinks, [1, 2])
        assert "Is a directory" in sinks.deliveries()["events"].problem
        out.rmdir()
        feed(sinks, [3])
    assert (got, numbers(out), sinks.deliveries()["events"]) == (frames(range(4)), [3], (2, 2, 0, None))


def test_a_run_that_is_locked_out_never_overwrites_the_other(out):
    with falling_short("lost 2 frames", out=out, overwrite=True, sink=len) as second:
        with started(out=out) as first:
            feed(first, [0])
            feed(second, [8])
        feed(second, [9])
    assert numbers(out) == [0]


def test_a_frame_that_json_cannot_hold_is_the_only_one_lost(out):
    batch = frames(range(3))
    batch[1].objects[0].text = "\ud800"
    with falling_short("a probe has put in what JSON cannot hold.* lost 1 frame", out=out) as sinks:
        write(sinks, batch)
    assert numbers(out) == [0, 2]


def test_relayed_events_pass_a_failing_file():
    got = []
    with falling_short("No space left.* lost 3 frames", out="/dev/full", sink=got.extend) as sinks:
        sinks.relay(ENCODER.encode_lines(frames(range(3))))
    assert got == frames(range(3))


def test_a_failing_events_file_does_not_stop_the_video(tmp_path):
    pipeline = spot_pipeline(cameras=[write_video(tmp_path / "clip.mp4")], out="/dev/full", video=tmp_path / "v.mp4")
    with pytest.raises(OutputError, match="the events file lost 30 frames"), pipeline:
        pipeline.run()
    assert pipeline.health().totals["processed"] == 30
    assert (tmp_path / "v.mp4").stat().st_size


def test_a_failing_video_does_not_stop_the_events(out, tmp_path, monkeypatch):
    def fail(*_):
        raise OutputError("the disk is full")

    monkeypatch.setattr(MosaicWriter, "write", fail)
    pipeline = spot_pipeline(cameras=[write_video(tmp_path / "clip.mp4")], out=out, video=tmp_path / "v.mp4")
    with pytest.raises(OutputError, match="the disk is full; the video lost 30 frames"), pipeline:
        pipeline.run()
    assert numbers(out) == list(range(30))


def test_a_shortfall_does_not_hide_the_error_that_ended_the_run(caplog, monkeypatch):
    def post(_):
        raise ConnectionError

    def run():
        with started(live=True, sink=post) as sinks:
            feed(sinks, [0])
            raise SourceError("the first")

    monkeypatch.setattr(spool, "FLUSH_S", 0)
    with pytest.raises(SourceError):
        run()
    assert "has not taken 1 frame" in caplog.text
