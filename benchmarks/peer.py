"""What a skilled engineer writes without camloom: several processes, NVDEC, a CUDA graph and torchvision's NMS.

It does YOLOv8n on 60 files and writes each frame's boxes as JSON, without tracking. Of camloom it uses only the
conversion of the ONNX file to a plain PyTorch module, which stands for the model's own.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.common import CLIP, DETECTORS, hardware, repeated

CAMERAS = 60
_SIDE, _SCORE, _IOU = 640, 0.25, 0.45


def _network(batch: int) -> tuple[Any, Any, Any]:
    import torch

    from camloom.engine.backends.torch.lowering import lower
    from camloom.graph import make_dynamic

    torch.backends.cudnn.benchmark = True
    module = lower(make_dynamic(DETECTORS["yolov8n"].path), torch.device("cuda"), half=True)
    images = torch.full((batch, 3, _SIDE, _SIDE), 114 / 255, device="cuda").half().to(memory_format=torch.channels_last)

    def forward() -> tuple[Any, Any, Any]:
        rows = module(images)[0].float().transpose(1, 2)
        centres, sizes = rows[..., :2], rows[..., 2:4]
        return torch.cat([centres - sizes / 2, centres + sizes / 2], -1), *rows[..., 4:].max(-1)

    for _ in range(2):
        forward()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = forward()
    return images, graph, outputs


def _work(clip: Path, cameras: int, seconds: float, ready: Any, rates: Any) -> None:
    import PyNvVideoCodec as nvc
    import torch
    from torchvision.ops import batched_nms

    torch.set_grad_enabled(False)
    torch.cuda.set_stream(stream := torch.cuda.Stream())
    images, graph, (boxes, scores, classes) = _network(cameras)

    def frames() -> Any:
        demuxer, colour = nvc.CreateDemuxer(str(clip)), nvc.OutputColorType.RGBP
        options = {"cudastream": stream.cuda_stream, "usedevicememory": True, "outputColorType": colour}
        decoder = nvc.CreateDecoder(gpuid=0, codec=demuxer.GetNvCodecId(), cudacontext=0, **options)
        for packet in demuxer:
            yield from map(torch.from_dlpack, decoder.Decode(packet))

    sources = [frames() for _ in range(cameras)]
    _, height, width = torch.stack([next(source) for source in sources]).shape[1:]
    scaled = round(height * _SIDE / width)
    top, count = (_SIDE - scaled) // 2, 0
    origin = torch.tensor([0, top, 0, top], device="cuda")
    ready.wait()
    start_s = time.monotonic()
    with tempfile.TemporaryFile("w") as file:
        while time.monotonic() < start_s + seconds:
            pictures = torch.stack([next(source) for source in sources]).half()
            images[:, :, top : top + scaled] = (
                torch.nn.functional.interpolate(pictures, (scaled, _SIDE), mode="bilinear") / 255
            )
            graph.replay()
            where = (scores >= _SCORE).nonzero(as_tuple=True)
            kept = batched_nms(boxes[where], scores[where], where[0] * 80 + classes[where], _IOU)
            columns = where[0], classes[where], scores[where], (boxes[where] - origin) * (width / _SIDE)
            objects: list[list[Any]] = [[] for _ in sources]
            for camera, class_id, score, *box in torch.column_stack(columns)[kept].tolist():
                objects[int(camera)].append({"class_id": int(class_id), "score": score, "box": box})
            file.writelines(json.dumps({"camera": x, "objects": found}) + "\n" for x, found in enumerate(objects))
            count += cameras
    rates.put(count / (time.monotonic() - start_s))


def peer_rate(clip: Path, processes: int, seconds: float) -> float:
    context = multiprocessing.get_context("spawn")
    arguments = clip, CAMERAS // processes, seconds, context.Barrier(processes), (rates := context.Queue())
    workers = [context.Process(target=_work, args=arguments, daemon=True) for _ in range(processes)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
    return sum(rates.get(timeout=1) for _ in workers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=4)
    processes = parser.parse_args().processes
    with tempfile.TemporaryDirectory() as folder:
        rate = peer_rate(repeated(CLIP, 3, Path(folder, "clip.mp4")), processes, 4)
    print(f"{rate:,.0f} frames/s with {processes} processes, on {hardware(gpu=True)}")


if __name__ == "__main__":
    main()
