"""The driver's decisions, with stand-ins for Ray's actors, and a real worker without Ray."""

import time
from contextlib import nullcontext
from unittest import mock

import pytest

from camloom import CamloomError
from camloom.cluster import scheduler as fleets
from camloom.cluster import worker_handle as members
from camloom.cluster.assignments import Assignments
from camloom.cluster.bundle import Packer
from camloom.cluster.messages import Orders, Progress, Reply, Status
from camloom.cluster.placement import Demand
from camloom.cluster.worker import Worker
from camloom.config import make_settings
from camloom.pipeline.sinks.mqtt.address import with_absolute_files
from camloom.pipeline.stats import CameraStats
from camloom.video import limits
from camloom.video.source import Source
from camloom.video.sources import resolve
from tests.live import wait_for
from tests.media import spot_model, write_video

FILE, URL = Source("video", (b"/a.mp4",), "a"), Source("url", (b"rtsp://127.0.0.1:1",), "a")


@pytest.fixture
def started(monkeypatch):
    for module in (fleets, members):
        monkeypatch.setattr(module, "import_ray", mock.MagicMock)

    def start(workers, sources):
        scheduler = fleets.Scheduler(None, Demand("GPU", 1, workers), False, assignments := Assignments())
        for index, source in enumerate(sources):
            assignments.add(str(index), source)
        scheduler.is_started = True
        revive(scheduler)
        return scheduler, list(assignments.cameras.values())

    return start


def revive(scheduler):
    """Any pause is over, every worker is warm, and each has been sent its cameras."""
    scheduler._tend(time.monotonic() + 31, 0)
    for member in scheduler.members:
        member.state = "running"
    scheduler._tend(time.monotonic(), 0)
    for member in scheduler.members:
        member.send(True, False)


def test_a_node_with_many_workers_fails_no_file(started):
    scheduler, cameras = started(16, [FILE] * 1600)
    for index, member in enumerate(scheduler.members[:8]):
        member.silent_s = fleets.SILENCE_S - 0.001 - 0.006 * index
    for _ in range(12):
        scheduler._tend(time.monotonic(), 0.006)
    assert scheduler.overview.lost == 8 and all(camera.member in scheduler.members for camera in cameras)
    assert sorted(camera.moves for camera in cameras) == [0] * 800 + [1] * 800


def test_only_the_file_that_kills_its_workers_fails(started):
    scheduler, cameras = started(1, [FILE] * 4)
    for _ in range(8):
        (member,) = scheduler.members
        if cameras[2].member:
            scheduler._lose(member, None, "its process ended")
        else:
            scheduler._take(member, Reply(progress=dict.fromkeys(member.cameras, Progress(0, 1, 0, 0, None))), 1)
        revive(scheduler)
    assert [camera.connection.state for camera in cameras] == ["running", "running", "failed", "running"]


def test_workers_that_die_together_are_replaced_at_once(started):
    scheduler, _ = started(4, [URL] * 8)
    for member in scheduler.members.copy():
        scheduler._lose(member, None, "its node was lost")
    assert scheduler.overview.health(scheduler.members, {}, {}).faults == ["no worker is running"]
    scheduler._tend(time.monotonic(), 0)
    scheduler._tend(time.monotonic(), 7)
    assert len(scheduler.members) == 4 and scheduler.deserted_s == 7


@pytest.mark.parametrize(
    ("grows", "why", "left"),
    [
        (True, members.NODE_LOST, 2),
        (True, None, 2),
        (False, members.NODE_LOST, 3),
        (False, None, "worker3 cannot start: no node has had 1 GPU free"),
        (True, "its process ended", "worker3 cannot start: its process ended"),
    ],
)
def test_a_node_that_died_just_before_the_start(started, grows, why, left):
    scheduler = fleets.Scheduler(None, Demand("GPU", 1, 3), grows, Assignments())
    scheduler._tend(time.monotonic(), 0)
    scheduler.members[0].state = scheduler.members[1].state = "starting"
    with pytest.raises(CamloomError, match=left) if isinstance(left, str) else nullcontext():
        if why:
            scheduler._lose(scheduler.members[2], None, why)
        scheduler._tend(time.monotonic(), 0 if why else fleets.PLACING_S + 1)
        assert len(scheduler.members) == scheduler.wanted == left


def test_a_hung_worker_does_not_hold_up_the_stop(started):
    scheduler, _ = started(1, [URL])
    scheduler.is_stopping, turns = True, 0
    while scheduler.members and turns < 100:
        scheduler._answered(scheduler.members[0], Reply(), 1)
        scheduler._tend(1, 1)
        turns += 1
    assert turns == fleets.FAREWELL_S + 1


def test_a_recording_behind_a_url_resumes_as_a_file(started):
    scheduler, (camera,) = started(2, [URL])
    scheduler._take(camera.member, Reply(progress={0: Progress(99, 100, 0, 0, None, live=False)}), time.monotonic() - 2)
    scheduler._lose(camera.member, None, "its process ended")
    scheduler._tend(time.monotonic(), 0)
    resume = camera.member.orders.add[0][2].resume
    assert (resume.frame, resume.live) == (100, False)


def test_a_cameras_own_outage_is_not_the_moves_gap(started):
    scheduler, (camera,) = started(2, [URL])
    scheduler._take(camera.member, Reply(progress={0: Progress(99, 100, 0, 0, None, live=True)}), 5)
    scheduler._lose(camera.member, None, "its process ended")
    scheduler._tend(6, 0)
    down = CameraStats("reconnecting", "refused", True, "", None, 0, 0, 0, 0, 0, 0, 0)
    scheduler._take(camera.member, Reply(status=Status(None, {}, {0: (down, 25)})), 7)
    scheduler._take(camera.member, Reply(progress={0: Progress(200, 1, 0, 0, None, live=True)}), 3605)
    assert (camera.gap_s, camera.counters.shed) == (2, 2 * camera.connection.source_fps)


def test_a_full_worker_makes_room_first_and_reports_what_it_refuses(tmp_path, monkeypatch):
    monkeypatch.setattr("camloom.cluster.worker.log", mock.Mock())
    monkeypatch.setattr(limits.check_count, "__defaults__", (1,))
    (clip,), worker, left = resolve(write_video(tmp_path / "a.mp4", 3)), Worker(), {}
    worker.start(Packer().pack(spot_model(), make_settings({"head": "yolov5", "device": "cpu"})), "w", None, True)
    worker.exchange(Orders(add=[(0, "old", URL)]))
    left |= worker.exchange(Orders(add=[(1, "new", clip), (2, "extra", clip)], remove=[0])).left
    wait_for(lambda: left.update(worker.exchange(Orders()).left) or len(left) == 3)
    wait_for(lambda: worker.exchange(Orders(stop=True)).ended)
    assert (left[1].processed, left[2].state) == (3, "failed")


def test_a_brokers_certificates_are_found_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = "mqtts://me:a&cafile=b@host/t?cafile=my%20ca.pem&qos=0&keyfile=/k"
    assert with_absolute_files(url) == url.replace("=my", f"={tmp_path}/my")
