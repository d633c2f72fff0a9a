"""The PyTorch back end: the lowered graph, and on a GPU, compiled and replayed from CUDA graphs."""

import itertools
import logging
import re
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import onnx

from camloom.engine.backends.base import Backend, Capability, GpuMemoryError, Plan, Stage
from camloom.errors import CamloomError, ModelError, one_line
from camloom.installing import extra_advice
from camloom.layers.nodes import call_of, custom_nodes
from camloom.runtime.arrays import Tensor, borrow
from camloom.runtime.transport import deliver

if TYPE_CHECKING:
    from camloom.engine.backends.torch.cuda_graphs import Replayer
    from camloom.engine.backends.torch.tape.maker import Maker

log = logging.getLogger("camloom")
_POLL_S, _POLLS_PER_NOTICE = 0.1, 150


class Torch(Backend):
    """The other modules of this package import PyTorch, so they too are imported only when they are needed."""

    name, title, modules = "torch", "PyTorch", ("torch",)
    capabilities = Capability.CPU | Capability.AUTO_ON_GPU | Capability.PRECISION

    @classmethod
    def install_advice(cls, gpu: int | None) -> str:
        return extra_advice("torch" if gpu is None else "cuda")

    @classmethod
    def problem(cls, gpu: int | None) -> str | None:
        import torch

        if gpu is None or torch.cuda.is_available():
            return None
        return f"PyTorch {torch.__version__} cannot use CUDA here; install a build of it that fits the driver"

    @classmethod
    def missing_operators(cls, model: onnx.ModelProto) -> list[str]:
        from camloom.engine.backends.torch.lowering import unsupported

        return unsupported(model)

    def __init__(self, plan: Plan) -> None:
        import torch

        super().__init__(plan)
        automatic = "fp32" if self._gpu is None else "fp16"
        self.precision = automatic if plan.precision == "auto" else plan.precision
        self._device = torch.device("cpu") if self._gpu is None else torch.device("cuda", self._gpu)
        self._plan, self._half, self._lock = plan, self.precision == "fp16", threading.Lock()
        self._replayer: Replayer | None = None
        self._module: Any = None
        self._tail: Any = None
        self._layers: Any = None
        self._tape_name = ""
        self._work: dict[str, bytes] = {}  # for an engine file, of a model that has no tape
        self._upgrading: threading.Thread | None = None
        self._closing = threading.Event()
        with _explained(plan.batch.max):
            if self._gpu is None or self._lacks_graphs():
                self._lower()
            else:
                self._open_graphs()

    def _lower(self) -> Any:
        """Gives the part that a CUDA graph can hold."""
        from camloom.engine.backends.torch import lowering, tail

        if custom_nodes(self._plan.model) and not self._layers:
            from camloom.engine.backends.torch.layers import Layers

            self._layers = Layers(self._plan.model)
        self._module = self._module or lowering.lower(self._plan.model, self._device, self._half, self._layers)
        network, self._tail = tail.split_tail(self._module)
        return network

    def _lacks_graphs(self) -> bool:
        plan = self._plan
        if any(None in plan.shape(index, 1) for index in range(len(plan.inputs))):
            self.notices.append("the model's input size is not fixed, so it runs without CUDA graphs")
        elif on_host := [layer for node in custom_nodes(plan.model) if (layer := call_of(node).layer).cuda is None]:
            self.notices.append(f"{on_host[0]} has no cuda version, so it runs on the host, without CUDA graphs")
        return bool(self.notices)

    def _open_graphs(self) -> None:
        """From a tape if there is one. A layer's kernel is the user's, and may change, so no tape holds it."""
        from camloom.engine.backends.torch.tape import format as tapes

        plan = self._plan
        if plan.compile and not custom_nodes(plan.model):
            self._tape_name = tapes.name_for(plan, self._half)
            self._replayer = self._from_tape()
        if self._replayer:
            return
        if not plan.compile:
            self._replayer = self._eager(plan.batch.buckets())
        elif self._tape_name and not plan.waits:
            from camloom.engine.backends.torch.tape.maker import Maker

            maker = Maker(plan, self._tape_name)
            self._upgrading = threading.Thread(target=self._upgrade, args=(maker,), name="camloom-compile", daemon=True)
            try:
                with self._lock:
                    self._upgrading.start()
                    # Only two sizes, since cuDNN may take seconds to plan each.
                    self._replayer = self._eager(sorted({max(plan.batch.max // 8, plan.batch.min), plan.batch.max}))
            except BaseException:
                self.close()
                raise
        else:
            log.info("compiling the model; only the first start on a machine takes long")
            self._replayer = self._compiled()

    def _from_tape(self) -> "Replayer | None":
        from camloom.engine.backends.torch.cuda_graphs import Replayer, planned
        from camloom.engine.backends.torch.tape.format import find
        from camloom.engine.backends.torch.tape.player import Player

        if (tape := find(self._plan, self._tape_name)) is None:
            return None
        if tape.has_tail:
            self._lower()
        replayer = Replayer(self._plan, self._device, self._half)
        with replayer.preparing():
            play = Player(tape, replayer.inputs).play
            replayer.capture(play, planned(sorted(tape.buckets), set(), play))
        return replayer

    def _eager(self, sizes: list[int]) -> "Replayer":
        from camloom.engine.backends.torch.cuda_graphs import Replayer, planned

        network, replayer = self._lower(), Replayer(self._plan, self._device, self._half)
        arguments = {size: replayer.arguments(size) for size in sizes}

        def run(size: int) -> Any:
            return network.forward(*arguments[size])

        with replayer.preparing():
            replayer.capture(run, planned(sizes, set(), run))
        return replayer

    def _compiled(self) -> "Replayer":
        from camloom.engine.backends.torch.compile import Compilation, carried_work
        from camloom.engine.backends.torch.cuda_graphs import Replayer
        from camloom.engine.backends.torch.tape.format import keep

        network, replayer = self._lower(), Replayer(self._plan, self._device, self._half)
        carried = nullcontext() if self._tape_name else carried_work(self._plan.code, self._work)
        with replayer.preparing(), carried:
            result = Compilation(network, replayer, self._plan, self._half, bool(self._tape_name))
        self.notices += result.notices
        if result.tape and not result.notices:  # a later start may do better
            result.tape.has_tail = self._tail is not None
            keep(self._tape_name, result.tape)
        return self._eager(self._plan.batch.buckets()) if result.has_failed else replayer

    def _upgrade(self, maker: "Maker") -> None:
        import torch

        log.info("the model runs more slowly until it is compiled; only the first start on a machine needs that")
        start, waits = time.monotonic(), itertools.count(1)
        with closing(maker):
            while not (self._closing.is_set() or maker.has_ended(_POLL_S)):
                if not next(waits) % _POLLS_PER_NOTICE:
                    log.info("the model has been compiling for %.0f s", time.monotonic() - start)
        if self._closing.is_set():
            return
        try:
            with _explained(self._plan.batch.max), torch.cuda.device(self._device):
                replayer = self._from_tape() or self._compiled()  # which says what the process had met
        except CamloomError as error:
            log.warning("the model goes on without being compiled: %s", error)
            return
        with self._lock:
            slow, self._replayer, self._module = self._replayer, replayer, None
            if slow:
                slow.close()
        self._free_cache()
        for notice in self.notices:
            log.warning("%s", notice)
        log.info("the compiled model has taken over, after %.0f s", time.monotonic() - start)

    def wait(self, timeout_s: float | None = None) -> bool:
        if self._upgrading:
            self._upgrading.join(timeout_s)
        return not (self._upgrading and self._upgrading.is_alive())

    def run(self, inputs: list[Tensor], batch: int) -> list[Any]:
        with _explained(batch):
            tensors = [deliver(tensor, "torch", self._gpu) for tensor in inputs]
            with nullcontext() if self._gpu is None else self._lock:
                if self._replayer:
                    outputs = self._replayer.run(tensors, batch)
                    return list(self._tail.forward(*outputs)) if self._tail else outputs
                return self._run_eagerly(tensors)

    def _run_eagerly(self, tensors: list[Any]) -> list[Any]:
        import torch

        from camloom.engine.backends.torch.cuda_graphs import exact_float32

        with torch.no_grad(), nullcontext() if self._gpu is None else exact_float32():
            # Calling the module itself would print a failure's traceback.
            return [output.clone() for output in self._module.forward(*tensors)]

    def code(self) -> dict[str, bytes]:
        from camloom.engine.backends.torch.tape.format import find

        self.wait()
        tape = find(self._plan, self._tape_name) if self._tape_name else None
        return {self._tape_name: tape.encoded()} if tape else self._work

    @contextmanager
    def staged(self) -> Iterator[Stage]:
        import torch

        if self._replayer is None:
            with super().staged() as stage:
                yield stage
            return
        with self._lock, torch.cuda.stream((replayer := self._replayer).stream):
            replayer.lend()
            images, stream, tail = borrow("input", replayer.inputs[0]), replayer.stream.cuda_stream, self._tail
            if tail:
                yield Stage(images, stream, lambda count: list(tail.forward(*replayer.replay_exactly(count))))
            else:
                yield Stage(images, stream, replayer.replay, replayer.replay_then, replayer.recorded)

    def close(self) -> None:
        self._closing.set()
        self.wait()
        with self._lock:
            if self._replayer:
                self._replayer.close()
            if self._layers:
                self._layers.calls.clear()
            self._module = self._tail = self._replayer = self._stage = None
        self._free_cache()

    def _free_cache(self) -> None:
        from camloom.engine.backends.torch.cuda_graphs import free_cache

        if self._gpu is not None:
            free_cache()


def make_tape() -> None:
    """The maker's process."""
    from camloom.engine.backends.torch.tape.maker import take_order

    Torch(take_order()).close()


@contextmanager
def _explained(batch: int) -> Iterator[None]:
    try:
        yield
    except (IndexError, RuntimeError) as error:
        import torch

        # Only PyTorch's own allocator raises its own type. CUDA, cuDNN and cuBLAS say it in words.
        if isinstance(error, torch.OutOfMemoryError) or re.search("out of memory|_ALLOC(ATION)?_FAILED", str(error)):
            raise GpuMemoryError(f"the GPU is out of memory at batch {batch}; use a smaller batch") from None
        raise ModelError(f"PyTorch failed at batch {batch}: {one_line(error)}") from error
