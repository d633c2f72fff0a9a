"""A small detector with the parts of the DETR family, and random weights.

A backbone gives two levels. Sine positions and a masked encoder follow, then the best tokens become queries, and two
decoder layers sample around each query's box and refine it.
"""

import functools
import io
import math
import warnings

import numpy as np
import onnx

from tests import needs
from tests.graph.models import noise, session

torch = needs.module("torch")
nn, F = torch.nn, torch.nn.functional
WIDTH, HEADS, POINTS, QUERIES, CLASSES = 32, 2, 2, 5, 3
LEVELS = ((8, 12), (4, 6))
PICTURE = (3, 64, 96)


def sines(places):
    """WIDTH channels for the coordinates on the last axis, which are shares of the picture."""
    count = WIDTH // (2 * places.shape[-1])
    angles = places[..., None] * (2 * math.pi / 100 ** (torch.arange(count) / count))
    return torch.cat([angles.sin(), angles.cos()], -1).flatten(-2)


def logit(shares):
    return torch.log(shares.clamp(min=1e-5) / (1 - shares).clamp(min=1e-5))


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, x, positions, mask=0):
        parts = self.query(x + positions), self.key(x + positions), self.value(x)
        query, key, value = (part.reshape(len(x), -1, HEADS, WIDTH // HEADS) for part in parts)
        weights = (torch.einsum("bqhd,bkhd->bhqk", query, key) / 4 + mask).softmax(-1)
        return self.norm(x + self.out(torch.einsum("bhqk,bkhd->bqhd", weights, value).flatten(2)))


class DecoderLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend, self.norm = SelfAttention(), nn.LayerNorm(WIDTH)
        self.place, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.offsets, self.weights = (nn.Linear(WIDTH, HEADS * len(LEVELS) * POINTS * n) for n in (2, 1))
        self.refine = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, 4))

    def forward(self, x, boxes_cxcywh, memory):
        batch, positions = len(x), self.place(sines(boxes_cxcywh))
        x = self.attend(x, positions)
        offsets = self.offsets(x + positions).reshape(batch, QUERIES, HEADS, len(LEVELS), POINTS, 2)
        centres, sides = boxes_cxcywh[:, :, None, None, None].split(2, -1)
        grids = (2 * (centres + offsets * sides) - 1).transpose(1, 2).flatten(0, 1)
        values = self.value(memory).split([rows * columns for rows, columns in LEVELS], 1)
        maps = [v.transpose(1, 2).reshape(batch * HEADS, -1, *size) for v, size in zip(values, LEVELS, strict=True)]
        found = torch.cat([F.grid_sample(m, grids[:, :, n], align_corners=False) for n, m in enumerate(maps)], -1)
        weights = self.weights(x + positions).reshape(batch, QUERIES, HEADS, -1).softmax(-1)
        mixed = (found * weights.transpose(1, 2).flatten(0, 1)[:, None]).sum(-1).reshape(batch, WIDTH, QUERIES)
        x = self.norm(x + self.out(mixed.transpose(1, 2)))
        return x, (logit(boxes_cxcywh) + self.refine(x)).sigmoid()


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine = nn.Sequential(
            nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, WIDTH, 3, 2, 1), nn.GroupNorm(4, WIDTH)
        )
        self.coarse = nn.Sequential(nn.SiLU(), nn.Conv2d(WIDTH, WIDTH, 3, 2, 1), nn.GroupNorm(4, WIDTH))
        self.encoder, self.decoder = SelfAttention(), nn.ModuleList([DecoderLayer(), DecoderLayer()])
        self.classify, self.propose = nn.Linear(WIDTH, CLASSES), nn.Linear(WIDTH, 4)

    def forward(self, x):
        fine = self.fine(x)
        levels, centres = [fine, self.coarse(fine)], []
        for level in levels:
            ones = torch.ones_like(level[:, 0])
            across, down = (ones.cumsum(2) - 0.5) / ones.shape[2], (ones.cumsum(1) - 0.5) / ones.shape[1]
            centres.append(torch.stack([across, down], -1).flatten(1, 2))
        centres = torch.cat(centres, 1)
        # The right edge counts as padding, masked with a number that float16 lacks.
        mask = (centres[:, None, None, :, 0] > 0.9).float() * torch.finfo(torch.float32).min
        tokens = torch.cat([level.flatten(2) for level in levels], 2).transpose(1, 2)
        memory = self.encoder(tokens, sines(centres), mask)
        scores = self.classify(memory).amax(-1)
        best = scores.topk(QUERIES).indices
        anchors = logit(torch.cat([centres, torch.full_like(centres, 0.2)], -1))
        boxes_cxcywh = (anchors + self.propose(memory)).gather(1, best[..., None].expand(-1, -1, 4)).sigmoid()
        x = memory[torch.arange(len(x))[:, None], best]
        for layer in self.decoder:
            x, boxes_cxcywh = layer(x, boxes_cxcywh, memory)
        return self.classify(x), boxes_cxcywh, best, scores


@functools.cache
def exported():
    """At a fixed batch of 1, as such models are handed out."""
    file, names = io.BytesIO(), ["logits", "boxes_cxcywh", "best", "scores"]
    with torch.random.fork_rng([]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.default_generator.manual_seed(0)
        example = (torch.zeros(1, *PICTURE),)
        torch.onnx.export(
            Detector().eval(), example, file, input_names=["x"], output_names=names, opset_version=17, dynamo=False
        )
    return onnx.load_from_string(file.getvalue())


@functools.cache
def examples():
    """Four pictures, and ONNX Runtime's outputs for each alone.

    Rounding may swap two tokens that nearly tie, so these are the pictures whose best scores lie furthest apart.
    """
    runner, pictures = session(exported()), noise(64, *PICTURE)
    outputs = [np.concatenate(each) for each in zip(*(runner.run(None, {"x": x[None]}) for x in pictures), strict=True)]
    gaps = np.diff(np.sort(outputs[3])[:, -QUERIES - 1 :]).min(1)
    chosen = np.argsort(gaps)[-4:]
    return pictures[chosen], [output[chosen] for output in outputs]
