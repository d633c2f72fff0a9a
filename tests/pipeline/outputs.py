"""Sinks that are fed made-up frames, with no model behind them."""

from contextlib import closing, contextmanager

import pytest

from camloom.config import make_settings
from camloom.errors import OutputError
from camloom.ops.letterbox.pictures import Picture, PixelFormat
from camloom.pipeline.execution.past import Past
from camloom.pipeline.results import Detection, Frame
from camloom.pipeline.results.batch import Batch
from camloom.pipeline.sinks import Sinks
from camloom.video.camera import Camera
from camloom.video.frames import DecodedFrame, Frames
from camloom.video.source import Source


def frames(numbers, camera="gate", label="car"):
    return [Frame(camera, x, x / 25, 0.0, 320, 240, [Detection(0, label, 0.5, [1.0, 2.0, 3.0, 4.0])]) for x in numbers]


def batch_of(table, times_s, name="gate", *seen):
    camera = Camera(0, name, Source("url", (), ""), False)
    camera.past = Past(camera)
    pictures = [Picture([0] * 3, PixelFormat(*size, (0, 0, 0), (0, 0, 0)), None) for size in table.sizes.tolist()]
    decoded = [DecodedFrame(camera, index, times_s[index], picture) for index, picture in enumerate(pictures)]
    return Batch(Frames.of(decoded), table, *seen)


@contextmanager
def started(live=False, **settings):
    with closing(Sinks(make_settings(settings))) as sinks:
        sinks.start(lambda: [Camera(0, "gate", Source("url" if live else "video", (), "gate"), live)], None)
        yield sinks


@contextmanager
def falling_short(words, live=False, **settings):
    """`started`, for a run whose end must report these words."""
    with started(live, **settings) as sinks:
        yield sinks
        with pytest.raises(OutputError, match=words):
            sinks.close()


def write(sinks, frames):
    sinks.write(Batch.of(frames, Frames.of([])))


def feed(sinks, numbers, batch=10, **fields):
    for start in range(0, len(numbers), batch):
        write(sinks, frames(numbers[start : start + batch], **fields))
