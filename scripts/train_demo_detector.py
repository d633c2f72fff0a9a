"""Train the demo's detector from scratch on the rendered scene, and write it as src/camloom/demo/detector.onnx.

    python scripts/train_demo_detector.py

It needs the `torch` extra and takes about 13 minutes on one core: 2 to render and 11 to train. It uses the scenes with
seeds from 1000 up, so smaller seeds are held out. Run it again whenever the look of the scene changes;
tests/demo/test_detector.py measures the result. Everything is seeded, though another CPU may round differently.
The packaged file was trained in several stages, so one run does not reproduce it and may score a little lower.

The file has the interface of a YOLOv8 export at batch 1, so that it takes the same way through camloom as a real one.
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import av
import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from camloom.demo import LABELS, MODEL, Scene, write_clip
from camloom.files import written_whole

HEIGHT, WIDTH = 192, 320
PADDING = 114
STRIDES = (8, 16, 32)
CHANNELS = 4 + len(LABELS)
FIRST_SEED = 1000
FRAMES_PER_SCENE = 12
# Large frames are slow to render, and once shrunk they differ little from 960x540.
SIZES = (
    (640, 360), (160, 90), (640, 480), (320, 180), (960, 540), (160, 120), (640, 360), (320, 240), (240, 136),
    (480, 270), (1280, 720), (640, 360), (160, 90),
)  # fmt: skip
BATCH = 8
# An object less visible than this is neither taught nor penalised.
MIN_VISIBLE = 0.35


@dataclass(frozen=True)
class Sample:
    """A letterboxed frame as uint8 [3, H, W], and a row of x1, y1, x2, y2, class and visible for each object."""

    image: Tensor
    objects: Tensor


def render_samples(scenes: int) -> list[Sample]:
    """Frames far apart in time, at many sizes, decoded from H.264 of varied quality."""
    samples = []
    with TemporaryDirectory() as folder:
        path = Path(folder) / "clip.mp4"
        for seed in range(FIRST_SEED, FIRST_SEED + scenes):
            scene = Scene(seed, *SIZES[seed % len(SIZES)], fps=0.4)
            # At so low a frame rate, x264 spends many more bits on each frame than the same crf would at 30 fps.
            write_clip(scene, path, FRAMES_PER_SCENE, crf=Random(seed).randint(24, 42))
            with av.open(str(path)) as container:
                for index, frame in enumerate(container.decode(video=0)):
                    rows = [(*truth.box, truth.class_id, truth.visible) for truth in scene.truth(index)]
                    pixels = torch.from_numpy(frame.to_ndarray(format="rgb24", src_colorspace="ITU709"))
                    samples.append(letterbox(pixels, torch.tensor(rows)))
    return samples


def letterbox(pixels_hwc: Tensor, objects: Tensor) -> Sample:
    scale = min(HEIGHT / pixels_hwc.shape[0], WIDTH / pixels_hwc.shape[1])
    height, width = (round(side * scale) for side in pixels_hwc.shape[:2])
    top, left = (HEIGHT - height) // 2, (WIDTH - width) // 2
    resized = functional.interpolate(pixels_hwc.permute(2, 0, 1)[None].float(), (height, width), mode="bilinear")
    image = torch.full((3, HEIGHT, WIDTH), PADDING, dtype=torch.uint8)
    image[:, top : top + height, left : left + width] = resized[0].round()
    boxes = objects[:, :4] * scale + torch.tensor([left, top, left, top])
    return Sample(image, torch.cat([boxes, objects[:, 4:]], 1))


def augment(sample: Sample, rng: Random) -> Sample:
    """Mirror, shift against the grid of cells and swap colours, so that the frames are not learnt by rote."""
    image, objects = sample.image, sample.objects.clone()
    if rng.random() < 0.5:
        image = image.flip(2)
        objects[:, [0, 2]] = WIDTH - objects[:, [2, 0]]
    if rng.random() < 0.3:
        image = image[rng.sample(range(3), 3)]
    if rng.random() < 0.7:
        right, down = rng.randint(-8, 8), rng.randint(-12, 4)
        image = functional.pad(image, (right, -right, down, -down), value=PADDING)
        shifted = objects[:, :4] + torch.tensor([right, down, right, down])
        objects[:, :4] = shifted.clamp(min=0).minimum(torch.tensor([WIDTH, HEIGHT, WIDTH, HEIGHT]))
        objects[:, 5] *= area(objects[:, :4]) / area(shifted).clamp(min=1e-6)
    return Sample(image, objects)


def blank(rng: Random) -> Sample:
    """What a dead or covered camera shows: one flat colour, and no objects."""
    grey = rng.choice((0, 16, 255, rng.randrange(256)))
    colour = [grey] * 3 if rng.random() < 0.7 else [rng.randrange(256) for _ in range(3)]
    return letterbox(torch.tensor(colour, dtype=torch.uint8).expand(rng.choice((90, 120)), 160, 3), torch.zeros(0, 6))


class Block(nn.Module):
    """Convolution, batch normalisation and ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=min(1, kernel // 2), bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x)).relu_()

    def fold(self) -> None:
        """Make the normalisation part of the convolution."""
        assert isinstance(self.norm, nn.BatchNorm2d)
        self.conv, self.norm = nn.utils.fuse_conv_bn_eval(self.conv.eval(), self.norm.eval()), nn.Identity()


class Detector(nn.Module):
    """A small residual backbone, a top-down path, and one head for each stride. `to_onnx` repeats this wiring."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = Block(3, 24, kernel=6, stride=4)
        self.down = nn.ModuleList([Block(24, 40, stride=2), Block(40, 40, stride=2), Block(40, 40, stride=2)])
        self.residual = nn.ModuleList([Block(40, 40) for _ in STRIDES])
        self.merge = nn.ModuleList([Block(40, 40) for _ in STRIDES])
        self.refine = nn.ModuleList([Block(40, 48, kernel=1) for _ in STRIDES])
        self.predict = nn.ModuleList([nn.Conv2d(48, CHANNELS, 1) for _ in STRIDES])
        for conv in self.predict:
            assert isinstance(conv, nn.Conv2d) and conv.bias is not None
            # Start from boxes of a likely size and low scores, since nearly every cell is background.
            conv.weight.data *= 0.1
            conv.bias.data = torch.tensor([0, 0, -0.5, -0.5] + [-4.5] * len(LABELS))

    def forward(self, images: Tensor) -> Tensor:
        """Logits, as [batch, CHANNELS, cells]."""
        x, levels = self.stem(images), []
        for down, residual in zip(self.down, self.residual, strict=True):
            x = down(x)
            x = x + residual(x)
            levels.append(x)
        outputs: list[Tensor] = []
        for level in reversed(range(len(STRIDES))):
            x = self.merge[level](levels[level] + functional.interpolate(x, scale_factor=2) if outputs else x)
            outputs.insert(0, self.predict[level](self.refine[level](x)).flatten(2))
        return torch.cat(outputs, 2)


def grid() -> tuple[Tensor, Tensor]:
    """Each cell's centre as [2, cells], and its stride as [cells]."""
    cells = [
        (x + stride / 2, y + stride / 2, stride)
        for stride in STRIDES
        for y in range(0, HEIGHT, stride)
        for x in range(0, WIDTH, stride)
    ]
    table = torch.tensor(cells).T.contiguous()
    return table[:2], table[2]


CELL_CENTRES, CELL_STRIDES = grid()
# A box's centre lies within two strides of its cell's, and its sides are up to ten strides long.
CENTRE_ORIGIN, CENTRE_RANGE, SIZE_RANGE = CELL_CENTRES - 2 * CELL_STRIDES, 4 * CELL_STRIDES, 10 * CELL_STRIDES


def decode(logits: Tensor) -> Tensor:
    """YOLOv8's rows: centre x, centre y, width, height, then a probability for each class."""
    centre, size, scores = logits.sigmoid().split([2, 2, len(LABELS)], 1)
    return torch.cat([centre * CENTRE_RANGE + CENTRE_ORIGIN, size * size * SIZE_RANGE, scores], 1)


def area(boxes_xyxy: Tensor) -> Tensor:
    return (boxes_xyxy[..., 2:] - boxes_xyxy[..., :2]).clamp(min=0).prod(-1)


def assign(objects: Tensor) -> tuple[Tensor, Tensor]:
    """For each cell, the row of the nearest object of its scale, and whether that is near enough to be its target."""
    if not len(objects):
        return torch.zeros(len(CELL_STRIDES), 6), torch.zeros(len(CELL_STRIDES), dtype=torch.bool)
    centres = (objects[:, :2] + objects[:, 2:4])[:, :, None] / 2
    sizes = (objects[:, 2:4] - objects[:, :2])[:, :, None]
    class_ids, visible = objects[:, 4:5], objects[:, 5:6]
    # Buses in neighbouring lanes can share a cell of stride 32, so they are taught at stride 16 as well.
    fits = (8 * 2**class_ids == CELL_STRIDES) | ((CELL_STRIDES == 16) & (class_ids == LABELS.index("bus")))
    reach = torch.maximum(0.3 * sizes, 0.7 * CELL_STRIDES).minimum(1.5 * CELL_STRIDES)
    offset = ((centres - CELL_CENTRES) / reach).abs()
    near = fits & (offset.amax(1) < 1)
    # Of two objects that claim a cell, the one in front is the one that the network can see.
    cost = torch.where(
        near, torch.hypot(offset[:, 0], offset[:, 1]) + (1 - visible) + 9 * (visible < MIN_VISIBLE), math.inf
    )
    lowest, rows = cost.min(0)
    return objects[rows], lowest.isfinite()


def loss_of(logits: Tensor, samples: list[Sample]) -> Tensor:
    """Generalised IoU for boxes, and a focal loss that teaches each score to be its box's IoU."""
    targets, claimed = (torch.stack(part) for part in zip(*(assign(s.objects) for s in samples), strict=True))
    taught = claimed & (targets[..., 5] >= MIN_VISIBLE)
    wanted = targets[taught]
    rows = decode(logits).transpose(1, 2)[taught]
    boxes, truth = torch.cat([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2], 1), wanted[:, :4]
    low, high = boxes.minimum(truth), boxes.maximum(truth)
    overlap, hull = area(torch.cat([high[:, :2], low[:, 2:]], 1)), area(torch.cat([low[:, :2], high[:, 2:]], 1))
    union = area(boxes) + area(truth) - overlap
    iou = overlap / union
    box_loss = (1 - iou + (hull - union) / hull).sum()

    score_logits = logits[:, 4:].transpose(1, 2)
    goal = torch.zeros_like(score_logits)
    goal[taught] = functional.one_hot(wanted[:, 4].long(), len(LABELS)) * iou.detach()[:, None]
    entropy = functional.binary_cross_entropy_with_logits(score_logits, goal, reduction="none")
    # The constant keeps pressing down the easy background, which a pure focal loss leaves close to the threshold.
    weight = ((score_logits.sigmoid() - goal).abs() + 0.2) * (taught | ~claimed)[..., None]
    return (2 * box_loss + 2 * (weight * entropy).sum()) / max(1, len(wanted))


def as_input(samples: list[Sample]) -> Tensor:
    """[batch, 3, H, W] from 0 to 1, stored channels last. NumPy interleaves bytes much faster than PyTorch."""
    pixels = np.stack([np.stack(list(sample.image.numpy()), axis=-1) for sample in samples])
    return torch.from_numpy(pixels.astype(np.float32)).div_(255).permute(0, 3, 1, 2)


def train(samples: list[Sample], steps: int) -> Detector:
    torch.manual_seed(0)
    rng = Random(0)
    model = Detector()
    for parameter in model.parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    rates = [8e-3 * min(step / 100, 1.005 - step / steps) for step in range(1, steps + 1)]
    descend(model, rates, lambda: [augment(sample, rng) for sample in rng.sample(samples, BATCH)])
    for block in [module for module in model.modules() if isinstance(module, Block)]:
        block.fold()
    return model


def settle(model: Detector, samples: list[Sample], steps: int) -> None:
    """Gentle last steps on the folded network. Blank frames join only now, when they cannot skew batch statistics."""
    rng = Random(1)
    rates = [2e-4 * min(step / 20, 1.005 - step / steps) for step in range(1, steps + 1)]
    descend(model, rates, lambda: [blank(rng), *(augment(sample, rng) for sample in rng.sample(samples, BATCH - 1))])


def descend(model: Detector, rates: list[float], next_batch: Callable[[], list[Sample]]) -> None:
    """One step for each learning rate."""
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=0.03, fused=True)
    running = 0.0
    for step, rate in enumerate(rates, 1):
        optimizer.param_groups[0]["lr"] = rate
        batch = next_batch()
        loss = loss_of(model(as_input(batch)), batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        running += loss.item()
        if step % 200 == 0:
            print(f"step {step} of {len(rates)}: loss {running / 200:.3f}", flush=True)
            running = 0.0


class Graph:
    """ONNX nodes, written directly: PyTorch's exporter adds stack traces, and its output changes between releases."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def op(self, op_type: str, *inputs: str | Tensor, **attributes: Any) -> str:
        name = f"{op_type.lower()}_{len(self.nodes)}"
        names = [value if isinstance(value, str) else self._weight(value) for value in inputs]
        self.nodes.append(helper.make_node(op_type, names, [name], name=name, **attributes))
        return name

    def conv(self, x: str, conv: nn.Module) -> str:
        assert isinstance(conv, nn.Conv2d) and conv.bias is not None
        shape = {"kernel_shape": conv.kernel_size, "strides": conv.stride, "pads": conv.padding * 2}
        return self.op("Conv", x, conv.weight, conv.bias, **shape)

    def block(self, x: str, block: nn.Module) -> str:
        assert isinstance(block, Block)
        return self.op("Relu", self.conv(x, block.conv))

    def channels(self, x: str, start: int, stop: int) -> str:
        return self.op("Slice", x, torch.tensor([start]), torch.tensor([stop]), torch.tensor([1]))

    def _weight(self, value: Tensor) -> str:
        self.weights.append(numpy_helper.from_array(value.detach().numpy(), f"weight_{len(self.weights)}"))
        return self.weights[-1].name


def to_onnx(model: Detector) -> onnx.ModelProto:
    graph = Graph()
    x, levels = graph.block("images", model.stem), []
    for down, residual in zip(model.down, model.residual, strict=True):
        x = graph.block(x, down)
        x = graph.op("Add", x, graph.block(x, residual))
        levels.append(x)
    outputs: list[str] = []
    for level in reversed(range(len(STRIDES))):
        if outputs:
            nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            x = graph.op("Add", levels[level], graph.op("Resize", x, "", torch.tensor([1.0, 1, 2, 2]), **nearest))
        x = graph.block(x, model.merge[level])
        logits = graph.conv(graph.block(x, model.refine[level]), model.predict[level])
        outputs.insert(0, graph.op("Reshape", logits, torch.tensor([1, CHANNELS, -1])))
    rows = graph.op("Sigmoid", graph.op("Concat", *outputs, axis=2))
    centre = graph.op("Add", graph.op("Mul", graph.channels(rows, 0, 2), CENTRE_RANGE), CENTRE_ORIGIN[None])
    root = graph.channels(rows, 2, 4)
    size = graph.op("Mul", graph.op("Mul", root, root), SIZE_RANGE)
    graph.op("Concat", centre, size, graph.channels(rows, 4, CHANNELS), axis=1)
    graph.nodes[-1].output[0] = "output0"

    images = helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, [1, 3, HEIGHT, WIDTH])
    output = helper.make_tensor_value_info("output0", onnx.TensorProto.FLOAT, [1, CHANNELS, len(CELL_STRIDES)])
    body = helper.make_graph(graph.nodes, "demo_detector", [images], [output], graph.weights)
    proto = helper.make_model(body, ir_version=8, opset_imports=[helper.make_opsetid("", 17)], producer_name="camloom")
    helper.set_model_props(proto, {"names": str(dict(enumerate(LABELS))), "head": "yolov8"})
    return proto


def export(model: Detector, example: Sample, path: Path) -> None:
    """Write the ONNX file, once it is seen to compute what the trained network does."""
    proto = to_onnx(model)
    onnx.checker.check_model(proto, full_check=True)
    images = as_input([example]).contiguous()
    session = onnxruntime.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])
    exported = session.run(None, {"images": images.numpy()})[0]
    np.testing.assert_allclose(exported, decode(model(images)).detach().numpy(), rtol=1e-3, atol=1e-3)
    with written_whole(path) as draft:
        draft.write_bytes(proto.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scenes", type=int, default=260, help=f"cameras to render, {FRAMES_PER_SCENE} frames each")
    parser.add_argument("--steps", type=int, default=6500, help=f"training steps of {BATCH} frames")
    parser.add_argument("--out", type=Path, default=MODEL, help="the ONNX file to write")
    arguments = parser.parse_args()
    if arguments.scenes < 1 or arguments.steps < 1:
        parser.error("--scenes and --steps must be 1 or more")
    if not arguments.out.parent.is_dir():
        parser.error(f"--out: the folder {arguments.out.parent} does not exist")
    # More threads would sum in another order, and give other weights.
    torch.set_num_threads(1)
    samples = render_samples(arguments.scenes)
    print(f"rendered {len(samples)} frames", flush=True)
    model = train(samples, arguments.steps)
    settle(model, samples, math.ceil(arguments.steps / 16))
    export(model, samples[0], arguments.out)
    print(f"wrote {arguments.out}")


if __name__ == "__main__":
    main()
