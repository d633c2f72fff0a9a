"""Where the samples of a batch lie in a tensor."""

from dataclasses import dataclass, replace
from math import gcd, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """The size of `axis` is `outer * batch * inner`, in that order: [B*heads, T, d] is axis 0 with inner=heads.

    Axes are numbered as in the original model. One exported at batch 1 may drop the batch axis altogether; the
    rewritten tensor then gains one in front, which is axis -1 here.
    """

    axis: int
    outer: int = 1
    inner: int = 1

    @property
    def added(self) -> bool:
        return self.axis < 0

    @property
    def per_sample(self) -> int:
        return self.outer * self.inner

    def at(self, axis: int) -> "Layout":
        return replace(self, axis=axis)

    def moved(self, axis: int) -> int:
        """The number, in the rewritten tensor, of an axis of the original."""
        return axis + self.added

    def split(self, array: Array, batch: int) -> list[Array]:
        """The samples in an array, each shaped as in a batch of one."""
        if self.added:
            return [array[index, ...] for index in range(batch)]
        before, size, after = array.shape[: self.axis], array.shape[self.axis] // batch, array.shape[self.axis + 1 :]
        blocks = array.reshape(prod(before) * self._outer_of(size), batch, -1)
        return [blocks[:, index].reshape(*before, size, *after) for index in range(batch)]

    def join(self, samples: list[Array]) -> Array:
        if self.added:
            return np.stack(samples)
        shape = list(samples[0].shape)
        rows = prod(shape[: self.axis]) * self._outer_of(shape[self.axis])
        shape[self.axis] *= len(samples)
        return np.stack([sample.reshape(rows, -1) for sample in samples], axis=1).reshape(shape)

    def grown(self, sample: Shape, batch: int) -> Shape:
        """The shape of a batch of samples."""
        if self.added:
            return (batch, *sample)
        return tuple(size * batch if axis == self.axis else size for axis, size in enumerate(sample))

    def after_reshape(self, source: Shape, target: Shape, batch: int) -> list["Layout"]:
        """Where the batch can be once the same memory has another shape, likeliest first.

        Above batch 1 there is at most one answer. At batch 1 the batch takes no room, so [T, 1, C] -> [T, 8, C/8]
        may mean [T, B*8, C/8] or [T*B, 8, C/8], and only the nodes that follow can tell.
        """
        before = 1 if self.added else prod(source[: self.axis]) * self.outer
        found = []
        for axis, size in enumerate(target):
            outer, rest = divmod(before, prod(target[:axis]))
            if outer and not rest and size % (outer * batch) == 0:
                found.append(Layout(axis, outer, size // (outer * batch)))
        if alone := [layout for layout in found if layout.per_sample == 1]:
            return alone
        found.sort(key=lambda layout: (layout.axis == len(target) - 1, layout.outer > 1))
        return [*found, ADDED] if batch == before == 1 else found

    def _outer_of(self, size: int) -> int:
        """With a free height or width, the factor that is not 1 may differ from the one that was traced."""
        return size if self.inner == 1 else gcd(size, self.outer)


ADDED = Layout(-1)
Layouts = dict[str, Layout]
