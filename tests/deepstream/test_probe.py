"""The probe against the stand-ins of both bindings. Each `push` also checks DeepStream's rules of ownership."""

import ctypes
import gc
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from camloom import ops
from camloom.deepstream import Probe, tensors
from camloom.errors import ArgumentError, DeviceError
from tests import needs
from tests.deepstream import fake_pyds, fake_service_maker
from tests.deepstream.scenes import lefts, marked, tensorrtx, write_config
from tests.deepstream.stand_in import Frame, Object, address_of, infer

BOX = (100, 200, 200, 300)
pyds_only = pytest.mark.parametrize("binding", ["pyds"])


@pytest.fixture(params=["pyds", "pyservicemaker"])
def binding(request):
    return request.param


@pytest.fixture
def start(binding, tmp_path, monkeypatch):
    """Gives a probe, and the function that pushes a buffer through it."""
    monkeypatch.setitem(sys.modules, "pyds", fake_pyds)
    monkeypatch.setitem(sys.modules, "pyservicemaker", fake_service_maker)

    def start(changes=None, rest="", names=("person", "car", "truck"), **settings):
        probe = Probe(write_config(tmp_path, changes, rest, names), **settings)
        if binding == "pyds":
            return probe, partial(fake_pyds.push, probe)
        return probe, partial(fake_service_maker.push, probe.for_service_maker())

    return start


def frames_of(outputs, **facts):
    return [Frame([picture]) for picture in infer(outputs, **facts)]


def seen(frame):
    return [(found.label, found.class_id, found.score, found.box) for found in frame.added]


def on(device):
    """The config's keys and the tensors' facts."""
    return {"disable-output-host-copy": int(device != "cpu")}, {"device": device, "host_copy": device == "cpu"}


@pytest.mark.parametrize(
    ("changes", "box"),
    [
        ({}, (300, 180, 300, 300)),
        ({"symmetric-padding": 0}, (300, 600, 300, 300)),
        ({"maintain-aspect-ratio": 0}, (300, 337.5, 300, 168.75)),
    ],
)
def test_boxes_follow_the_configs_padding(start, changes, box):
    probe, push = start(changes)
    (frame,) = push(frames_of(tensorrtx([[(*BOX, 0.75, 1), (101, 201, 201, 301, 0.5, 1), (0, 300, 9, 309, 0.1, 0)]])))
    assert seen(frame) == [("car", 1, 0.75, box)]
    assert (probe.stats().frames, probe.stats().objects, probe.stats().errors) == (1, 1, 0)


def test_the_scaled_side_is_truncated_as_by_nvinfer(start):
    _, push = start({"infer-dims": "3;300;300"})
    (frame,) = push(frames_of(tensorrtx([[(0, 66, 150, 150, 0.5, 0)]]), input_size=(300, 300)))
    assert frame.added[0].box == (0, 0, 960, 540)


def test_a_box_is_clipped_at_the_edge_and_dropped_in_the_padding(start):
    _, push = start()
    (frame,) = push(frames_of(tensorrtx([[(100, 300, 200, 500.4, 0.5, 0), (0, 0, 50, 100, 0.5, 0)]])))
    assert [found.box for found in frame.added] == [(300, 480, 300, 600)]


def test_objects_are_filled_in_as_by_nvinfer(start, binding):
    _, push = start({"gie-unique-id": 4})
    (frame,) = push(frames_of(tensorrtx([[(100, 141, 200, 300, 0.5, 2)]]), unique_id=4))
    meta = frame.added[0].meta
    assert (meta.unique_component_id, meta.object_id, meta.rect_params.border_width) == (4, 2**64 - 1, 3)
    assert (meta.text_params.display_text, meta.text_params.x_offset, meta.text_params.y_offset) == ("truck", 300, 0)
    if binding == "pyds":
        assert vars(meta.detector_bbox_info.org_bbox_coords) == {"left": 300, "top": 3, "width": 300, "height": 477}


def test_without_osd_no_text_is_made(start):
    _, push = start(osd=False)
    (found,) = push(frames_of(tensorrtx(marked(1))))[0].added
    assert found.label == "person" and "text_params" not in vars(found.meta)


def test_labels_are_read_once_and_remapped(start, tmp_path):
    _, push = start(remap={"truck": "car", "person": None})
    (tmp_path / "labels.txt").unlink()
    records = [(*BOX, 0.9 - 0.1 * class_id, class_id) for class_id in (0, 2, 5)]
    assert [(x.label, x.class_id) for x in push(frames_of(tensorrtx([records])))[0].added] == [("car", 1), ("5", 5)]


