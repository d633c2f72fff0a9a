"""Handing an array to another library or device. Only a change of device copies."""

from typing import Any

import numpy as np

from camloom.runtime.arrays import Library, Tensor


def deliver(tensor: Tensor, library: Library, gpu: int | None) -> Any:
    """`tensor` as an array of `library` on that device, ordered with each library's current stream."""
    array = tensor.native
    if (tensor.library, tensor.gpu) == (library, gpu):
        return array
    if "torch" in (library, tensor.library):
        import torch

        if tensor.library == "numpy":  # PyTorch takes neither read-only memory nor negative strides
            array = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        elif tensor.library == "cupy":
            array = torch.utils.dlpack.from_dlpack(array if min(tensor.strides, default=0) >= 0 else array.copy())
        array = array.detach().to("cpu" if gpu is None else gpu)
        if library != "cupy":
            return array if library == "torch" else array.numpy()
    import cupy

    if library == "numpy":
        return cupy.asnumpy(array)
    with cupy.cuda.Device(gpu):
        return cupy.from_dlpack(array) if tensor.library == "torch" else cupy.asarray(array)
