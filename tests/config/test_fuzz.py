"""Any text gives a result or one line, in a time that goes with its length."""

import pytest

from camloom import CamloomError
from camloom.config import named_sources, read_config
from camloom.config.settings import convert
from tests.fuzz import is_read, mutants

YAML = """\
model: "a.onnx"
labels: [a, b]
remap: {a: b}
probe: a.py:f
filters: {a: &a {top_k: 1}, b: {<<: *a}}
crop_models:
  a: {model: b.onnx, classes: [1], every: 2s}
cameras:
  a: &b {source: "tcp://${UNSET:-a}.example", lines: {a: [[0, 0], [9, 9]]}}
  b: *b
"""
WORDS = ("*a", "*b", "<<: ", "? ", "!!set ", "!a ", "|", "\\ud800", "\\U00110000", "\\0", "${", "[]", "{}", "file://")
FLAGS = {
    "zones": "a=0,0 200,0 200,100",
    "lines": "a=(0.1, 0.5), (0.9, 0.5)",
    "filters": "a.min_size=1,2",
    "crop_models": "a.classes=b,1",
    "remap": "a=b,c=",
    "duration": "1.5 h",
    "rotate_bytes": "1.5GiB",
    "input_size": "[64, 32]",
    "scale": "1/255",
}


def test_changed_yaml(tmp_path):
    outcomes = set()
    for index, text in enumerate(mutants(YAML, 200, WORDS)):
        (path := tmp_path / f"{index}.yaml").write_text(text)
        outcomes.add(is_read(read_config, path, {}))
    assert outcomes == {True, False}


@pytest.mark.parametrize("key", FLAGS)
def test_changed_flags(key):
    assert {is_read(convert, key, text) for text in mutants(FLAGS[key], 200)} == {True, False}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.yaml", f"labels: [&a {'a' * 20_000}{', *a' * 500}]", "over 8,388,608 characters with its aliases"),
        ("p.yaml", "filters: &a {<<: *a}", "up to 16 deep"),
        ("p.yaml", "cameras: " + "a:" * 3000 + "a", "over the limit of 4,096"),
        ("a.yml", f"property: &a {{a: {'a' * 20_000}}}\n" + "b: *a\n" * 500, "too large with its aliases"),
        (
            "a.txt",
            "[primary-gie]\nenable=1\nconfig-file=b.txt\n"
            + "".join(f"[secondary-gie{x}]\nenable=1\n" for x in range(33)),
            "33 crop models",
        ),
    ],
    ids=lambda value: value[:12],
)
def test_what_would_multiply_is_refused(name, text, message, tmp_path):
    (tmp_path / "b.txt").write_text("[property]")
    (tmp_path / name).write_text(text)
    with pytest.raises(CamloomError, match=message):
        read_config(tmp_path / name, {})


def test_many_cameras_of_one_name_are_numbered():
    assert list(named_sources(["tcp://a.example"] * 3000))[-1] == "a.example-3000"
