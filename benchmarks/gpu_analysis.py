"""What tracks, zones and a crop model cost at 60 cameras on a GPU. The set-ups take turns, since rates wander."""

import argparse
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.common import CLIP, DATA, DETECTORS, hardware, host_loop_ms, repeated, steady_rate
from camloom import Engine, Pipeline
from camloom.pipeline import loading

CAMERAS = 60
FACES = {"model": DATA / "models" / "centerface.onnx", "classes": "person", "input_size": (128, 64), "batch": 256}
REGIONS = {"zones": {"road": "0.2,0.3 0.8,0.3 0.8,0.8 0.2,0.8"}, "lines": {"middle": "0.5,0 0.5,1"}}
SETUPS: dict[str, dict[str, Any]] = {
    "detection alone": {},
    "tracking": {"track": True},
    "tracking, and faces twice a second": {"track": True, "crop_models": {"faces": FACES}},
    "tracking, a zone and a line": REGIONS,
    "faces in every frame": {"crop_models": {"faces": FACES}},
}
_ENGINES: dict[str, Engine] = {}
_build = loading._build


def _built_once(graph: Any, *arguments: Any) -> Engine:
    if (name := graph.graph.input[0].name) not in _ENGINES:
        _ENGINES[name] = _build(graph, *arguments)
    return _ENGINES[name]


def turn(frames: int, **settings: Any) -> tuple[float, float, str]:
    """Frames a second, crops for each frame, and the stages' times. Engines are kept, being slow to start."""
    detector = DETECTORS["yolox-nano"]
    with (
        mock.patch.object(loading, "_build", _built_once),
        mock.patch.object(Engine, "close"),
        tempfile.TemporaryDirectory() as folder,
    ):
        settings = {"device": "cuda", "out": Path(folder) / "events.jsonl", "max_frames": frames} | settings
        clip = repeated(CLIP, 2, Path(folder) / "clip.mp4")
        with Pipeline(detector.path, detector.head, cameras=[clip] * CAMERAS, **settings) as pipeline:
            times = [frame.time for frame in pipeline]
            stages = {name: stage for name, stage in pipeline.health().stages.items() if stage.calls}
    costs = ", ".join(f"{name} {1e6 * stage.cpu_seconds / len(times):.1f}" for name, stage in stages.items())
    costs += f"; host loop {host_loop_ms():.2f} ms"
    return steady_rate(times), stages["crop:faces"].frames / len(times) if "crop:faces" in stages else 0, costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=4, help="of the first two set-ups; the others have one each")
    arguments = parser.parse_args()
    print(f"yolox-nano on {hardware(gpu=True)}")
    names, rates = list(SETUPS), defaultdict(list)
    for index in range(max(arguments.turns, len(names) - 2)):
        for name in names[:2] * (index < arguments.turns) + names[2 + index : 3 + index]:
            rate, crops, costs = turn(600 if name == "faces in every frame" else 1200, **SETUPS[name])
            rates[name].append(rate)
            print(f"{name}: {rate:,.0f} frames/s, {crops * rate:,.0f} crops/s; CPU µs a frame: {costs}", flush=True)
    baseline = statistics.median(rates[names[0]])
    for name in names:
        rate = statistics.median(rates[name])
        print(f"{name:36}{rate:8,.0f} frames/s {100 * (rate / baseline - 1):+6.1f}%")


if __name__ == "__main__":
    main()
