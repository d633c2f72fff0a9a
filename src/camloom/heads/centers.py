"""Heatmap detectors: an object is a peak, and further maps hold its size, its offset and its keypoints."""

import re
from typing import Any

from camloom.heads.head import Head, Limits, Sample, not_scores
from camloom.ops.decode_centers import Centers, decode_centers
from camloom.ops.letterbox.batch import Preprocessing

_ROLES = {"heat": "hm|heat|heatmaps?", "size": "wh|sizes?|scales?", "offset": "reg|offsets?", "points": "hps|kps|lms?"}


class CenterNet(Head):
    name = "centernet"
    needs = "it needs the maps hm [batch, classes, H, W], wh and reg [batch, 2, H, W], and for keypoints hps"
    preprocessing = Preprocessing("bgr", "center", 0, 1 / 255, (0.408, 0.447, 0.470), (0.289, 0.274, 0.278))
    usual_size = (512, 512)
    plain = True

    def __init__(self, sample: Sample, limits: Limits) -> None:
        self._indices, self._input_size, self._limits = self._positions(sample), sample.input_size, limits
        maps = [list(sample.outputs.values())[index] for index in self._indices]
        self._is_logits = not sample.holds_probabilities(self._indices[0])
        self.class_count = maps[0].shape[1]
        point_count = maps[3].shape[1] // 2 if len(maps) > 3 else 0
        if point_count:
            self._add_fields(limits, keypoints=2 * point_count)

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        """Of the heatmap, the sizes, the offsets and perhaps the keypoints. Names decide, or else order and values."""
        arrays = list(sample.outputs.values())
        if len(arrays) < 3 or not all(x.ndim == 4 and x.dtype in ("f2", "f4") and x.size for x in arrays):
            return []
        named = _named(list(sample.outputs))
        if len(named) < 3:
            pairs = [index for index, array in enumerate(arrays) if index and array.shape[1] == 2][:2]
            named = [0, *cls._size_first(pairs, arrays)]
        wide = [index for index, array in enumerate(arrays) if index not in named and array.shape[1] > 2]
        named += wide[:1] if len(named) == 3 and len(arrays) in (4, 6) else []  # six is the multi_pose task
        maps = [arrays[index] for index in named]
        if [x.shape[1] for x in maps[1:3]] != [2, 2] or any(x.shape[2:] != maps[0].shape[2:] for x in maps):
            return []
        return named[:3] if len(maps) > 3 and maps[3].shape[1] % 2 else named

    @staticmethod
    def _size_first(pairs: list[int], arrays: list[Any]) -> list[int]:
        """Exports give these two in either order. Offsets stay within a cell, and sizes do not."""
        return pairs[::-1] if pairs and arrays[pairs[0]].max() <= 1.5 < arrays[pairs[-1]].max() else pairs

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        return None if cls._positions(sample) else cls.needs

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return CenterFace.misfit(sample) is not None

    def fault(self, sample: Sample) -> str | None:
        return None if self._is_logits else not_scores(list(sample.outputs.values())[self._indices[0]])

    def decode(self, outputs: list[Any], stream: int | None) -> Centers:
        return decode_centers(
            *(outputs[index] for index in self._indices),
            layout=self.name,
            input_size=self._input_size,
            sigmoid=self._is_logits,
            **self._limits.of_decoding(),
            stream=stream,
        )


class CenterFace(CenterNet):
    name = "centerface"
    needs = "it needs four maps of 1, 2, 2 and 10 channels: heat, log size, offset and landmarks"
    preprocessing = Preprocessing("rgb", "corner", pad=0)
    usual_size = (640, 640)
    names = ("face",)

    @staticmethod
    def _size_first(pairs: list[int], arrays: list[Any]) -> list[int]:
        return pairs

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        channels = [list(sample.outputs.values())[index].shape[1] for index in cls._positions(sample)]
        return None if channels == [1, 2, 2, 10] and len(sample.outputs) == 4 else cls.needs

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return True


def _named(names: list[str]) -> list[int]:
    """The shortest name wins, since the multi_pose task also has hm_hp and hp_offset."""
    found = []
    for pattern in _ROLES.values():
        matches = [name for name in names if re.search(rf"(?<![a-z])({pattern})(?![a-z])", name.lower())]
        if not matches:
            break
        found.append(names.index(min(matches, key=len)))
    return found if len(set(found)) == len(found) else []
