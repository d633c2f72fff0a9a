"""inspect, dynamic, build and check, and running what they make."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from camloom import Engine, Network, Pipeline, layers
from camloom.importing import import_source
from tests import needs
from tests.command import exit_status
from tests.media import read_events, spot_model, write_video

LAYERS = """
import numpy as np, camloom

@camloom.layer(cpu=lambda x, gain: x * np.float32(gain))
def amplify(x, *, gain: float = 1.0, axes: tuple[int, ...] = (), on: bool = True):
    return x * gain

@camloom.layer(cpu=lambda x, slope: np.where(x > 0, x, x * np.resize(slope, x.shape)))
def mistaken(x, *, slope: np.ndarray):
    return np.where(x > 0, x, x * slope[:, None, None])
"""
SPOT = ["--head", "yolov5", "--pad", "0"]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    onnx.save(spot_model(), "spot.onnx")
    Path("mine.py").write_text(LAYERS)

    def run(*arguments, status=0):
        ended = exit_status(*arguments)
        out, err = capsys.readouterr()
        assert ended == status, out + err
        return out + err

    return run


@pytest.mark.parametrize("name", [[], ["check"]])
def test_h_is_help(command, name):
    assert command(*name, "-h") == command(*name, "--help")


def test_dynamic_and_inspect_on_centerface(command):
    model = needs.data("models/centerface.onnx")
    assert "fixed at 10; camloom dynamic" in command("inspect", model)
    assert "input.1 float32[batch,3,96,128] -> 537 float32[batch,1,24,32]" in command(
        "dynamic", model, "--input-size", "96,128"
    )
    assert "batch     free\n" in command("inspect", "centerface_dynamic.onnx")


def test_build_inspect_check_and_run(command):
    write_video(Path("clip.mp4"))
    assert "wrote spot.loom: onnxruntime on cpu, fp32, batch 2 to 6" in command(
        "build", "spot.onnx", "--batch", "2,3,6", "--device", "cpu"
    )
    assert "min 2, opt 3, max 6" in command("inspect", "spot.loom")
    assert "ok     detections: " in command("check", "spot.loom", "--video", "clip.mp4", "--head", "yolov5")
    assert "batch 2 to 6" in command("run", "clip.mp4", "--model", "spot.loom", *SPOT, "--out", "a.jsonl")
    assert "batch 1 to 3" in command(
        "run", "clip.mp4", "--model", "spot.loom", *SPOT, "--batch", "3", "--device", "cpu"
    )
    command("run", "clip.mp4", "--model", "spot.onnx", *SPOT, "--device", "cpu", "--out", "b.jsonl")
    first, second = ([event["objects"] for event in read_events(Path(name))] for name in ("a.jsonl", "b.jsonl"))
    assert first == second and all(first)
    assert "warning: the engine is static" in command(
        "build", "spot.onnx", "--batch", "1", "--overwrite", "--device", "cpu"
    )


def test_a_users_layer_in_fresh_processes(command):
    write_video(Path("clip.mp4"))
    net, amplify = Network("spot.onnx"), import_source("mine.py", "").amplify
    net.outputs = {name: amplify(value) for name, value in net.outputs.items()}
    Engine.build(net, 2, device="cpu").save("mine.loom")
    Path("sub").mkdir()
    Path("sub/run.yaml").write_text(
        "model: ../mine.loom\nlayers: ../mine.py\nhead: yolov5\npad: 0\ncameras: [../clip.mp4]"
    )

    def fresh(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "camloom", *arguments], capture_output=True, text=True, check=False
        )

    refused = fresh("run", "clip.mp4", "--model", "mine.loom", *SPOT)
    assert refused.returncode == 1 and refused.stderr.count("\n") == 1 and "--layers FILE.py" in refused.stderr
    assert fresh("run", "sub/run.yaml", "--out", "a.jsonl").returncode == 0
    assert all(event["objects"] for event in read_events(Path("a.jsonl")))


@pytest.mark.parametrize("device", needs.DEVICES)
def test_a_pipeline_reads_a_model_that_decodes_by_itself(device):
    model, video = needs.data("models/yolox_nano.onnx"), needs.data("video/street_720p.mp4")
    net = Network(model)
    net.output("found", layers.decode_yolo(net.outputs.pop("output"), layout="yolox", input_size=(416, 416)))
    options = {"cameras": [video], "max_frames": 3, "score": 0.5, "max_detections": 50, "batch": 2, "compile": False}
    found = []
    for each in (net, model):
        with Pipeline(each, device=device, **options) as pipeline:
            found.append([frame.objects for frame in pipeline])
    assert found[0] == found[1] and found[0][0][0].label == "person"


def test_a_plain_plan_without_a_gpu(command):
    needs.module("tensorrt_rtx")
    text = command("build", needs.data("models/lprnet_batch4.onnx"), "--plan", "--batch", "1,4,8", "--device", "cpu")
    assert "wrote lprnet_batch4.plan: batch min 1, opt 4, max 8; unchecked" in text
    assert "is a TensorRT plan, which is code" in command(
        "run", needs.data("video/street.avi"), "--model", "lprnet_batch4.plan", status=1
    )


@pytest.mark.parametrize("verb", ["build", "check"])
def test_a_model_is_read_once_and_named_by_its_file(command, monkeypatch, verb):
    net, reads, read = Network(), [], Path.read_bytes
    net.output("y", net.input("x", (2, 3)).softmax(0))
    net.save("mixes.onnx")
    monkeypatch.setattr(Path, "read_bytes", lambda path: reads.append(path.name) or read(path))
    command(verb, "spot.onnx", "--device", "cpu", "--batch", "2")
    assert reads.count("spot.onnx") == 1
    assert 'model "mixes.onnx" cannot be made dynamic' in command(verb, "mixes.onnx", status=1)


def test_a_plugin_node_says_what_its_layer_must_take(command):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 18, "trt": 1]>
        g (float[4,3] a) => (float[4,3] b) <float[3] w = {1, 2, 3}> {
            b = trt.Gain_TRT<gain = 0.5, axes = [1], plugin_version = "1">(a, w) }""")
    onnx.save(model, "gain.onnx")
    assert "takes (x, *, weight: np.ndarray, gain: float, axes: tuple)" in command("inspect", "gain.onnx")
    source = "import camloom, numpy as np\n@camloom.layer(name='Gain_TRT')\ndef f(x, *, weight: np.ndarray{}): return x"
    Path("bare.py").write_text(source.format(""))
    Path("whole.py").write_text(source.format(", gain: float, axes: tuple"))
    assert "add gain: float, axes: tuple to its" in command("build", "gain.onnx", "--layers", "bare.py", status=1)
    assert "batch 1 to 32" in command("build", "gain.onnx", "--layers", "whole.py", "--device", "cpu")


