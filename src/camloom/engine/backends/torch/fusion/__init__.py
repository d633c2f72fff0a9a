"""Convolutions on kernels of our own, which also do the bias, the activation and the shortcut.

A small detector's layers are so thin that moving their values costs more than multiplying them, and around cuDNN's
kernels each value moves twice more. Here it is written once. A convolution also reads a concatenation's parts, and
an upsampled picture's original, where they lie, so that neither is ever made.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any

import torch
import triton
from torch import fx

from camloom.devices import cpu_count
from camloom.engine.backends.torch.compile_cache import checked_cache
from camloom.engine.backends.torch.fusion import equivalence
from camloom.engine.backends.torch.fusion.operators import PLAIN
from camloom.engine.backends.torch.fusion.rewrite import fuse, launches
from camloom.engine.backends.torch.fusion.simplify import simplified


def fused(module: fx.GraphModule, inputs: Sequence[torch.Tensor]) -> fx.GraphModule:
    """The module for inputs like these, at any batch size up to theirs, with its kernels compiled and checked."""
    result = fuse(simplified(module, inputs), inputs)
    calls = launches(result, inputs)
    with checked_cache("triton") as folder, triton.knobs.cache.scope():
        if folder:
            triton.knobs.cache.dir = str(folder)
        # Only a head start: a real fault comes again below. After one, Triton's mode would stay on in its context.
        with suppress(Exception):
            copy_context().run(_compile_together, calls)
        for operator, arguments in calls:
            PLAIN[operator](*arguments)
            equivalence.check(operator, arguments, inputs[0].device)
    return result


def _compile_together(calls: list[tuple[Any, Any]]) -> None:
    with ThreadPoolExecutor(min(cpu_count(), 16)) as threads, triton.AsyncCompileMode(threads):
        for operator, arguments in calls:
            PLAIN[operator](*arguments)
