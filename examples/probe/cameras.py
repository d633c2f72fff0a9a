"""Many cameras with a Python probe that renames labels, and what that probe costs.

python examples/probe/cameras.py [VIDEO MODEL]
camloom soak --probe examples/probe/cameras.py:leaky --cameras 2 --duration 10s

Without arguments, the demo's street and detector are used.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import camloom
from camloom import demo

CAMERAS = 60
NAMES = {"person": "pedestrian", "car": "vehicle", "bus": "vehicle", "truck": "vehicle"}
history = []


def rename(frames: list[camloom.Frame]) -> None:
    for frame in frames:
        for found in frame.objects:
            found.label = NAMES.get(found.label, found.label)


def leaky(frames: list[camloom.Frame]) -> None:
    """The kind of probe that slows down after a day. A deque with a maxlen would mend it."""
    rename(frames)
    history.extend(found.box for frame in frames for found in frame.objects)


def watch(video: str | Path, model: str | Path) -> None:
    cameras = {f"camera{number}": video for number in range(CAMERAS)}
    with camloom.Pipeline(model, cameras=cameras, probe=rename, max_frames=3, compile=False) as pipeline:
        print(dict(Counter(found.label for frame in pipeline for found in frame.objects)))
        probe = pipeline.health().stages["probe:rename"]
    print(f"{probe.frames} frames, {1e6 * probe.seconds / probe.frames:.0f} microseconds each in the probe")


if __name__ == "__main__":
    if sys.argv[1:]:
        watch(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            demo.write_clip(demo.Scene(0), Path(folder, "street.mp4"), 3)
            watch(Path(folder, "street.mp4"), demo.MODEL)
