"""The command, as a user's shell runs it."""

import os
import pty
import resource
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import av
import onnx
import psutil
import pytest

from tests.live import TcpCamera, refusing_port
from tests.media import packets_of, read_events, spot_model, square, write_video

CAMLOOM = [sys.executable, "-m", "camloom"]
SPOT = ["--model", "spot.onnx", "--head", "yolov5", "--pad", "0", "--device", "cpu"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEST_FOLDER", str(tmp_path))  # marks every process that this test starts
    onnx.save(spot_model(), "spot.onnx")
    write_video(tmp_path / "clip.mp4")
    yield tmp_path
    wait_for(lambda: not started_in(tmp_path))


def started_in(folder):
    marked = psutil.process_iter(["environ", "cmdline"])
    return [x for x in marked if (x.info["environ"] or {}).get("TEST_FOLDER") == str(folder) and x.info["cmdline"]]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def camloom(*arguments, **options):
    return subprocess.run([*CAMLOOM, *arguments], capture_output=True, text=True, timeout=300, **options)


def assert_fails(status, stderr, *words):
    errors = [line for line in stderr.splitlines() if line.startswith("camloom: error: ")]
    assert status != 0
    assert len(errors) == 1, stderr
    assert all(line.startswith("camloom: ") for line in stderr.splitlines()), stderr
    assert all(word in errors[0] for word in words), errors


def test_events_from_awkward_names(folder):
    names = ["a b [1].mp4", "100%d.mp4", "12:30.mp4", "entrée.mp4"]
    for name in names:
        shutil.copy("clip.mp4", name)
    Path("labels.txt").write_bytes("\ufeffcarré [red]\r\n\r\n".encode())
    before = time.time()
    result = camloom("run", *names, *SPOT, "--labels", "labels.txt", "--out", "e: 5% [x].jsonl", "--video", "v:%d.mp4")
    assert result.returncode == 0, result.stderr
    assert "120 frames from 4 cameras" in result.stderr
    assert "\x1b" not in result.stderr
    events = read_events(folder / "e: 5% [x].jsonl")
    assert {event["camera"] for event in events} == {name[:-4] for name in names}
    event = next(event for event in events if event["frame"] == 4)
    assert list(event) == ["camera", "frame", "pts_s", "time", "width", "height", "objects", "run"]
    assert before < event["time"] < time.time()
    expected = {
        "class_id": 0,
        "label": "carré [red]",
        "score": pytest.approx(100 / 255, abs=0.01),
        "box": square(320, 240),
    }
    assert event["objects"] == [expected]
    with av.open("file:v:%d.mp4") as video:
        assert [(frame.width, frame.height) for frame in video.decode()] == [(640, 480)] * 30


def test_yaml_with_a_flag_over_it(folder):
    Path("p.yaml").write_text(
        "model: spot.onnx\nhead: yolov5\ndevice: cpu\nout: e.jsonl\nmax_frames: 9\ncameras: {gate: clip.mp4}"
    )
    assert camloom("run", str(folder / "p.yaml"), "--max-frames", "2", cwd="/").returncode == 0
    assert [(event["camera"], event["frame"]) for event in read_events(folder / "e.jsonl")] == [
        ("gate", 0),
        ("gate", 1),
    ]


def test_existing_events_are_kept_unless_told(folder):
    events, run = folder / "e.jsonl", ("run", "clip.mp4", *SPOT, "--out", "e.jsonl")
    events.write_text('{"old": 1}')
    result = camloom(*run)
    assert_fails(result.returncode, result.stderr, "--overwrite or --append")
    assert camloom(*run, "--overwrite", "--head", "yolox").returncode != 0
    assert camloom(*run, "--append").returncode == 0
    assert (read_events(events)[0], len(read_events(events))) == ({"old": 1}, 31)
    assert camloom(*run, "--overwrite").returncode == 0
    assert len(read_events(events)) == 30


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["gone.mp4", *SPOT], ["gone.mp4", "does not exist"]),
        (["cut.mp4", *SPOT], ["cut.mp4", "cut short"]),
        (["spot.onnx", *SPOT], ["spot.onnx", "not a video"]),
        (["clip.mp4", "--model", "gone.onnx"], ["gone.onnx", "does not exist"]),
        (["clip.mp4", "--model", "cut.onnx"], ["cut.onnx", "cut short"]),
        (["clip.mp4", *SPOT, "--head", "yolov8"], ["yolov8 does not fit", "[1, 1, 6]"]),
        (["clip.mp4", *SPOT, "--score", "high"], ["score is 'high'"]),
        (["clip.mp4", *SPOT, "--scor", "1"], ["--scor"]),
        (["clip.mp4"], ["--model"]),
        (["clip.mp4", *SPOT, "--out", "no/e.jsonl"], ["no/e.jsonl", "folder does not exist"]),
        (["clip.mp4", *SPOT, "--video", "clip.mp4", "--overwrite"], ["also an input"]),
        (["clip.mp4", *SPOT, "--out", "/dev/full"], ["No space left"]),
    ],
)
def test_a_failure_is_one_clear_line(arguments, words, folder):
    Path("cut.mp4").write_bytes(Path("clip.mp4").read_bytes()[:1500])
    Path("cut.onnx").write_bytes(Path("spot.onnx").read_bytes()[:500])
    result = camloom("run", *arguments)
    assert_fails(result.returncode, result.stderr, *words)


