"""`camloom eval`: a pipeline's results beside the ground truth."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from camloom.config.settings import convert
from camloom.diagnose.evaluation import misses
from camloom.diagnose.evaluation.classes import ClassMatcher
from camloom.diagnose.evaluation.metrics import (
    ClassFigures,
    Matches,
    OperatingPoint,
    ScoredFrame,
    TrackFigures,
    track_figures,
)
from camloom.diagnose.evaluation.truth import GroundTruth, TrueBox, locate, read_coco, read_mot, read_yolo
from camloom.errors import ArgumentError, OutputError
from camloom.facade import Pipeline
from camloom.installing import extra_advice
from camloom.pipeline.results import Frame
from camloom.settings import SETTINGS
from camloom.video.source import Source
from camloom.video.sources import resolve

log = logging.getLogger("camloom")
LOWEST_SCORE = 0.001  # mAP is the area under the whole curve of precision and recall
MAX_ROWS = 5_000_000  # frames and detections together; pycocotools holds each as a dict


@dataclass(frozen=True)
class Evaluation:
    frames: int
    objects: int
    map: float
    map50: float
    at_score: OperatingPoint
    suggested: OperatingPoint | None
    tracking: TrackFigures | None
    classes: dict[str, ClassFigures]

    def __str__(self) -> str:
        width = max(5, *map(len, self.classes))
        lines = [f"{'class':{width}}  objects  AP50-95     AP50  precision  recall"]
        for label, x in self.classes.items():
            lines += [f"{label:{width}} {x.objects:8} {x.ap:8.3f} {x.ap50:8.3f} {x.precision:10.3f} {x.recall:7.3f}"]
        lines += [
            "",
            f"frames {self.frames}, true objects {self.objects}",
            f"mAP50-95 {self.map:.3f}, mAP50 {self.map50:.3f}",
        ]
        if t := self.tracking:
            hota = f"HOTA {t.hota:.3f} (DetA {t.deta:.3f}, AssA {t.assa:.3f})"
            lines += [f"{hota}, MOTA {t.mota:.3f}, IDF1 {t.idf1:.3f}, id switches {t.id_switches}"]
        for words, p in (("at", self.at_score), ("suggested", self.suggested)):
            if p:
                lines += [
                    f"{words} --score {p.score:g}: precision {p.precision:.3f}, recall {p.recall:.3f}, F1 {p.f1:.3f}"
                ]
        if not self.suggested:
            lines += ["no true object was found at any score; check the classes and the preprocessing"]
        return "\n".join(lines)


def evaluate(
    place: str,
    truth_path: Path,
    values: Mapping[str, Any],
    truth_classes: Sequence[str],
    picture: Path,
    watch: Callable[[Pipeline], None],
) -> Evaluation:
    """`values` are the pipeline's arguments, without cameras. The worst frames are drawn into `picture`."""
    source, (form, truth_path) = _one_source(place), locate(truth_path)
    pictures = [Path(os.fsdecode(x)) for x in source.locations] if source.kind == "pictures" else []
    _check_inputs(form, pictures, picture)
    score = convert("score", values.get("score"))
    score = SETTINGS["score"].default if score is None else score
    own = {"score": min(score, LOWEST_SCORE), "track": form == "MOT"}
    if form != "MOT":  # a track's vote would change the classes in pictures that have nothing to do with each other
        own |= {"track_score": None, "track_memory": None}
    with Pipeline(cameras={"eval": place}, **{**values, **own}) as pipeline:
        classes = ClassMatcher(pipeline.labels, pipeline.settings.remap or {}, truth_classes)
        if form == "MOT":
            truth = read_mot(truth_path, classes)
        else:
            truth = (read_coco if form == "COCO" else read_yolo)(truth_path, pictures, classes)
        classes.check(any(not x.is_crowd for boxes in truth.frames.values() for x in boxes))
        if any("score" in limits for limits in (pipeline.settings.filters or {}).values()):
            log.warning("a filter has a score: it cuts off mAP's curve, and the other figures also apply --score")
        watch(pipeline)
        frames = _run(pipeline, truth, classes)
    matches = Matches(frames)
    figures, mistakes = matches.by_class(score), matches.mistakes(score)
    shown = [(frames[index], mistakes[index]) for index in misses.worst(frames, mistakes, truth.has_tracks)]
    misses.draw(picture, source, shown, score, pipeline.settings.font)
    return Evaluation(
        len(frames),
        sum(x.objects for x in figures.values()),
        fmean(x.ap for x in figures.values()),
        fmean(x.ap50 for x in figures.values()),
        matches.at(score),
        matches.best(),
        track_figures(frames, score) if truth.has_tracks else None,
        figures,
    )


