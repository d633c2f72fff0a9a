"""examples/plugins/prelu.cu, on a GPU."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from camloom.diagnose.plugin import check_plugin
from camloom.layers import registry
from tests.plugins import cases

EXAMPLES = Path(__file__).parents[2] / "examples" / "plugins"


@pytest.fixture
def check(monkeypatch):
    monkeypatch.setattr(registry, "_DEFINED", registry.known())
    layer, random = runpy.run_path(str(EXAMPLES / "prelu.py"))["prelu"], np.random.default_rng(0)
    x, slope = random.standard_normal((2, 8, 5, 5), np.float32), random.standard_normal(8, np.float32)

    def check(*flags, device, **options):
        library = cases.with_nvcc(EXAMPLES / "prelu.cu", "8.6", *flags, **options)
        return check_plugin(library, layer, [x], {"slope": slope}, [cases.headers("8.6")], device=device)

    return check


@pytest.mark.gpu
def test_its_bugs_are_named(check):
    report = check(device="cuda", architecture="native")
    print(report)
    # Where kernels can read host memory, the host pointer shows only once the stream is mended.
    assert [kind for kind, _ in cases.named(report)] in (["stream", "host pointer"], ["stream"]), report


@pytest.mark.gpu
def test_the_mended_plugin_passes(check):
    assert (report := check("-DMENDED", device="cuda", architecture="native")).ok, report
