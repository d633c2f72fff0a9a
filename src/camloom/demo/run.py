"""The demo: a few rendered cameras, and the real pipeline on them."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from camloom.demo import MODEL, Scene, write_clip
from camloom.errors import OutputError, one_line
from camloom.facade import Pipeline

log = logging.getLogger("camloom")
CAMERAS = {"north": 0, "east": 1, "south": 2, "west": 3}  # with their seeds, none of which the detector was trained on
FRAMES = 180
EVENTS, MOSAIC = "events.jsonl", "mosaic.mp4"


def prepare(folder: Path) -> Pipeline:
    """Render the cameras into `folder`, and return a pipeline that will leave its results beside them."""
    try:
        (folder / "cameras").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(
            f'the folder "{folder}" cannot be made: {one_line(error)}; name another with --folder'
        ) from None
    clips = {name: folder / "cameras" / f"{name}.mp4" for name in CAMERAS}
    log.info("rendering %d cameras as H.264", len(clips))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: write_clip(Scene(CAMERAS[name]), clips[name], FRAMES), clips))
    return Pipeline(MODEL, cameras=clips, device="cpu", out=folder / EVENTS, video=folder / MOSAIC, overwrite=True)
