"""The download of a known model, from a server on loopback."""

import functools
import hashlib
import http.server
import threading

import pytest

from camloom import CamloomError
from camloom.heads import zoo
from tests.live import refusing_port
from tests.media import spot_model, spot_pipeline, write_video

CONTENT = spot_model().SerializeToString()


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Point yolox-nano at a port, and give the path at which the download belongs."""
    monkeypatch.setenv("CAMLOOM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def publish(port):
        url, digest = f"http://127.0.0.1:{port}/spot.onnx", hashlib.sha256(CONTENT).hexdigest()
        monkeypatch.setitem(zoo.KNOWN, "yolox-nano", zoo.KnownModel(url, len(CONTENT), digest, "yolov5"))
        return tmp_path / "cache" / "models" / "spot.onnx"

    return publish


@pytest.fixture
def port(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


def test_downloads_once_and_brings_its_head(publish, port, tmp_path):
    cached = publish(port)
    (tmp_path / "spot.onnx").write_bytes(CONTENT)
    assert zoo.fetch("yolox-nano").read_bytes() == CONTENT
    (tmp_path / "spot.onnx").unlink()
    with spot_pipeline(model="yolox-nano", head=None, cameras=[write_video(tmp_path / "clip.mp4", 3)]) as pipeline:
        assert len(list(pipeline)) == 3
    cached.write_bytes(CONTENT[::-1])
    with pytest.raises(CamloomError, match="its hash differs"):
        zoo.fetch("yolox-nano")


@pytest.mark.parametrize(
    "served", [CONTENT[:-9], CONTENT[::-1], CONTENT * 900, None], ids=["cut", "other", "huge", "404"]
)
def test_a_wrong_download_is_not_kept(served, publish, port, tmp_path):
    cached = publish(port)
    if served:
        (tmp_path / "spot.onnx").write_bytes(served)
    with pytest.raises(CamloomError, match="the maker's hash" if served else "404"):
        zoo.fetch("yolox-nano")
    assert not cached.parent.exists()


def test_offline_the_error_says_where_the_file_goes(publish):
    with refusing_port() as port:
        cached = publish(port)
        with pytest.raises(CamloomError, match=f'Connection refused.*put it at "{cached}"'):
            zoo.fetch("yolox-nano")
        cached.parent.mkdir(parents=True)
        cached.write_bytes(CONTENT)
        assert zoo.fetch("yolox-nano") == cached
