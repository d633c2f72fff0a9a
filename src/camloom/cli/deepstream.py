"""`camloom import-deepstream`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from camloom.cli import options
from camloom.cli.options import option
from camloom.errors import OutputError


def import_deepstream(
    configs: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="A deepstream-app config, or a program's nvinfer configs.", show_default=False
        ),
    ],
    out: Annotated[str, option(None, "FILE", "The new config (pipeline.yaml).", "--out", "-o")] = "pipeline.yaml",
    model: Annotated[str | None, option(None, "FILE", "In place of the first config's model.")] = None,
    head: Annotated[str | None, option(None, "NAME", "In place of its C++ parser; or FILE.py:FUNCTION.")] = None,
    labels: Annotated[str | None, option(None, "FILE", "In place of its label file.")] = None,
    iou: Annotated[str | None, option(None, "X", "NMS at this overlap, in place of its clustering.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write DeepStream's configs as a pipeline.yaml, and say what became of every key."""
    if any(os.path.realpath(config) == os.path.realpath(out) for config in configs):
        raise OutputError(f'the output "{out}" is one of the configs; name another file with --out')
    path = options.target(out, "", "", overwrite)
    from camloom.cli.session import working
    from camloom.config.deepstream.importing import import_files
    from camloom.config.settings import convert

    with working(None):
        import_files(configs, options.given(model=model, head=head, labels=labels, iou=convert("iou", iou)), path)
        print(f"wrote {path}")
