"""`camloom import-deepstream`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from camloom.cli import options
from camloom.cli.options import option, with_settings
from camloom.cli.run import settings_of
from camloom.errors import OutputError


@with_settings()
def import_deepstream(
    configs: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="A deepstream-app config, or a program's nvinfer configs.", show_default=False
        ),
    ],
    out: Annotated[str, option(None, "FILE", "The new config (pipeline.yaml).", "--out", "-o")] = "pipeline.yaml",
    overwrite: options.Overwrite = False,
    **settings: Any,
) -> None:
    """Write DeepStream's configs as a pipeline.yaml, and say what became of every key. Flags override them."""
    if any(os.path.realpath(config) == os.path.realpath(out) for config in configs):
        raise OutputError(f'the output "{out}" is one of the configs; name another file with --out')
    path = options.target(out, "", "", overwrite)
    from camloom.cli.terminal import working
    from camloom.config.deepstream.importing import import_files

    with working(None):
        import_files(configs, settings_of(settings), path)
        print(f"wrote {path}")
