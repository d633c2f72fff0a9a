"""soak and bench, as commands. The soaks run side by side, so each has a noisy machine."""

import collections
import functools
import re
import subprocess
import sys
from typing import ClassVar

import numpy as np
import onnx
import pytest

from camloom import CamloomError
from camloom.diagnose.report import Report
from camloom.diagnose.simulation import footage_of
from camloom.diagnose.soak import verdict
from camloom.diagnose.soak.holdings import Holdings
from camloom.diagnose.trial import Trial
from camloom.pipeline.health.drift import stage_times
from camloom.pipeline.hooks.user_code import UserCode
from camloom.video.sources import resolve
from tests import media, needs
from tests.media import assert_shows, spot_model, spot_pipeline, write_video

PROBES = """
import collections, ctypes, time
history, seen, recent = [], [], collections.deque(maxlen=5000)
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p

def sound(frames):
    recent.extend(frames)

def collect(frames):
    history.extend(frames)

def native(frames):
    for _ in frames:
        ctypes.memset(libc.malloc(150_000), 1, 150_000)

def search(frames):
    for frame in frames:
        seen.extend([None] * 300)
        frame.camera in seen

def raises(frames):
    raise ValueError("<script>alert(1)</script>")

def hangs(frames):
    seen.append(0)
    if len(seen) > 50:
        time.sleep(600)
"""
SPOT = ["clip.mp4", "--model", "spot.onnx", "--head", "yolov5", "--pad", "0", "--device", "cpu"]
CAMLOOM = [sys.executable, "-m", "camloom"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("soak")
    onnx.save(spot_model(), path / "spot.onnx")
    write_video(path / "clip.mp4", 40)
    (path / "probes.py").write_text(PROBES)
    return path


@pytest.fixture(scope="module")
def soaks(folder):
    """Each probe's exit status and output. A busy loop joins them for their second half."""
    names, common = (
        ["sound", "collect", "native", "search", "raises", "hangs"],
        "--duration 20s --cameras 3 --fps 12 --timeout 1s",
    )
    commands = [
        [*CAMLOOM, "soak", *SPOT, *common.split(), f"--probe=probes.py:{x}", f"--report={x}.html"] for x in names
    ]
    options = {"cwd": folder, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    runs = [subprocess.Popen(command, **options) for command in commands]
    noise = "import time; time.sleep(20); end = time.time() + 15\nwhile time.time() < end: pass"
    with subprocess.Popen([sys.executable, "-c", noise]):
        outputs = [run.communicate(timeout=300)[0] for run in runs]
    return {name: (run.returncode, text) for name, run, text in zip(names, runs, outputs, strict=True)}


def test_a_sound_pipeline_passes_with_every_kind_of_fault(soaks, folder):
    status, text = soaks["sound"]
    assert status == 0, text
    assert re.search(r"\d disconnects, \d stalls, \d corruptions, \d size changes, [1-9] cameras replaced", text)
    assert "ok     frame counters" in text and "is down" not in text
    page = (folder / "sound.html").read_text()
    assert page.count("<svg") == 9 and "Passed" in page and "probe:sound" in page and "http" not in page


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("collect", r'probe "collect": it leaks: "history" keeps growing, now [\d,]+ items'),
        ("native", r'host memory: \+.* most of it during calls of probe "native"'),
        ("search", r'probe "search": it is [\d.]+ times slower than it was'),
        ("raises", r'probe "raises": it raised [\d,]+ times'),
        ("hangs", r'the pipeline: probe "hangs" has not returned for'),
    ],
)
def test_a_faulty_probe_fails_and_is_named(soaks, folder, name, cause):
    status, text = soaks[name]
    assert status == 1 and re.search(f"wrong  {cause}", text), text
    page = (folder / f"{name}.html").read_text()
    assert "Failed" in page and "<script" not in page


