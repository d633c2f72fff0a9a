"""The exported probe against camloom's own: on Python 3.8 and on this one, with its C kernel and without."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from camloom.deepstream import Probe
from camloom.deepstream.export import export_probe
from camloom.errors import OutputError
from tests import needs
from tests.command import exit_status
from tests.deepstream import fake_pyds
from tests.deepstream.replay import replay
from tests.deepstream.scenes import marked, tensorrtx, write_config

BOX = (100, 200, 200, 300)


def crowd(count, rows, side=640):
    """Records of centre, size, score and class, with clusters, ties and damage."""
    rng = np.random.default_rng(rows)
    truth = rng.uniform((0, 0, side / 20, side / 20), (side, side, side / 3, side / 3), (count, 12, 4))
    boxes = truth[:, rng.integers(0, 12, rows)] + rng.normal(0, side / 100, (count, rows, 4))
    table = np.dstack([boxes, rng.integers(0, 21, (count, rows)) / 20, rng.integers(0, 3, (count, rows))])
    table[-1, [1, 2, 3], [0, 4, 2]] = np.nan, np.nan, np.inf
    return table.astype(np.float32)


def buffer(dtype="float32"):
    records = crowd(5, 1000)
    records[1, :4, 5] = -1, 128, 129, np.nan
    return {"prob": np.column_stack([[80, 60, 0, 1500, 90], records.reshape(5, -1)]).astype(dtype)[..., None, None]}


def raw(rows, leading):
    table = crowd(4, rows, 64)
    table[..., 2:4] = np.abs(table[..., 2:4])
    scores = np.eye(3, dtype=np.float32)[table[..., 5].astype(int)]
    if leading == 5:
        return {"output0": np.dstack([table[..., :5], 0.9 * scores])}
    return {"output0": np.dstack([table[..., :4], table[..., 4:5] * scores]).swapaxes(1, 2).copy()}


def corners(rows, side):
    table = crowd(4, rows, side)
    table[..., 2:4] = table[..., :2] + np.abs(table[..., 2:4])
    return table


LIMITS = "topk=4\ndetected-min-w=150\nroi-top-offset=100\n[class-attrs-1]\nthreshold=0.8\nnms-iou-threshold=0.1\n"
SMALL = {"size": (64, 64), "changes": {"infer-dims": "3;64;64"}}
SAME = {
    "tensorrtx": {"endures": True, "outputs": tensorrtx(marked(7))},
    "a crowd": {},
    "float16": {"outputs": buffer("float16")},
    "in the corner": {"changes": {"symmetric-padding": 0}},
    "stretched": {"changes": {"maintain-aspect-ratio": 0}},
    "crops": {"crops": True, "changes": {"process-mode": 2}},
    "limits": {"rest": LIMITS + "detected-max-h=400", "changes": {"num-detected-classes": 3}},
    "clipped": {"rest": LIMITS + "roi-bottom-offset=300", "changes": {"crop-objects-to-roi-boundary": 1}},
    "filtered out": {"changes": {"filter-out-class-ids": "0;2"}},
    "keywords": {"options": {"score": 0.6, "iou": 0.2, "max_detections": 7, "labels": ["é" * 100, "b"]}},
    "renamed": {"options": {"remap": {"truck": "lorry", "person": None}}},
    "merged": {"options": {"remap": {"truck": "car"}}, "outputs": tensorrtx([[(*BOX, 0.75, 2), (*BOX, 0.5, 1)]])},
    "yolov5": {"outputs": raw(252, 5), **SMALL},
    "yolov8": {"outputs": raw(84, 4), **SMALL},
    "deepstream-yolo": {"outputs": {"output": corners(84, 64)}, **SMALL},
    "tensorrtx-yolov8": {"outputs": {"output": np.insert(corners(1000, 640).reshape(4, -1), 0, 50, 1)}},
}
REFUSED = {
    "set output-tensor-meta=1 and network-type=100": {"changes": {"network-type": 0, "output-tensor-meta": 0}},
    "set disable-output-host-copy=0": {"changes": {"disable-output-host-copy": 1}},
    "topk in": {"rest": "topk=many"},
    "lost.txt": {"changes": {"labelfile-path": "lost.txt"}},
    'did you mean "truck"': {"options": {"remap": {"truk": "car"}}},
    'did you mean "yolov5"': {"options": {"head": "yolo5"}},
    "score is 25": {"options": {"score": 25}},
    'pass head="tensorrtx"': {"options": {"head": "yolov8"}},
    'head="yolov5" or head="deepstream-yolo"': {"outputs": {"output": corners(252, 64)}, **SMALL},
    "reads only": {"outputs": {"output": np.zeros((1, 10, 7), np.float32)}},
    "scores above 1": {"outputs": tensorrtx([[(*BOX, 16, 0)]])},
    "fractions": {"outputs": tensorrtx([[(0.1, 0.1, 0.5, 0.5, 0.9, 0)]])},
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    root = tmp_path_factory.mktemp("cases")
    for name, case in {**SAME, **REFUSED, "from Windows": {}}.items():
        (folder := root / name).mkdir()
        write_config(folder, case.get("changes"), case.get("rest", ""))
        np.savez(folder / "outputs.npz", **case.get("outputs") or buffer())
        usual = {"options": {}, "size": (640, 640), "crops": False, "endures": False}
        (folder / "case.json").write_text(json.dumps({key: case.get(key, value) for key, value in usual.items()}))
    for path, encoding in ((folder / "infer.txt", "utf-8-sig"), (folder / "labels.txt", "utf-16")):
        path.write_bytes(path.read_text().replace("\n", " \r\n  ").replace("=", " = ").encode(encoding))
    return root


@pytest.fixture(scope="module", params=["3.8 C", "3.8 NumPy", "this C", "this NumPy"])
def results(request, cases, tmp_path_factory):
    version, kernel = request.param.split()
    python = sys.executable if version == "this" else os.environ.get("CAMLOOM_TEST_PYTHON38")
    python = python or needs.lacking("Python 3.8 with NumPy (set CAMLOOM_TEST_PYTHON38)")
    needs.program("cc")
    package = export_probe(tmp_path_factory.mktemp("exported"))
    if kernel == "NumPy":
        next(package.glob("*.so")).unlink()
    command, environment = [python, "-m", "tests.deepstream.replay", cases], {"PYTHONPATH": str(package.parent)}
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    assert ("NumPy alone" in done.stderr) == (kernel == "NumPy")
    found = json.loads(done.stdout)
    assert version == "this" or found["python"] == [3, 8]
    return found


@pytest.fixture(scope="module")
def expected(cases):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "pyds", fake_pyds)
        return {name: replay(Probe, cases / name) for name in SAME}


@pytest.mark.parametrize("name", SAME)
def test_it_gives_the_objects_of_camlooms_probe(results, expected, name):
    ours, theirs = results[name], expected[name]
    assert (ours["error"], theirs["error"], ours["done"]) == (None, None, theirs["done"]) and any(ours["objects"])
    assert ours["report"].partition(";")[0] == theirs["report"].partition(";")[0]
    for found, wanted in zip(ours["objects"], theirs["objects"], strict=True):
        assert [x[:2] for x in found] == [x[:2] for x in wanted]
        np.testing.assert_allclose([x[2] for x in found], [x[2] for x in wanted], atol=1e-6)
        np.testing.assert_allclose([x[3:] for x in found], [x[3:] for x in wanted], atol=0.0101)  # both round to 0.01


def test_what_cannot_be_right_is_refused(results):
    for message in REFUSED:
        assert message in (results[message].get("refusal") or results[message]["error"])
        assert not any(results[message].get("objects", ()))


def test_files_from_windows_and_a_long_run(results):
    assert results["from Windows"]["objects"] == results["a crowd"]["objects"]
    before, after = results["tensorrtx"]["held"]
    assert after - before < 100  # one object kept for each buffer would make 300


def test_the_command(tmp_path, monkeypatch, capsys, caplog):
    status = exit_status("export-probe", "--out", tmp_path / "new")
    assert not status and "from camloom_probe import Probe" in capsys.readouterr().out
    with pytest.raises(OutputError, match="pass --overwrite"):
        export_probe(tmp_path / "new")
    with pytest.raises(OutputError, match="Not a directory"):
        export_probe(tmp_path / "new" / "camloom_probe" / "probe.py")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not list(export_probe(tmp_path / "new", overwrite=True).glob("*.so"))
