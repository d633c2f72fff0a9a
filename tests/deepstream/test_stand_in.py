"""The stand-ins fail on each breach, so that the probe's tests mean something, and pyds' has the real names."""

import ast
import inspect
import os
import re
from pathlib import Path

import pytest

from camloom.deepstream import pyds_binding
from tests import needs
from tests.deepstream import fake_pyds as pyds
from tests.deepstream import fake_service_maker
from tests.deepstream.scenes import marked, tensorrtx
from tests.deepstream.stand_in import Frame, Struct, infer


def _user(frame, skip=0):
    node = frame.frame_user_meta_list
    return pyds.NvDsUserMeta.cast((node.next if skip else node).data)


def _tensors(frame, skip=1):
    return pyds.NvDsInferTensorMeta.cast(_user(frame, skip).user_meta_data)


def _locked(batch, action):
    pyds.nvds_acquire_meta_lock(batch)
    try:
        return action()
    finally:
        pyds.nvds_release_meta_lock(batch)


def _new(batch):
    return _locked(batch, lambda: pyds.nvds_acquire_obj_meta_from_pool(batch))


def _add(batch, frame, meta):
    _locked(batch, lambda: pyds.nvds_add_obj_meta_to_frame(frame, meta, None))


def _push(action):
    def probe(pad, info):
        batch = pyds.gst_buffer_get_nvds_batch_meta(hash(info.get_buffer()))
        try:
            action(batch, pyds.NvDsFrameMeta.cast(batch.frame_meta_list.data))
        except AssertionError:
            return 1  # as the real probe would
        return 1

    return pyds.push(probe, [Frame(["foreign", *infer(tensorrtx(marked(1)), host_copy=False)])])[0]


@pytest.mark.parametrize(
    ("action", "rule"),
    [
        (lambda batch, frame: pyds.nvds_acquire_meta_lock(batch), "still held"),
        (lambda batch, frame: pyds.nvds_release_meta_lock(batch), "not held"),
        (lambda batch, frame: pyds.nvds_acquire_obj_meta_from_pool(batch), "without the lock"),
        (lambda batch, frame: _locked(batch, lambda: pyds.get_nvds_LayerInfo(_tensors(frame), 0)), "under the lock"),
        (lambda batch, frame: _new(batch), "never attached"),
        (lambda batch, frame: _add(batch, frame, pyds.NvDsObjectMeta()), "not from the pool"),
        (lambda batch, frame: setattr(_new(batch), "obj_label", "é" * 65), "obj_label cannot be set"),
        (lambda batch, frame: setattr(_new(batch).text_params, "y_offset", -1), "y_offset cannot be set"),
        (lambda batch, frame: pyds.free_buffer(0), "freed twice"),
        (lambda batch, frame: _tensors(frame, skip=0), "something else is cast"),
        (lambda batch, frame: pyds.get_ptr(pyds.get_nvds_LayerInfo(_tensors(frame), 0).buffer), "never wrote"),
        (lambda batch, frame: frame.pipeline_width, "has no pipeline_width"),
        (lambda batch, frame, kept=[]: kept.append(frame), "outlives"),
    ],
)
def test_a_breach_fails(action, rule):
    with pytest.raises(AssertionError, match=rule):
        _push(action)


def test_a_label_without_its_end_runs_on():
    def action(batch, frame):
        _add(batch, frame, meta := _new(batch))
        meta.obj_label = "car"

    assert _push(action).added[0].label.startswith("carx")


def test_a_frame_kept_from_an_iterator_fails():
    class Keeps(fake_service_maker.BatchMetadataOperator):
        def handle_metadata(self, batch):
            with pytest.raises(AssertionError):
                [frame.source_width for frame in list(batch.frame_items)]

    with pytest.raises(AssertionError, match="after its iterator"):
        fake_service_maker.push(fake_service_maker.Probe("keeps", Keeps()), [Frame()])


def _members(node):
    """Each name in a class of the stubs, and whether it can be set."""
    members = {}
    for item in node.body:
        if isinstance(item, ast.AnnAssign):
            members[item.target.id] = True
        elif isinstance(item, ast.FunctionDef):
            members[item.name] = any(ast.unparse(x).endswith(".setter") for x in item.decorator_list)
    return members


def test_names_against_the_stubs():
    path = Path(os.environ.get("CAMLOOM_TEST_PYDS_STUBS", ""), "pyds-stubs", "stub.pyi")
    if not path.is_file():
        needs.lacking("pyds-stubs 1.2.2, unpacked in a folder (set CAMLOOM_TEST_PYDS_STUBS)")
    text = re.sub(r"(?m)^type ", "", path.read_text(encoding="utf-8"))  # a statement that Python 3.11 lacks
    stubs = {node.name: node for node in ast.parse(text).body if hasattr(node, "name")}
    ours = {name: x for name, x in vars(pyds).items() if getattr(x, "__module__", "") == pyds.__name__}
    ours = {name: x for name, x in ours.items() if not name.startswith("_") and name != "push"}
    assert set(re.findall(r"pyds\.(\w+)", inspect.getsource(pyds_binding))) <= set(ours) <= set(stubs)
    for name, item in ours.items():
        if inspect.isfunction(item):
            assert len(inspect.signature(item).parameters) == len(stubs[name].args.args), name
        elif issubclass(item, Struct):
            members, methods = _members(stubs[name]), [x for x in ("cast", "set") if hasattr(item, x)]
            assert {*item.readable, *methods} <= set(members), name
            assert all(members.get(field) for field in item.writable), name
        else:
            for member in item:
                assert f"<{name}.{member.name}: {member.value}>" in text
