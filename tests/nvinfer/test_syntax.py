"""GLib's key files, and their YAML form."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camloom import CamloomError, Pipeline
from camloom.config import model_and_settings, read_config
from tests.nvinfer import files


def test_the_rules_that_configparser_lacks(tmp_path):
    path = tmp_path / "infer.txt"
    path.write_bytes(
        b"  # a comment\r\n\r\n[property]  \r\n  onnx-file = a\\sb%c:#1.onnx\r\ninterval=1\r\nnet-scale-factor=1e-3\r\n"
        b"offsets=1; 2; 3;\r\n[class-attrs-all]\r\ntopk=7\r\n[property]\r\ninterval=2 # the last one\r\n"
        b"cluster-mode=2\r\nmaintain-aspect-ratio=true\r\n"
    )
    model, found = model_and_settings(path, {})
    assert model == str(tmp_path / "a b%c:#1.onnx")
    assert (found.interval, found.fit, found.filters) == (2, "corner", {"all": {"top_k": 7}})
    assert found.mean == pytest.approx((0.001, 0.002, 0.003))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("; note", "line 5 is a comment that DeepStream refuses"),
        ("// note", "line 5 is a comment that DeepStream refuses"),
        ("[class-attrs-all] # note", "line 5 is no .group. alone"),
        ("interval: 2", "line 5 is neither"),
        *[(f"interval={x}", "line 5: interval is .*; use a whole number") for x in ("2#note", "2.0", "2;", "", "-1")],
        *[(f"net-scale-factor={x}", "use a decimal number") for x in ("1/255", "nan", "1_0", "0,5")],
        ("net-scale-factor=0.5 # note", "put the comment on a line of its own"),
        *[(f"maintain-aspect-ratio={x}", "use 0 or 1") for x in ("yes", "True", "2", "1 # note")],
        ("offsets=1,2,3", "with ; between them"),
        ("offsets=1;2", "has 2 values"),
        ("infer-dims=3;640", "channels;height;width"),
        ("labelfile-path=C:\\models\\labels.txt", "backslash is an escape"),
        ("onnx-file=models\\net.onnx", "has a control character"),
        ("onnx-file=C:/models/a.onnx", "is a Windows path"),
        ('onnx-file="a.onnx"', "line 5: onnx-file is in quotes"),
        ("onnx-file=a.onnx # note", "line 5: onnx-file has a comment"),
        ("offsets=1,5;2;3", "with a point in decimals"),
        ("[class-attrs-all]\ntopk=-1", "line 6: topk"),
        ("num-detected-classes=2\n[class-attrs-2]", "an id below 2"),
        ("[class-attrs-person]", "names no class"),
    ],
)
def test_what_glib_refuses_is_refused_with_its_line(tmp_path, line, message):
    with pytest.raises(CamloomError, match=message):
        files.settings(tmp_path, line)


@pytest.mark.parametrize(
    ("text", "message"),
    [("a=1\n[property]", "before any group"), ("[Property]", "no .property. group"), ("[primary-gie]", "app's")],
)
def test_other_files_are_told_apart(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(CamloomError, match=message):
        model_and_settings(tmp_path / "a.txt", {})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "a.txt").write_text("# café\n[property]\nonnx-file=é.onnx  \ninterval=3\n", encoding)
    model, found = model_and_settings(tmp_path / "a.txt", {})
    assert (model, found.interval) == (str(tmp_path / "é.onnx"), 3)


def test_pasted_lines_and_an_ultralytics_label_file(tmp_path):
    (tmp_path / "data.yaml").write_text("names: {0: a, 2: b}")
    found = files.settings(tmp_path, "\ufeffnet-scale-factor=0.5\xa0\nlabelfile-path=data.yaml")
    assert (found.scale, found.labels) == (0.5, str(tmp_path / "data.yaml"))


def test_paths_start_behind_a_link_and_are_not_expanded(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link.txt").symlink_to(files.config(tmp_path / "real", "onnx-file=~/${HOME}.onnx"))
    assert model_and_settings(tmp_path / "link.txt", {})[0] == str(tmp_path / "real/~/${HOME}.onnx")


def test_yaml_means_the_same(tmp_path):
    text = "offsets=1;2;3\nmodel-color-format=1\nnum-detected-classes=3\n[class-attrs-1]\npre-cluster-threshold=0.7"
    path = files.config(tmp_path, text)
    lines = [f"{x[1:-1]}:" if x[0] == "[" else f"  {x.replace('=', ': ')}  # note" for x in path.read_text().split()]
    (tmp_path / "infer.yml").write_text("\n".join(lines))
    assert model_and_settings(tmp_path / "infer.yml", {}) == model_and_settings(path, {})
    (tmp_path / "infer.yml").write_text("property:\n  offsets: [1, 2, 3]")
    with pytest.raises(CamloomError, match="line 2: offsets is a YAML list"):
        model_and_settings(tmp_path / "infer.yml", {})


GROUPS = "property class-attrs-all class-attrs-1 primary-gie secondary-gie0 source0 source-list sink0 tracker streammux"
KEYS = """enable type uri list num-sources config-file onnx-file model-engine-file labelfile-path network-type topk
offsets net-scale-factor infer-dims cluster-mode interval threshold post-cluster-threshold filter-out-class-ids
topic num-detected-classes operate-on-class-ids operate-on-gie-id gie-unique-id detected-max-w drop-frame-interval
msg-broker-proto-lib msg-broker-conn-str output-tensor-meta secondary-reinfer-interval classifier-threshold
output-file"""
VALUES = "0 1 1 1 2 3 6 100 -1 2147483647 0.5 1e308 3;8;8 1;;2 ; . / a.txt a.yml file://%d x://%099d mqtt"


@settings(max_examples=400)
@given(
    st.dictionaries(
        st.sampled_from(GROUPS.split()),
        st.dictionaries(
            st.sampled_from(KEYS.split()), st.sampled_from(VALUES.split()) | st.text(max_size=8), max_size=6
        ),
    ),
    st.sampled_from(["a.txt", "a.yml"]),
)
def test_any_file_gives_settings_or_one_line(tmp_path, groups, name):
    title, pair = ("[{}]", "{}={}") if name == "a.txt" else ("{}:", "  {}: {}")
    lines = []
    for group, keys in groups.items():
        keys = {"enable": 1, "config-file": "infer.txt", "onnx-file": "m.onnx"} | keys
        lines += [title.format(group), *(pair.format(*item) for item in keys.items())]
    (path := tmp_path / name).write_text("\n".join(lines), errors="replace")
    files.config(tmp_path, "")
    for read in (model_and_settings, read_config):
        try:
            assert read(path, {})
        except CamloomError as error:
            assert "\n" not in str(error)


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("pgie.txt", "# Triton\ninfer_config {\n  unique_id: 1\n}\n", "nvinferserver"),
        ("pgie.pbtxt", "infer_config {\n  gpu_ids: [0]\n}\n", "nvinferserver"),
        ("config.pbtxt", 'name: "yolo"\nplatform: "onnxruntime_onnx"\n', "a model config of Triton"),
    ],
)
def test_tritons_configs_are_called_by_their_name(name, text, kind, tmp_path):
    (tmp_path / name).write_text(text)
    for start in (Pipeline, Pipeline.from_yaml):
        with pytest.raises(CamloomError, match=f"{kind}.*give the ONNX file .* as --model"):
            start(tmp_path / name)
