"""A pipeline's named models: those that run on the objects of an earlier one, and further ones for whole frames."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec

from camloom.errors import ArgumentError, CamloomError, quoted, suggest, unknown_key
from camloom.settings import CROP, INHERITED, keys_for, kinds

MAX_CROP_MODELS = 32
MAX_CLASSES = 1 << 16
NO_MODEL = "it names no model; give an ONNX or .loom file as its model"
EVERY_S, VOTES = 0.5, 15
# What only a crop model has.
OPTIONS = {
    "of": kinds.text("NAME", "another crop model's name"),
    "classes": kinds.classes(MAX_CLASSES),
    "min_size": kinds.PIXELS,
    "max_size": kinds.PIXELS,
    "margin": kinds.number(0, 2, "a fraction of the box, from 0 to 2"),
    "every": kinds.seconds(0),
    "votes": kinds.whole(1, 1000),
}
_KEYS = ("model", *OPTIONS, *keys_for(CROP, INHERITED))


class CropModel(msgspec.Struct, frozen=True):
    name: str
    model: Any
    settings: dict[str, Any]
    of: str | None = None  # None for the pipeline's own model
    classes: tuple[str, ...] | None = None
    min_size: tuple[float, float] = (0, 0)  # height, width
    max_size: tuple[float, float] = (1e9, 1e9)
    margin: float = 0.0
    every: float | None = None  # EVERY_S, or for an embedding each frame
    votes: int = VOTES

    def entry(self) -> dict[str, Any]:
        """What it was read from: its model, and the options and settings that were given."""
        plain, keys = CropModel("", None, {}), ("model", *OPTIONS)
        return {
            key: getattr(self, key) for key in keys if getattr(self, key) is not getattr(plain, key)
        } | self.settings


def read_models(value: Any, convert: Callable[[str, Any], Any]) -> tuple[CropModel, ...]:
    """Whole-frame models have the keys of crop models, but for those about the crop."""
    try:
        models = read_crop_models(value, convert)
    except ArgumentError as error:
        raise ArgumentError(re.sub(r"crop[ _](?=model)", "", str(error))) from None
    for each in models:
        with blamed(each.name, "model"):
            if each.model is None:
                raise ArgumentError(NO_MODEL)
            if strange := each.entry().keys() & {"of", "margin", "votes", "nvinfer"}:
                raise ArgumentError(f"it has {min(strange)}, which is for crop_models; leave it out")
    return models


def read_crop_models(value: Any, convert: Callable[[str, Any], Any]) -> tuple[CropModel, ...]:
    """Each comes after the one that it is `of`. `convert` checks one setting."""
    if isinstance(value, tuple) and all(isinstance(item, CropModel) for item in value):
        return value
    entries = value if isinstance(value, Mapping) else _from_flags(value)
    check_model_count(len(entries))
    waiting = []
    for name, entry in entries.items():
        if not (isinstance(name, str) and re.fullmatch(r"[\w-]{1,64}", name)):
            raise ArgumentError(f"a crop model is called {quoted(name)}; use up to 64 letters, digits, _ and -")
        entry = entry if isinstance(entry, Mapping) else {"model": entry}
        with blamed(name):
            # Flags may only adjust a model that a deepstream-app config names.
            if entries is value and entry.get("model") is None and not entry.get("nvinfer"):
                raise ArgumentError(NO_MODEL)
            waiting.append(_read(name, entry, convert, entries))
    ordered: dict[str, CropModel] = {}
    while waiting:
        if not (ready := [each for each in waiting if each.of is None or each.of in ordered]):
            raise ArgumentError(
                f'crop model "{waiting[0].name}" never gets an object, since the models\' "of" go in a circle; '
                "leave it out of the one that runs on the first model's objects"
            )
        ordered |= {each.name: each for each in ready}
        waiting = [each for each in waiting if each.name not in ordered]
    return tuple(ordered.values())


def check_model_count(count: int) -> None:
    if count > MAX_CROP_MODELS:
        raise ArgumentError(f"there are {count} crop models; the limit is {MAX_CROP_MODELS}")


@contextmanager
def blamed(name: str, kind: str = "crop model") -> Iterator[None]:
    try:
        yield
    except CamloomError as error:
        raise type(error)(f'{kind} "{name}": {error}') from None


def _from_flags(value: Any) -> dict[str, dict[str, str]]:
    entries: dict[str, dict[str, str]] = {}
    for text in value if isinstance(value, list | tuple) else [value]:
        if not (isinstance(text, str) and "=" in text):
            raise ArgumentError(
                f"crop_models has {quoted(text)}; map each name to a model's settings, or as a flag write NAME=FILE "
                "and NAME.SETTING=VALUE"
            )
        path, _, given = text.partition("=")
        name, _, key = path.strip().partition(".")
        entries.setdefault(name, {})[key.replace("-", "_") or "model"] = given
    return entries


def _read(name: str, entry: Mapping[Any, Any], convert: Callable[[str, Any], Any], names: Any) -> CropModel:
    for key in entry:
        if key not in _KEYS:
            raise ArgumentError(unknown_key(key, _KEYS))
    model = entry.get("model")
    if isinstance(model, list | Mapping | int):
        raise ArgumentError(NO_MODEL)
    values = {
        key: (OPTIONS[key].read if key in OPTIONS else convert)(key, item)
        for key, item in entry.items()
        if key != "model" and item is not None
    }
    if "of" in values and values["of"] not in names:
        others = [each for each in names if each != name]
        advice = f"{suggest(values['of'], others)}, or " if others else ""
        raise ArgumentError(
            f"of is {quoted(values['of'])}, which is no crop model; {advice}leave it out for the first model's objects"
        )
    if "of" in values and "every" in values:
        raise ArgumentError(f'every is set, but it runs whenever "{values["of"]}" has; set every there')
    options = {key: values.pop(key) for key in OPTIONS if key in values}
    chosen = CropModel(name, model, values, **options)
    if any(low > high for low, high in zip(chosen.min_size, chosen.max_size, strict=True)):
        raise ArgumentError("min_size is above max_size, so no object would pass; lower it")
    return chosen
