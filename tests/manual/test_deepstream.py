"""The pages about the probe, on the stand-ins for DeepStream."""

import re
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from tests.deepstream import fake_pyds, fake_service_maker
from tests.deepstream.scenes import tensorrtx
from tests.deepstream.stand_in import Frame, infer
from tests.manual.pages import PAGES, blocks, status_of


@pytest.mark.parametrize("page", ["deepstream-probe", "slow-probe"])
def test_the_probe_attaches_a_renamed_object(page, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyds", fake_pyds)
    monkeypatch.setitem(sys.modules, "pyservicemaker", fake_service_maker)
    Path("config_infer_primary.txt").write_text(
        blocks("slow-probe", "ini")[0].replace("]", "]\ninfer-dims=3;640;640", 1)
    )
    Path("labels.txt").write_text("person\ncar\ntruck\n")
    for line in re.findall("`(camloom export-probe .*?)`", PAGES[page].read_text()):
        assert status_of(line) == 0
        sys.path.insert(0, str(Path.cwd()))
    given = {"nvinfer": Mock(), "Gst": Mock(), "pipeline": Mock()}
    exec(blocks(page, "python")[0], given)
    frames = [Frame(infer(tensorrtx([[(100, 200, 200, 300, 0.5, 2)]]), unique_id=15))]
    fake_pyds.push(given["nvinfer"].get_static_pad().add_probe.call_args.args[1], frames)
    assert [(found.label, found.box) for found in frames[0].added] == [("car", (300, 180, 300, 300))]
