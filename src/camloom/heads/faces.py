"""Face detectors that give a score, a box and five landmarks for each cell of several grids."""

from abc import abstractmethod
from types import SimpleNamespace
from typing import Any

import numpy as np

from camloom.heads.arrays import Arrays
from camloom.heads.head import Head, Limits, Sample, not_scores
from camloom.ops.letterbox.batch import Preprocessing

_LANDMARKS = 5


class _Grids(Head):
    """The outputs come in groups, such as the scores and the boxes. Each has one for each stride, from 8 on."""

    names, class_count = ("face",), 1

    def __init__(self, sample: Sample, limits: Limits) -> None:
        self._groups, self._limits = self._positions(sample), limits
        outputs, cells = list(sample.outputs.values()), []
        for level, index in enumerate(self._groups[0]):
            y, x = np.indices(_grid(sample, level)).reshape(2, -1)
            each = np.column_stack([x, y, np.ones_like(x)]) * (8 << level)
            cells.append(each.repeat(outputs[index].shape[1] // len(x), 0))
        self._cells = np.concatenate(cells, dtype=np.float32)  # each row's x, y and stride
        self._copies: dict[Any, Any] = {}
        if outputs[self._groups[-1][0]].shape[2] == 2 * _LANDMARKS:
            self._add_fields(limits, keypoints=2 * _LANDMARKS)

    @classmethod
    @abstractmethod
    def _positions(cls, sample: Sample) -> list[list[int]]:
        """Of each group's outputs: first the scores, and last any landmarks. Empty if the shapes do not fit."""

    @abstractmethod
    def _rows(self, xp: Any, cells: Any, *groups: Any) -> tuple[Any, Any]:
        """Corners [B,N,4] and scores [B,N]."""

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        if not (groups := cls._positions(sample)):
            return cls.needs
        return not_scores(np.concatenate([list(sample.outputs.values())[index] for index in groups[0]], 1))

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return True

    def decode(self, outputs: list[Any], stream: int | None) -> Any:
        arrays = Arrays(outputs[0], stream)
        with arrays.place.current():
            xp, cells = arrays.xp, arrays.constant(self._cells, self._copies)
            groups = [arrays.of(xp.concatenate([outputs[index] for index in group], 1)) for group in self._groups]
            boxes, scores = self._rows(xp, cells, *groups)
            found = arrays.objects(boxes, scores, xp.zeros_like(scores), **self._limits.of_decoding())
            if "keypoints" not in self.fields:
                return found
            at = cells[arrays.of(found.indices, "int64")][:, :, None]
            offsets = arrays.rows(groups[-1], found.indices).reshape(len(at), -1, _LANDMARKS, 2)
            return SimpleNamespace(**vars(found), keypoints=arrays.of(at[..., :2] + offsets * at[..., 2:]))


def _grid(sample: Sample, level: int) -> tuple[int, ...]:
    return tuple(-(-side // (8 << level)) for side in sample.input_size)


def _fitting(sample: Sample, groups: list[list[int]], widths: tuple[int, ...], anchors: int) -> list[list[int]]:
    shapes = [array.shape[1:] for array in sample.outputs.values()]
    fits = all(
        shapes[index] == (anchors * np.prod(_grid(sample, level)), width)
        for group, width in zip(groups, widths, strict=False)
        for level, index in enumerate(group)
    )
    return groups if fits else []


class Scrfd(_Grids):
    name = "scrfd"
    needs = "it needs [batch, anchors, 1] for each stride, then [batch, anchors, 4], and perhaps [batch, anchors, 10]"
    preprocessing = Preprocessing("rgb", "corner", 0, 1.0, (127.5,) * 3, (128.0,) * 3)

    @classmethod
    def _positions(cls, sample: Sample) -> list[list[int]]:
        if len(sample.outputs) not in (6, 9, 10, 15):
            return []
        levels, anchors = (3, 2) if len(sample.outputs) < 10 else (5, 1)
        shapes = [array.shape for array in sample.outputs.values()]
        if any(len(shape) != 3 for shape in shapes):
            return []
        order = sorted(range(len(shapes)), key=lambda index: (shapes[index][2], -shapes[index][1]))
        return _fitting(sample, np.reshape(order, (-1, levels)).tolist(), (1, 4, 2 * _LANDMARKS), anchors)

    def _rows(self, xp: Any, cells: Any, *groups: Any) -> tuple[Any, Any]:
        reach = groups[1] * cells[:, 2:]
        return xp.concatenate([cells[:, :2] - reach[..., :2], cells[:, :2] + reach[..., 2:]], 2), groups[0][..., 0]


class YuNet(_Grids):
    name = "yunet"
    needs = "it needs the outputs cls_8, obj_8, bbox_8 and kps_8, and the same for 16 and 32"
    preprocessing = Preprocessing("bgr", "corner", pad=0)

    @classmethod
    def _positions(cls, sample: Sample) -> list[list[int]]:
        names = [f"{kind}_{stride}" for kind in ("cls", "obj", "bbox", "kps") for stride in (8, 16, 32)]
        if not set(names) <= set(sample.outputs):
            return []
        groups = np.reshape(list(map(list(sample.outputs).index, names)), (4, 3)).tolist()
        return _fitting(sample, groups, (1, 1, 4, 2 * _LANDMARKS), 1)

    def _rows(self, xp: Any, cells: Any, *groups: Any) -> tuple[Any, Any]:
        classes, objectness, boxes, _ = groups
        middle, half = cells[:, :2] + boxes[..., :2] * cells[:, 2:], xp.exp(boxes[..., 2:]) * cells[:, 2:] / 2
        scores = xp.sqrt(classes.clip(0, 1) * objectness.clip(0, 1))
        return xp.concatenate([middle - half, middle + half], 2), scores[..., 0]
