import pytest

from tests import needs
from tests.media import packets_of, write_video


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    needs.module("aiohttp")
    monkeypatch.delenv("CAMLOOM_TOKEN", raising=False)
    monkeypatch.delenv("CAMLOOM_HOSTS", raising=False)


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("web") / "clip.h264", 30)


@pytest.fixture(scope="session")
def packets(clip):
    return packets_of(clip)
