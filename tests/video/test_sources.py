import re
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from camloom import CamloomError
from camloom.video.sources import resolve


@pytest.fixture
def folder(tmp_path):
    for name in ("b.mp4", "a [1].MKV", "a 1.MKV", "2.png", "1.jpg", "notes.txt", "._b.mp4"):
        (tmp_path / name).write_bytes(b"x")
    return tmp_path


def test_a_folder_gives_its_videos_and_one_camera_of_pictures(folder):
    sources = resolve(folder)
    assert [(source.kind, source.name) for source in sources] == [
        ("video", "a 1"),
        ("video", "a [1]"),
        ("video", "b"),
        ("pictures", folder.name),
    ]
    assert sources[-1].locations == (bytes(folder / "1.jpg"), bytes(folder / "2.png"))


def test_brackets_name_a_file_before_they_make_a_glob(folder):
    assert [source.name for source in resolve("a [1].MKV", folder)] == ["a [1]"]
    assert [source.name for source in resolve("[ab]*.mp4", folder)] == ["b"]


@pytest.mark.parametrize("source", [0, "0", "/dev/video0"])
def test_webcams(source):
    assert [(x.kind, x.locations) for x in resolve(source)] == [("webcam", (b"/dev/video0",))]


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("rtsp://admin:hunter2@cam.example:554/live/1", "cam.example:554/live/1"),
        ("RTSP://admin:hun/t@er#2@cam.example/", "cam.example"),
        ("http://cam.example/video?user=admin&pwd=hunter2", "cam.example/video"),
        ("rtsp://cam.example/user=admin_password=hunter2_channel=1.sdp", "cam.example"),
        ("http://cam.example/video?pwd=x@hunter2", "cam.example/video"),
        ("rtsp://cam.example/Streaming/Channels/101", "cam.example/Streaming/Channels/101"),
        ("rtsp://cam.example/h264Preview_01_main", "cam.example/h264Preview_01_main"),
        ("rtsps://[::1]:7441/Zk3vQ9xThunter?enableSrtp", "[::1]:7441"),
        ("http://cam.example/hunter/video.mjpg", "cam.example"),
        ("http://cam.example/live/482913", "cam.example"),
        ("http://cam.example?hunter2", "cam.example"),
        ("udp://@:5000", ":5000"),
    ],
)
def test_a_name_made_from_a_url_holds_no_password(url, name):
    (source,) = resolve(url)
    assert source.name == name
    assert "hun" not in repr(source)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("gone.mp4", 'source "gone.mp4" does not exist'),
        ("*.avi", "holds no video or picture"),
        ("rstp://admin:hunter2@cam.example", '"rstp://"; use one of rtsp, '),
        ("rtsp:/admin:hunter2@cam.example", r'"rtsp:\*\*\*@cam.example" does not exist'),
        ("cam.example/video?user=admin&pwd=hunter2", r'"cam.example/\*\*\*" holds no video'),
        ("rtsp:/cam.example/hunter2", r'"rtsp:/\*\*\*" does not exist'),
        ("rtsp//cam/hunter2", "does not exist"),
        ("10.0.0.1:554/hunter2", r'"10.0.0.1:554/\*\*\*" does not exist'),
        ("gone/a.b/c.mp4", '"gone/a.b/c.mp4" does not exist'),
        ("rtsp://admin:hunter2", "no valid host and port"),
        ("rtsp://admin:12#hunter2@cam.example/live", "can be read in two ways"),
        ("rtsp://admin:a@hunter2/b@cam.example/live", "can be read in two ways"),
        ("http://cam.example:80/hunter2?user=a@b.example", "write @ as %40"),
        ("/dev/stdin", "use a named pipe"),
        ("", "is not a name"),
        ("x" * 5000, "cannot be read: File name too long|does not exist"),
    ],
)
def test_bad_sources_are_named(source, message, folder):
    with pytest.raises(CamloomError, match=message) as caught:
        resolve(source, folder)
    assert "hunter2" not in str(caught.value)


@given(st.text("ab1:/?#[]@!$&'()*+,;= \\é", min_size=1, max_size=8), st.sampled_from(["", "/live", "/a?b=c"]))
def test_any_password_goes_to_its_host_or_is_refused(password, path):
    try:
        (source,) = resolve(f"rtsp://admin:{password}@cam.example:554{path}")
    except CamloomError as error:
        assert "two ways" in str(error) and re.search(r"^[0-9]*[/?#]|@.*[/?]", password)
    else:
        url = urlsplit(source.locations[0].decode())
        assert (url.hostname, url.port, url.username, unquote(url.password)) == ("cam.example", 554, "admin", password)
