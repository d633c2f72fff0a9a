"""What a model expects, and what its outputs mean."""

from dataclasses import replace

from camloom.errors import ArgumentError, ModelError, quoted, suggest
from camloom.heads.head import HEADS, OWN_HEAD, Head, Limits, Sample

# Importing a module registers its heads. Messages list them in this order, and the first one with advice gives it.
from camloom.heads import yolo, sets, centers, faces, detectnet, classifier, embedding, ocr  # noqa: F401  # isort: skip

_SAME_AS = {
    **dict.fromkeys(("rtdetr", "d-fine", "deim"), "rt-detr"),
    "yolov10": "end2end",
    "yolov9": "yolov8",
    "yolo11": "yolov8",
    "yolov11": "yolov8",
    "yolo12": "yolov8",
    "yolov12": "yolov8",
    **{f"tensorrtx-{model}": "tensorrtx-yolov8" for model in ("yolov9", "yolo11", "yolov12", "yolov13")},
}
_TALLEST_LINE = 128  # pixels of an OCR model's input

__all__ = ["HEADS", "Head", "Limits", "Sample", "choose_head", "head_named"]


def head_named(name: str) -> type[Head]:
    if (head := HEADS.get(_SAME_AS.get(name, name))) is None:
        raise ArgumentError(f"head is {quoted(name)}; {suggest(name, HEADS)}")
    return head


def choose_head(name: str | None, sample: Sample) -> type[Head]:
    """The named head if it fits the model, or else the one head that recognises the model's outputs."""
    misfits = {head: _misfit(head, sample) for head in HEADS.values()}
    possible = [head for head, misfit in misfits.items() if misfit is None]
    recognised = [head for head in possible if head.recognises(sample)]
    if name is not None:
        head = head_named(name)
        is_anothers = head.plain and any(other.plain and other.gives == "objects" for other in recognised)
        if head in recognised or (head in possible and not is_anothers):
            return head
        if len(recognised) == 1:
            advice = f"use head {recognised[0].name}"
        elif recognised:
            advice = f"name one of {_names(recognised)} with --head"
        else:
            advice = (_advice(sample) or OWN_HEAD).removeprefix(f"read as {head.name}, {misfits[head]}; ")
        reason = misfits[head] or head.needs
        raise ModelError(f"head {head.name} does not fit the model, which gives {sample}: {reason}; {advice}")
    if len(recognised) == 1:
        return recognised[0]
    # OCR can make something of any three axes, so it is offered last, and only for the shape of a line of text.
    height, width = sample.input_size
    ocr_heads = possible if width > height and height <= _TALLEST_LINE else []
    if likely := recognised or [head for head in possible if head.gives in ("objects", "class")] or ocr_heads:
        if likely == [HEADS["end2end-obb"]]:
            raise ModelError(f"the model gives {sample}, which may be rotated boxes; if so, pass --task obb")
        raise ModelError(
            f"the head cannot be told from the model, which gives {sample}; name one of {_names(likely)} with --head"
        )
    raise ModelError(f"no head fits the model, which gives {sample}: {_advice(sample) or OWN_HEAD}")


def _misfit(head: type[Head], sample: Sample) -> str | None:
    if sample.given_task and head.gives != ("class" if sample.given_task == "classify" else "objects"):
        return f"it is not for the task {sample.given_task}"
    if sample.task == "obb" and not head.takes_rotated:
        return "the model's boxes are rotated, and it reads upright ones"
    return head.misfit(sample)


def _names(heads: list[type[Head]]) -> str:
    return ", ".join(head.name for head in heads)


def _advice(sample: Sample) -> str | None:
    """What is seen and the next step, if the outputs are near to some head's."""
    untasked = replace(sample, given_task=None)
    if sample.given_task and any(not head.misfit(untasked) and head.recognises(untasked) for head in HEADS.values()):
        return f"it is no model for the task {sample.given_task}; leave that setting out"
    return next(filter(None, (head.advice(sample) for head in HEADS.values() if head.misfit(sample))), None)