def test_a_disk_that_fills_leaves_only_whole_events(folder):
    assert camloom("run", "clip.mp4", *SPOT).returncode == 0  # the kernels' cache must be written before the limit
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))  # noqa: E731
    result = camloom("run", "clip.mp4", *SPOT, "--out", "e.jsonl", preexec_fn=limit)
    assert_fails(result.returncode, result.stderr, "e.jsonl", "File too large")
    assert 10 < len(read_events(folder / "e.jsonl")) < 30
    result = camloom("run", "clip.mp4", *SPOT, "--video", "v.mp4", preexec_fn=limit)
    assert_fails(result.returncode, result.stderr, "v.mp4", "File too large")
    assert not list(folder.glob("*v.*"))


@pytest.fixture
def camera(folder):
    with TcpCamera(packets_of(write_video(folder / "loop.h264"))) as camera:
        yield camera.url


def test_a_closed_pipe(camera):
    command = [*CAMLOOM, "run", camera, *SPOT, "--out", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().startswith('{"camera":')
        process.stdout.close()
        assert_fails(process.wait(60), process.stderr.read(), "closed the pipe")


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_signals(blow, camera, folder):
    command = [*CAMLOOM, "run", camera, *SPOT, "--out", "e.jsonl", "--video", "v.mp4"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        wait_for(lambda: Path("e.jsonl").exists() and Path("e.jsonl").stat().st_size > 2000)
        assert len(started_in(folder)) == 2
        os.killpg(process.pid, blow)
        stderr = process.communicate(timeout=60)[1]
    count = len(read_events(folder / "e.jsonl"))
    if blow != signal.SIGKILL:
        assert process.returncode == 0, stderr
        assert f"{count} frames" in stderr
        with av.open("v.mp4") as video:
            assert video.streams.video[0].frames == count


def test_a_signal_ends_a_run_whose_output_is_stalled():
    script = "import camloom.cli.terminal as s; s.STOP_S = 1; import camloom.cli; camloom.cli.main()"
    command = [sys.executable, "-c", script, "run", *["clip.mp4"] * 40, *SPOT, "--out", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, pipesize=4096) as process:
        wait_for(lambda: select.select([process.stdout], [], [], 0)[0])
        time.sleep(2)  # for the pipe to fill
        process.terminate()
        assert_fails(process.wait(60), process.stderr.read(), "output is being read")


@pytest.mark.parametrize("place", ["command", "model", "score", "key", "repeated key"])
def test_a_url_in_the_wrong_place_keeps_its_password(place):
    url = f"rtsp://admin:hunter2{'x' * 60}@cam.example/live"
    Path("key.yaml").write_text(f"{url}: 1")
    Path("twice.yaml").write_text(f"cameras:\n  {url}: a\n  {url}: b")
    arguments = {
        "command": [url],
        "model": ["run", "clip.mp4", "--model", url],
        "score": ["run", "clip.mp4", *SPOT, "--score", url],
        "key": ["run", "key.yaml"],
        "repeated key": ["run", "twice.yaml"],
    }
    result = camloom(*arguments[place])
    assert_fails(result.returncode, result.stderr, "***")
    assert "hunter" not in result.stderr


def test_an_unreachable_camera_is_reported_and_is_no_failure():
    with refusing_port() as port:
        result = camloom("run", f"rtsp://admin:hunter2@127.0.0.1:{port}/", *SPOT, "--duration", "4s")
    assert result.returncode == 0
    assert "Connection refused" in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize("live", [False, True])
def test_a_terminal_gets_a_bar_or_a_table(live, camera):
    shutil.copy("clip.mp4", "[bold]x.mp4")
    ours, theirs = pty.openpty()
    command = [*CAMLOOM, "run", "[bold]x.mp4", *[camera] * live, *SPOT, "--max-frames", "60"]
    shown = b""
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}) as process:
        os.close(theirs)
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert process.returncode == 0
    assert "[bold]x" in shown.decode()
    assert ("━" in shown.decode()) != live
    assert ("running" in shown.decode().split("onnxruntime on cpu")[1]) == live


def test_help_and_import_load_nothing_heavy():
    script = (
        "import sys, camloom, camloom.cli\n"
        "camloom.cli.app(['run', '--help'], standalone_mode=False)\n"
        "assert not {'numpy', 'numba', 'av', 'onnx', 'onnxruntime', 'torch', 'cupy'} & set(sys.modules)\n"
        "import camloom.video.reader.camera\n"
        "assert not {'numba', 'onnx', 'cupy'} & set(sys.modules)"
    )
    assert "--max-frames" in subprocess.check_output(
        [sys.executable, "-c", script], text=True, env=os.environ | {"TERM": "dumb"}
    )


def test_a_run_that_is_kept_open_needs_no_camera():
    done = subprocess.run(
        [*CAMLOOM, "run", *SPOT, "--keep-open", "--duration", "200ms"], capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert subprocess.run([*CAMLOOM, "run", *SPOT], capture_output=True, check=False).returncode == 2


def test_a_file_that_a_probe_leaves_open_is_flushed():
    Path("notes.py").write_text("file = open('notes.txt', 'w')\ndef note(frames):\n    file.write('x' * len(frames))\n")
    assert camloom("run", "clip.mp4", *SPOT, "--probe", "notes.py:note", "--max-frames", "3").returncode == 0
    assert Path("notes.txt").read_text() == "xxx"