def test_a_config_files_outputs_and_cameras_are_left_alone(folder):
    (folder / "live.yaml").write_text("out: real.jsonl\noverwrite: true\ncameras:\n  gate: tcp://127.0.0.1:1\n")
    (folder / "real.jsonl").write_text("kept\n")
    done = subprocess.run(
        [*CAMLOOM, "bench", "live.yaml", "--duration", "1s", "--fps", "60", "--device", "cpu"],
        cwd=folder,
        capture_output=True,
        text=True,
        check=True,
    )
    assert re.search(r"holds .*\n  limit  the \w+ stage, at [\d,]+ frames/s", done.stdout), done.stdout
    assert (folder / "real.jsonl").read_text() == "kept\n" and "gate" not in done.stderr


def test_bench_names_the_probe_that_limits_it(folder):
    (folder / "nap.py").write_text("import time\ndef nap(frames): time.sleep(0.02 * len(frames))")
    command = [*CAMLOOM, "bench", *SPOT, "--duration", "2s", "--fps", "20", "--probe", "nap.py:nap"]
    text = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    assert re.search(r'holds  [12] cameras?, .*\n  limit  probe "nap", at \d\d frames/s', text), text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--duration 2s", "at least 10"),
        ("--cameras 0", "cameras is 0"),
        ("--fps 0.01", "fps is 0.01"),
        ("--report clip.mp4", "must end in .html"),
    ],
)
def test_mistakes_get_one_line(folder, arguments, message):
    done = subprocess.run(
        [*CAMLOOM, "soak", *SPOT, *arguments.split()], cwd=folder, capture_output=True, text=True, check=False
    )
    assert done.returncode and message in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize("device", needs.DEVICES)
@pytest.mark.parametrize(
    ("name", "options"),
    [("b.mp4", {"params": "bframes=2"}), ("hevc.mkv", {"codec": "libx265"}), ("old.avi", {"codec": "mpeg4"})],
)
def test_footage_shows_the_users_video_in_order(device, name, options, tmp_path):
    footage = footage_of(resolve(write_video(tmp_path / name, 32, **options)), 50)
    (tmp_path / "a.ts").write_bytes(b"".join([*footage.transport_stream(2)]))
    with spot_pipeline(device, cameras=[tmp_path / "a.ts"]) as pipeline:
        frames = list(pipeline)
    assert [frame.pts_s for frame in frames] == pytest.approx(np.arange(64) / 50)
    for frame in frames if name != "old.avi" else frames[::32]:  # which is encoded again, less exactly
        assert_shows(frame, frame.frame)
    assert footage.resized().size == (640, 480)


def test_a_rate_of_zero_is_not_taken_for_none():
    with pytest.raises(CamloomError, match="fps is 0"):
        Trial(None, {}, 0)


KEPT = collections.defaultdict(list)


def helper(frames):
    KEPT[len(KEPT) % 3].append(np.zeros(1000))


def through_a_helper(frames):
    helper(frames)


class Counter:
    def __init__(self):
        self.log, self.bounded = {}, collections.deque(maxlen=10**6)

    def __call__(self, frames):
        self.log[f"camera{len(self.log)}"] = [0.5] * 20
        self.bounded.append([0] * 100)


class Store:
    rows: ClassVar = []

    @classmethod
    def add(cls):
        cls.rows.append([0] * 9)


def closure():
    text = bytearray()
    return lambda frames: text.extend(b"x" * 200)


@pytest.mark.parametrize(
    ("function", "variables"),
    [
        (through_a_helper, ["KEPT"]),
        (lambda frames: Store.add(), ["Store.rows"]),
        (lambda frames: media.__dict__.setdefault("rows", []).append([0] * 9) or media.rows, ["media.rows"]),
        (Counter(), ["self.log"]),
        (Counter().__call__, ["self.log"]),
        (closure(), ["text"]),
        (lambda frames, cache=[]: cache.append(str(len(cache)) * 50), ["cache"]),
        (functools.partial(lambda frames, into: into.add(len(into) + 0.5), into=set()), ["into"]),
        (lambda frames: np.zeros(1000), []),
    ],
)
def test_the_variable_that_grows_is_named(function, variables):
    code = UserCode("probe", function)
    holdings, report = Holdings(code), Report("")
    for time_s in range(4):
        for _ in range(300):
            code([], 1)
        holdings.checkpoint(time_s)
    holdings.close()
    verdict.judge_resources(report, [{"uptime_s": 0}, {"uptime_s": 60}], [holdings])
    assert [re.search('"(.*?)"', finding.text)[1] for finding in report.findings] == variables


