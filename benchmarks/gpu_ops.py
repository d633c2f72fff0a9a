"""The operators on a GPU, beside their peers and the memory's own speed. Times are milliseconds."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torchvision.ops import batched_nms

from benchmarks import tensors
from benchmarks.common import hardware
from camloom import ops

Work = Callable[[], Any]


def milliseconds(work: Work, calls: int = 20) -> float:
    """The median of five timings of calls in a row. The host's time counts wherever the GPU has to wait for it."""
    work()
    times = []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start) / calls)
    return statistics.median(times)


def in_a_graph(work: Work, calls: int = 10) -> float:
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            work()
    return milliseconds(graph.replay, 4) / calls


def torch_peaks(x: Any, threshold: float) -> Any:
    """CenterNet's decoding."""
    scores, indices = (x * (functional.max_pool2d(x, 3, 1, 1) == x)).flatten(1).topk(100)
    return scores, indices, scores >= threshold


def torchvision_yolo(output: Any, threshold: float) -> Any:
    """Filter first, then one NMS in which each image and class is a group."""
    scores, classes = output[:, 4:].max(1)
    images, rows = torch.nonzero(scores >= threshold, as_tuple=True)
    centres, sizes = output[images, :4, rows].float().split(2, 1)
    boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
    return batched_nms(boxes, scores[images, rows].float(), images * 80 + classes[images, rows], 0.45)


class Table:
    def __init__(self, profile: bool) -> None:
        self._profile = profile

    def row(self, name: str, ours: Callable[..., Any], **others: Work) -> None:
        torch.cuda.synchronize()
        before = torch.cuda.memory_allocated()
        work = partial(ours, out=ours())
        used = (torch.cuda.memory_allocated() - before) / (1 << 20)
        peers = {key: milliseconds(peer, 1 if "vision" in key else 20) for key, peer in others.items()}
        figures = {"camloom": milliseconds(work), "in a graph": in_a_graph(work), **peers}
        print(f"{name:44}{used:6.1f} MiB ", *(f" {key} {value:.3f}" for key, value in figures.items()), flush=True)
        if self._profile:
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
                milliseconds(work, 2)
            print("   ", *(f" {x.key} {x.device_time:.1f} us" for x in profile.key_averages() if "camloom" in x.key))


def maps(table: Table, label: str, x: Any, compiled: bool) -> None:
    target, slope = torch.empty_like(x), torch.rand(x.shape[1], dtype=x.dtype, device="cuda")
    copy, pool = partial(target.copy_, x), lambda x: functional.max_pool2d(x, 3, 1, 1)
    peers = {"compiled": partial(torch.compile(pool, dynamic=False), x)} if compiled else {}
    table.row(f"max_pool2d {label}", partial(ops.max_pool2d, x, 3, 1, 1), copy=copy, torch=partial(pool, x), **peers)
    table.row(f"prelu {label}", partial(ops.prelu, x, slope), copy=copy, torch=partial(functional.prelu, x, slope))


def peaks(table: Table, label: str, x: Any, threshold: float, compiled: bool) -> None:
    peers = {"read": x.sum, "torch": partial(torch_peaks, x, threshold)}
    if compiled:
        peers["compiled"] = partial(torch.compile(torch_peaks, dynamic=False), x, threshold)
    table.row(f"find_peaks {label}", partial(ops.find_peaks, x, threshold=threshold), **peers)


def yolo(table: Table, label: str, output: Any, threshold: float, with_peer: bool) -> None:
    peers = {}
    if with_peer:
        peers["torchvision"] = partial(torchvision_yolo, output, threshold)
        peers["torchvision by image"] = lambda: [torchvision_yolo(image[None], threshold) for image in output]
    ours = partial(ops.decode_yolo, output, "yolov8", score_threshold=threshold)
    table.row(f"decode_yolo {label}", ours, read=output.sum, **peers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", action="store_true", help="also show each kernel's time")
    table = Table(parser.parse_args().profile)
    print(hardware(gpu=True))
    made = tensors.noise(64), tensors.sparse_heatmaps(64), tensors.sparse_heatmaps(64, 500)
    noise, sparse, crowded = (torch.from_numpy(x).cuda() for x in made)
    usual, many = (torch.from_numpy(tensors.yolo_output(64, "yolov8", count)).cuda() for count in (300, 3000))
    cases = {"float32": (64, torch.float32), "float16": (64, torch.float16), "batch 1": (1, torch.float32)}
    for label, (batch, dtype) in cases.items():
        headline = label == "float32"
        maps(table, label, (noise[:batch] - 0.5).to(dtype), headline)
        peaks(table, f"sparse, {label}", sparse[:batch].to(dtype), 0.3, headline)
        peaks(table, f"noise, {label}", noise[:batch].to(dtype), 0.3, headline)
        yolo(table, label, usual[:batch].to(dtype), 0.25, dtype == torch.float32)
    peaks(table, "sparse, threshold 0.001", sparse, 0.001, False)
    peaks(table, "sparse, ten times the objects", crowded, 0.3, False)
    peaks(table, "flat, where every cell is looked at", torch.ones_like(noise), 0.3, False)
    yolo(table, "threshold 0.001", usual, 0.001, False)
    yolo(table, "ten times the candidates", many, 0.25, False)
    maps(table, "channels last", noise.contiguous(memory_format=torch.channels_last), False)
    indexed = {"torch": partial(functional.max_pool2d, noise, 3, 1, 1, return_indices=True)}
    table.row("max_pool2d with indices", partial(ops.max_pool2d, noise, 3, 1, 1, return_indices=True), **indexed)


if __name__ == "__main__":
    main()
