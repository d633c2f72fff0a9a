import re

import numpy as np
import pytest

import camloom
from camloom import CamloomError, Engine, Network, check, layers, ops
from camloom.diagnose.model.detections import DetectionChanges
from tests import needs
from tests.layers.samples import leaky, noise
from tests.media import spot_model, write_video

ON_TORCH = {"backend": "torch", "batch": (1, 2, 3), "frames": 3, "compile": False}


def network(middle):
    net = Network()
    x = net.input("x", ("batch", 3, 8, 8)).conv2d(abs(noise(4, 3, 3, 3))).relu()
    inner = middle(x)
    net.output("y", inner.conv2d(noise(2, 4, 1, 1) / 100))
    return net, inner.name


@pytest.mark.parametrize("device", needs.DEVICES)
def test_the_node_that_overflows_float16_is_named(device):
    needs.module("torch")
    net, name = network(lambda x: x.conv2d(np.full((4, 4, 1, 1), 5000.0)))
    assert check(net, device=device, precision="fp32", **ON_TORCH).ok
    report = check(net, device=device, precision="fp16", **ON_TORCH)
    assert [finding.kind for finding in report.findings] == ["node", "output"]
    assert re.match(
        f'Conv with output "{name}", which has .* NaNs or infinities.*beyond float16', report.findings[0].text
    )


@pytest.mark.parametrize("version", ["cpu", "expression"])
def test_a_faulty_layer_is_named(version):
    faulty = camloom.layer(leaky.__wrapped__, name="faulty", **{version: lambda x: x * 0.9})
    report = check(network(lambda x: faulty(x, slope=0.1))[0], device="cpu")
    assert report.findings[0].text.startswith('faulty with output "faulty_') and "off by 0.1 of" in str(report)


def test_a_fault_at_the_largest_batch_only():
    late = camloom.layer(lambda x: x, name="late", cpu=lambda x: x * (np.arange(len(x)) < 20)[:, None, None, None])
    report = check(network(late)[0], device="cpu")
    assert "late with output" in report.findings[0].text and "at batch 32" in report.findings[1].text


def test_another_pick_among_near_ties_is_no_fault():
    needs.module("torch")
    net = Network()
    scores = net.input("x", ("batch", 1, 1, 400)).conv2d(np.ones((1, 1, 1, 1))).flatten()
    net.output("best", scores.op("TopK", [50], outputs=2)[1] + 1)
    example = 1 + noise(3, 1, 1, 400) / 1000
    report = check(net, example, device="cpu", precision="fp16", **ON_TORCH)
    assert report.ok and "picked in another order, which is no fault, at TopK" in str(report), report


@pytest.mark.parametrize("device", needs.DEVICES)
def test_a_real_detector_in_float16_on_video(device):
    needs.module("torch")
    model, video = needs.data("models/yolox_nano.onnx"), needs.data("video/street_720p.mp4")
    report = check(model, video=video, device=device, precision="fp16", **ON_TORCH | {"batch": 2, "frames": 2})
    assert report.ok, report
    assert int(re.search(r"detections: (\d+) of", str(report))[1]) > 10


def test_lost_detections_are_reported(tmp_path):
    write_video(tmp_path / "clip.mp4")
    dimmed, net = camloom.layer(lambda x: x, name="dimmed", cpu=lambda x: x * np.float32(0.1)), Network(spot_model())
    ((name, value),) = net.outputs.items()
    net.output(name, dimmed(value))
    report = check(net, video=tmp_path / "clip.mp4", head="yolov5", pad=0, device="cpu", batch=2)
    assert [finding.kind for finding in report.findings] == ["node", "output", "detections"]
    assert re.match(r"0 of the reference's ([1-9]\d*) objects are found, \1 lost and 0 gained", report.findings[2].text)


