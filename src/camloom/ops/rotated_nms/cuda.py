"""Launches of rotated_nms.cu."""

from pathlib import Path
from typing import Any

from camloom.runtime.cuda import CudaKernel, blocks
from camloom.runtime.transfer import clear

_SOURCE = Path(__file__).with_name("rotated_nms.cu")
_GATHER, _SUPPRESS = (CudaKernel(_SOURCE, f"rotated_{name}", "RotatedArgs") for name in ("gather", "suppress"))


def rotated_nms(gpu: int, stream: int, arguments: dict[str, Any]) -> None:
    batch = arguments["batch"]
    clear(gpu, stream, arguments["found"], batch)
    _GATHER.launch(gpu, stream, blocks(batch * arguments["rows"], 256), 256, **arguments)
    _SUPPRESS.launch(gpu, stream, batch, _SUPPRESS.constant("kChunk"), **arguments)
