"""The user's function as a sink."""

import io
import threading
import time
import urllib.error

import pytest
from rich.console import Console

from camloom import CamloomError
from camloom.cli.display import summarise
from camloom.config import make_settings
from camloom.errors import OutputError
from camloom.pipeline.hooks import user_code as usercode
from camloom.pipeline.sinks import Sinks, function, spool
from tests.live import Running, wait_for
from tests.media import spot_pipeline, write_video
from tests.pipeline.outputs import falling_short, feed, frames, started, write


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(spool, "MAX_BYTES", 16_000)
    monkeypatch.setattr(spool, "FLUSH_S", 0.05)
    monkeypatch.setattr(spool, "FILES_FLUSH_S", 0.05)
    monkeypatch.setattr(function, "FIRST_PAUSE_S", 0.002)
    monkeypatch.setattr(function, "LAST_PAUSE_S", 0.002)


@pytest.fixture
def gate():
    opened = threading.Event()
    yield opened
    opened.set()


def test_files_wait_for_a_slow_sink(tmp_path):
    got, threads = [], set()

    def post(batch):
        time.sleep(0.03)
        threads.add(threading.get_ident())
        got.extend(batch)

    with spot_pipeline(cameras=[write_video(tmp_path / "clip.mp4", 60)], sink=post) as pipeline:
        seen = list(pipeline)
    health = pipeline.health()
    assert got == seen
    assert threading.get_ident() not in threads
    assert health.sinks == {"sink:post": (60, 0, 0, None)}
    assert health.stages["sink:post"].frames == 60


def test_live_cameras_pass_a_sink_that_hangs(tmp_path, gate, monkeypatch):
    monkeypatch.setattr(usercode, "HANG_S", 0.2)
    clip = write_video(tmp_path / "clip.mp4")
    pipeline = spot_pipeline(cameras={"a": clip, "b": clip}, loop=True, sink=lambda _: gate.wait())
    with pytest.raises(OutputError, match=r"its spool of .* is full"), Running(pipeline) as run:
        run.until(lambda: (x := pipeline.health().sinks["sink:lambda"]).lost and x.problem)
        run.more(5)
        assert not pipeline.health().faults
    health, console = pipeline.health(), Console(file=io.StringIO())
    sent, lost, kept, _ = health.sinks["sink:lambda"]
    assert (sent, lost + kept) == (0, health.totals["processed"])
    summarise(console, pipeline, 1)
    expected = f'0 frames sent, {lost} lost, {kept} kept for the next run (sink "lambda" has not returned'
    assert expected in console.file.getvalue()


def test_the_oldest_are_lost_and_the_counts_add_up(gate, caplog):
    got = []
    with falling_short("lost", True, sink=lambda batch: gate.wait() and got.extend(x.frame for x in batch)) as sinks:
        for start in range(0, 500, 10):
            feed(sinks, range(start, start + 10))
            sent, lost, waiting, _ = sinks.deliveries()["sink:lambda"]
            assert (sent, lost + waiting) == (0, start + 10)
        assert 0 < waiting < 150
        gate.set()
        wait_for(lambda: not sinks.deliveries()["sink:lambda"].waiting)
    assert (len(got), got[-1], got) == (waiting, 499, sorted(got))
    assert caplog.text.count("is losing frames") == 1


class NoBrokers(ValueError):
    """A client library's own error."""


@pytest.mark.parametrize(
    "error", [ConnectionError(), RuntimeError(), NoBrokers(), urllib.error.HTTPError("", 503, "", {}, None)]
)
def test_an_outage_costs_nothing(error):
    got, tries = [], []

    def post(batch):
        tries.append(batch[0].frame)
        if 2 < len(tries) < 30:
            raise error
        got.extend(batch)

    with started(live=True, sink=post) as sinks:
        feed(sinks, range(62), batch=2)
        wait_for(lambda: not sinks.deliveries()["sink:post"].waiting)
    assert got == frames(range(62))
    assert sinks.deliveries()["sink:post"] == (62, 0, 0, None)


def test_the_end_of_files_waits_for_an_outage_to_pass(monkeypatch):
    monkeypatch.setattr(spool, "FILES_FLUSH_S", 60)
    tries = []

    def post(batch):
        tries.append(batch)
        if len(tries) < 30:
            raise ConnectionError

    with started(sink=post) as sinks:
        feed(sinks, range(20))
    assert sinks.deliveries()["sink:post"] == (20, 0, 0, None)


def test_the_next_run_delivers_what_is_left_first_and_to_no_other_function():
    got, others = [], []

    def post(batch):
        if is_down:
            raise ConnectionError("away")
        got.append([frame.frame for frame in batch])

    is_down = True
    with falling_short('sink "post" has not taken 4 frames .*away.*the next run delivers', sink=post) as sinks:
        feed(sinks, range(4), batch=3)
    is_down = False
    with started(sink=others.extend):
        pass
    for number in (4, 5):
        with started(sink=post) as sinks:
            feed(sinks, [number])
    assert (got, others) == ([[0, 1, 2], [3], [4], [5]], [])


@pytest.mark.parametrize(
    "error", [ValueError("http://me:hunter2@example.invalid"), urllib.error.HTTPError("", 413, "", {}, None)]
)
def test_a_batch_that_is_rejected_is_retried_with_a_fresh_copy_and_then_counted(error, caplog):
    tries = []

    def post(batch):
        tries.append(number := batch.pop().frame)
        if number % 2 or tries.count(number) < 3:
            raise error

    with falling_short('sink "post" lost 5 frames: it raised', sink=post) as sinks:
        feed(sinks, range(10), batch=1)
    sent, lost, waiting, problem = sinks.deliveries()["sink:post"]
    assert tries == sorted([*range(10)] * 3)
    assert (sent, lost, waiting, sinks.timers["sink:post"].errors) == (5, 5, 0, 25)
    assert type(error).__name__ in problem
    assert len(caplog.records) == 2
    assert "hunter2" not in caplog.text + problem


def test_files_and_the_end_give_up_on_one_that_hangs(gate, monkeypatch):
    monkeypatch.setattr(function, "PATIENCE_S", 0.3)
    with falling_short("has not taken 80 frames", sink=lambda _: gate.wait()) as sinks:
        feed(sinks, range(80))
    gate.set()
    wait_for(lambda: not sinks.user_code[0].running_s)
    assert sinks.deliveries()["sink:lambda"][:3] == (0, 0, 80)


def test_what_cannot_be_serialized_is_counted():
    got, (frame,) = [], frames([0])
    frame.objects[0].text = "\ud800"
    with falling_short("lost 1 frame: a probe has put in", sink=[got.extend, got.extend]) as sinks:
        write(sinks, [frame, *frames([1])])
    assert sinks.deliveries() == {"sink:extend": (1, 1, 0, None), "sink:extend-2": (1, 1, 0, None)}


def test_nothing_starts_before_start():
    threads = set(threading.enumerate())
    sinks = Sinks(make_settings({"sink": print}))
    assert set(threading.enumerate()) <= threads
    sinks.close()
    with pytest.raises(CamloomError, match="one argument, the list of a batch's frames"):
        Sinks(make_settings({"sink": lambda: None}))
