"""A live camera's clock, the cap on frame rate, and the wait before a reconnect."""

import random
import threading
from ctypes import addressof
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from camloom.runtime.cpu import kernel
from camloom.runtime.native import at
from camloom.video.decode import timestamps
from camloom.video.ipc.messages import Down, Opened, Packet, Reconnect, Start
from camloom.video.reader.camera import CameraReader
from camloom.video.reader.watch import Watch
from camloom.video.sources import resolve
from tests.live import refusing_port
from tests.video.driving import Driven

CLOCK, CAP = np.dtype(timestamps.SteadyClock), np.dtype(timestamps.RateCap)


@kernel
def seconds(address, pts_us, arrived_s):
    return timestamps.steady_seconds(at(address, CLOCK), pts_us, arrived_s)


@kernel
def allows(address, time_s):
    return timestamps.allows(at(address, CAP), time_s)


class SteadyClock(timestamps.SteadyClock):
    def seconds(self, pts_us, arrived_s):
        return seconds(addressof(self), pts_us, float(arrived_s))


class RateCap(timestamps.RateCap):
    def allows(self, time_s):
        return allows(addressof(self), time_s)


def steadied(times_s, arrivals_s, fps=25):
    clock = SteadyClock(fps)
    return [clock.seconds(round(time * 1e6), 100 + arrival) for time, arrival in zip(times_s, arrivals_s, strict=True)]


@pytest.mark.parametrize("jump_s", [-1e5, -0.3, -0.04, 0.7, 3600])
def test_a_jump_becomes_one_step(jump_s):
    even = [index / 25 for index in range(20)]
    assert steadied([7 + time + jump_s * (time > 0.3) for time in even], even) == pytest.approx(even)


def test_a_real_pause_stays_even_if_a_parser_holds_a_frame_back():
    times = [0, 0.04, 0.08, 3.08, 3.12]
    assert steadied(times, [0.04, 0.08, 3.08, 3.12, 3.16]) == pytest.approx(times)


def test_a_slow_camera_keeps_its_times():
    times = [4.0 * index for index in range(9)]
    assert steadied(times, times, None) == pytest.approx(times)


@given(st.lists(st.tuples(st.integers(-(2**50), 2**50), st.floats(0, 0.1)), min_size=2, max_size=30))
def test_any_clock_comes_out_rising(frames):
    clock, arrived_s = SteadyClock(25), 1.0
    times = [clock.seconds(pts_us, arrived_s := arrived_s + wait_s) for pts_us, wait_s in frames]
    assert all(0 < after - before < 10 for before, after in pairwise(times))


@pytest.mark.parametrize("jitter_s", [0, 0.015])
@pytest.mark.parametrize("fps", [0.2, 1, 7, 12.5, 20, 29, 30, 100])
def test_the_cap_gives_its_rate_on_average(fps, jitter_s):
    cap, chance = RateCap(fps), random.Random(0)
    passed = sum(cap.allows(index / 30 + chance.uniform(-jitter_s, jitter_s)) for index in range(3000))
    assert passed == pytest.approx(100 * min(fps, 30), abs=1)


@pytest.mark.parametrize("jump_s", [-50, 50])
def test_a_break_in_time_neither_blocks_the_cap_nor_earns_a_burst(jump_s):
    cap = RateCap(5)
    assert [i for i in range(40) if cap.allows(i / 25 + jump_s * (i >= 20))] == list(range(0, 40, 5))


def test_retries_back_off_with_jitter_up_to_a_limit():
    waits = []

    class Recording(threading.Event):
        def wait(self, timeout):
            waits.append(timeout)
            if len(waits) == 30:
                self.set()

    with refusing_port() as port:
        reader = CameraReader(Start(0, *resolve(f"tcp://127.0.0.1:{port}"), 1, 0), lambda _: None)
        reader._stopped = Recording()
        reader.run()
    assert waits[0] < 0.32
    assert 3 < max(waits) <= 3.75
    assert len({round(wait, 1) for wait in waits[5:]}) > 5


def test_a_thread_that_cannot_be_interrupted_is_reported_once():
    """As in a webcam's driver, or a resolver."""
    watch = Watch()
    with watch:
        watch.data_due_s = 0
        assert [watch.check(now, 5, 30) for now in (1, 1e12, 1e12)] == [False, True, False]
    assert watch.reason == "nothing arrived for 5 s"


def test_packets_that_never_decode_ask_for_a_reconnect_and_the_camera_stays_down():
    opened, complaints = Opened(0, "h264", 2, 2, None, live=True), []
    with Driven() as driven:
        camera = driven.new_camera(live=True, timeout_s=1)
        for report in [opened, *(Packet(0, b"x", arrived_s=x) for x in (1, 6.9, 7.1)), Down(0, "why"), opened]:
            driven.receive(camera, report)
            driven.run()
            complaints.append(driven._commands[1:])
    assert complaints[:4] == [[], [], [], [Reconnect(0, "its data gave no frame for 6 s")]]
    counters = camera.counters
    assert (camera.connection.state, camera.connection.problem, counters.reconnects, counters.skipped) == (
        "reconnecting",
        "why",
        0,
        3,
    )
