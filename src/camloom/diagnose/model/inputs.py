"""What a model is checked on: the user's arrays, pictures from a video, or random numbers."""

import itertools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from camloom import ops
from camloom.diagnose.frames import rgb_frames
from camloom.engine import Engine
from camloom.errors import ArgumentError, SourceError, quoted
from camloom.graph.dynamic.samples import Samples
from camloom.graph.runtime import Feeds
from camloom.heads.image_input import ImageInput
from camloom.layers.call import borrowed
from camloom.ops.letterbox.batch import Preprocessing
from camloom.runtime.transport import deliver
from camloom.video.sources import resolve

_LETTERBOX = ("color", "fit", "interpolation", "pad", "scale", "mean", "std")  # what ops.letterbox takes
_FRAME_STEP = 10  # frames in a row are nearly the same


def given_inputs(engine: Engine, given: Any) -> Feeds:
    names = [spec.name for spec in engine.inputs]
    listed = given if isinstance(given, list | tuple) else [given]
    feeds = given if isinstance(given, Mapping) else dict(itertools.zip_longest(names[: len(listed)], listed))
    if feeds.keys() != set(names):
        raise ArgumentError(f"the example has the inputs {list(feeds)}; the model takes a dict with the keys {names}")
    arrays = {name: np.asarray(deliver(borrowed(name, feeds[name]), "numpy", None)) for name in names}
    if not all(array.size for array in arrays.values()):
        raise ArgumentError("the example is empty; give at least one sample")
    for spec in (spec for spec in engine.inputs if arrays[spec.name].ndim != len(spec.shape)):
        raise ArgumentError(f'the example for "{spec.name}" is {list(arrays[spec.name].shape)}; the model takes {spec}')
    return {x.name: arrays[x.name].astype(x.dtype) if x.dtype.kind == "f" else arrays[x.name] for x in engine.inputs}


def random_inputs(engine: Engine, count: int, picture: tuple[ImageInput, Preprocessing] | None) -> Feeds:
    """Blotches rather than plain noise, to which a network answers all alike. Without a head, floats lie in -1 to 1."""
    if picture:
        random = np.random.default_rng(0)
        blotches = random.integers(0, 256, (count, 24, 32, 3), np.uint8)
        return _prepared(engine, list(blotches), *picture)
    feeds = Samples(tuple(engine.inputs), count).whole()
    return {name: 2 * x - 1 if x.dtype.kind == "f" else x for name, x in feeds.items()}


def video_inputs(engine: Engine, source: Any, count: int, picture: tuple[ImageInput, Preprocessing]) -> Feeds:
    subject = f"the video {quoted(os.fspath(source) if isinstance(source, os.PathLike) else source, 200)}"
    sources = resolve(source)
    if any(each.live for each in sources):
        raise ArgumentError(f"{subject} is a live source; give a file, a picture or a folder")
    try:
        frames = (frame for each in sources for frame in rgb_frames(each, _FRAME_STEP))
        # One at a time, since only the network's input is kept.
        samples = [_prepared(engine, [frame], *picture) for frame in itertools.islice(frames, count)]
    except SourceError as error:
        raise SourceError(f"{subject} cannot be read: {error}") from None
    if not samples:
        raise SourceError(f"{subject} has no frames")
    return {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}


def _prepared(engine: Engine, frames: list[Any], image: ImageInput, preprocessing: Preprocessing) -> Feeds:
    spec = engine.inputs[0]
    options = {
        "dtype": spec.dtype,
        "channels_last": image.channels_last,
        **{x: getattr(preprocessing, x) for x in _LETTERBOX},
    }
    return {spec.name: ops.letterbox(frames, image.size, **options).images}
