"""The logits of a batch's masks, on their way to the host."""

from typing import Any

import numpy as np

from camloom.heads.masks import MaskSource
from camloom.ops import Patches, crop_masks
from camloom.pipeline.results.masks import HostPatches
from camloom.runtime.arrays import Place, borrow

_FIRST_GRIDS = 2  # for each picture; boxes seldom cover one twice over


class PatchBuffer:
    """One thread's. A GPU writes straight into it, so that only the cells in use cross the bus.

    It grows when a batch does not fit, and so never beyond a whole grid for each slot of the largest batch.
    """

    def __init__(self, gpu: int | None, largest_batch: int) -> None:
        self._gpu, self._largest_batch = gpu, largest_batch
        self._logits = self._target = np.empty(0, np.float32)

    def start(self, source: MaskSource, found: Any, stream: int | None) -> tuple[Any, Any]:
        """Windows and starts, on the head's device."""
        if not len(self._logits):
            self._allocate(_FIRST_GRIDS * self._largest_batch * source.planes.shape[2] * source.planes.shape[3])
        place, (batch, slots) = Place(borrow("planes", source.planes), stream), found.scores.shape
        arrays = place.empty((batch, slots, 4), "int32").native, place.empty((batch * slots + 1,), "int64").native
        options = {"input_size": source.input_size, "coefficients": source.coefficients, "indices": source.indices}
        out = Patches(*arrays, self._logits if place.gpu is None else self._target)
        crop_masks(
            source.planes, found.boxes, found.counts, **options, capacity=len(self._logits), out=out, stream=stream
        )
        return arrays

    def on_host(self, source: MaskSource, windows: Any, starts: Any) -> HostPatches:
        (height, width), (rows, columns) = source.input_size, source.planes.shape[2:]
        return HostPatches(
            windows, starts, self._logits, (width / columns, height / rows), source.coefficients is not None
        )

    def grow_for(self, patches: HostPatches, pictures: int) -> bool:
        """Whether it had to. The batch must then be run again."""
        if (needed := int(patches.starts[pictures * patches.windows.shape[1]])) <= len(self._logits):
            return False
        self._allocate(2 * needed)
        return True

    def _allocate(self, cells: int) -> None:
        if self._gpu is None:
            self._logits = np.empty(cells, np.float32)
            return
        import cupy

        with cupy.cuda.Device(self._gpu):
            pinned = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(4 * cells), 0)
            memory = cupy.cuda.UnownedMemory(pinned.ptr, 4 * cells, pinned, self._gpu)
            self._target = cupy.ndarray((cells,), np.float32, cupy.cuda.MemoryPointer(memory, 0))
        self._logits = np.frombuffer(pinned, np.float32, cells)