def test_detections_are_matched_by_class_and_overlap():
    def found(*rows):
        table = np.float32([rows])
        return ops.Detections(table[..., :4], table[..., 4], table[..., 5].astype(int), None, [len(rows)])

    changes = DetectionChanges(0.25)
    expected = found((0, 0, 10, 10, 0.9, 0), (20, 0, 30, 10, 0.8, 0), (40, 0, 50, 10, 0.26, 0))
    changes.add(found((0, 0, 10, 12, 0.85, 0), (20, 0, 30, 10, 0.8, 1)), expected)
    assert not changes.ok
    assert str(changes) == (
        "1 of the reference's 3 objects are found, 2 lost and 1 gained (1 of them within 0.05 of the threshold); "
        "scores move by up to 0.05, and boxes by 2 px"
    )


def test_engines_and_their_files_are_checked_as_they_are(tmp_path):
    net = network(lambda x: layers.prelu(leaky(x, slope=0.5), slope=noise(4)))[0]
    with Engine.build(net, (2, 2, 5), device="cpu") as engine:
        engine.save(tmp_path / "a.loom")
        assert check(engine, {"x": noise(7, 3, 8, 8)}).ok and engine.run({"x": noise(2, 3, 8, 8)})
    assert 'a.loom" with onnxruntime on cpu, fp32, batch 2 to 5: ok' in str(check(tmp_path / "a.loom"))


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        ((), {"vidoe": "a.mp4"}, 'did you mean "video"'),
        ((), {"video": "missing.mp4"}, "missing.mp4"),
        ((), {"video": __file__}, "test_model_check.py"),
        ((), {"video": "rtsp://user:secret@127.0.0.1:1/"}, r"\*\*\*.* is a live source"),
        (({"z": noise(1)},), {}, r"the model takes a dict with the keys \['x'\]"),
        ((noise(2, 3),), {}, r"the model takes x float32\[batch,3,8,8\]"),
        ((), {"head": "yolox"}, "head yolox does not fit"),
    ],
)
def test_bad_arguments(examples, options, message):
    with pytest.raises(CamloomError, match=message):
        check(network(abs)[0], *examples, device="cpu", **options)


def test_a_plain_function_is_no_layer():
    with pytest.raises(CamloomError, match=r"make it a layer with @camloom\.layer"):
        check(lambda x: x, noise(2))


def test_random_input_has_both_signs_and_an_engine_takes_no_choices():
    net, relu = Network(), camloom.layer(leaky.__wrapped__, name="relu", cpu=lambda x: np.maximum(x, 0))
    net.output("y", relu(net.input("x", ("batch", 3, 8, 8)), slope=0.1))
    assert not check(net, device="cpu").ok
    with pytest.raises(CamloomError, match="to check another choice, give the model"):
        check(Engine.build(net, device="cpu"), precision="fp16")


def test_an_input_may_hold_the_batch_on_another_axis():
    late = camloom.layer(lambda x: x, name="late", cpu=lambda x: x * (np.arange(len(x)) < 4)[:, None])
    for middle, kinds in ((abs, []), (late, ["node", "output"])):
        net = Network()
        net.output("y", middle(net.input("x", (4, 3, 2, 6)).mean(1).mean(1)) + net.input("state", (2, 4, 6)))
        for examples in ((), (noise(7, 3, 2, 6), noise(2, 7, 6))):
            report = check(net, *examples, device="cpu", batch=(1, 2, 5))
            assert [finding.kind for finding in report.findings] == kinds, report
    with pytest.raises(CamloomError, match=r'"state" is \[6\]; the model takes state float32\[2,batch,6\]'):
        check(net, noise(1, 3, 2, 6), noise(6), device="cpu")


def test_a_layer_that_raises_is_not_blamed_on_the_input_size():
    net, broken = Network(), camloom.layer(lambda x: x, name="broken", cpu=lambda x: x[9])
    net.output("y", broken(net.input("x", ("batch", 3, "height", "width"))))
    with pytest.raises(CamloomError, match=r'^the cpu version of layer "broken" raised IndexError.*size of 8,8$'):
        check(net, input_size=8, device="cpu")
