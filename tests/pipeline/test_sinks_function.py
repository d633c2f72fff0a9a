"""The user's function as a sink."""

import io
import threading
import time

import pytest
from rich.console import Console

from camloom import CamloomError
from camloom.cli.display import summarise
from camloom.config import make_settings
from camloom.pipeline import usercode
from camloom.pipeline.sinks import Sinks, function, outbox
from tests.live import Running, wait_for
from tests.media import spot_pipeline, write_video
from tests.pipeline.outputs import feed, frames, started


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(outbox, "MAX_BYTES", 8000)
    monkeypatch.setattr(outbox, "FLUSH_S", 0.05)
    monkeypatch.setattr(function, "PAUSES_S", (0.01, 0.01))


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
    with Running(pipeline) as run:
        run.until(lambda: (x := pipeline.health().sinks["sink:lambda"]).lost and x.problem)
        run.more(5)
        assert not pipeline.health().faults
    health, console = pipeline.health(), Console(file=io.StringIO())
    assert health.sinks["sink:lambda"][:3] == (0, health.totals["processed"], 0)
    summarise(console, pipeline, 1)
    expected = f'0 frames sent, {health.totals["processed"]} lost (sink "lambda" has not returned'
    assert expected in console.file.getvalue()


def test_the_oldest_are_lost_and_the_counts_add_up(gate, caplog):
    got = []
    with started(live=True, sink=lambda batch: gate.wait() and got.extend(x.frame for x in batch)) as sinks:
        for start in range(0, 500, 10):
            feed(sinks, range(start, start + 10))
            sent, lost, waiting, _ = sinks.deliveries()["sink:lambda"]
            assert (sent, lost + waiting) == (0, start + 10)
        assert 0 < waiting < 150
        gate.set()
        wait_for(lambda: not sinks.deliveries()["sink:lambda"].waiting)
    assert (len(got), got[-1], got) == (waiting, 499, sorted(got))
    assert caplog.text.count("is losing frames") == 1


def test_one_that_raises_is_retried_with_a_fresh_copy_and_then_counted(caplog):
    tries = []

    def post(batch):
        tries.append(number := batch.pop().frame)
        if number % 2 or tries.count(number) < 3:
            raise ConnectionError("http://me:hunter2@example.invalid is away")

    with started(sink=post) as sinks:
        feed(sinks, range(10), batch=1)
    sent, lost, waiting, problem = sinks.deliveries()["sink:post"]
    assert tries == sorted([*range(10)] * 3)
    assert (sent, lost, waiting, sinks.timers["sink:post"].errors) == (5, 5, 0, 25)
    assert "ConnectionError" in problem
    assert len(caplog.records) == 2
    assert "hunter2" not in caplog.text + problem


def test_files_and_the_end_give_up_on_one_that_hangs(gate, monkeypatch):
    monkeypatch.setattr(function, "PATIENCE_S", 0.3)
    with started(sink=lambda _: gate.wait()) as sinks:
        feed(sinks, range(200))
    gate.set()
    wait_for(lambda: not sinks.user_code[0].running_s)
    assert sinks.deliveries()["sink:lambda"][:3] == (0, 200, 0)


def test_what_cannot_be_copied_is_counted():
    got, (frame,) = [], frames([0])
    frame.objects[0].text = threading.Lock()
    with started(sink=[got.extend, got.extend]) as sinks:
        sinks.write([frame], [])
        feed(sinks, [1])
    assert sinks.deliveries() == {"sink:extend": (1, 1, 0, None), "sink:extend-2": (1, 1, 0, None)}


def test_nothing_starts_before_start():
    threads = set(threading.enumerate())
    sinks = Sinks(make_settings({"sink": print}))
    assert set(threading.enumerate()) <= threads
    sinks.close()
    with pytest.raises(CamloomError, match="one argument, the list of a batch's frames"):
        Sinks(make_settings({"sink": lambda: None}))
