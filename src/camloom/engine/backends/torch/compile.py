"""A lowered model through the fusions and `torch.compile`, once for all batch sizes, and from there to a tape."""

import copyreg
import logging
import os
import pkgutil
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from camloom.engine.backends.base import Plan
from camloom.engine.backends.torch.compile_cache import checked_cache
from camloom.engine.backends.torch.cuda_graphs import Replayer, Run, cudnn_flags, planned
from camloom.engine.backends.torch.tape.format import Tape
from camloom.errors import LayerError, one_line

log = logging.getLogger("camloom")
_CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"
_TOLERANCE = 0.02  # of an output's spread, on average; cuDNN may choose another algorithm for the tape


class Compilation:
    """Within the replayer's `preparing`. Afterwards that has its graphs, unless `has_failed`."""

    def __init__(self, module: torch.fx.GraphModule, replayer: Replayer, plan: Plan, half: bool, tapes: bool) -> None:
        self.notices: list[str] = []
        self.tape: Tape | None = None
        self.has_failed, self._replayer = False, replayer
        self._recorder: Any = None
        with _inductor():
            module, refusal = _fused(module, replayer.inputs) if half else (module, None)
            try:
                run, sizes = self._compiled(module, plan, tapes)
            except (torch.OutOfMemoryError, LayerError):
                raise
            except Exception as error:  # a missing C compiler, a GPU too old for Triton, a fault in the compiler
                self.notices.append(
                    f"torch.compile failed, so the model runs more slowly without it: {one_line(error)}"
                )
                self.has_failed = True
                return
            if refusal:
                self.notices.append(f"the convolutions cannot be fused, so the model runs more slowly: {refusal}")
            if not (tapes and self._taped(run, sizes)):
                replayer.capture(run, sizes)

    def _compiled(self, module: torch.fx.GraphModule, plan: Plan, tapes: bool) -> tuple[Run, list[int]]:
        from torch._inductor.compile_fx import compile_fx

        replayer, backend = self._replayer, compile_fx
        if tapes:
            from camloom.engine.backends.torch.tape.recorder import Recorder

            self._recorder = recorder = Recorder(replayer.inputs, replayer.pool)
            backend = lambda graph, inputs: recorder.watching(compile_fx(graph, inputs))  # type: ignore[arg-type,assignment,misc]  # noqa: E731
        # Dynamo compiles a size of 1 apart from all others. Running it as 2 halves the time to start.
        sizes = [size for size in plan.batch.buckets() if size > 1] or [1]
        arguments = replayer.arguments(first := max(plan.batch.opt, sizes[0]))
        for argument, batched in zip(arguments, plan.batched, strict=True):
            if batched and len(sizes) > 1:
                torch._dynamo.maybe_mark_dynamic(argument, 0)
        compiled, arguments_for = (
            torch.compile(module.forward, fullgraph=True, backend=backend),
            weakref.WeakMethod(replayer.arguments),
        )

        def run(size: int) -> Any:
            return compiled(*arguments_for()(size))  # type: ignore[misc]

        # Dynamo's cache would keep the weights alive.
        weakref.finalize(run, torch._dynamo.eval_frame.remove_from_cache, module.forward.__code__).atexit = False
        with cudnn_flags(benchmark=True):  # timing its kernels takes seconds, so only these sizes get that
            compiled(*arguments)
            run(sizes[-1])
        return run, planned(sizes, {first, sizes[-1]}, run)

    def _taped(self, run: Run, sizes: list[int]) -> bool:
        """The replayer's graphs are captured on the way."""
        try:
            self._replayer.capture(lambda size: self._recorder.record(size, lambda: run(size)), sizes)
            self._check(tape := self._recorder.tape())
        except torch.OutOfMemoryError:
            log.info("the compiled model is not kept for the next start, since the GPU has no room to check it")
            return False
        except Exception as error:  # it reads the state of two compilers and a driver, each of which may change
            self.notices.append(f"the compiled model cannot be kept, so every start is slow: {one_line(error)}")
            return False
        self.tape = tape
        return True

    def _check(self, tape: Tape) -> None:
        """The equivalence check: on noise, the tape must give what the graphs give."""
        from camloom.engine.backends.torch.tape.player import Player

        replayer = self._replayer
        player, random = Player(tape, replayer.inputs), torch.Generator(replayer.stream.device).manual_seed(0)
        for buffer in replayer.inputs:
            if buffer.is_floating_point() or buffer.dtype == torch.uint8:
                buffer.copy_(
                    torch.rand(buffer.shape, generator=random, device=buffer.device)
                    * (1 if buffer.is_floating_point() else 255)
                )
        for size in {min(tape.buckets), max(tape.buckets)}:
            for got, wanted in zip(player.play(size), replayer.replay(size), strict=True):
                # Sorted, since near ties may swap a DETR's rows.
                got, wanted = (x.float().nan_to_num(0, 0, 0).flatten().sort().values for x in (got, wanted))
                if got.numel() and (got - wanted).abs().mean() > _TOLERANCE * wanted.std(correction=0):
                    raise ArithmeticError("its tape gives other results")
        for buffer in replayer.inputs:
            buffer.zero_()
        replayer.stream.synchronize()


def _fused(module: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> tuple[torch.fx.GraphModule, str | None]:
    """The module with fused convolutions, or else as it is, perhaps with the reason."""
    if torch.cuda.get_device_capability() < (8, 0):  # Triton has no tensor cores there
        return module, None
    try:
        from camloom.engine.backends.torch.fusion import fused

        return fused(module, inputs), None
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton's compiler raises all kinds
        return module, one_line(error)


@contextmanager
def carried_work(stored: Mapping[str, bytes], made: dict[str, bytes]) -> Iterator[None]:
    """PyTorch's own record of what is compiled in the block, from one engine file and for the next."""
    from torch.compiler._cache import CacheArtifactManager

    name = f"torch/inductor-{torch.__version__}"
    with CacheArtifactManager.with_fresh_cache(), _inductor():  # a fresh one holds no other model's work
        try:
            if name in stored:
                torch.compiler.load_cache_artifacts(stored[name])
        except Exception as error:  # it unpickles, so anything can be raised
            log.warning("the engine file's compiled code does not load, so it is compiled again: %s", one_line(error))
        yield
        if saved := torch.compiler.save_cache_artifacts():
            made[name] = saved[0]


@contextmanager
def _inductor() -> Iterator[None]:
    """Its work goes to camloom's cache, and its workers end with the block."""
    from torch._inductor import config
    from torch._inductor.async_compile import shutdown_compile_workers
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    # Its own launcher lets go of a kernel's code, which a tape needs.
    options = {name: False for name in ("use_static_cuda_launcher",) if hasattr(config, name)}
    try:
        with checked_cache("inductor") as folder, steady_keys(), config.patch(options):
            # Its default folder is lost at a reboot. PyTorch writes that into the variable, so being set says nothing.
            if folder and os.environ.get(_CACHE_VARIABLE) in (None, default_cache_dir()):
                os.environ[_CACHE_VARIABLE] = str(folder)
            yield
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
