"""YAML as people type and paste it."""

import numpy as np
import pytest

from camloom import CamloomError
from camloom.config import read_yaml
from camloom.config.settings import convert


def read(folder, text):
    (folder / "p.yaml").write_text(text)
    return read_yaml(folder / "p.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "filters:\t\n  a:\t{top_k: 1}\t# a note\n\t\n\t# another\n",
        "filters:\n\xa0\xa0a:\xa0{top_k: 1}\xa0",
        "filters: {a: {<<: [{top_k: 1}, {top_k: 2}]}}",
        "filters: {a: {top_k: 1, <<: {top_k: 2}}}",
    ],
)
def test_tabs_no_break_spaces_and_merges(text, tmp_path):
    assert read(tmp_path, text) == {"filters": {"a": {"top_k": 1}}}


def test_a_camera_takes_over_anothers_options(tmp_path):
    text = "cameras:\n  a: &a {source: tcp://a.example, max_fps: 5}\n  b: {<<: *a, source: tcp://b.example}"
    camera = read(tmp_path, text)["cameras"]["b"]
    assert (camera.locations, camera.max_fps) == ((b"tcp://b.example",), 5)


@pytest.mark.parametrize("name", ["a\xa0b.onnx", "a\\b.onnx"])
def test_an_odd_name_is_kept_if_it_is_the_files(name, tmp_path):
    (tmp_path / name).touch()
    assert read(tmp_path, f"model: {name}") == {"model": str(tmp_path / name)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cameras:\n  a: \u201crtsp://u:hunter2@a.example\u201d", "line 2: a value is in curly quotes"),
        ('model: "C:\\Users\\a.onnx"', "line 1 is not valid YAML.*escape.*single quotes"),
        ('model: "\\UFFFFFFFF"', "a bad escape"),
        ('cameras: "tcp://u:${UNSET:-\\ud800}@a.example"', "an escape is no character"),
        ('model: "C:\\temp\\new.onnx"', "has a control character"),
        ("out: C:\\logs\\a.jsonl", "is a Windows path"),
        ("cameras: {a: videos\\a.mp4}", 'camera "a" is a Windows path'),
        ("score: 0,4", "score is '0,4'; use a number"),
        ("filters: {a: {score: 0,5}}", "the key '5' is unknown"),
        ("lines: {a: '0,1 0,5 0,9 0,5'}", "decimal commas"),
        ("score:0.4\niou: 0.3", "line 2 is not valid YAML.*KEY: VALUE"),
        ("iou: 0.3\nscore = 0.4\n", "line 3 is not valid YAML.*KEY: VALUE"),
        ("cameras:\n  tcp://a.example\n  tcp://b.example", 'begin each with "- "'),
        ("score: 0.4\n---\niou: 0.3", "line 2 is not valid YAML: found another document"),
        ("```yaml\nscore: 0.4\n```", "line 1 is not valid YAML"),
        ("token: !secret hunter2", "begins with a !tag"),
    ],
)
def test_a_typo_is_refused(text, message, tmp_path):
    with pytest.raises(CamloomError, match=message) as caught:
        read(tmp_path, text)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("value", ["0, 1,0", [0, "1"], range(2), {1, 0}, np.arange(2), [np.int8(0), 1]])
def test_regions_and_crop_models_take_classes_alike(value):
    (line,) = convert("lines", {"a": {"points": "0,0 9,9", "classes": value}})
    (model,) = convert("crop_models", {"a": {"model": "a.onnx", "classes": value}})
    assert line.classes == model.classes == ("0", "1")
