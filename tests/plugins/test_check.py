"""`camloom check LIB.so`, on plugins with one fault each."""

import functools

import pytest

from camloom.diagnose.plugin import process
from camloom.errors import ArgumentError, DeviceError
from tests.command import exit_status
from tests.plugins import cases
from tests.plugins.cases import ALL, DYNAMIC, OLDER, VERSIONS, check, for_the_host, interfaces, named

# The fault, the interfaces that can have it, its kind, the methods that may be named, and some of the words.
WITHOUT_A_GPU = [
    ("FixedBatch", ALL, "batch", "getOutputDimensions getOutputShapes", "the batch size is fixed in its output shape"),
    ("ConstantBatch", DYNAMIC, "batch", "getOutputDimensions getOutputShapes", "takes the batch size for a constant"),
    ("WritesMore", OLDER, "serialize", "serialize", "writes 32 bytes, but getSerializationSize says 28"),
    ("WritesLess", OLDER, "serialize", "serialize", "writes 32 bytes, but getSerializationSize says 40"),
    ("ReadsMore", OLDER, "serialize", "deserializePlugin", "reads more than serialize wrote"),
    ("Swapped", ALL, "serialize", "deserializePlugin createPlugin", "a loaded plugin is not what was saved"),
    ("CloneForgets", ALL, "clone", "clone", "the clone lacks some of the plugin's state"),
    ("CloneIsThis", ALL, "lifetime", "clone", "return a new one each time"),
    ("CloneShares", ALL, "lifetime", "clone", "depends on its original"),
    ("Crash", ALL, "crash", "serialize getFieldsToSerialize", "ends the process with SIG"),
    ("OtherName", ALL, "name", "getPluginType getPluginName", "calls itself Other:1"),
    ("KeepsData", ALL, "lifetime", "initialize getFieldsToSerialize", "kept a pointer into the engine's data"),
    ("LocalFields", ["V3"], "lifetime", "getFieldsToSerialize", "points to local variables"),
]
WITH_A_GPU = [
    ("HostPointer", ALL, "host pointer", "enqueue", "host pointer"),
    ("IgnoresStream", ALL, "stream", "enqueue", "ignores its stream"),
    ("SmallWorkspace", ALL, "workspace", "enqueue", "past the end of its workspace"),
    ("ClearsOffStream", ALL, "stream", "enqueue", "cudaMemsetAsync"),
    ("NotSaved", ALL, "serialize", "serialize getFieldsToSerialize", "right until it is saved and loaded"),
    ("CloneNotReady", OLDER, "clone", "clone", "what initialize sets up"),
    ("HostReads", ALL, "crash", "enqueue", "host code reads or writes a device pointer"),
    ("WrongAxis", ALL, "axis", "enqueue", "takes slope by the wrong axis"),
]


def rows(table):
    return pytest.mark.parametrize("row", table, ids=[row[0] for row in table])


def assert_named(report, row):
    *_, kind, methods, words = row
    assert report.status == 1 and len(report.findings) == 1, report
    assert report.findings[0].kind == kind and report.findings[0].where in methods.split(), report
    assert words in report.findings[0].text, report


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(cases.driver().parent))


@rows(WITHOUT_A_GPU)
@pytest.mark.parametrize("version", VERSIONS)
def test_a_fault_is_named_without_a_gpu(version, row):
    for interface in interfaces(version, row[1]):
        assert_named(check(for_the_host(version), version, interface, row[0], device="cpu"), row)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_sound_plugin_is_not_checked_without_a_gpu(version):
    for interface in interfaces(version):
        report = check(for_the_host(version), version, interface, "None", device="cpu")
        assert (report.status, len(report.passed)) == (3, 3), report
        assert f"IPlugin{interface}," in report.subject and "enqueue was NOT run" in report.unchecked[0]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_sound_plugin_passes_on_the_stand_in(version, stand_in):
    for interface in interfaces(version):
        assert (report := check(for_the_host(version), version, interface, "None")).ok, report


@rows(WITH_A_GPU)
@pytest.mark.parametrize("version", VERSIONS)
def test_a_fault_is_named_on_the_stand_in(version, row, stand_in):
    for interface in interfaces(version, row[1])[:: 1 if version == "10.16" else -4]:
        assert_named(check(for_the_host(version), version, interface, row[0]), row)


def test_a_host_pointer_is_named_where_kernels_can_read_it(stand_in, monkeypatch):
    monkeypatch.setenv("HMM", "1")
    assert "host pointer as argument 2 of scale" in str(check(for_the_host("8.6"), "8.6", "V2", "HostPointer"))


