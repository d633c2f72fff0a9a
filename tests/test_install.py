"""camloom outside the checkout, in fresh environments: from a wheel, from a git URL, and as deploy/ starts it."""

import configparser
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from camloom import demo
from camloom.demo.run import CAMERAS, Scene, write_clip
from tests import needs
from tests.manual.pages import blocks
from tests.media import read_events

ROOT = Path(__file__).parents[1]
UNIT = ROOT / "deploy" / "camloom.service"


def run(*command, **options):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment | options.pop("env", {}), **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A config and its camera, and a repository with only what the Dockerfile copies."""
    folder = tmp_path_factory.mktemp("site")
    write_clip(Scene(next(iter(CAMERAS.values()))), folder / "gate.mp4", 10)
    shutil.copy(demo.MODEL, folder / "detector.onnx")
    (folder / "pipeline.yaml").write_text(
        "model: detector.onnx\ncameras: [gate.mp4]\nout: out.jsonl\noverwrite: true\n"
    )
    (clone := folder / "clone").mkdir()
    copied = " ".join(re.findall(r"(?m)^COPY (.*) \S+$", (ROOT / "deploy" / "Dockerfile").read_text())).split()
    for name in copied:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, clone)
    git = needs.program("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for step in ("init -q", "add -A", "commit -qm all"):
        run(*git, *step.split(), cwd=clone)
    return folder


def commands():
    unit = configparser.ConfigParser()
    unit.read(UNIT)
    entry = re.search(r"(?m)^ENTRYPOINT (.*)", (ROOT / "deploy" / "Dockerfile").read_text())[1]
    return {"wheel": shlex.split(unit["Service"]["ExecStart"]), "git": json.loads(entry)}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_fresh_install_runs_a_pipeline(site, tmp_path, origin):
    source = f'"camloom @ git+file://localhost{site}/clone"'
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, site / "clone")
        source = f'"{next(tmp_path.glob("camloom-*.whl"))}[serve]"'
    script = blocks("installing", "sh")[0].replace('".[serve]"', f"-q --no-compile {source}", 1)
    assert "PROBLEM" not in run("bash", "-ec", script, cwd=tmp_path).partition("Extras")[0]
    (package,) = tmp_path.glob(".venv/lib/*/site-packages/camloom")
    for kernel in (ROOT / "src/camloom").rglob("*.kernel") if origin == "git" else ():  # one cold start is enough
        (copy := package / kernel.relative_to(ROOT / "src/camloom")).parent.mkdir(exist_ok=True)
        shutil.copy(kernel, copy)
    _, verb, _, flag, _ = commands()[origin]
    said = run(tmp_path / ".venv/bin/camloom", verb, site / "pipeline.yaml", flag, tmp_path / "state", cwd=tmp_path)
    events = read_events(site / "out.jsonl")
    assert [event["frame"] for event in events] == list(range(10)) and all(event["objects"] for event in events)
    assert (package / "web/static/vendor/konva.min.js").exists() and (
        package / "web/static/vendor/uPlot.LICENSE"
    ).exists()
    if origin == "wheel":  # what the other processes compiled was what it needed, or it would have made a second one
        names = "cpu._letterbox", "objects._visible", "json._lines"
        assert "CPU kernels" in said and [len(list(package.rglob(f"{x}.*.kernel"))) for x in names] == [1, 1, 1]


def test_systemd_takes_the_unit(tmp_path):
    (unit := tmp_path / UNIT.name).write_text(UNIT.read_text().replace("/opt/camloom/bin/camloom", sys.executable))
    assert run(needs.program("systemd-analyze"), "verify", unit) == ""
