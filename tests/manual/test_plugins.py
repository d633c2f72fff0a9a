"""The pages about C++ plugins, against TensorRT's headers and without a GPU. Only trtexec is left out."""

import shutil
import subprocess
from pathlib import Path

import onnx
import pytest

import camloom
from camloom.layers import registry
from tests import needs
from tests.manual.pages import PAGES, blocks, commands, status_of
from tests.plugins import cases

NOT_CHECKED = 3


@pytest.fixture
def run(monkeypatch, capsys):
    """Gives the status, and what was printed."""
    monkeypatch.setenv("NVCC_APPEND_FLAGS", f"-L{cases.toolkit().parent / 'lib'}")  # where a wheel has CUDA's runtime
    monkeypatch.setenv("LD_LIBRARY_PATH", str(cases.toolkit().parent / "lib"))

    def run(line, version):
        line = line.replace("$TENSORRT", str(cases.headers(version)))
        if line.startswith("camloom"):
            return status_of(line + " --device cpu" * (" check " in line)), capsys.readouterr().out
        needs.program(line.split()[0])
        done = subprocess.run(line, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert done.returncode == 0, done.stdout
        return 0, done.stdout

    return run


def test_wrong_results(run):
    page = "plugin-wrong-results"
    for text in blocks(page, "python", "cpp"):
        assert any(text in Path("examples/plugins", name).read_text() for name in ("prelu.py", "prelu.cu"))
    compiling, checking = commands(page)
    run(compiling, "8.6")
    status, said = run(checking, "8.6")
    assert status == NOT_CHECKED and "the check stopped in initialize: it calls CUDA" in said
    assert commands("plugins")[0] == checking == commands("start")[0]


def test_a_stuck_batch(run, monkeypatch):
    page, given = "plugin-stuck-batch", {}
    Path("layers.py").write_text(blocks(page, "python")[0])
    exec(Path("layers.py").read_text(), given)
    net = camloom.Network()
    net.output("output", given["leaky"](net.input("input", (10, 24, 94, 3)), negSlope=0.1).reshape(10, -1))
    net.save("plates.onnx")
    shutil.copy(cases.for_the_host("8.6"), "libplates.so")
    monkeypatch.setattr(registry, "_DEFINED", {})
    inspecting, freeing, checking, _ = commands(page)
    assert "negSlope" in run(inspecting, "8.6")[1] and run(freeing, "8.6")[0] == 0
    assert onnx.load("plates_dynamic.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    checking += " --creator V2DynamicExt --set fault="
    status, said = run(f"{checking}{cases.FAULTS.index('FixedBatch')}", "8.6")
    shown = PAGES[page].read_text().partition("```\nwrong")[2].partition("```")[0]
    assert status == 1 and shown and " ".join(shown.split()) in " ".join(said.split())
    assert run(f"{checking}0", "8.6")[0] == NOT_CHECKED


def test_a_crash_in_serializing(run, monkeypatch):
    compiling, checking_own, writing, building, checking = commands("plugin-serializing-crash")
    assert commands("plugins")[1] == writing and run(writing, "11.1")[0] == 0
    node = onnx.load("reshape_plugin/node.onnx").graph.node[0]
    assert (node.op_type, {x.name for x in node.attribute}) == (
        "reshape",
        {"rows", "plugin_version", "plugin_namespace"},
    )
    assert "warning" not in run(building, "11.1")[1]
    Path("reshape_plugin.cu").write_text('#include "reshape_plugin/plugin.cu"\n')  # stands for the reader's own
    run(compiling, "11.1")
    reports = [run(line, "11.1") for line in (checking, checking_own)]
    monkeypatch.chdir("reshape_plugin")  # whose own README has a build and a check too
    building, checking = Path("README.md").read_text().split("```sh\n")[1].splitlines()[:2]
    assert "warning" not in run(building, "11.1")[1]
    for status, said in (*reports, run(checking, "11.1")):
        assert (status, said.count("  ok  ")) == (NOT_CHECKED, 3), said


def test_the_calls_of_tensorrt_compile():
    wrong, *right = blocks("plugin-serializing-crash", "cpp")
    source = """#include <NvInfer.h>
        #include <dlfcn.h>
        #include <memory>
        using namespace nvinfer1;
        IBuilder* builder; IBuilderConfig* config; INetworkDefinition* network; ITensor* input; int rows;
        extern IPluginCreator& creator; extern PluginFieldCollection fields;
        #define ReshapePlugin IPluginV2&
    """
    source += wrong.replace("reshape(rows)", "reshape = *creator.createPlugin(0, 0)").replace(
        "\ncreateE", "\nauto plan = createE"
    )
    source += "".join(f"void example{number}() {{\n{text}}}\n" for number, text in enumerate(right))
    includes = f"-I{cases.headers('10.16')}", f"-I{cases.toolkit()}"
    subprocess.run(
        [needs.program("g++"), "-w", "-fsyntax-only", *includes, "-xc++", "-"], input=source, text=True, check=True
    )
