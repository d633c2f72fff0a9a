"""What Ray costs, how many events its driver can take, and how long a camera is dark when its worker is lost."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
import psutil

from benchmarks.common import CLIP, DETECTORS, hardware, repeated, steady_rate
from benchmarks.nodes import head_node
from camloom import Pipeline, demo
from camloom.cluster import worker_handle as member
from camloom.cluster.messages import Orders, Progress, Reply, Started
from camloom.cluster.worker import GPU_PACE_S
from camloom.heads.labels import Labels
from camloom.pipeline.model.catalogue import Catalogue
from camloom.pipeline.stats import CameraStats
from camloom.version import __version__

MODEL = DETECTORS["yolox-nano"]
# One worker by hand. It says when it is idle, and runs the cameras on each line that it gets.
BY_HAND = """import sys, json, camloom, camloom.devices
camloom.devices.limit_cpus(json.loads(sys.argv[2]))
with camloom.Pipeline(**json.loads(sys.argv[1])) as pipeline:
    print(flush=True)
    for line in sys.stdin:
        for name, source in json.loads(line).items():
            pipeline.add_camera(name, source)
        pipeline.run(), print(flush=True)"""


class Stamp(msgspec.Struct):
    camera: str
    time: float


def rates_in(files: list[Path]) -> list[float]:
    """For each turn. A camera's name begins with its turn's number."""
    decoder, times = msgspec.json.Decoder(Stamp), defaultdict(list)
    for file in files:
        for event in decoder.decode_lines(file.read_bytes()):
            times[event.camera.partition("-")[0]].append(event.time)
    return list(map(steady_rate, times.values()))


def start_by_hand(settings: dict[str, Any], cpus: int | None) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-c", BY_HAND, json.dumps(settings), json.dumps(cpus)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)


def wait_until_idle(processes: list[subprocess.Popen[bytes]]) -> None:
    if not all(process.stdout.readline() for process in processes):
        raise SystemExit("a worker has failed")


def cost(device: str, rounds: int, turns: int, folder: Path) -> None:
    """In a round both start together, since a GPU's start is long. Ray is gone before the turns by hand."""
    workers, cpus, count, frames = (2, 1, 4, 400) if device == "cpu" else (1, None, 60, 1800)
    clip = str(repeated(CLIP, 3, folder / "clip.mp4"))
    settings = {"model": str(MODEL.path), "head": MODEL.head, "device": device, "track": True, "overwrite": True}
    settings["max_frames"] = frames
    cameras = [[(f"{turn}-{index}", clip) for index in range(count)] for turn in range(turns)]
    files, ray, hand = [folder / f"{index}.jsonl" for index in range(workers)], [], []
    for _ in range(rounds):
        processes = [start_by_hand(settings | {"out": str(file)}, cpus) for file in files]
        with Pipeline(ray="local", workers=workers, out=folder / "all.jsonl", **settings) as pipeline:
            wait_until_idle(processes)
            for turn in cameras:
                for name, source in turn:
                    pipeline.add_camera(name, source)
                pipeline.run()
        for turn in cameras:
            for index, process in enumerate(processes):
                process.stdin.write(json.dumps(dict(turn[index::workers])).encode() + b"\n")
            wait_until_idle(processes)
        for process in processes:
            process.communicate()
        ray += rates_in([folder / "all.jsonl"])
        hand += rates_in(files)
    for name, rates in (("by hand", hand), ("through Ray", ray)):
        print(f"{workers} worker(s) {name}: {statistics.median(rates):,.1f} frames/s, of", *map(round, rates))
    print(f"{100 * (statistics.median(ray) / statistics.median(hand) - 1):+.1f}%")


class Replayer:
    """In place of a worker: it answers at the same pace, with the same recorded events each time."""

    events = b""

    def hello(self) -> tuple[str, str]:
        return __version__, "here"

    def start(self, *_: Any) -> Started:
        self._tokens, self._replied_s = [], 0.0
        self._count = self.events.count(b"\n")
        return Started("a recording", "", Catalogue.of(Labels()), [])

    def exchange(self, orders: Orders) -> Reply:
        self._tokens += [token for token, _, _ in orders.add]
        time.sleep(max(self._replied_s + GPU_PACE_S - time.monotonic(), 0))
        self._replied_s = time.monotonic()
        if not (orders.has_room and self._tokens):
            return Reply(ended=orders.stop and orders.has_room)
        progress = dict.fromkeys(self._tokens, Progress(0, self._count // len(self._tokens), 0, 0, None))
        return Reply(self.events, progress, ended=orders.stop)


def driver(folder: Path) -> None:
    """Each stand-in has 1,000 cameras and offers 40,000 events a second, as four GPUs would."""
    recording = {"cameras": [CLIP], "track": True, "max_frames": 500, "out": folder / "a.jsonl"}
    with Pipeline(MODEL.path, MODEL.head, device="cpu", **recording) as real:
        real.run()
    events = (folder / "a.jsonl").read_bytes()
    print(f"an event has {len(events) / 500:,.0f} bytes")
    member.Worker = type("Worker", (Replayer,), {"events": events * 4})
    for reads in (False, True):
        settings = {"ray": "local", "workers": 8, "device": "cpu", "duration": 10, "overwrite": True}
        with Pipeline(MODEL.path, cameras=[str(CLIP)] * 8000, out=folder / "b.jsonl", **settings) as pipeline:
            wall_s, cpu_s = time.monotonic(), time.process_time()
            sum(1 for _ in pipeline) if reads else pipeline.run()
            wall_s, cpu_s = time.monotonic() - wall_s, time.process_time() - cpu_s
        count, what = pipeline.health().totals["processed"], "to a file and as frames" if reads else "to a file"
        print(f"{what}: {count / wall_s:,.0f} events/s on {cpu_s / wall_s:.2f} cores", flush=True)


def gaps_since(before: dict[str, CameraStats], now: dict[str, CameraStats]) -> list[float]:
    return [gap_s for name in now if (gap_s := now[name].gap_s - before[name].gap_s)]


def recovery() -> None:
    with head_node() as nodes:
        second = nodes.add()
        with Pipeline(demo.MODEL, ray=nodes.address, cameras=[CLIP] * 4, loop=True, max_fps=5) as pipeline:
            (thread := threading.Thread(target=pipeline.run)).start()
            for fault in ("a worker is killed", "a node is killed", "a node falls silent"):
                while [worker.cameras for worker in pipeline.health().workers] != [2, 2]:
                    time.sleep(0.1)
                time.sleep(3)
                before, processes = pipeline.stats(), nodes.processes(second)
                if fault == "a worker is killed":
                    next(each for each in processes if each.name().startswith("ray::Worker")).kill()
                elif fault == "a node is killed":
                    nodes.remove(second)
                else:
                    list(map(psutil.Process.suspend, processes))
                while len(gaps := gaps_since(before, pipeline.stats())) < 2:
                    time.sleep(0.1)
                print(f"{fault}: the longest gap is {max(gaps):.1f} s", flush=True)
                second = nodes.add() if fault == "a node is killed" else second
            nodes.remove(second)
            pipeline.stop()
            thread.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["cost", "driver", "recovery"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--turns", type=int, default=2, help="in a round")
    arguments = parser.parse_args()
    print(hardware(gpu=arguments.device == "cuda"), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        if arguments.what == "cost":
            cost(arguments.device, arguments.rounds, arguments.turns, Path(folder))
        elif arguments.what == "driver":
            driver(Path(folder))
        else:
            recovery()


if __name__ == "__main__":
    main()
