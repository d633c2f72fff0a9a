import pytest

from camloom import CamloomError
from camloom.errors import quoted, without_secrets


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://me:{}@a.example/live",
        "http://a.example/?api_key={}",
        "http://a.example/?id=1&passkey={}",
        "a.example/video?key={}",
        "rtsp://a.example/user=me_pw={}",
        "https://a.example/a.mp4?X-Amz-Signature={}",
        "host=a.example password={} port=1",
        "--token={}",
        "API_KEY={}",
    ],
)
def test_credentials_are_masked(text):
    assert without_secrets(text.format("hunter2")) == text.format("***")


@pytest.mark.parametrize("text", ["monkey=1", "key=value", "bypass=1", "sorted(a, key=len)", "tcp://a:80 turkey=bird"])
def test_other_text_stays(text):
    assert without_secrets(text) == text


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("rtsps://a.example:7441/hunter2?b", "'rtsps://a.example:7441/***'"),
        (["http://me:hunter 2@a.example"], "['http://***@a.example']"),
        ("http://a.example/?b=c@hunter2", "'http://***'"),
        ("rtsp://me:hunter2", "'rtsp://***'"),
    ],
)
def test_a_url_given_as_another_value_shows_only_its_host(value, shown):
    assert quoted(value) == shown


def test_long_text_is_no_trouble():
    """A pattern that starts anew at each character would take minutes over these."""
    assert quoted(" " * 200_000, 8) == "'    ..."
    assert without_secrets(text := ":/:" * 100_000) == text


def test_a_message_is_one_line():
    assert str(CamloomError('"a\nb" does not exist')) == '"a b" does not exist'
