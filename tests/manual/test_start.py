"""docs/start.md against its examples, and those of them that no other test runs."""

import ast
import re
import runpy
import sys

import pytest

import camloom
from camloom.diagnose.report import Report
from camloom.diagnose.soak import verdict
from camloom.diagnose.soak.holdings import Holdings
from camloom.pipeline.hooks.user_code import UserCode
from tests.manual.pages import PAGES, ROOT, commands, status_of

PAGE = PAGES["start"].read_text(encoding="utf-8")
JOBS = PAGE.split("\n## ")[1:]
KERNEL_BUG = ROOT / "examples" / "layers" / "prelu_bug.py"
CAMERAS = ROOT / "examples" / "probe" / "cameras.py"


def lines_of(text):
    return {line.partition("  # ")[0].strip() for line in text.splitlines()} - {""}


def printed_by(path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")
    return capsys.readouterr().out.splitlines()


@pytest.mark.parametrize("number", range(5))
def test_each_line_of_a_snippet_is_in_its_example(number):
    example = ROOT / re.search(r"\[Example\]\(\.\./(.*?)\)", JOBS[number])[1]
    shown = lines_of("".join(re.findall(r"```\w+\n(.*?)```", JOBS[number], re.DOTALL)))
    assert shown and shown - lines_of(example.read_text()) == set()


def test_the_bug_is_found(capsys):
    assert status_of(re.search("(?m)^camloom check .*", KERNEL_BUG.read_text())[0]) == 1
    assert "it takes slope by the wrong axis: by index % 8, as if the channels were last" in capsys.readouterr().out


def test_a_fixed_export_with_a_plugin_runs_at_any_batch(monkeypatch, capsys):
    shapes = printed_by(ROOT / "examples" / "layers" / "any_batch.py", monkeypatch, capsys)
    assert shapes == ["(1, 68, 18)", "(5, 68, 18)", "(32, 68, 18)"]


def test_sixty_cameras_go_through_the_probe(monkeypatch, capsys):
    labels, cost = printed_by(CAMERAS, monkeypatch, capsys)
    assert "pedestrian" in ast.literal_eval(labels) and "person" not in labels
    assert cost.startswith("180 frames, ")


@pytest.mark.parametrize(("name", "leaks"), [("rename", []), ("leaky", ['it leaks: "history" keeps growing'])])
def test_the_soaks_verdict_on_each_probe(name, leaks):
    code, report = UserCode("probe", runpy.run_path(str(CAMERAS))[name]), Report("")
    holdings = Holdings(code)
    for time_s in range(4):
        for index in range(300):
            found = camloom.Detection(class_id=0, label="car", score=1.0, box=(0.0, 0.0, 9.0, float(index)))
            code([camloom.Frame(camera="a", frame=index, pts_s=0.0, time=0.0, width=9, height=9, objects=[found])], 1)
        holdings.checkpoint(time_s)
    holdings.close()
    verdict.judge_resources(report, [{"uptime_s": 0}, {"uptime_s": 60}], [holdings])
    assert found.label == "vehicle" and [finding.text.partition(",")[0] for finding in report.findings] == leaks


def test_the_soak_names_the_leak(capsys):
    answer = re.search("It answers `(.*?)`", PAGE)[1]
    assert status_of(commands("start")[1]) == 1 and answer in " ".join(capsys.readouterr().out.split())