def test_long_labels_are_cut_between_characters(start):
    _, push = start(names=["é" * 100, "a" * 127])
    (frame,) = push(frames_of(tensorrtx([[(*BOX, 0.75, 0), (*BOX, 0.5, 1)]])))
    assert [found.label for found in frame.added] == ["é" * 63, "a" * 127]


def test_the_configs_limits_hold_for_each_class(start):
    _, push = start({"num-detected-classes": 3}, "[class-attrs-1]\npre-cluster-threshold=0.8")
    (frame,) = push(frames_of(tensorrtx([[(*BOX, 0.5, class_id) for class_id in (0, 1, 5)]])))
    assert [found.label for found in frame.added] == ["person"]


def test_only_its_own_tensors_are_read(start, binding):
    _, push = start()
    ours, others = infer(tensorrtx([*marked(2), []])), infer(tensorrtx(marked(9)), unique_id=2)
    frames = push(
        [
            Frame(["analytics", others[7], ours[0], "more"]),
            Frame(),  # skipped by interval
            Frame(["analytics", others[8]]),
            Frame([ours[1]]),
            Frame([ours[2]]),
        ]
    )
    assert lefts(frames) == [[0], [], [], [1], []]
    if binding == "pyds":
        assert [frame.infer_done for frame in frames] == [True, False, False, True, True]


@pytest.mark.parametrize("device", needs.DEVICES)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_batches_of_any_size_and_order(start, dtype, device):
    changes, facts = on(device)
    probe, push = start(changes)
    rng = np.random.default_rng(0)
    for count in (3, 1, 16, 0, 2, 7, 33):
        pictures = infer(tensorrtx(marked(2 * count), dtype), rng.integers(1, 9), **facts) if count else []
        for order in (np.arange(count), 2 * np.arange(count), rng.permutation(2 * count)[:count]):
            assert lefts(push([Frame([pictures[index]]) for index in order])) == [[index] for index in order]
    assert probe.stats().errors == 0


@pytest.mark.parametrize("device", needs.DEVICES)
def test_one_call_decodes_in_place_or_from_one_buffer(start, monkeypatch, device):
    changes, facts = on(device)
    (_, push), calls = start(changes), []

    def spy(outputs, *arguments, **options):
        calls.extend((address_of(array), len(array)) for array in outputs if len(array))  # heads try empty ones
        return ops.decode_yolo(outputs, *arguments, **options)

    monkeypatch.setattr("camloom.heads.yolo.records.decode_yolo", spy)
    even, split = infer(tensorrtx(marked(8)), **facts), infer(tensorrtx(marked(8)), 3, **facts)
    for pictures in (even, even[::2], split, split[::-1]):
        push([Frame([picture]) for picture in pictures])
    first = address_of(even[0].layers["prob"])
    assert calls == [(first, 8), (first, 4), (calls[2][0], 8), (calls[2][0], 8)]

    monkeypatch.setattr(tensors, "GATHER_BYTES", 100_000)
    assert lefts(push([Frame([picture]) for picture in split])) == [[index] for index in range(8)]
    assert calls[4:] == [(address_of(split[at].layers["prob"]), size) for at, size in ((0, 3), (3, 3), (6, 2))]


@pytest.mark.parametrize("device", needs.DEVICES)
@pytest.mark.parametrize("batch_size", [5, 2])
def test_several_outputs_of_mixed_types(start, batch_size, device):
    changes, facts = on(device)
    _, push = start(changes)
    outputs = {
        "scores": np.zeros((5, 7, 1), np.float16),
        "classes": np.ones((5, 7, 1), np.int64),
        "boxes": np.zeros((5, 7, 4), np.float32),
    }
    outputs["boxes"][:, 3], outputs["scores"][:, 3] = [(50 + index, 250, 100, 100) for index in range(5)], 0.5
    frames = push(frames_of(outputs, batch_size=batch_size, **facts))
    assert list(map(seen, frames)) == [[("car", 1, 0.5, (3 * index, 180, 300, 300))] for index in range(5)]


@pytest.mark.parametrize("device", needs.DEVICES)
def test_a_raw_yolo_is_recognised(start, device):
    changes, facts = on(device)
    _, push = start(changes)
    output = np.zeros((2, 25200, 8), np.float32)
    output[1, 999] = 150, 250, 100, 100, 1, 0, 0, 0.5
    frames = push(frames_of({"output0": output}, **facts))
    assert list(map(seen, frames)) == [[], [("truck", 2, 0.5, (300, 180, 300, 300))]]


