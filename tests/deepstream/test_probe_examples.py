"""The probe's examples, on the stand-ins."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from tests.deepstream import fake_pyds, fake_service_maker
from tests.deepstream.stand_in import Frame, infer

EXAMPLES = Path(__file__).parents[2] / "examples" / "deepstream"


@pytest.mark.parametrize("name", ["with_pyds.py", "with_service_maker.py"])
def test_example(name, monkeypatch, capsys):
    output = np.zeros((1, 84, 8400), np.float32)
    output[0, :4, 5], output[0, 4 + 7, 5] = (150, 250, 100, 100), 0.5  # COCO's truck
    frames, gst = [Frame(infer({"output0": output}))], Mock()
    pipeline = gst.parse_launch()
    add_probe = pipeline.get_by_name().get_static_pad().add_probe

    def play(*_):
        fake_pyds.push(add_probe.call_args.args[1], frames)
        return SimpleNamespace(type=gst.MessageType.EOS)

    gst.MessageType, pipeline.get_bus().timed_pop_filtered = SimpleNamespace(EOS=1, ERROR=2), play
    modules = {"gi": Mock(), "gi.repository": Mock(Gst=gst), "pyds": fake_pyds, "pyservicemaker": fake_service_maker}
    for module, stand_in in modules.items():
        monkeypatch.setitem(sys.modules, module, stand_in)
    monkeypatch.setattr(fake_service_maker.Pipeline, "footage", [frames])
    monkeypatch.setattr(sys, "argv", [name, "file:///video.mp4"])
    runpy.run_path(str(EXAMPLES / name))
    assert [(found.label, found.box) for found in frames[0].added] == [("car", (300, 180, 300, 300))]
    assert capsys.readouterr().out.startswith("1 frames, 1 objects, 0 errors")
