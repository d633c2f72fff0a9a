import gc
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from camloom import timing
from camloom.pipeline import health
from camloom.pipeline.health import troubles
from camloom.pipeline.health.drift import drifts
from camloom.pipeline.health.history import History
from camloom.pipeline.hooks.user_code import UserCode
from tests.live import TcpCamera
from tests.media import packets_of, spot_pipeline, write_video


def test_quantiles_are_rounded_up_by_less_than_a_fifth():
    timer, delays = timing.Timer(), np.random.default_rng(0).lognormal(-4, 1, 5000)
    timer.count([1000.0] * 100)
    before = timer.read()
    timer.count(delays)
    for share in (0.5, 0.99):
        assert 0.99 < timer.read().quantile(share, before) / np.quantile(delays, share) < 1.2
    assert (before.quantile(0.5), before.quantile(0.5, before)) == (2 * timing.BOUNDS[-1], 0)


def test_a_history_spans_a_week_in_bounded_memory_and_keeps_its_spikes():
    history = History()
    for second in range(7 * 86_400):
        history.add({"time": second, "pause_max": float(second == 1234)})
    times = [sample["time"] for sample in history.whole]
    assert len(history.recent) == 600 and 256 <= len(times) < 512
    assert np.allclose(times, (np.arange(len(times)) + 0.5) * 2048 - 0.5) and times[-1] > 7 * 86_400 - 4096
    assert [sample["pause_max"] for sample in history.whole[:2]] == [1, 0]


def samples(probe=1.0, model=1.0, batch=8, busy=0.1, seed=0, **machine):
    """Each stage has a cost for a call and one for a frame, and a tenth of the samples are far off."""
    random = np.random.default_rng(seed)
    for _ in range(60):
        sample = {"pace": 1.0, "contention": 1.0, **machine}
        for stage, factor in {"decode": 1, "objects": 1, "inference": model, "probe:mine": probe}.items():
            call = factor * sample["pace"] * (1 + batch) * 1e-3 * random.choice([1, 5], p=[0.9, 0.1])
            sample |= {f"{stage}.call_q1_s": call, f"{stage}.frame_q1_s": call / batch, f"{stage}.busy": busy}
        yield sample


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"probe": 3}, ['probe "mine" is 3.0 times slower than it was: 3.38 ms a frame, up from 1.13']),
        ({"model": 2}, ["the inference stage is 2.0 times slower than it was: 2.25 ms a frame, up from 1.13"]),
        ({"probe": 1.3}, []),
        ({"probe": 3, "busy": 0.001}, []),
        ({"batch": 1}, []),
        ({"batch": 64}, []),
        ({"pace": 2}, []),
        ({"model": 2.2, "contention": 2}, []),
    ],
)
def test_drift_is_told_from_noise_load_and_batch_size(change, expected):
    assert list(map(str, drifts(list(samples()), list(samples(seed=1, **change))))) == expected


def test_a_running_pipeline_warns_of_the_probe_that_slows(tmp_path, monkeypatch, caplog):
    for name, value in {"INTERVAL_S": 0.1, "drift.WARM_UP": 3, "drift.WINDOW": 10}.items():
        monkeypatch.setattr(f"{health.__name__}.{name}", value)
    callbacks = len(gc.callbacks)

    def tiring(frames):
        time.sleep(0.0005 if len(pipeline._runner._monitor._judge.baseline) < 10 else 0.02)

    packets = packets_of(write_video(tmp_path / "loop.h264", 40))
    with (
        TcpCamera(packets, fps=30) as camera,
        spot_pipeline(cameras={"a": camera.url}, probe=tiring, duration=60) as pipeline,
    ):
        for frame in pipeline:
            if frame.frame == 5:
                gc.collect()
            if any('"tiring" is' in text for text in pipeline.health().warnings):
                pipeline.stop()
        now, history = pipeline.health(), pipeline.history()
    assert 'probe "tiring" is' in caplog.text and "times slower than it was" in caplog.text
    assert now.latency.frames == now.totals["processed"] and now.latency.quantile(0.99) > 0.02
    assert (
        now.resources["host_bytes"] > 50 << 20 and now.resources["threads"] >= 6 and now.resources["descriptors"] >= 6
    )
    assert max(sample["gc_pause_max"] for sample in history) > 0 and len(gc.callbacks) == callbacks


def test_totals_keep_the_frames_of_removed_cameras(tmp_path):
    clip = write_video(tmp_path / "clip.mp4")
    with spot_pipeline(cameras={"a": clip}, keep_open=True) as pipeline:
        for count, frame in enumerate(pipeline, 1):
            if frame.frame == 29:
                pipeline.remove_camera(frame.camera)
                pipeline.add_camera(f"after {count}", clip) if count < 90 else pipeline.stop()
    assert (pipeline.stats(), pipeline.health().totals["processed"]) == ({}, 90)
    assert not pipeline._runner._totals._cameras


def test_a_probe_that_stalls_now_and_then_shows_in_its_times_and_in_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(health, "INTERVAL_S", 3600)  # the test takes the sample itself
    calls = []

    def stalling(frames):
        calls.append(len(frames))
        if len(calls) == 10:
            time.sleep(0.4)

    with spot_pipeline(cameras=[write_video(tmp_path / "a.mp4")], probe=stalling, batch=1) as pipeline:
        before = pipeline.health()
        pipeline.run()
        now = pipeline.health()
        sample = pipeline._runner._monitor._sample(
            replace(before, uptime_s=0), replace(now, resources={"cpu_seconds": 0, "gc_seconds": 0})
        )
    assert sample["probe:stalling.frame_s"] == pytest.approx(now.stages["probe:stalling"].seconds / sum(calls))
    assert sample["probe:stalling.frame_s"] >= 0.4 / sum(calls) and sample["probe:stalling.call_max"] >= 0.4
    assert [text.partition(",")[0] for text in now.warnings] == ['probe "stalling" stalls']
    assert caplog.text.count('probe "stalling" stalls') == 1


def test_a_stall_is_seen_while_it_lasts_but_a_first_call_may_be_slow():
    release = threading.Event()
    code = UserCode("probe", lambda wait: wait())
    watcher = troubles.Troubles(code)
    code(lambda: time.sleep(0.3), 1)
    code(lambda: None, 1)
    assert not [text for text in watcher.warnings(live=True) if "stalls" in text]
    thread = threading.Thread(target=code, args=(release.wait, 1))
    thread.start()
    while code.running_s <= troubles.STALL_S:
        time.sleep(0.01)
    found = watcher.warnings(live=True)
    release.set()
    thread.join()
    assert "stalls" in found[0]


def test_a_probe_that_raises_is_a_warning_until_it_has_been_well_for_a_while(tmp_path, monkeypatch):
    def fussy(frames):
        if frames[0].frame % 10 == 0:
            raise ValueError("AB-123")

    with spot_pipeline(cameras=[write_video(tmp_path / "a.mp4")], probe=fussy, batch=1) as pipeline:
        pipeline.run()
        assert 'probe "fussy" is failing: 3 of 30 calls raised; the log says where' in pipeline.health().warnings
        monkeypatch.setattr(troubles, "SHOWN_S", 0)
        assert pipeline.health().warnings == []
