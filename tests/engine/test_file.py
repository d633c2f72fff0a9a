"""Engine files."""

import gc
import hashlib
import json
import logging
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camloom import CamloomError, Engine, Network, layers
from camloom.devices import cuda_problem
from camloom.engine.file import read_file
from tests import needs
from tests.engines import BUILDS, COMPILED, build
from tests.fuzz import is_read, mutants
from tests.layers.samples import flat, leaky, noise

RAMP = np.arange(-10, 6, dtype=np.float32).reshape(1, 1, 4, 4)
FIXTURE = Path(__file__).with_name("format1.loom")


def doubled(layer=flat, factor=2):
    net = Network()
    net.output("y", layer(net.input("x", ("batch", 1, 4, 4)) * factor))
    return net


def in_a_fresh_process(path, imports="", options=""):
    script = f"""{imports}
import numpy as np, camloom
try:
    engine = camloom.Engine.load({str(path)!r}, {options})
    print(engine.run({{"x": np.arange(-10, 6, dtype="f4").reshape(1, 1, 4, 4)}})["y"].tolist())
except camloom.CamloomError as error:
    print(error)"""
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.strip()


@pytest.mark.parametrize("how", BUILDS)
def test_scale_and_custom_reshape_load_in_a_fresh_process(how, tmp_path):
    build(doubled(), (1, 4, 16), how).save(tmp_path / "a.loom")
    assert json.loads(in_a_fresh_process(tmp_path / "a.loom", "import tests.layers.samples")) == [
        list(range(-20, 11, 2))
    ]


def test_an_attribute_is_kept_and_a_missing_layer_is_named(tmp_path):
    Engine.build(doubled(lambda x: leaky(x, slope=0.25)), device="cpu").save(tmp_path / "a.loom")
    assert json.loads(in_a_fresh_process(tmp_path / "a.loom", "import tests.layers.samples"))[0][0][0] == [
        -5,
        -4.5,
        -4,
        -3.5,
    ]
    message = in_a_fresh_process(tmp_path / "a.loom")
    assert all(
        part in message for part in ("the layer 'leaky'", "'tests.layers.samples'", "@camloom.layer", "--layers")
    )


def test_format_1_opens_for_good():
    """format1.loom is never made again. It holds an inlined layer, a built-in kernel layer and a user's."""
    with Engine.load(FIXTURE) as engine:
        assert (engine.batch, engine.backend, engine.device) == ((1, 4, 16), "onnxruntime", "cpu")
        outputs = engine.run({"x": np.concatenate([RAMP, -RAMP])})
    assert outputs["y"][0].tolist() == [*np.arange(-5, 0, 0.5), *range(0, 11, 2)]
    assert outputs["peak_scores"].tolist() == [[10, 0], [20, 0]]
    assert outputs["peak_x"].tolist() == [[3, -1], [0, -1]]


def test_saving_is_repeatable_and_loading_keeps_everything(tmp_path):
    Engine.build(doubled(), (2, 3, 7), device="cpu", compile=False).save(tmp_path / "a.loom")
    engine = Engine.load(str(tmp_path / "a.loom"))
    engine.save(tmp_path / "b.loom")
    assert (tmp_path / "a.loom").read_bytes() == (tmp_path / "b.loom").read_bytes()
    with pytest.raises(CamloomError, match=r"the batch is 1, outside the engine's profile \(min 2, opt 3, max 7\)"):
        engine.run({"x": RAMP})


def test_a_static_engine_says_so_and_saves(tmp_path, caplog):
    net = Network()
    net.output("y", net.input("x", (4, 2)).softmax(0))  # which cannot be made dynamic
    Engine.build(net, (4, 4, 4), device="cpu").save(tmp_path / "a.loom")
    assert [record.levelno for record in caplog.records if "is static" in record.message] == [logging.WARNING]
    assert Engine.load(tmp_path / "a.loom").run({"x": np.ones((4, 2))})["y"].tolist() == [[0.25] * 2] * 4


@pytest.mark.parametrize("how", BUILDS)
def test_fifty_lifetimes(how, tmp_path):
    for factor in (2, 3):
        build(doubled(factor=factor), 2, how).save(tmp_path / f"{factor}.loom")
    for factor in [2, 3] * 25:
        engine = Engine.load(tmp_path / f"{factor}.loom")
        y = engine.run({"x": RAMP})["y"]
        del engine
        gc.collect(0 if factor == 2 else 1)
        np.testing.assert_array_equal(y, RAMP.reshape(1, 16) * factor)