def test_a_host_pointer_and_an_ignored_stream_are_both_named(stand_in):
    report = check(for_the_host("8.6"), "8.6", "V2DynamicExt", "Both")
    assert named(report) == [("stream", "enqueue"), ("host pointer", "enqueue")]


def test_waiting_for_the_stream_is_no_fault(stand_in):
    report = check(for_the_host("10.16"), "10.16", "V3", "Waits")
    assert report.ok and "a CUDA graph cannot hold" in str(report), report


@pytest.mark.parametrize("fault", ["IgnoresStream", "ClearsOffStream"])
def test_a_busy_stream_shows_what_no_capture_does(fault, stand_in, monkeypatch):
    monkeypatch.setattr("camloom.diagnose.plugin.running._record", lambda *_: ([], False))
    assert named(check(for_the_host("10.16"), "10.16", "V3", fault)) == [("stream", "enqueue")]


def test_a_hang_is_named(monkeypatch):
    library = for_the_host("8.6")
    monkeypatch.setattr(process, "STEP_S", 1.5)
    assert named(check(library, "8.6", "V2", "Hang", device="cpu")) == [("hang", "initialize")]


def test_what_cannot_be_checked_is_refused(tmp_path, monkeypatch):
    library = for_the_host("8.6")
    (tmp_path / "text.so").write_text("text")
    for arguments, words in [
        ((library, "11.1", "V2"), "was compiled for TensorRT 8 or 9, but the headers"),
        ((for_the_host("11.1"), "8.6", "V2"), "was compiled for TensorRT 10 or later"),
        ((library, "8.6", None), "name one with --creator"),
        ((tmp_path / "text.so", "8.6", None), "not a Linux shared library"),
        ((tmp_path / "none.so", "8.6", None), "cannot be read"),
    ]:
        with pytest.raises(ArgumentError, match=words):
            check(*arguments, "None", device="cpu")
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(DeviceError, match=r"needs a C\+\+ compiler"):
        check(library, "8.6", "V2", "None")


def test_a_library_that_is_linked_to_tensorrt_and_has_no_creator(tmp_path):
    (tmp_path / "empty.cpp").write_text("")
    tensorrt = cases.with_gcc("libnvinfer.so.10", tmp_path / "empty.cpp", "-Wl,-soname,libnvinfer.so.10")
    library = cases.with_gcc("libnone.so", tmp_path / "empty.cpp", "-Wl,--no-as-needed", tensorrt)
    assert "registers no creator" in str(check(library, "10.16", None, "None", device="cpu"))
    with pytest.raises(ArgumentError, match="compiled for TensorRT 10, but"):
        check(library, "11.1", None, "None", device="cpu")


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("", 0, ": ok"),
        ("--device cpu", 3, "NOT CHECKED"),
        ("--set fault=1", 1, "wrong  getOutputDimensions: the batch size is fixed in its output shape, at 10"),
        ("--set falt=1", 1, "neither the layer nor the plugin has an attribute"),
        ("--set fault=1.5", 1, "the plugin's field holds int32"),
    ],
)
def test_the_command(flags, status, words, stand_in, capsys):
    command = f"camloom check {for_the_host('8.6')} --like tests.plugins.cases:PRELU --include {cases.headers('8.6')}"
    command += f" --creator V2DynamicExt:1 --input 10,4,5,3 --set slope=4 --set gain=2 {flags}"
    assert exit_status(*command.split()[1:]) == status and words in "".join(capsys.readouterr())


@functools.cache
def for_the_gpu(version):
    return cases.with_nvcc(cases.HERE / "faulty.cu", version, architecture="native")


ON_A_GPU = {"8.6": "V2DynamicExt", "10.16": "V2IOExt", "11.1": "V3"}  # a process that uses the GPU starts slowly


@pytest.mark.gpu
@pytest.mark.parametrize("row", [None, *WITH_A_GPU[:3]], ids=lambda row: row[0] if row else "None")
@pytest.mark.parametrize("version", VERSIONS)
def test_on_a_gpu(version, row):
    report = check(for_the_gpu(version), version, ON_A_GPU[version], row[0] if row else "None", device="cuda")
    print(report)
    if row:
        assert_named(report, row)
    else:
        assert report.ok and "CUDA graph" not in str(report), report


@pytest.mark.gpu
def test_a_busy_stream_on_a_gpu(monkeypatch):
    monkeypatch.setattr("camloom.diagnose.plugin.running._record", lambda *_: ([], False))
    report = check(for_the_gpu("11.1"), "11.1", "V3", "IgnoresStream", device="cuda")
    assert named(report) == [("stream", "enqueue")], report
