"""Prometheus's text format, made afresh from each reading so that no label outlives its camera.

The lines are written here because prometheus_client makes an object for each, and holds the GIL several times as long.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import get_args

from camloom.pipeline.health import Health
from camloom.pipeline.stats import CameraStats
from camloom.timing import BOUNDS, Timing
from camloom.version import __version__
from camloom.video.camera import State

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# Positions in BOUNDS: fourfold steps from 0.16 ms to 10 s, and twofold ones from 5 ms to 5 s.
_STAGE_BUCKETS, _LATENCY_BUCKETS = range(16, 81, 8), range(36, 77, 4)
_TOTALS = {
    "received": ("frames_received_total", "Frames that arrived."),
    "processed": ("frames_processed_total", "Frames that gave a result."),
    "skipped": ("frames_skipped_total", "Frames that were damaged or not wanted, or on which a probe or head raised."),
    "dropped": ("frames_dropped_total", "Live frames that were given up to stay current."),
    "errors": ("errors_total", "Damaged packets, and frames that the decoder patched up."),
    "reconnects": ("reconnects_total", "Reconnections of live cameras."),
}
_WORKER_STATES = ("waiting", "starting", "running")
_PER_CAMERA = ("processed", "skipped", "dropped", "errors", "reconnects")
_RESOURCES = {
    "host_bytes": ("host_memory_bytes", "Memory of the process and its readers, without mapped files."),
    "gpu_bytes": ("gpu_memory_bytes", "Memory in use on the GPU, by any process."),
    "threads": ("threads", "Threads of the process and its readers."),
    "descriptors": ("descriptors", "Open file descriptors of the process and its readers."),
    "cpu_seconds": ("cpu_seconds_total", "CPU time of the process and its readers."),
    "gc_seconds": ("gc_seconds_total", "Time in Python's garbage collector."),
}
_PER_STAGE = {
    "frames": ("stage_frames_total", "Frames that went through a stage."),
    "errors": ("stage_errors_total", "Calls of a stage that raised."),
}
_PER_ZONE = {
    "inside": ("zone_inside", "Objects in a zone."),
    "entered": ("zone_entered_total", "Objects that entered a zone."),
    "left": ("zone_left_total", "Objects that left a zone."),
}
_PER_SINK = {
    "sent": ("sink_frames_sent_total", "Frames that a sink delivered."),
    "lost": ("sink_frames_lost_total", "Frames that a sink gave up."),
    "waiting": ("sink_frames_waiting", "Frames in a sink's buffer."),
}


def exposition(health: Health, cameras: Mapping[str, CameraStats], engine: str) -> bytes:
    lines = [*_pipeline(health, engine), *_cameras(cameras), *_regions(cameras), *_sinks(health), *_times(health)]
    lines += [*_cluster(health, cameras), ""]
    return "\n".join(lines).encode(errors="replace")


def _pipeline(health: Health, engine: str) -> Iterator[str]:
    yield from _family("info", "What is running.", [(_labels(version=__version__, engine=engine), 1)])
    yield from _family("uptime_seconds", "Time since the run began.", [("", health.uptime_s)])
    yield from _family("faults", "Hangs and stalls, which stop the frames.", [("", len(health.faults))])
    yield from _family(
        "warnings", "Probes and heads that raise or stall, and stages that drift.", [("", len(health.warnings))]
    )
    for table, values in ((_TOTALS, health.totals), (_RESOURCES, health.resources)):
        for key, (name, meaning) in table.items():
            if key in values:
                yield from _family(name, meaning, [("", values[key])])


def _cameras(cameras: Mapping[str, CameraStats]) -> Iterator[str]:
    states = Counter(stats.state for stats in cameras.values())
    yield from _family("cameras", "Cameras in each state.", [(_labels(state=x), states[x]) for x in get_args(State)])
    labelled = [(_labels(camera=name), stats) for name, stats in cameras.items()]
    yield from _family("camera_up", "1 while it runs.", [(x, int(stats.state == "running")) for x, stats in labelled])
    for key in _PER_CAMERA:
        name, meaning = _TOTALS[key]
        yield from _family(f"camera_{name}", meaning, [(labels, getattr(stats, key)) for labels, stats in labelled])


def _regions(cameras: Mapping[str, CameraStats]) -> Iterator[str]:
    regions = [(camera, *region) for camera, stats in cameras.items() for region in (stats.counts or {}).items()]
    zones = [(_labels(camera=camera, zone=name), counts) for camera, name, counts in regions if "inside" in counts]
    for key, (name, meaning) in _PER_ZONE.items() if zones else ():
        yield from _family(name, meaning, [(labels, counts[key]) for labels, counts in zones])
    crossings = [
        (_labels(camera=camera, line=name, direction=direction), count)
        for camera, name, counts in regions
        if "inside" not in counts
        for direction, count in counts.items()
    ]
    if crossings:
        yield from _family("line_crossings_total", "Objects that crossed a line.", crossings)


def _sinks(health: Health) -> Iterator[str]:
    if sinks := [(_labels(sink=name), delivery) for name, delivery in health.sinks.items()]:
        yield from _family("sink_up", "1 unless it is failing.", [(x, int(not each.problem)) for x, each in sinks])
        for key, (name, meaning) in _PER_SINK.items():
            yield from _family(name, meaning, [(labels, getattr(each, key)) for labels, each in sinks])


def _cluster(health: Health, cameras: Mapping[str, CameraStats]) -> Iterator[str]:
    if not (health.workers or health.workers_lost):
        return
    states = Counter(worker.state for worker in health.workers)
    yield from _family("workers", "Workers in each state.", [(_labels(state=x), states[x]) for x in _WORKER_STATES])
    yield from _family("workers_lost_total", "Workers that died or fell silent.", [("", health.workers_lost)])
    shares = [(_labels(worker=worker.name, node=worker.node), worker.cameras) for worker in health.workers]
    yield from _family("worker_cameras", "Cameras on a worker.", shares)
    moved = [(_labels(camera=name), stats) for name, stats in cameras.items() if stats.moves]
    yield from _family("camera_moves_total", "Moves to another worker.", [(x, each.moves) for x, each in moved])
    yield from _family("camera_gap_seconds_total", "Time that moves cost.", [(x, each.gap_s) for x, each in moved])


def _times(health: Health) -> Iterator[str]:
    for key, (name, meaning) in _PER_STAGE.items():
        yield from _family(name, meaning, [(_labels(stage=x), getattr(each, key)) for x, each in health.stages.items()])
    yield _head("stage_seconds", "histogram", "Time for one call of a stage, which takes a batch.")
    for stage, timing in health.stages.items():
        yield from _histogram("stage_seconds", timing, _STAGE_BUCKETS, stage=stage)
    yield _head("latency_seconds", "histogram", "Time from a live frame's arrival to its event.")
    yield from _histogram("latency_seconds", health.latency, _LATENCY_BUCKETS)


def _histogram(name: str, timing: Timing, positions: range, **labels: str) -> Iterator[str]:
    below = list(accumulate(timing.buckets))
    for bound, count in (*((f"{BOUNDS[at]:.6g}", below[at]) for at in positions), ("+Inf", below[-1])):
        yield f"camloom_{name}_bucket{_labels(**labels, le=bound)} {count}"
    yield f"camloom_{name}_sum{_labels(**labels)} {timing.seconds}"
    yield f"camloom_{name}_count{_labels(**labels)} {below[-1]}"


def _family(name: str, meaning: str, series: Iterable[tuple[str, float]]) -> list[str]:
    head = _head(name, "counter" if name.endswith("_total") else "gauge", meaning)
    return [head, *(f"camloom_{name}{labels} {value}" for labels, value in series)]


def _head(name: str, kind: str, meaning: str) -> str:
    return f"# HELP camloom_{name} {meaning}\n# TYPE camloom_{name} {kind}"


def _labels(**labels: str) -> str:
    return "{" + ",".join([f'{key}="{_escaped(value)}"' for key, value in labels.items()]) + "}" if labels else ""


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
