"""Flags that several commands share, and the reading of their values."""

import os
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from camloom.errors import ArgumentError, OutputError, quoted
from camloom.files import check_writable
from camloom.settings import MODEL, SETTINGS, kinds

_Command = Callable[..., None]


def option(panel: str | None, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def flag(key: str, panel: str | None = None) -> Any:
    """The option for a setting."""
    setting, name = SETTINGS[key], "--" + key.replace("_", "-")
    text = setting.summary + (
        f": {setting.kind.allowed}" if setting.kind.metavar in ("NAME", "ID") and not setting.kind.path else ""
    )
    if setting.kind is kinds.SWITCH:
        name += "" if setting.default is False else f"/--no-{name[2:]}"
    elif setting.default:
        text += f" ({setting.default})"
    return option(panel, setting.kind.metavar, f"{text}.", name)


def with_settings(*keys: str, panel: str | None = None) -> Callable[[_Command], _Command]:
    """Gives a command the flags of these settings, or else --model and all that it lacks, as its `**settings`.

    Values are passed on as text, to be converted and checked in the same way as a YAML file's.
    """

    def extend(command: _Command) -> _Command:
        own = list(signature(command).parameters.values())[:-1]
        types: dict[str, Any] = {} if keys else {"model": ModelFiles}
        for key in keys or SETTINGS:
            kind = SETTINGS[key].kind
            given = bool if kind is kinds.SWITCH else list[str] if kind.repeats else str
            types[key] = Annotated[given | None, flag(key, panel or SETTINGS[key].group)]
        taken = {each.name for each in own}
        added = [
            Parameter(key, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for key, annotation in types.items()
            if key not in taken
        ]
        command.__signature__ = Signature(own + added)  # type: ignore[attr-defined]  # Typer reads it
        command.__annotations__ = {each.name: each.annotation for each in own + added}
        return command

    return extend


ModelFiles = Annotated[list[str] | None, option(MODEL, "FILE", "ONNX, .loom, an nvinfer config or yolox-nano.")]
Layers = Annotated[list[str] | None, flag("layers")]
Device = Annotated[str | None, flag("device")]
InputSize = Annotated[str | None, flag("input_size")]
Batch = Annotated[str | None, option(None, "MIN,OPT,MAX", "The batch profile, or just its max (1,8,32).")]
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
