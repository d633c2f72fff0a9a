"""Launches of decode_yolo.cu."""

from pathlib import Path
from typing import Any

from camloom.ops._core.cuda import SUFFIX, Kernel, blocks
from camloom.ops._core.transfer import clear, upload
from camloom.ops.decode_yolo.layouts import Rows
from camloom.ops.nms.cuda import suppress

_SCAN = Kernel(Path(__file__).with_name("decode_yolo.cu"), "yolo_scan", "ScanArgs")


def decode_yolo(gpu: int, stream: int, rows: Rows, dtype: str, thresholds: bytes, arguments: dict[str, Any]) -> None:
    batch = arguments["batch"]
    clear(gpu, stream, arguments["found"], batch)
    upload(gpu, stream, arguments["thresholds"], thresholds)
    _SCAN.launch(gpu, stream, batch * blocks(rows.rows, 128), 128, SUFFIX[dtype], **(arguments | rows._asdict()))
    suppress(gpu, stream, arguments)
