"""The figures: mAP from pycocotools, and HOTA, MOTA and IDF1 from TrackEval."""

import io
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from camloom.diagnose.evaluation.truth import TrueBox

IOU = 0.5
_COCO_MOST = 100  # detections of a class in a picture
_CANDIDATES = np.arange(1, 100) / 100


class ScoredFrame(NamedTuple):
    """One frame's truth, in pixels, and its detections as columns."""

    position: int
    truth: list[TrueBox]
    labels: list[str]
    boxes_xywh: Any
    scores: Any
    track_ids: Any  # 0 for none


@dataclass(frozen=True)
class OperatingPoint:
    score: float
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class ClassFigures:
    objects: int
    ap: float
    ap50: float
    precision: float
    recall: float


@dataclass(frozen=True)
class TrackFigures:
    hota: float
    deta: float
    assa: float
    mota: float
    idf1: float
    id_switches: int


class Mistakes(NamedTuple):
    missed: list[int]  # places in a frame's truth
    false: list[int]  # places in its detections


class Matches:
    """COCO's matching. It serves the best score first, so one pass holds the result for every score threshold."""

    def __init__(self, frames: list[ScoredFrame]) -> None:
        from pycocotools.cocoeval import COCOeval

        self._labels = sorted({x.label for f in frames for x in f.truth} | {x for f in frames for x in f.labels})
        true = [[(x.label, x.box_xywh, {"iscrowd": int(x.is_crowd)}) for x in f.truth] for f in frames]
        found = (
            zip(f.labels, f.boxes_xywh.tolist(), ({"score": x} for x in f.scores.tolist()), strict=True) for f in frames
        )
        most = max(max(Counter(x.label for x in f.truth).values(), default=0) for f in frames)
        with redirect_stdout(io.StringIO()):
            coco = COCOeval(self._data_set(true), self._data_set(found), "bbox")
            coco.params.areaRng, coco.params.areaRngLbl = coco.params.areaRng[:1], coco.params.areaRngLbl[:1]
            # COCO's limit would cap the recall in a crowd.
            coco.params.maxDets = [_COCO_MOST if most <= _COCO_MOST else max(most, *(len(f.labels) for f in frames))]
            coco.evaluate()
            coco.accumulate()
        self._precision = coco.eval["precision"][:, :, :, 0, 0]  # by IoU, recall and class; -1 with no true object
        self._groups = [group for group in coco.evalImgs if group]  # one for each frame and class
        self._true, self._found = coco.cocoGt.anns, coco.cocoDt.anns
        self._objects = np.zeros(len(self._labels), int)
        rows = [np.empty((0, 3))]
        for group in self._groups:
            self._objects[group["category_id"]] += np.count_nonzero(group["gtIgnore"] == 0)
            hits = group["dtMatches"][0] > 0
            columns = np.column_stack([np.full(len(hits), group["category_id"]), group["dtScores"], hits])
            rows.append(columns[group["dtIgnore"][0] == 0])
        self._classes, self._scores, self._hits = np.concatenate(rows).T

    def _data_set(self, frames: Any) -> Any:
        from pycocotools.coco import COCO

        ids = {label: index for index, label in enumerate(self._labels)}
        images = []
        annotations: list[dict[str, Any]] = []
        for image, objects in enumerate(frames):
            images.append({"id": image})
            for place, (label, box, more) in enumerate(objects):
                own = {"image_id": image, "category_id": ids[label], "bbox": list(box), "area": box[2] * box[3]}
                annotations.append({"id": len(annotations) + 1, "place": place} | own | more)  # 0 means no match
        data = COCO()
        data.dataset = {"images": images, "annotations": annotations, "categories": [{"id": x} for x in ids.values()]}
        data.createIndex()
        return data

    def at(self, score: float, class_index: int | None = None) -> OperatingPoint:
        kept, objects = self._scores >= score, self._objects.sum()
        if class_index is not None:
            kept, objects = kept & (self._classes == class_index), self._objects[class_index]
        hits, found, objects = float(self._hits[kept].sum()), int(kept.sum()), int(objects)
        return OperatingPoint(score, hits / max(found, 1), hits / objects, 2 * hits / (found + objects))

    def best(self) -> OperatingPoint | None:
        """The score with the best F1; among equals, the middle one. None if nothing true is ever found."""
        points = [self.at(score) for score in _CANDIDATES.tolist()]
        top = max(point.f1 for point in points)
        equals = [point for point in points if point.f1 == top]
        return equals[len(equals) // 2] if top else None

    def by_class(self, score: float) -> dict[str, ClassFigures]:
        """The classes that have true objects, the commonest first."""
        figures = {}
        for index in np.argsort(-self._objects, kind="stable")[: np.count_nonzero(self._objects)].tolist():
            curves, point = self._precision[:, :, index], self.at(score, index)
            figures[self._labels[index]] = ClassFigures(
                int(self._objects[index]), float(curves.mean()), float(curves[0].mean()), point.precision, point.recall
            )
        return figures

    def mistakes(self, score: float) -> dict[int, Mistakes]:
        """By the frame's place in the list."""
        frames: dict[int, Mistakes] = {}
        for group in self._groups:
            missed, false = frames.setdefault(int(group["image_id"]), Mistakes([], []))
            for own, match, ignored in zip(group["gtIds"], group["gtMatches"][0], group["gtIgnore"], strict=True):
                if not (ignored or (match and self._found[int(match)]["score"] >= score)):
                    missed.append(self._true[own]["place"])
            is_false = (group["dtMatches"][0] == 0) & (np.array(group["dtScores"]) >= score)
            false += [self._found[own]["place"] for own in np.array(group["dtIds"])[is_false].tolist()]
        return frames


def track_figures(frames: list[ScoredFrame], score: float) -> TrackFigures:
    """Over the detections that have a track id and reach the score."""
    from trackeval.metrics import CLEAR, HOTA, Identity

    true_ids, found_ids, ious = zip(*(_paired(frame, score) for frame in frames), strict=True)
    data: dict[str, Any] = {"similarity_scores": ious, "num_timesteps": len(frames)}
    for side, ids in (("gt", true_ids), ("tracker", found_ids)):
        distinct = np.unique(np.concatenate(ids))
        data[f"{side}_ids"] = [distinct.searchsorted(each) for each in ids]
        data |= {f"num_{side}_ids": len(distinct), f"num_{side}_dets": sum(map(len, ids))}
    hota = HOTA().eval_sequence(data)
    clear, identity = (
        kind({"THRESHOLD": IOU, "PRINT_CONFIG": False}).eval_sequence(data) for kind in (CLEAR, Identity)
    )
    means = {key.lower(): float(hota[key].mean()) for key in ("HOTA", "DetA", "AssA")}
    return TrackFigures(
        **means, mota=float(clear["MOTA"]), idf1=float(identity["IDF1"]), id_switches=int(clear["IDSW"])
    )


def _paired(frame: ScoredFrame, score: float) -> tuple[Any, Any, Any]:
    """True ids, track ids and their IoUs. As in MOTChallenge, a box that is matched with a distractor is dropped."""
    from pycocotools.mask import iou
    from scipy.optimize import linear_sum_assignment

    kept = np.flatnonzero((frame.track_ids > 0) & (frame.scores >= score))
    ious = np.zeros((len(frame.truth), len(kept)))
    if ious.size:
        ious = iou(np.array([x.box_xywh for x in frame.truth], float), frame.boxes_xywh[kept], [0] * len(kept))
        ious *= np.array([x.label for x in frame.truth])[:, None] == np.array(frame.labels)[kept]
    is_distractor = np.array([x.is_crowd for x in frame.truth], bool)
    rows, columns = linear_sum_assignment(np.where(ious >= IOU, ious, 0), maximize=True)
    left = np.delete(np.arange(len(kept)), columns[is_distractor[rows] & (ious[rows, columns] >= IOU)])
    true_ids = np.array([x.track_id for x in frame.truth], float)
    return true_ids[~is_distractor], frame.track_ids[kept[left]], ious[~is_distractor][:, left]
