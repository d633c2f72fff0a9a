import subprocess
import sys
from contextlib import suppress
from inspect import signature
from pathlib import Path

import numpy as np
import pytest

from camloom import CamloomError, Pipeline
from camloom.cli.run import run
from camloom.config import make_settings, named_sources, read_yaml
from camloom.config.settings import KEYS
from camloom.settings import CAMERA, SETTINGS, keys_for
from camloom.video.source import Source

TEXT = """\
# Caméra de l'entrée
model: models/a.onnx
score: 1e-3
scale: 1/255
mean: [0.485, 0.456, 0.406]
duration: 2m
overwrite: yes
labels: [no, 007, vélo]
video:
cameras:
  007: entrée [1].mp4
  gate: rtsp://admin:hunter2@cam.example/live

"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_yaml_as_people_save_it(encoding, line_end, tmp_path):
    (tmp_path / "entrée [1].mp4").write_bytes(b"x")
    (tmp_path / "p.yaml").write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    values = read_yaml(tmp_path / "p.yaml")
    cameras = values.pop("cameras")
    assert values == {
        "model": str(tmp_path / "models/a.onnx"),
        "score": 0.001,
        "scale": 1 / 255,
        "mean": (0.485, 0.456, 0.406),
        "duration": 120,
        "overwrite": True,
        "labels": ["no", "007", "vélo"],
        "video": None,
    }
    assert list(cameras) == ["007", "gate"]
    assert cameras["007"].locations == (bytes(tmp_path / "entrée [1].mp4"),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: a\nscroe: 0.3", "line 2: the key 'scroe' is unknown; did you mean \"score\""),
        ("max-frames: 3", 'did you mean "max_frames"'),
        ("score: 30", "line 1: score is '30'; use a number from 0 to 1"),
        ("score: 0,3", "score is '0,3'"),
        ("score: .nan", "score is '.nan'"),
        ("score: 0.1\nscore: 0.2", "line 2: the key 'score' is given twice"),
        ("cameras:\n  a: tcp://x\n  a: tcp://y", "the key 'a' is given twice"),
        ("cameras:\n  a: {url: 'rtsp://u:hunter2@h'}", 'camera "a" has no source'),
        ("cameras:\n\ta: rtsp://u:hunter2@h", "line 2 is not valid YAML.*not tabs"),
        ("cameras: [gone.mp4]", 'source "gone.mp4" does not exist'),
        ("- a\n- b", "holds no settings"),
        ("", "holds no settings"),
        ("head: yolox", "names no model"),
        ("a: " + "[" * 5000, "nested too deeply|not valid YAML"),
        ("#" * (1 << 20) + "\n", "over the limit of 1 MiB"),
        ("cameras: [" + "'tcp://x'," * 2049 + "]", "2049 cameras, over the limit of 2048"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_yaml_gets_one_line(text, message, tmp_path):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(CamloomError, match=message) as caught:
        Pipeline.from_yaml(tmp_path / "p.yaml")
    assert "\n" not in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_python_values_and_flag_text_mean_the_same():
    typed = make_settings(
        {"score": np.float32(0.5), "input_size": 320, "std": (1, 2, 3), "out": Path("7"), "duration": 0.5}
    )
    assert typed == make_settings(
        {"score": ".5", "input_size": "320", "std": "1, 2,3", "out": "7", "duration": "500ms"}
    )


def test_numbered_names_avoid_those_that_are_taken(tmp_path):
    for name in ("a.mp4", "a-2.mp4"):
        (tmp_path / name).write_bytes(b"x")
    assert list(named_sources(["a.mp4", "a.mp4", "a-2.mp4"], tmp_path)) == ["a", "a-3", "a-2"]


def test_every_setting_is_a_flag():
    assert set(signature(run).parameters) - {"sources"} == set(KEYS) - {"cameras"}


def test_the_reference_tables_are_current():
    script = Path(__file__).parents[2] / "scripts" / "write_settings_table.py"
    subprocess.run([sys.executable, script, "--check"], check=True)


def test_each_default_is_a_value_that_its_setting_allows():
    assert make_settings({key: each.default for key, each in SETTINGS.items()}) == make_settings({})


def test_a_source_carries_each_setting_of_a_camera():
    for key in keys_for(CAMERA):
        assert {key, f"{key}_s"} & set(Source.__struct_fields__), f"Source needs a field for {key}"


@pytest.mark.parametrize("key", SETTINGS)
def test_any_value_gives_a_setting_or_one_line(key):
    for value in (
        True,
        -1,
        10**400,
        0.5,
        float("nan"),
        "",
        "1/0",
        "a\0",
        b"a",
        [],
        [[1]],
        [None],
        {"a": [1]},
        object(),
    ):
        with suppress(CamloomError):
            make_settings({key: value})


def test_help_imports_no_library_but_the_commands_own():
    code = "import sys; from camloom.cli import app; app(['run', '--help'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "numba", "onnx", "av", "torch", "msgspec", "yaml"} & set(loaded.splitlines()[-1].split())
