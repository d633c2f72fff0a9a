"""Label files as other tools write them."""

import pytest

from camloom import CamloomError
from camloom.heads.labels import names_of, read_lines
from tests.fuzz import is_read, mutants

FILES = [
    ("data.yaml", "path: ../data\nnc: 2\nnames:\n  1: vélo\n  0: no\n"),
    ("data.yaml", "names: [no, vélo]  # two"),
    ("a.json", '{\n\t"0": "no",\n\t"1": "v\\u00e9lo"\n}'),
    ("a.json", '{"vélo": 1, "no": 0}'),
    ("a.json", '["no", "vélo"]'),
    ("config.json", '{"id2label": {"0": "no", "1": "vélo"}, "size": 2}'),
    ("a.txt", "{0: 'no',\n 1: 'vélo'}"),
    ("a.txt", "0 no\n1 vélo"),
    ("a.txt", "0: no\n1: vélo"),
    ("a.csv", "0,no\n1,vélo"),
    ("a.txt", "no, vélo"),
    ("a.txt", "# my classes\nno\nvélo"),
    ("a.txt", "no\xa0\n\ufeffve\u0301lo\u200b"),
]


def names(path, text):
    path.write_text(text)
    return names_of(read_lines(path))


@pytest.mark.parametrize(("name", "text"), FILES)
def test_each_form_gives_the_same_names(name, text, tmp_path):
    assert names(tmp_path / name, text) == ["no", "vélo"]


def test_a_missing_id_keeps_its_place(tmp_path):
    assert names(tmp_path / "a.txt", "0  a\n2  b") == names(tmp_path / "a.yaml", "{0: a, 2: b}") == ["a", "", "b"]


@pytest.mark.parametrize(
    "text", ["1 euro\n2 euro", "0 cars\n1 car\n2 cars", "0\n1", "0.5\n1.5", "#\n#1\n,\n;", "tench, Tinca\nb", '[\n"\n]']
)
def test_names_that_look_like_syntax_stay(text, tmp_path):
    assert names(tmp_path / "a.txt", text) == text.split("\n")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"categories": [{"id": 1, "name": "a"}]}', "holds no class names"),
        ("a.json", '{"a": 0, "b": 0}', "holds no class names"),
        ("a.yaml", "names:\n\t0: a", "is not valid YAML in line 2"),
        ("a.json", "[" * 5000, "is not valid JSON"),
        ("a.pbtxt", "item {\n  id: 1\n}", "holds markup"),
        ("a.txt", "{\\rtf1 a}", "holds markup"),
        ("a.txt", "\n<!DOCTYPE html>", "holds markup"),
        ("a.txt", "version https://git-lfs.github.com/spec/v1\nsize 9", "holds markup"),
        ("a.txt", '"no",\n"vélo"', "holds markup or quotes"),
        ("a.txt", "no,\nvélo", "ends in a comma"),
        ("a.csv", "id,name\n0,no\n1,vélo", "'id,name' has no id"),
    ],
    ids=lambda value: value[:12],
)
def test_what_would_give_wrong_labels_is_refused(name, text, message, tmp_path):
    with pytest.raises(CamloomError, match=message):
        names(tmp_path / name, text)


def test_changed_files_give_names_or_one_line(tmp_path):
    files = [(name, changed) for name, text in FILES for changed in mutants(text, 30)]
    outcomes = {is_read(names, tmp_path / f"{index}{name}", text) for index, (name, text) in enumerate(files)}
    assert outcomes == {True, False}
