"""Plans that are kept, saved, exported or brought by the user, and the user's plugin libraries."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest

import camloom
from camloom import Engine
from camloom.engine.backends.tensorrt import cache, gpu, library
from camloom.engine.backends.tensorrt.building import Piece
from camloom.engine.backends.tensorrt.building import build as build_piece
from camloom.engine.profile import BatchProfile
from camloom.errors import ArgumentError, DeviceError, EngineFileError, ModelError
from tests import needs
from tests.graph.models import parse
from tests.layers.samples import noise
from tests.manual.pages import blocks
from tests.trt.networks import W, build, build_plan, close, layered, layered_answer, plain

X = noise(3, 6)


def test_a_plan_is_built_once_and_again_after_any_change(host_trt, install, monkeypatch):
    for _ in range(2):
        close(build(plain()).run({"x": X})["y"], X @ W + 1)
    assert len(host_trt.built) == 1
    close(build(plain(W * 2)).run({"x": X})["y"], X @ W * 2 + 1)
    build(plain(), (1, 3, 4))
    build(plain(), precision="fp16")
    monkeypatch.setattr(gpu, "describe", lambda index: ("another card", 86))
    build(plain())
    assert len(host_trt.built) == 5
    other = install("cpu", is_rtx=True)
    build(plain())
    assert len(other.built) == 1 and other.refuse_loads == -1


@pytest.mark.parametrize("fault", ["cut short", "one bit", "another's", "does not load", "gives wrong values"])
def test_a_bad_kept_plan_is_built_again(host_trt, plans, fault):
    build(plain(W * 2))
    (other,) = plans.iterdir()
    build(plain())
    (path,) = set(plans.iterdir()) - {other}
    good = path.read_bytes()
    damaged = {"cut short": good[:-9], "one bit": good[:-1] + bytes([good[-1] ^ 1]), "another's": other.read_bytes()}
    path.write_bytes(damaged.get(fault, good))
    host_trt.refuse_loads = int(fault == "does not load")
    if fault == "gives wrong values":
        cache.write_plan(path.stem, cache.read_plan(other.stem))
    close(build(plain()).run({"x": X})["y"], X @ W + 1)
    assert len(host_trt.built) == 3 and path.read_bytes() == good


def test_the_least_recently_used_plans_make_room(plans, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    for age, key in enumerate("abc"):
        cache.write_plan(key, bytes(1000))
        os.utime(plans / f"{key}.plan", (age, age))
    assert cache.read_plan("a") == bytes(1000)
    cache.write_plan("d", bytes(1000))
    assert sorted(path.name for path in plans.iterdir()) == ["a.plan", "c.plan", "d.plan"]


def test_a_cache_that_cannot_be_written_is_a_warning(host_trt, plans, caplog):
    plans.parent.write_text("a file is in the way")
    close(build(plain()).run({"x": X})["y"], X @ W + 1)
    assert "so each start will build it" in caplog.text


@pytest.mark.parametrize("is_rtx", [False, True])
def test_a_saved_plan_is_used_only_if_it_is_trusted_and_fits(install, is_rtx, plans, tmp_path, monkeypatch):
    trt, x = install("cpu", is_rtx), noise(2, 3, 2, 1)
    build(layered()).save(tmp_path / "model.loom")

    def builds(**options):
        shutil.rmtree(plans, ignore_errors=True)
        trt.built.clear()
        close(Engine.load(tmp_path / "model.loom", **options).run({"x": x})["y"], layered_answer(x))
        return bool(trt.built)

    assert not builds(trust=True)
    assert builds()
    monkeypatch.setattr(gpu, "describe", lambda index: ("another card", 75))
    assert builds(trust=True)


@pytest.mark.parametrize("batch", [(1, 2, 4), (3, 3, 3)])
def test_an_exported_plan_opens_with_its_own_profile(trt, batch, tmp_path, caplog):
    path = tmp_path / "model.engine"
    build(plain(), batch).export_plan(path)
    assert path.read_bytes() == build_plan(plain().to_onnx(), BatchProfile(*batch), "fp32")
    with pytest.raises(EngineFileError, match="trust=True"):
        Engine.load(path)
    engine, leading = Engine.load(path, trust=True), "batch" if batch[0] == 1 else 3
    assert engine.batch == batch and "the plan is unchecked" in caplog.text
    assert [str(x) for x in (*engine.inputs, *engine.outputs)] == [f"x float32[{leading},6]", f"y float32[{leading},5]"]
    close(engine.run({"x": X})["y"], X @ W + 1)
    engine.export_plan(tmp_path / "again.engine")
    assert (tmp_path / "again.engine").read_bytes() == path.read_bytes()


def test_a_plan_with_metadata_a_free_width_and_an_input_without_a_batch(host_trt, tmp_path):
    model = parse("(float[b,h,w] x, float[1] gain) => (float[b,h,w] y) { y = Mul(x, gain) }")
    shapes = {"x": ((1, 2, 4), (2, 2, 6), (8, 2, 8)), "gain": ((1,),) * 3}
    metadata = json.dumps({"stride": 32}).encode()
    plan = build_piece(library.load(), Piece(model.SerializeToString(), shapes, ["y"]))
    (tmp_path / "model.engine").write_bytes(len(metadata).to_bytes(4, "little") + metadata + plan)
    engine, gain = Engine.load(tmp_path / "model.engine", trust=True), np.float32([2])
    assert (engine.batch, str(engine.outputs[0])) == ((1, 2, 8), "y float32[batch,2,?]")
    with pytest.raises(ArgumentError, match=r'"x" is \[3, 2, 9\], but the plan takes \[1, 2, 4\] to \[8, 2, 8\]'):
        engine.run({"x": noise(3, 2, 9), "gain": gain})
    close(engine.run({"x": noise(3, 2, 5), "gain": gain})["y"], noise(3, 2, 5) * 2)


@pytest.mark.parametrize(("content", "message"), [(b"", "is empty"), (b"ptrt", "Version tag .* build it again")])
def test_a_plan_that_does_not_load(host_trt, tmp_path, content, message):
    (tmp_path / "old.plan").write_bytes(content)
    with pytest.raises(ModelError, match=rf'the plan ".*old.plan".* {message}'):
        Engine.load(tmp_path / "old.plan", trust=True)


def compiled(path, source):
    if not shutil.which("g++"):
        needs.lacking("g++")
    subprocess.run(["g++", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, text=True, check=True)
    return path


def test_plugin_libraries_load_once_and_travel_with_the_engine(host_trt, tmp_path, plans, capfd):
    greeting = '#include <unistd.h>\n__attribute__((constructor)) static void start(void) { write(1, "loaded", 6); }'
    paths = [compiled(tmp_path / "a.so", greeting), compiled(tmp_path / "b.so", "void getCreators(void) {}")]
    host_trt.foreign["Twice"] = lambda x: x * 2
    model = parse("(float[3,6] x) => (float[3,5] y) { t = Twice(x) y = MatMul(t, w) }", w=W)
    engine = build(model, (3, 3, 3), plugins=paths)
    assert engine._backend.notices == ["the engine is unchecked, since the plugin Twice has no reference"]
    engine.save(tmp_path / "model.loom")
    with pytest.raises(EngineFileError, match="needs the plugin library inside it for Twice"):
        Engine.load(tmp_path / "model.loom")
    close(Engine.load(tmp_path / "model.loom", trust=True).run({"x": X})["y"], X * 2 @ W)
    assert capfd.readouterr().out == "loaded" and len(host_trt.built) == 1
    assert host_trt.registry._libraries == [str(plans / f"{cache.key_of(paths[1].read_bytes())}.so")]
    build(model, (3, 3, 3), plugins=paths[:1])
    assert len(host_trt.built) == 2


def test_a_file_that_is_no_library(host_trt, tmp_path):
    (tmp_path / "my-plugin.so").write_text("text " * 100)
    with pytest.raises(ModelError, match=r'the plugin library "my-plugin.so" cannot be loaded: .*ELF.*; compile it'):
        build(plain(), plugins=[tmp_path / "my-plugin.so"])


def test_an_old_tensorrt_is_refused(host_trt):
    host_trt.__version__ = "8.6.1"
    with pytest.raises(DeviceError, match=r"TensorRT 8.6.1 is too old; .* needs 10 or later"):
        library.Library(host_trt, is_rtx=False)


def test_the_manuals_examples(host_trt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("yolov8n.onnx", "model.onnx"):
        plain().save(name)
    compiled("libmyplugins.so", "void getCreators(void) {}")
    building, loading = blocks("tensorrt", "python")
    exec(building, given := {"camloom": camloom})
    shutil.copy("yolov8n.plan", "model.engine")
    exec(loading, given)
    close(given["engine"].run({"x": X})["y"], X @ W + 1, 1e-2)