@pytest.mark.parametrize("how", [BUILDS[0], COMPILED])
def test_a_changed_model_file_is_never_served_stale(how, tmp_path):
    for factor in (2, 3):
        doubled(factor=factor).save(tmp_path / "model.onnx")
        with build(tmp_path / "model.onnx", 2, how) as engine:
            np.testing.assert_array_equal(engine.run({"x": RAMP})["y"], RAMP.reshape(1, 16) * factor)


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    path = tmp_path_factory.mktemp("engine") / "a.loom"
    Engine.build(doubled(lambda x: layers.reshape(x, shape=(16,))), device="cpu").save(path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(path, members, changes=None, summed=False):
    parts = {name: data for name, data in (members | (changes or {})).items() if data is not None}
    if summed:
        del parts["checksums.sha256"]
        parts["checksums.sha256"] = "".join(f"{hashlib.sha256(x).hexdigest()}  {name}\n" for name, x in parts.items())
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return path


def manifest(members, **changes):
    values = json.loads(members["manifest.json"])
    values["choices"].update(changes.pop("choices", {}))
    return {"manifest.json": json.dumps(values | changes).encode()}


def outside(members):
    model = onnx.load_from_string(members["model.onnx"])
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    model.graph.initializer[0].external_data.add(key="location", value="a.loom")
    return {"model.onnx": model.SerializeToString()}


@pytest.mark.parametrize(
    ("change", "summed", "message"),
    [
        (
            lambda m: manifest(m, format=2, choices={"batch": "?"}),
            False,
            r"has format 2, which is newer .*\(1\); upgrade",
        ),
        (lambda m: manifest(m, choices={"batch": [1, 8, 64]}), False, "was altered: 'manifest.json' does not match"),
        (lambda m: {"model.onnx": m["model.onnx"] + b"\0"}, False, "was altered: 'model.onnx' does not match"),
        (lambda m: {"model.onnx": None}, False, "was altered: model.onnx is missing"),
        (lambda m: {"checksums.sha256": b""}, False, "was altered: 'manifest.json' is extra"),
        (lambda m: {"code/torch/x": b"1"}, False, "was altered: 'code/torch/x' is extra"),
        (lambda m: {"code/../../x": b"1"}, True, "was altered: 'code/../../x' is extra"),
        (lambda m: {"manifest.json": None}, False, "another kind of zip file"),
        (lambda m: {"model.onnx": bytes(50 << 20)}, True, "is oversized: 'model.onnx' unpacks to 52,428,800 bytes"),
        (lambda m: {"manifest.json": b" " * (2 << 20) + m["manifest.json"]}, True, "is oversized: 'manifest.json'"),
        (lambda m: {f"code/a/{x}": bytes(1 << 20) for x in range(8)}, True, "is oversized: its .* bytes unpack to"),
        (lambda m: {"manifest.json": b'{"a":' + b"[" * 100_000}, True, "is damaged"),
        (lambda m: manifest(m, choices={"batch": [1, 8, 10**9]}), True, "is damaged or was altered .*batch is"),
        (lambda m: manifest(m, choices={"backend": "os"}), True, "is damaged or was altered .*backend is 'os'"),
        (lambda m: manifest(m, format=0), True, "is damaged"),
        (lambda m: {"model.onnx": b"text"}, True, "is damaged"),
        (outside, True, "is damaged or was altered .*keeps its weights in"),
    ],
)
def test_a_bad_file_is_refused_by_name(members, change, summed, message, tmp_path):
    with pytest.raises(CamloomError, match=f'^the engine file ".*a.loom" .*{message}'):
        Engine.load(zipped(tmp_path / "a.loom", members, change(members), summed))


def test_files_that_are_no_engine(tmp_path):
    (tmp_path / "onnx.loom").write_bytes(doubled().to_onnx().SerializeToString())
    (tmp_path / "empty.loom").touch()
    with (tmp_path / "huge.loom").open("wb") as file:
        file.truncate(9 << 30)
    expected = {"onnx.loom": "is not a .loom file", "empty.loom": "is cut short", "huge.loom": "is oversized"}
    for name, message in (expected | {"gone.loom": "does not exist", "": "is not a file"}).items():
        with pytest.raises(CamloomError, match=message):
            Engine.load(tmp_path / name)
    with pytest.raises(CamloomError, match=r"is an engine file; open it with Engine\.load"):
        Engine.build(FIXTURE)


@settings(max_examples=400)
@given(data=st.data())
def test_any_cut_or_changed_byte_is_refused_or_harmless(data, tmp_path):
    whole = FIXTURE.read_bytes()
    at, byte = data.draw(st.integers(0, len(whole) - 1)), data.draw(st.binary(max_size=1))
    (tmp_path / "a.loom").write_bytes(whole[:at] + (byte + whole[at + 1 :] if byte else b""))
    try:
        contents = read_file(tmp_path / "a.loom")
    except CamloomError as error:
        assert "a.loom" in str(error) and "\n" not in str(error)
    else:
        assert byte and contents == read_file(FIXTURE)


def test_a_changed_manifest_or_name_is_read_or_refused(members, tmp_path):
    changes = [{"manifest.json": x.encode()} for x in mutants(json.dumps(json.loads(members["manifest.json"])), 100)]
    changes += [{name[:300] or "a": b"1"} for name in mutants("code/torch/a.so", 50)]
    outcomes = {is_read(read_file, zipped(tmp_path / "a.loom", members, change, summed=True)) for change in changes}
    assert outcomes == {True, False}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_code_is_left_alone_unless_trusted(members, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    code = pickle.dumps(Trap(tmp_path / "ran"))
    path = zipped(tmp_path / "a.loom", members, {"code/torch/0123": code}, summed=True)
    assert Engine.load(path)._plan.code == {}
    assert "rebuilt from its graph" in caplog.text
    assert Engine.load(path, trust=True)._plan.code == {"torch/0123": code}  # and it fits no machine
    assert not (tmp_path / "ran").exists()


def test_stored_choices_are_preferences_and_the_callers_are_not(members, tmp_path, caplog):
    choices = {"backend": "torch", "device": "cuda:99", "precision": "fp16"}
    path = zipped(tmp_path / "a.loom", members, manifest(members, choices=choices | {"compile": False}), summed=True)
    assert Engine.load(path).device == ("cpu" if cuda_problem(0) else "cuda:0")
    assert "built for torch on cuda:99, so auto takes over" in caplog.text
    assert str(Engine.load(path, "onnxruntime", "cpu")) == "onnxruntime on cpu, fp32, batch 1 to 32"
    with pytest.raises(CamloomError, match="cuda:98 is not available"):
        Engine.load(path, device="cuda:98")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    engine = Engine.build(doubled(), device="cpu")
    (tmp_path / "a.loom").write_bytes(b"old")

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", full)
    for name, message in {"a.loom": "No space left", "no/a.loom": "its folder does not exist"}.items():
        with pytest.raises(CamloomError, match=f"the engine cannot be saved as .*{message}"):
            engine.save(tmp_path / name)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("a.loom", b"old")]


@pytest.mark.gpu
def test_trusted_code_spares_a_new_machine_the_compiling(tmp_path):
    net = Network()
    net.output("y", flat(net.input("x", ("batch", 1, 4, 4)).conv2d(noise(1, 1, 1, 1) * 0 + 2).clip(-99, 99)))
    build(net, 4, COMPILED.values[0]).save(tmp_path / "a.loom")
    needs.module("torch")
    setup = f"""import os, atexit
os.environ["CAMLOOM_CACHE"] = {str(tmp_path / "cache")!r}
for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"): os.environ.pop(name, None)
import tests.layers.samples, torch._dynamo.utils as u
atexit.register(lambda: print(u.counters["inductor"]["fxgraph_cache_miss"]))"""
    values, misses = in_a_fresh_process(tmp_path / "a.loom", setup, "trust=True").splitlines()
    assert (json.loads(values), misses) == ([list(range(-20, 11, 2))], "0")


def test_compiled_code_is_found_whichever_module_imported_torch(tmp_path):
    needs.module("torch")
    (tmp_path / "mine.py").write_text("import torch")
    script = """; import pickle, torch._inductor.codecache as cache, torch
import camloom.engine.backends.torch.compile as ours
with ours.steady_keys():
    assert pickle.loads(pickle.dumps(torch.channels_last)) is torch.channels_last
    print(cache.FxGraphCachePickler(torch.fx.symbolic_trace(lambda x: x)).get_hash([torch.contiguous_format]))"""
    firsts = "from camloom.importing import import_source; import_source('mine.py', 'a probe')", "import torch"
    commands = ([sys.executable, "-c", first + script] for first in firsts)
    assert len({subprocess.check_output(command, cwd=tmp_path) for command in commands}) == 1
