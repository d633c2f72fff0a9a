"""Where `torch.compile` keeps its work: in camloom's cache, and in an engine file."""

import copyreg
import hashlib
import logging
import os
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

import torch

from camloom.engine.backends.torch.compile_cache import checked_cache
from camloom.errors import one_line

log = logging.getLogger("camloom")
_CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"


@contextmanager
def inductor(device: torch.device, stored: Mapping[str, bytes], made: dict[str, bytes]) -> Iterator[None]:
    """Start from the stored work that fits this machine, put what the block compiles in `made`, and end the workers.

    Inductor keys its work by the graph and its own settings, so stale work is never used, only wasted.
    """
    from torch._inductor.async_compile import shutdown_compile_workers
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir
    from torch.compiler._cache import CacheArtifactManager

    machine = f"{torch.__version__} {torch.cuda.get_device_name(device)}"
    name = f"torch/{hashlib.sha256(machine.encode()).hexdigest()[:16]}"
    try:
        # A fresh cache holds no other model's work.
        fresh = getattr(CacheArtifactManager, "with_fresh_cache", nullcontext)
        with checked_cache("inductor") as folder, fresh(), steady_keys():
            # Its default folder is lost at a reboot. PyTorch writes that into the variable, so being set says nothing.
            if folder and os.environ.get(_CACHE_VARIABLE) in (None, default_cache_dir()):
                os.environ[_CACHE_VARIABLE] = str(folder)
            if name in stored:
                _load(stored[name])
            yield
            if saved := torch.compiler.save_cache_artifacts():
                made[name] = saved[0]
    finally:
        shutdown_compile_workers()


@contextmanager
def steady_keys() -> Iterator[None]:
    """A key is a pickle, which would name a memory format after whichever module was the first to import PyTorch."""
    copyreg.pickle(torch.memory_format, lambda value: (pkgutil.resolve_name, (str(value),)))
    try:
        yield
    finally:
        copyreg.dispatch_table.pop(torch.memory_format, None)


def _load(work: bytes) -> None:
    try:
        torch.compiler.load_cache_artifacts(work)
    except Exception as error:  # it unpickles, so anything can be raised
        log.warning("the engine file's compiled code does not load, so it is compiled again: %s", one_line(error))
