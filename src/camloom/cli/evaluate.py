"""`camloom eval`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from camloom.cli.options import ModelFiles, option, with_settings
from camloom.cli.run import settings_of
from camloom.errors import ArgumentError
from camloom.files import check_writable
from camloom.settings import DRIVER, OUTPUT, SETTINGS

_UNUSED = ("track", "zones", "lines", "loop", "transport", "timeout", "tls")
_KEYS = (
    *(key for key, x in SETTINGS.items() if x.group != OUTPUT and DRIVER not in x.scopes and key not in _UNUSED),
    "max_frames",
    "font",
)


@with_settings(*_KEYS)
def evaluate(
    source: Annotated[
        str, typer.Argument(metavar="PICTURES_OR_VIDEO", help="A video, or a folder or glob of pictures.")
    ],
    truth: Annotated[Path, option(None, "PATH", "A COCO .json, a folder of YOLO labels, or a MOT gt.txt.")],
    model: ModelFiles = None,
    config: Annotated[
        Path | None, option(None, "FILE", "Take the model and its settings from a pipeline.yaml.")
    ] = None,
    truth_class: Annotated[
        list[str] | None, option(None, "LABEL", "A class of the model that MOT labels stand for (person).")
    ] = None,
    misses: Annotated[Path, option(None, "FILE", "The worst frames; it is replaced (misses.jpg).")] = Path(
        "misses.jpg"
    ),
    as_json: Annotated[bool, option(None, None, "Print the figures as JSON.", "--json")] = False,
    track: Annotated[bool, typer.Option("--track", hidden=True)] = False,  # as in `run`; MOT labels turn it on
    **flags: Any,
) -> None:
    """Score a model on your labelled pictures or video: mAP, HOTA, MOTA and IDF1, and the best score threshold."""
    if misses.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise typer.BadParameter(f'--misses is "{misses}"; its name must end in .jpg or .png')
    check_writable(misses, f'the picture of the misses cannot be saved as "{misses}"')
    values = settings_of(flags | {"model": model})

    from camloom.cli.terminal import Terminal

    with Terminal() as terminal:
        from camloom.config import read_config
        from camloom.diagnose import evaluation

        if config:
            values = {key: x for key, x in read_config(config, values).items() if key in ("model", *_KEYS)}
        if not (values.get("model") or values.get("nvinfer")):
            raise ArgumentError("--model is missing; give an ONNX file, or yolox-nano")
        result = evaluation.evaluate(source, truth, values, truth_class or (), misses, terminal.watch)
    print(json.dumps(asdict(result) | {"misses": str(misses)}) if as_json else f"{result}\nworst frames: {misses}")
