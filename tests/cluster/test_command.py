"""`camloom run --ray local`, as a user's shell runs it."""

import ipaddress
import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from urllib.request import Request, urlopen

import onnx
import psutil
import pytest

from tests import needs
from tests.live import wait_for
from tests.media import read_events, spot_model, write_video

needs.module("ray")


@contextmanager
def started(folder, *flags):
    """The command, and a function that lists every process that it has started."""
    onnx.save(spot_model(), folder / "spot.onnx")
    write_video(folder / "a.mp4")
    command = [sys.executable, "-m", "camloom", "run", *["a.mp4"] * 4, "--model", "spot.onnx", "--head", "yolov5"]
    command += ["--pad", "0", "--device", "cpu", "--loop", "--ray", "local", *flags]
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stderr=log) as process:
        try:
            yield process, lambda: psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()


def all_gone(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def is_loopback(address):
    host = ipaddress.ip_address(address.ip)
    return (getattr(host, "ipv4_mapped", None) or host).is_loopback


def test_the_whole_cluster_shows_and_stays_on_loopback_and_stops(tmp_path):
    needs.module("aiohttp")
    needs.module("paho.mqtt.client")
    from tests.pipeline.broker import Broker, Subscriber

    with Broker(tmp_path) as broker, Subscriber(broker) as subscriber:
        flags = "--workers", "2", "--serve", "0", "--out", "e.jsonl", "--mqtt", f"{broker.url}/t?client_id=me"
        with started(tmp_path, *flags, "--video", "{camera}.mkv") as (process, children):
            # In a new checkout, each worker first compiles Numba's kernels.
            wait_for(lambda: "dashboard is at" in (tmp_path / "log").read_text(), (tmp_path / "log").read_text, 180)
            url, key = re.search(r"(http://[^/\s]+)\S*=(\S+)", (tmp_path / "log").read_text()).groups()

            def get(route):
                with urlopen(Request(url + route, headers={"Authorization": f"Bearer {key}"})) as reply:
                    return reply.read()

            wait_for(lambda: all(x["processed"] > 40 for x in json.loads(get("/api/cameras"))["cameras"]))
            assert sorted(x["worker"] for x in json.loads(get("/api/cameras"))["cameras"]) == sorted(
                ["worker1", "worker2"] * 2
            )
            metrics = get("/metrics").decode()
            assert 'camloom_workers{state="running"} 2' in metrics and 'camloom_cameras{state="running"} 4' in metrics
            assert (
                re.search(r'stage_frames_total\{stage="inference"\} [1-9]', metrics) and "host_memory_bytes" in metrics
            )
            wait_for(lambda: any(x["processed_per_s"] > 60 for x in json.loads(get("/api/history"))["samples"]))
            wait_for(lambda: get("/api/thumbnail?name=a-3").startswith(b"\xff\xd8"))

            family = children()
            links = [link for each in (psutil.Process(process.pid), *family) for link in each.net_connections()]
            assert len(links) > 10 and all(
                is_loopback(end) for link in links for end in (link.laddr, link.raddr) if end
            )
            assert not any("dashboard.py" in word for each in family for word in each.cmdline())
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
        wait_for(lambda: all_gone(family))
        events = read_events(tmp_path / "e.jsonl")
        published = subscriber.events(len(events))
    assert sorted(map(json.dumps, published)) == sorted(map(json.dumps, events))
    assert f"{len(events):,} frames sent, 0 lost" in (tmp_path / "log").read_text()
    assert sorted(path.stem for path in tmp_path.glob("*.mkv")) == ["a", "a-2", "a-3", "a-4"]


@pytest.mark.parametrize("moment", ["starting", "running"])
def test_a_driver_that_is_killed_leaves_nothing(tmp_path, moment):
    with started(tmp_path, "--out", "e.jsonl") as (process, children):
        wait_for(lambda: (tmp_path / "e.jsonl").exists() if moment == "running" else len(children()) > 5)
        family = children()
        process.send_signal(signal.SIGKILL if moment == "running" else signal.SIGINT)
        process.wait(60)
    wait_for(lambda: all_gone(family), lambda: [each for each in family if not all_gone([each])], 30)
    assert "Traceback" not in (tmp_path / "log").read_text()
