"""The stand-in is worth only as much as it is like the real bindings."""

import inspect
import re

import pytest

from camloom.engine.backends.tensorrt.gpu import Gpu
from tests.trt import arithmetic, stand_in
from tests.trt.memory import HostGpu

CLASSES = [*stand_in.Strict.__subclasses__(), arithmetic.IDimensionExpr, arithmetic.IExprBuilder, arithmetic.DimsExprs]
RTX_ONLY = {"num_compute_capabilities", "set_compute_capability"}


@pytest.mark.parametrize("ours", CLASSES, ids=lambda ours: ours.__name__)
def test_members_are_the_real_ones(bindings, ours):
    real = getattr(bindings, ours.__name__)
    names = {name for name in vars(ours) if not name.startswith("_") or name.endswith(("len__", "item__"))}
    for name in names - (set() if "rtx" in bindings.__name__ else RTX_ONLY):
        member, theirs = getattr(ours, name), getattr(real, name)
        assert callable(member) == callable(theirs), name
        if callable(member):
            signatures = re.findall(rf"{name}\((self: .*)\) ->", theirs.__doc__)
            counts = [(len(re.findall(r"(?:^|, )\w+: ", text)), text.count(" = ")) for text in signatures]
            count = len(inspect.signature(member).parameters)
            assert any(most - optional <= count <= most for most, optional in counts), (name, signatures)


def test_the_host_has_the_methods_of_a_gpu():
    def methods(kind):
        return {name: list(inspect.signature(x).parameters) for name, x in inspect.getmembers(kind, inspect.isfunction)}

    assert methods(HostGpu) == methods(Gpu)
