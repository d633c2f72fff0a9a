"""Reading users' text, and saving files whole."""

import codecs
import errno
import os

import pytest

from camloom import CamloomError
from camloom.files import read_text, saving


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_a_byte_order_mark_is_honoured(mark, encoding, tmp_path):
    (tmp_path / "a.txt").write_bytes(mark + "行人\r\nщи\rvélo\n".encode(encoding))
    assert read_text(tmp_path / "a.txt", "the label file") == "行人\nщи\nvélo\n"


@pytest.mark.parametrize(
    "data",
    [
        "行人\n汽车".encode("gbk"),
        "люди".encode("cp1251"),
        "vélo".encode("cp1252"),
        "person".encode("utf-16-le"),
        "person".encode("utf-16")[:-1],
        "行人".encode()[:-1],
    ],
)
def test_any_other_encoding_is_refused(data, tmp_path):
    (tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(CamloomError, match=r'the label file ".*a\.txt" is not UTF-8 text; save it as UTF-8$'):
        read_text(tmp_path / "a.txt", "the label file")


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_while_ours_is_written_stays(has_links, tmp_path, monkeypatch):
    def no_links(*_):
        raise OSError(errno.EPERM, "this is FAT")

    if not has_links:
        monkeypatch.setattr(os, "link", no_links)
    path = tmp_path / "a.loom"
    with pytest.raises(CamloomError, match="another run has just written it"), saving(path, "it", False) as slow:
        slow.write_text("slow")
        with saving(path, "it", False) as quick:
            quick.write_text("quick")
    assert [(x.name, x.read_text()) for x in tmp_path.iterdir()] == [("a.loom", "quick")]


def test_the_contents_reach_the_disk_before_the_name_does(tmp_path, monkeypatch):
    path, synced = tmp_path / "a.loom", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, path.exists())))
    with saving(path, "it") as partial:
        partial.write_text("new")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