@pytest.mark.parametrize(
    ("key", "values", "kinds"),
    [
        ("host_bytes", np.linspace(0, 30 << 20, 100), ["growth"]),
        ("host_bytes", np.minimum(np.linspace(0, 200 << 20, 100), 50 << 20), []),
        ("gpu_bytes", np.linspace(0, 100 << 20, 100), ["growth"]),
        ("descriptors", np.arange(100), ["growth"]),
        ("threads", np.where(np.arange(100) == 99, 500, 10), []),
        ("latency.p50_s", np.linspace(0.01, 0.5, 100), ["latency"]),
        ("latency.p50_s", np.where(np.arange(100) > 80, 0.5, 0.01), []),
    ],
)
def test_a_trend_fails_and_a_step_or_a_spike_does_not(key, values, kinds):
    samples = [{"uptime_s": second, "processed_per_s": 9, "pace": 1, key: x} for second, x in enumerate(values)]
    verdict.judge_resources(report := Report(""), samples, [])
    verdict.judge_speed(report, samples)
    assert [finding.kind for finding in report.findings] == kinds


@pytest.mark.parametrize(
    ("times", "kinds"), [(np.linspace(1, 11, 100), ["drift"]), (np.where(np.arange(100) < 50, 1, 3.5), [])]
)
def test_a_busier_machine_excuses_a_step_but_not_a_steady_rise(times, kinds):
    samples = [
        {"processed_per_s": 9, "pace": 1 + 0.8 * (second >= 50), "contention": 1 + 1.5 * (second >= 50)}
        | {"probe:p.frame_q1_s": time, "probe:p.call_q1_s": time, "probe:p.busy": 0.1}
        for second, time in enumerate(times)
    ]
    verdict.judge_speed(report := Report(""), samples)
    assert [finding.kind for finding in report.findings] == kinds


@pytest.mark.parametrize(("cpu", "pace", "kinds"), [(3, 1, ["drift"]), (1, 1, []), (3, 2.5, [])])
def test_waits_for_a_core_do_not_excuse_more_work(cpu, pace, kinds):
    def sample(time, cpu, pace):
        times = stage_times("probe:p", [(time, cpu, 1)])
        return {"processed_per_s": 9, "pace": pace, "contention": time, "probe:p.busy": 0.1} | times

    verdict.judge_speed(report := Report(""), [sample(1, 1, 1)] * 50 + [sample(3, cpu, pace)] * 50)
    assert [finding.kind for finding in report.findings] == kinds


def test_a_leak_that_there_was_no_time_to_see_is_not_passed():
    holdings, report = Holdings(UserCode("probe", closure())), Report("")
    holdings.checkpoint(0)
    holdings.close()
    verdict.judge_resources(report, [{"uptime_s": 0}, {"uptime_s": 60}], [holdings])
    assert (report.passed, report.notes) == ([], ["it ended too early to see whether your functions leak"])


def test_simulated_cameras_take_the_real_ones_caps(folder):
    cameras = {"a": {"source": folder / "clip.mp4", "max_fps": 1}, "b": "tcp://127.0.0.1:1"}
    made = Trial(None, {"cameras": cameras, "max_fps": 7}, None).cameras("url")
    assert [next(made)[1]["max_fps"] for _ in range(3)] == [1, 7, 1]


def test_simulated_cameras_take_the_real_ones_tiles(folder):
    cameras = {"a": {"source": folder / "clip.mp4", "tile": 320}, "b": "tcp://127.0.0.1:1"}
    made = Trial(None, {"cameras": cameras}, None).cameras("url")
    assert [next(made)[1].get("tile") for _ in range(3)] == [320, None, 320]