def test_a_detector_on_crops(start, binding):
    _, push = start({"process-mode": 2, "gie-unique-id": 2})
    crops = infer(tensorrtx([[(0, 160, 320, 320, 0.5, 0)], [(320, 320, 640, 640, 0.5, 1)]]), unique_id=2)
    wide, square = Object((100, 50, 200, 100), ["reid", crops[0]]), Object((10.6, 21.2, 65.9, 64), [crops[1]])
    frames = push([Frame(infer(tensorrtx(marked(1))), [Object((0, 0, 9, 9)), wide]), Frame(), Frame([], [square])])
    assert [[x.box for x in frame.added] for frame in frames] == [[(100, 50, 100, 50)], [], [(42, 54, 32, 32)]]
    if binding == "pyds":
        assert frames[0].added[0].parent is wide and frames[2].added[0].parent is square


def test_the_frames_size(start, monkeypatch):
    def left(push, **options):
        return [found.box[0] for found in push(frames_of(tensorrtx([[(*BOX, 0.5, 0)]])), **options)[0].added]

    probe, push = start()
    assert (left(push), left(push, muxed=(640, 640)), left(push, muxed=None)) == ([300], [100], [])
    assert "pass frame_size=(height, width)" in probe.stats().last_error
    assert left(start(frame_size=(1440, 2560))[1], muxed=None) == [400]
    monkeypatch.setenv("USE_NEW_NVSTREAMMUX", "yes")
    assert left(start()[1]) == [200]


@pyds_only
def test_host_memory_is_not_read_without_its_copy(start, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    probe, push = start({"disable-output-host-copy": 1})
    (frame,) = push(frames_of(tensorrtx(marked(1)), host_copy=False))
    assert not frame.added and not frame.infer_done
    assert "the tensors are on cuda:0, but CuPy is not installed" in probe.stats().last_error


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"output-tensor-meta": None}, {}, "attaches no tensors; set output-tensor-meta=1 under"),
        ({"network-type": 0, "num-detected-classes": 3}, {"head": "yolov5"}, "of its own; set network-type=100 under"),
        ({}, {"head": "classifier"}, "the probe is for detectors"),
        ({}, {"head": "yolo5"}, 'did you mean "yolov5"'),
        ({}, {"head": print}, "the name of a detector's head"),
        ({}, {"scor": 0.5}, 'did you mean "score"'),
        ({}, {"track": True}, "is unknown"),
        ({}, {"labels": "missing.txt"}, "missing.txt"),
        ({}, {"frame_size": (0, 5)}, "frame_size"),
    ],
)
@pyds_only
def test_refusals_come_before_the_first_buffer(start, changes, settings, message):
    with pytest.raises(ArgumentError, match=message):
        start(changes, **settings)


def test_nvinfer_may_take_the_model_for_a_classifier(start):
    _, push = start({"network-type": 1, "classifier-threshold": 1e9})
    assert lefts(push(frames_of(tensorrtx(marked(2))))) == [[0], [1]]


@pytest.mark.parametrize("binding", ["pyservicemaker"])
def test_what_service_maker_lacks(start, monkeypatch):
    with pytest.raises(ArgumentError, match="set infer-dims"):
        start({"infer-dims": None})
    monkeypatch.setitem(sys.modules, "pyservicemaker", None)
    with pytest.raises(DeviceError, match="pyservicemaker cannot be imported"):
        start()


@pytest.mark.parametrize(
    ("settings", "outputs", "message"),
    [
        ({"head": "yolov8"}, tensorrtx(marked(1)), "use head tensorrtx"),
        ({"remap": {"lorry": "car"}}, tensorrtx(marked(1)), "lorry"),
        ({}, {"output": np.zeros((1, 10), np.float32)}, "no detector's output"),
        ({}, {"output": np.zeros((1, 10), bool)}, "export it as float32"),
    ],
)
def test_a_failure_is_counted_and_said_once(start, caplog, settings, outputs, message):
    probe, push = start(**settings)
    for _ in range(5):
        (frame,) = push(frames_of(outputs))
        assert not frame.added and not frame.infer_done
    (record,) = [record for record in caplog.records if record.levelno >= logging.ERROR]
    assert message in record.getMessage() and message in str(probe.stats()) and probe.stats().errors == 5


@pyds_only
def test_a_failure_under_the_lock_releases_it(start, monkeypatch):
    probe, push = start()
    assert lefts(push(frames_of(tensorrtx(marked(3))), pool_size=1)) == [[0], [], []]
    with monkeypatch.context() as patch:
        patch.setitem(fake_pyds.NvDsObjectMeta.writable, "confidence", lambda value: 1 / 0)
        push(frames_of(tensorrtx(marked(3))))
    assert probe.stats().errors == 2 and probe.stats().last_error.startswith("ZeroDivisionError")
    assert lefts(push(frames_of(tensorrtx(marked(3))))) == [[0], [1], [2]]


