"""The exported probe's decoding, in turns with the baselines of benchmarks.probe. It needs NumPy alone.

camloom export-probe --out /tmp/probe && PYTHONPATH=/tmp/probe python3.8 -m benchmarks.exported_probe
"""

import platform
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from camloom_probe import Probe
from camloom_probe.binding import Inferred, Output, TensorLayout

from benchmarks.probe_baselines import BATCH, by_matrix, by_rounds, cpu_us, frame_by_frame, outputs
from tests.deepstream import fake_pyds

CONFIG = "[property]\nnetwork-type=100\noutput-tensor-meta=1\nmaintain-aspect-ratio=1\nsymmetric-padding=1\n"


def compare(config: Path, objects: int, turns: int = 41) -> None:
    output, compiled, plain = outputs(objects), Probe(config), Probe(config)
    plain._kernel = None
    layout = TensorLayout((Output("prob", (6001,), np.dtype("float32")),), None, (640, 640))
    inferred = Inferred(layout, [[row.ctypes.data] for row in output], [(1920, 1080, 0, 0)] * BATCH)
    ours = {"with suppress.c": partial(compiled.decode, inferred), "NumPy alone": partial(plain.decode, inferred)}
    peers = {nms.__name__: partial(frame_by_frame, list(output), nms) for nms in (by_matrix, by_rounds)}
    for decode in ours.values():
        for peer in peers.values():
            np.testing.assert_allclose(decode()[1], np.concatenate([frame[0] for frame in peer()]), atol=0.006)
    times = {name: [] for name in (*ours, *peers)}
    for _ in range(turns):
        for name, work in {**ours, **peers}.items():
            work()
            times[name].append(cpu_us(work, 20 if name in ours else 5))
    print(f"\n{BATCH} frames with {objects} objects in each")
    for name, taken in times.items():
        ratio = statistics.median(np.divide(taken, times["with suppress.c"]))
        print(f"  {name:20}{statistics.median(taken):8.0f} us a batch{ratio:7.1f}x")


def main() -> None:
    sys.modules["pyds"] = fake_pyds
    print(f"Python {platform.python_version()}, NumPy {np.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "infer.txt")).write_text(CONFIG)
        for objects in (10, 30):
            compare(config, objects)


if __name__ == "__main__":
    main()
