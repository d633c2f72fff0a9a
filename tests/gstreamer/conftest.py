import shutil

import pytest

from camloom.deepstream.gst import environment, register
from camloom.errors import CamloomError
from tests import needs


@pytest.fixture(scope="session")
def installed():
    try:
        environment.variables({})
    except CamloomError as error:
        needs.lacking(f"GStreamer for this Python ({error})")
    if not shutil.which("gst-launch-1.0"):
        needs.lacking("gst-launch-1.0")


@pytest.fixture(scope="session")
def gst(installed, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GST_REGISTRY", str(tmp_path_factory.mktemp("gstreamer") / "registry.bin"))
        register()
    from camloom.deepstream.gst import bindings

    return bindings
