"""From the command to its first event, with empty caches and with full ones; and `camloom --help`."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import CLIP, DETECTORS, hardware

CAMLOOM = [sys.executable, "-m", "camloom"]


def timed(command: list[str], environment: dict[str, str]) -> float:
    start_s = time.monotonic()
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.monotonic() - start_s


def first_event(command: list[str], environment: dict[str, str], is_cold: bool) -> float:
    """A cold run goes on until the compiled model has taken over."""
    start_s, first_s = time.monotonic(), 0.0
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        for line in process.stdout or ():
            if line.startswith(b"{"):
                first_s = first_s or time.monotonic() - start_s
            elif is_cold:
                print(f"  {time.monotonic() - start_s:5.1f} s  {line.decode().strip()}", flush=True)
            if first_s and (b"has taken over" in line or not is_cold):
                break
        process.terminate()
        process.communicate()
    assert first_s, "no event came"
    return first_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--model", default="yolox-nano", choices=DETECTORS)
    parser.add_argument("--track", action="store_true", help="with tracks and a line")
    parser.add_argument("--frames", default="600", help="on the CPU, where the whole run is timed")
    parser.add_argument("--cache", type=Path, help="an empty folder that keeps the caches")
    arguments = parser.parse_args()
    detector, on_gpu = DETECTORS[arguments.model], arguments.device == "cuda"
    run = [*CAMLOOM, "run", str(CLIP), "--model", str(detector.path), "--head", detector.head, "--out", "-"]
    run += ["--device", arguments.device, *["--lines", "middle=0.5,0 0.5,1"] * arguments.track]
    print(hardware(on_gpu))
    with tempfile.TemporaryDirectory() as name:
        folders = {key: str((arguments.cache or Path(name)) / key) for key in ("CAMLOOM_CACHE", "NUMBA_CACHE_DIR")}
        environment = os.environ | folders | {key: f"{name}/{key}" for key in ("CUDA_CACHE_PATH", "CUPY_CACHE_DIR")}
        if on_gpu:
            times = [first_event([*run, "--loop"], environment, not turn) for turn in range(4)]
        else:
            times = [timed([*run, "--max-frames", arguments.frames], environment) for _ in range(4)]
    what, warm = "first event" if on_gpu else f"{arguments.frames} frames", statistics.median(times[1:])
    print(f"{what}: cold {times[0]:.1f} s, warm {warm:.1f} s ({times[0] / warm:.1f} times)")
    print(f"--help: {statistics.median(timed([*CAMLOOM, '--help'], dict(os.environ)) for _ in range(9)):.2f} s")


if __name__ == "__main__":
    main()
