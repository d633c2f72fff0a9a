"""Launches of decode_yolo.cu."""

from pathlib import Path
from typing import Any

from camloom.ops.decode_yolo.layouts import Records, Rows
from camloom.ops.nms.cuda import suppress
from camloom.runtime.cuda import SUFFIX, CudaKernel, blocks
from camloom.runtime.transfer import clear, upload

_SOURCE = Path(__file__).with_name("decode_yolo.cu")
_SCANS = {
    Rows: CudaKernel(_SOURCE, "yolo_scan", "ScanArgs"),
    Records: CudaKernel(_SOURCE, "yolo_records", "RecordArgs"),
}
_BLOCK = _SCANS[Rows].constant("kScanBlock")


def decode_yolo(
    gpu: int, stream: int, rows: Rows | Records, dtype: str, thresholds: bytes, arguments: dict[str, Any]
) -> None:
    batch = arguments["batch"]
    clear(gpu, stream, arguments["found"], batch)
    upload(gpu, stream, arguments["thresholds"], thresholds)
    grid = batch * blocks(rows.rows, _BLOCK)
    _SCANS[type(rows)].launch(gpu, stream, grid, _BLOCK, SUFFIX[dtype], **(arguments | rows._asdict()))
    suppress(gpu, stream, arguments)
