"""What a model expects, and what its outputs mean."""

from camloom.errors import ArgumentError, ModelError, quoted, suggest
from camloom.heads.centers import CenterFace, CenterNet
from camloom.heads.classifier import Classifier
from camloom.heads.decoded import Decoded
from camloom.heads.detectnet import DetectNet
from camloom.heads.head import Head, Limits, Sample
from camloom.heads.readers import Ctc, LprNet
from camloom.heads.records import (
    DeepStreamYolo,
    DeepStreamYoloCenters,
    DeepStreamYoloObjectness,
    End2End,
    Tensorrtx,
    TensorrtxYolov8,
)
from camloom.heads.yolo import Yolov5, Yolov8, Yolox

HEADS: dict[str, type[Head]] = {
    head.name: head
    for head in (
        Yolov5,
        Yolov8,
        Yolox,
        End2End,
        DeepStreamYolo,
        DeepStreamYoloCenters,
        DeepStreamYoloObjectness,
        Tensorrtx,
        TensorrtxYolov8,
        Decoded,
        CenterNet,
        CenterFace,
        DetectNet,
        Classifier,
        Ctc,
        LprNet,
    )
}
_SAME_AS = {
    "yolov10": "end2end",
    "yolov9": "yolov8",
    "yolo11": "yolov8",
    "yolov11": "yolov8",
    "yolo12": "yolov8",
    "yolov12": "yolov8",
}

__all__ = ["HEADS", "Head", "Limits", "Sample", "choose_head", "head_named"]


def head_named(name: str) -> type[Head]:
    if (head := HEADS.get(_SAME_AS.get(name, name))) is None:
        raise ArgumentError(f"head is {quoted(name)}; {suggest(name, HEADS)}")
    return head


def choose_head(name: str | None, sample: Sample) -> type[Head]:
    """The named head if it fits the model, or else the one head that recognises the model's outputs."""
    possible = [head for head in HEADS.values() if head.misfit(sample) is None]
    recognised = [head for head in possible if head.recognises(sample)]
    if name is not None:
        head = head_named(name)
        misfit = head.misfit(sample)
        is_anothers = head.plain and any(other.plain and other.gives == "objects" for other in recognised)
        if misfit is None and (head in recognised or not is_anothers):
            return head
        advice = f"use head {recognised[0].name}" if recognised else "check the model and its export"
        raise ModelError(f"head {name} does not fit the model, which gives {sample}: {misfit or head.needs}; {advice}")
    if len(recognised) == 1:
        return recognised[0]
    if not possible:
        raise ModelError(f"no head fits the model, which gives {sample}; the heads are {', '.join(HEADS)}")
    # A reader can make something of any three axes, so it is offered last.
    likely = recognised or [head for head in possible if head.gives != "text"] or possible
    names = ", ".join(head.name for head in likely)
    raise ModelError(f"the head cannot be told from the model, which gives {sample}; name one of {names} with --head")