def test_two_models_with_one_id_are_refused(start):
    probe, push = start()
    ours, small = infer(tensorrtx(marked(1))), infer({"prob": np.zeros((1, 4), np.float32)})
    assert lefts(push([Frame(ours + small)])) + lefts(push([Frame(ours), Frame(small)])) == [[], [], []]
    assert probe.stats().errors == 2 and "two models have gie-unique-id 1" in probe.stats().last_error


def test_it_says_when_no_tensors_come(start, caplog):
    (_, push), pictures = start({"gie-unique-id": None}), infer(tensorrtx(marked(1)), unique_id=3)
    for _ in range(700):
        push([Frame(pictures)])
    assert caplog.text.count("no frames had tensors with gie-unique-id 15, only with [3]") == 1
    assert lefts(start({"gie-unique-id": None}, unique_id=3)[1]([Frame(pictures)])) == [[0]]


def test_one_probe_on_several_pads(start):
    _, push = start()

    def stream(first):
        pictures = infer(tensorrtx(marked(40)), 3)[first : first + 10]
        wanted = [[index] for index in range(first, first + 10)]
        return all(lefts(push([Frame([picture]) for picture in pictures])) == wanted for _ in range(40))

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(stream, (0, 10, 20)))


def test_changing_shapes_leave_nothing_behind(start, monkeypatch):
    """New sizes at new addresses, for long enough to fill every bounded cache first."""
    monkeypatch.setattr("camloom.deepstream.watch.INTERVAL_S", np.inf)  # a sample frees enough to hide a leak
    _, push = start({"process-mode": 2})
    pictures, fonts = infer(tensorrtx(marked(1) + [[]] * 119)), len(fake_pyds.font_names)

    def held_after(turns):
        for turn in turns:
            chosen = pictures[turn % 100 :: 1 + turn // 100][: 2 + turn % 2]
            push([Frame([], [Object((0, 0, 50 + 2 * turn, 50), [picture]) for picture in chosen])])
        gc.collect()
        sys._clear_type_cache()  # it keeps up to 4,096 of the names that C code has looked up
        return sys.getallocatedblocks()

    before = held_after(range(400))
    assert held_after(range(400, 1000)) - before < 100  # one object kept for each buffer would make 600
    assert len(fake_pyds.font_names) - fonts <= 1


def test_no_ctypes_type_is_made_for_a_batch_size(start):
    (_, push), pictures = start(), infer(tensorrtx([[]] * 30), 20)
    push([Frame([picture]) for picture in pictures])
    types = set(ctypes.Array.__subclasses__())
    for count in range(1, 30):
        push([Frame([picture]) for picture in pictures[:count]])
    assert set(ctypes.Array.__subclasses__()) <= types


def test_a_heatmap_detector(start):
    _, push = start({"infer-dims": "3;64;64", "maintain-aspect-ratio": 0}, head="centernet")
    outputs = {name: np.zeros((2, size, 16, 16), np.float32) for name, size in (("hm", 3), ("wh", 2), ("reg", 2))}
    outputs["hm"][1, 2, 8, 4], outputs["wh"][:] = 0.5, 4
    frames = push(frames_of(outputs, input_size=(64, 64)), muxed=(128, 128))
    assert list(map(seen, frames)) == [[], [("truck", 2, 0.5, (16, 48, 32, 32))]]


def test_kernels_are_compiled_before_the_first_buffer(tmp_path):
    script = f"""
import sys
import camloom.deepstream
assert "numpy" not in sys.modules
from numba.core.dispatcher import Dispatcher
from tests.deepstream import fake_pyds, scenes, stand_in
sys.modules["pyds"] = fake_pyds
probe = camloom.deepstream.Probe({str(write_config(tmp_path, {"num-detected-classes": 3}))!r})
Dispatcher.compile = None
for dtype in ("float32", "float16"):
    fake_pyds.push(probe, [stand_in.Frame([x]) for x in stand_in.infer(scenes.tensorrtx(scenes.marked(3), dtype), 2)])
assert probe.stats().objects == 6, probe.stats()
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


@pyds_only
def test_pyds_under_numpy_2(start, monkeypatch, caplog):
    """It is unsupported, so that is said at the start, and a shape that it garbles is never read by."""
    real = fake_pyds.NvDsInferDims
    monkeypatch.setattr(fake_pyds, "NvDsInferDims", lambda d, **rest: real(d=d[[0] * 8], **rest))
    monkeypatch.setattr(fake_pyds, "__version__", "1.2.0", raising=False)
    monkeypatch.setattr(np, "__version__", "2.1.0")
    probe, push = start()
    assert lefts(push(frames_of(tensorrtx(marked(1))))) == [[]]
    assert "pyds 1.2.0 does not support NumPy 2.1.0" in caplog.text and "'numpy<2'" in probe.stats().last_error
