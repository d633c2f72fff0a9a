"""Launches of nms.cu."""

from pathlib import Path
from typing import Any

from camloom.runtime.arrays import Tensor
from camloom.runtime.cuda import SUFFIX, CudaKernel, blocks
from camloom.runtime.transfer import clear

_SOURCE = Path(__file__).with_name("nms.cu")
_GATHER = CudaKernel(_SOURCE, "nms_gather", "GatherArgs")
_SUPPRESS = CudaKernel(_SOURCE, "suppress", "SuppressArgs")


def nms(
    gpu: int,
    stream: int,
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor | None,
    threshold: float,
    arguments: dict[str, Any],
) -> None:
    batch, rows = scores.shape
    class_strides = classes.strides if classes else (0, 0)
    clear(gpu, stream, arguments["found"], batch)
    _GATHER.launch(
        gpu,
        stream,
        blocks(batch * rows, 256),
        256,
        SUFFIX[boxes.dtype],
        **arguments,
        box_data=boxes.address,
        score_data=scores.address,
        class_data=classes.address if classes else 0,
        class_bytes=classes.itemsize if classes else 0,
        box_image=boxes.strides[0],
        box_row=boxes.strides[1],
        box_column=boxes.strides[2],
        score_image=scores.strides[0],
        score_row=scores.strides[1],
        class_image=class_strides[0],
        class_row=class_strides[1],
        threshold=threshold,
    )
    suppress(gpu, stream, arguments)


def suppress(gpu: int, stream: int, arguments: dict[str, Any]) -> None:
    _SUPPRESS.launch(gpu, stream, arguments["batch"], 1024, **arguments)