def test_onnx_under_an_engines_name_gets_a_warning(command):
    assert "is ONNX under an engine's name" in command("dynamic", "spot.onnx", "-o", "spot.loom")
    assert "warning" not in command("dynamic", "spot.onnx")


def test_checking_layers(command):
    np.save("x.npy", np.ones((2, 3)))
    options = ["--set", "gain=2", "--set", "axes=1,2", "--set", "on=false", "--batch", "4"]
    assert 'layer "amplify": ok' in command("check", "mine.py:amplify", "--input", "x.npy", *options)
    assert "by the wrong axis" in command(
        "check", "mine.py:mistaken", "--input", "1,3,4,5", "--set", "slope=3", status=1
    )
    pool = "check", "camloom.layers:max_pool2d", "--input", "1,2,5,5", "--set", "kernel_size=3", "--device"
    assert ": NOT CHECKED" in command(*pool, "cpu", status=3)
    assert "not available" in command(*pool, "cuda:99", status=3)


def test_a_build_does_not_replace_the_file_that_another_run_wrote_meanwhile(command, monkeypatch):
    build = Engine.build
    monkeypatch.setattr(Engine, "build", lambda *x, **y: Path("spot.loom").write_text("theirs") and build(*x, **y))
    arguments = "build", "spot.onnx", "--device", "cpu", "--batch", "2"
    assert '"spot.loom": another run has just written it' in command(*arguments, status=1)
    assert [path.read_text() for path in Path().glob("*.loom")] == ["theirs"]
    command(*arguments, "--overwrite")
    Engine.load("spot.loom").close()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inspect missing.onnx", "does not exist"),
        ("inspect missing.loom", "does not exist"),
        ("inspect spot.onnx --layers gone.py", 'the layers file "gone.py" does not exist'),
        ("inspect spot.onnx --layers gone", "No module named 'gone'"),
        ("dynamic spot.onnx -o spot.onnx --overwrite", "is the model itself"),
        ("dynamic spot.onnx -o mine.py", "exists; name another file with --out, or pass --overwrite"),
        ("dynamic spot.onnx -o no/a.onnx", "its folder does not exist"),
        ("dynamic spot.onnx --input-size big", "input_size is 'big'"),
        ("build spot.onnx --batch 1-8", "--batch is '1-8'; use MIN,OPT,MAX"),
        ("build spot.onnx --batch 8,4,2", "1 <= min <= opt <= max"),
        ("build spot.onnx --backend tensorflow", "backend is 'tensorflow'"),
        ("build spot.onnx --plan --backend torch", "--plan is TensorRT's"),
        ("build spot.onnx --plugin a.so", "needs the tensorrt back end"),
        ("check mine.py", "name a layer after the colon: use one of amplify, mistaken"),
        ("check mine.py:amplfy", 'did you mean "amplify"'),
        ("check mine.py:amplify", "needs one --input for each of x"),
        ("check mine.py:amplify --input 2,x", "use a shape such as"),
        ("check mine.py:amplify --input 9999,9999,9999", "of up to 67,108,864 elements"),
        ("check mine.py:amplify --input gone.npy", '"gone.npy" cannot be read'),
        ("check mine.py:amplify --input 2,2 --set gain", "use NAME=VALUE"),
        ("check mine.py:amplify --input 2,2 --set gain=loud", "gain is 'loud'; it must be float"),
        ("check mine.py:amplify --input 2,2 --video a.mp4", "--video is for a model"),
        ("check mine.py:mistaken --input 1,3,4,5", "give --set slope=SHAPE"),
        ("check prelu.cu", "write its NumPy reference"),
        ("check spot.onnx --set a=1", "--set is for a layer"),
    ],
)
def test_mistakes_get_one_line(command, arguments, message):
    before = sorted(path.name for path in Path().glob("*.*"))
    text = command(*arguments.split(), status=1)
    assert text.startswith("camloom: error: ") and text.count("\n") == 1 and message in text, text
    assert sorted(path.name for path in Path().glob("*.*")) == before
