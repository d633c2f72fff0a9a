"""Launch every CUDA kernel on awkward sizes, with no memory pool to hide a stray access. For the sanitizer:

compute-sanitizer --tool memcheck --error-exitcode 1 python scripts/exercise_kernels.py
compute-sanitizer --tool racecheck --error-exitcode 1 python scripts/exercise_kernels.py
"""

import re
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from camloom import ops
from camloom.ops.decode_centers import LAYOUTS, decode_centers
from camloom.runtime.cuda import CudaKernel

RANDOM = np.random.default_rng(0)


def noise(dtype: str, *shape: int, low: float = 0, high: float = 1) -> Any:
    values = RANDOM.uniform(low, high, shape)
    if dtype != "u1":
        spots = RANDOM.random(shape) < 0.002
        values[spots] = RANDOM.choice([np.nan, np.inf, -np.inf, 6e4, -6e4], spots.sum())
    return cupy.asarray(values.astype(dtype))


def exercise_maps(dtype: str) -> None:
    whole, odd = noise(dtype, 2, 3, 35, 48), noise(dtype, 2, 5, 19, 23)
    for x in (whole, odd, odd[::-1, 1:, ::-1, ::2], odd.transpose(0, 3, 1, 2), whole.transpose(0, 3, 1, 2)):
        for window in ((3, 1, 1), (5, 1, 2), (2, 2, 0), (3, 2, 1), (2, 3, 1, 3, True, True)):
            ops.max_pool2d(x, *window)
        ops.prelu(x, noise(dtype, x.shape[1]))
        ops.find_peaks(x, threshold=0.1, window=5, max_peaks=3, refine=True, sigmoid=True)
    ops.find_peaks(noise(dtype, 1, 1, 1100, 1024), threshold=0.99, max_peaks=30)  # more tiles than one chunk
    ops.find_peaks(noise(dtype, 1, 1, 60, 60), threshold=0, window=1, max_peaks=1500)
    for layout in ("BTC", "BCT"):
        ops.ctc_decode(noise(dtype, 5, 70, 37), blank=0, layout=layout)


def exercise_boxes(dtype: str) -> None:
    boxes = noise(dtype, 1, 1300, 4, high=20)
    ops.nms(
        boxes,
        noise(dtype, 1, 1300),
        cupy.asarray(RANDOM.integers(0, 3, (1, 1300))),
        iou_threshold=0.3,
        max_detections=1200,
    )
    outputs = {"yolov5": (131, 38), "yolov8": (7, 131), "yolox": (42, 7), "end2end": (131, 6), "tensorrtx": (6001,)}
    for layout, shape in (outputs | {"deepstream-yolo-objectness": (131, 7)}).items():
        output = noise(dtype, 2, *shape, low=-1, high=3)
        if layout == "tensorrtx":
            output[:, 0] = 1500
        ops.decode_yolo(
            output, layout, input_size=(32, 64), class_thresholds={1: 0.5}, class_ious={1: 0.2}, max_detections=20
        )
    maps = [noise(dtype, 2, channels, 9, 13) for channels in (3, 2, 2, 10)]
    for layout in LAYOUTS:
        decode_centers(*maps, layout=layout, input_size=(36, 52), sigmoid=False, score_threshold=0.2, max_detections=20)
    for source, shape in (("rgb", (2, 7, 9, 3)), ("nv12", (2, 6, 10))):
        images, ids = noise("u1", *shape, high=255), cupy.asarray(RANDOM.integers(-1, 3, 200))
        ops.letterbox(images, (33, 35), source=source, dtype=np.dtype(dtype))
        ops.letterbox(images, (33, 3), source=source, interpolation="nearest")
        boxes = noise(dtype, 200, 4, low=-3, high=13)
        ops.crop_and_resize(images, boxes, 5, image_ids=ids, source=source, fit="center", dtype="uint8").to_source(
            boxes
        )


def main() -> None:
    cupy.cuda.set_allocator(None)
    launched, find = set(), CudaKernel._find

    def noting(kernel: CudaKernel, gpu: int, variant: str) -> int:
        launched.add(f"{kernel._name}_{variant}".rstrip("_"))
        return find(kernel, gpu, variant)

    CudaKernel._find = noting
    for dtype in ("f4", "f2"):
        exercise_maps(dtype)
        exercise_boxes(dtype)
    cupy.cuda.Device().synchronize()
    sources = "".join(path.read_text() for path in Path(ops.__file__).parent.rglob("*.cu"))
    kernels = set(re.findall(r"^CAMLOOM_KERNEL .*camloom_(\w+)\(", sources, re.MULTILINE))
    kernels |= {f"{kind.lower()}_{name}" for kind, name in re.findall(r"^CAMLOOM_(\w+)\((\w+),", sources, re.MULTILINE)}
    if missed := kernels - launched:
        raise SystemExit(f"these kernels were not launched: {', '.join(sorted(missed))}")
    print(f"launched all {len(kernels)} kernels")


if __name__ == "__main__":
    main()
