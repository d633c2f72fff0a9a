"""The probe's warning of drift, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from camloom.deepstream import watch


@pytest.fixture
def run(monkeypatch):
    clock = SimpleNamespace(now=0.0, pace=1.0, ran=0, waited=0, thread_time=float)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr("camloom.timing.time", clock)
    monkeypatch.setattr(watch, "time", clock)
    monkeypatch.setattr(watch, "pace", lambda: clock.pace)
    monkeypatch.setattr("camloom.pipeline.health.drift._scheduled", lambda _: (clock.ran, clock.waited))
    kept = watch.ProbeMonitor()

    def run(seconds, attach_ms=10, frames=16, objects=160, pace=1, waits=0):
        clock.pace = pace
        for _ in range(4 * seconds):
            end = clock.now + 0.25
            for stage, ms in zip(watch.STAGES, (pace, pace, pace * attach_ms), strict=True):
                start = kept.timers[stage].start()
                clock.now += ms / 1000
                kept.timers[stage].stop(start, frames)
            clock.now, clock.ran, clock.waited = end, clock.ran + 1, clock.waited + waits
            kept.done(frames, objects)
        return kept.read()

    assert not run(300).warnings
    return run


def test_a_stage_that_slows_is_named_once(run, caplog):
    stats = run(400, attach_ms=32)
    assert stats.warnings == ["the attach stage is 3.2 times slower than it was: 2 ms a frame, up from 0.625"]
    assert caplog.text.count("times slower") == 1 and stats.warnings[0] in str(stats)
    assert not run(200).warnings


@pytest.mark.parametrize(
    "change",
    [
        {"attach_ms": 30, "objects": 480},
        {"attach_ms": 30, "frames": 48, "objects": 480},
        {"pace": 3},
        {"attach_ms": 30, "waits": 2},
    ],
    ids=["more objects", "larger batches", "a slower machine", "waiting for a core"],
)
def test_what_is_no_drift(run, caplog, change):
    assert not run(400, **change).warnings and not caplog.text
