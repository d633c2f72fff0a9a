"""Results drawn into a raw frame, in its own format. Pixels that nothing covers keep their bytes."""

import numpy as np

from camloom.deepstream.gst.raw import RawFrame
from camloom.ops.letterbox.geometry import Placement
from camloom.ops.letterbox.pictures import MATRICES
from camloom.pipeline.annotate import annotate
from camloom.pipeline.results import Frame
from camloom.video.source import Source


def draw(raw: RawFrame, frame: Frame, source: Source, font: str | None) -> None:
    layout, width, height = raw.video[:3]
    whole = Placement(0, 0, width, height, width, height)
    sheet = annotate(np.zeros((height, width, 4), np.uint8), whole, frame, name=False, source=source, font=font)
    if not (box := sheet.getbbox()):
        return
    rgba = np.asarray(sheet.crop(box))
    covered = np.flatnonzero(rgba[..., 3] > 0)
    rows, columns = np.divmod(covered, rgba.shape[1])
    rows, columns, ink = rows + box[1], columns + box[0], rgba.reshape(-1, 4)[covered].astype(np.float32)
    to_rgb, opacity, components = raw.format.to_rgb(), ink[:, 3] / 255, raw.components()
    if len(set(layout.components)) == 1:  # grey
        red, blue = MATRICES["bt601"]
        values = (ink[:, :3] * (red, 1 - red - blue, blue)).sum(axis=1)[None]
    else:  # not with @, which would wake the threads of BLAS
        values = np.einsum("cr,nr->cn", np.linalg.inv(to_rgb[:, :3]), ink[:, :3] - to_rgb[:, 3])
    for index, (component, value) in enumerate(zip(components, values, strict=False)):
        at = (rows >> layout.shift_y, columns >> layout.shift_x) if index else (rows, columns)
        under = component[at]
        component[at] = (under + (value - under) * opacity + 0.5).clip(0, 255).astype(np.uint8)