def _one_source(place: str) -> Source:
    source, *others = resolve(place)
    if source.live:
        raise ArgumentError("the source is live, and labels belong to a recording; give a video file or pictures")
    if others:
        raise ArgumentError(f'source "{place}" holds a video beside other files; give one video, or only pictures')
    return source


def _check_inputs(form: str, pictures: list[Path], picture: Path) -> None:
    for package in ("pycocotools", "trackeval") if form == "MOT" else ("pycocotools",):
        if not find_spec(package):
            raise ArgumentError(f"{package} is not installed; {extra_advice('eval')}")
    if form != "MOT" and not pictures:
        raise ArgumentError(f"the truth is read as {form} labels, which are for pictures; a video needs a MOT gt.txt")
    if picture.exists() and any(map(picture.samefile, pictures)):
        raise OutputError(f'"{picture}" is one of the pictures to score; name a file elsewhere with --misses')
    if form == "MOT" and all(x.stem.rstrip("0123456789") != x.stem for x in pictures):
        numbers = [int(x.stem[len(x.stem.rstrip("0123456789")) :]) for x in pictures]
        if odd := [x for index, x in enumerate(pictures) if numbers[index] != numbers[0] + index]:
            raise ArgumentError(
                f'"{odd[0].name}" is out of order by name; number the pictures with leading zeros and no gap'
            )


def _run(pipeline: Pipeline, truth: GroundTruth, classes: ClassMatcher) -> list[ScoredFrame]:
    frames, rows = [], 0
    for frame in pipeline:
        if truth.has_tracks or frame.frame in truth.frames:
            frames.append(_scored(frame, truth, classes))
            rows += 1 + len(frames[-1].labels)
        if rows > MAX_ROWS:
            raise ArgumentError(
                f"there are over {MAX_ROWS:,} detections, the limit; lower --max-detections, or set --max-frames"
            )
    if pipeline.stopping:  # figures for a part would pass for those of the whole
        raise KeyboardInterrupt
    if truth.has_tracks:
        length, labelled = pipeline.stats()["eval"].received, max(truth.frames) + 1
        if labelled > length and not pipeline.settings.max_frames:
            raise ArgumentError(
                f"the truth goes to frame {labelled}, but the source has {length}; is it the right one?"
            )
        if frames and frames[-1].position >= labelled:
            log.warning(
                "the truth ends at frame %d, so all that is found later is false; --max-frames stops earlier", labelled
            )
    if all(x.is_crowd for frame in frames for x in frame.truth):
        raise ArgumentError("the frames that were run have no true object; run more of them")
    return frames


def _scored(frame: Frame, truth: GroundTruth, classes: ClassMatcher) -> ScoredFrame:
    labelled = ((classes.of_detection(x.label), x) for x in frame.objects)
    kept = [(label, x) for label, x in labelled if truth.labels is None or label in truth.labels]
    rows = np.array([(*x.box, x.score, x.track_id or 0) for _, x in kept], float).reshape(-1, 6)
    boxes = np.hstack([rows[:, :2], rows[:, 2:4] - rows[:, :2]])
    return ScoredFrame(frame.frame, _in_pixels(frame, truth), [x for x, _ in kept], boxes, rows[:, 4], rows[:, 5])


def _in_pixels(frame: Frame, truth: GroundTruth) -> list[TrueBox]:
    """Pictures may have been scaled since they were labelled."""
    width, height = truth.sizes.get(frame.frame, (frame.width, frame.height))
    scales = (frame.width / width, frame.height / height) * 2
    if (width, height) != (1, 1) and abs(scales[0] / scales[1] - 1) > 0.02:
        raise ArgumentError(
            f'"{frame.file}" is {frame.width}x{frame.height} when upright, but was labelled at {width:g}x{height:g}; '
            "give the pictures as they were labelled"
        )
    return [x._replace(box_xywh=np.multiply(x.box_xywh, scales).tolist()) for x in truth.frames.get(frame.frame, ())]
