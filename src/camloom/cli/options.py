"""Flags that several commands share, and the reading of their values."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from camloom.errors import ArgumentError, OutputError, quoted
from camloom.files import check_writable


def option(panel: str | None, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


Layers = Annotated[list[str] | None, option(None, "FILE.py", "A file or module that defines custom layers.")]
Batch = Annotated[str | None, option(None, "MIN,OPT,MAX", "The batch profile, or just its max (1,8,32).")]
Backend = Annotated[str | None, option(None, "NAME", "auto, onnxruntime, torch or tensorrt.")]
Device = Annotated[str | None, option(None, "NAME", "auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str | None, option(None, "NAME", "auto, fp32 or fp16.")]
InputSize = Annotated[str | None, option(None, "H,W", "A new size for a fully convolutional model.")]
Compile = Annotated[bool | None, option(None, None, "torch.compile on a GPU.", "--compile/--no-compile")]
Overwrite = Annotated[bool, option(None, None, "Replace the output file.", "--overwrite")]


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def integers(flag: str, text: str, form: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in text.strip("[]() ").split(","))
    except ValueError:
        raise ArgumentError(f"{flag} is {quoted(text)}; use {form}") from None


def batch_profile(text: str | None) -> Any:
    sizes = () if text is None else integers("--batch", text, "MIN,OPT,MAX, or one number as the max")
    return sizes[0] if len(sizes) == 1 else sizes or None


def target(out: str | None, model: str, suffix: str, overwrite: bool) -> Path:
    """By default, the model's name in the current folder. It is checked now, before any slow work."""
    path = Path(out or Path(model).stem + suffix)
    check_writable(path, f'the output "{path}" cannot be written')
    if os.path.isfile(model) and os.path.isfile(path) and path.samefile(model):  # noqa: PTH113 - these never raise
        raise OutputError(f'the output "{path}" is the model itself; name another file with --out')
    if path.exists() and not overwrite:
        raise OutputError(f'the output "{path}" exists; name another file with --out, or pass --overwrite')
    return path
