"""What a crop model costs at 60 files on a GPU, against the time that its network takes alone."""

import argparse
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.common import DATA, DETECTORS, encoded, hardware, host_loop_ms, rate_of, repeated
from benchmarks.gpu_pipeline import REPEATS, network_rate, running
from camloom import Engine, Pipeline
from camloom.diagnose.trial import Consumer
from camloom.pipeline.model import loading

FACES = {"model": DATA / "models" / "centerface.onnx", "classes": "person", "input_size": (128, 64), "batch": 256}
SETUPS: dict[str, dict[str, Any]] = {
    "tracking": {"track": True},
    "tracking, and faces twice a second": {"track": True, "crop_models": {"faces": FACES}},
    "faces in every frame": {"crop_models": {"faces": FACES}},
}
_ENGINES: dict[str, Engine] = {}
_build = loading._build


def _built_once(graph: Any, *arguments: Any) -> Engine:
    if (name := graph.graph.input[0].name) not in _ENGINES:
        _ENGINES[name] = _build(graph, *arguments)
    return _ENGINES[name]


def turn(clip: Path, seconds: float, **settings: Any) -> tuple[float, float]:
    """Frames a second, and crops for each frame. Engines are kept, being slow to start."""
    detector = DETECTORS["yolox-nano"]
    settings |= {"device": "cuda", "out": clip.with_name("events.jsonl"), "overwrite": True, "keep_open": True}
    with (
        mock.patch.object(loading, "_build", _built_once),
        mock.patch.object(Engine, "close"),
        Pipeline(detector.path, detector.head, **settings) as pipeline,
    ):
        pipeline.wait_compiled()
        consumer = Consumer(pipeline)
        with running(pipeline, clip):
            rate, health = rate_of(lambda: pipeline.health().totals["processed"], seconds), pipeline.health()
        consumer.finish()
    frames, crops = health.totals["processed"], health.stages.get("crop:faces")
    print("  CPU µs a frame:", ", ".join(f"{x} {1e6 * y.cpu_seconds / frames:.1f}" for x, y in health.stages.items()))
    return rate, crops.frames / frames if crops else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3)
    seconds, plain = parser.parse_args().seconds, 0.0
    print(f"yolox-nano on {hardware(gpu=True)}, whose loop takes {host_loop_ms():.1f} ms")
    with tempfile.TemporaryDirectory() as name:
        clip = repeated(encoded("720p-h264", Path(name)), REPEATS, Path(name, "clip.mp4"))
        for setup, settings in SETUPS.items():
            rate, crops = turn(clip, seconds, **settings)
            plain = plain or rate
            print(f"{setup}: {rate:,.0f} frames/s, {crops * rate:,.0f} crops/s", flush=True)
            if crops:
                added, own = 1 / rate - 1 / plain, crops / network_rate(list(_ENGINES.values())[-1])
                print(f"  it adds {1e6 * added:.1f} µs to a frame; its network alone takes {1e6 * own:.1f} of them")


if __name__ == "__main__":
    main()
