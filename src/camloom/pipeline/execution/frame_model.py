"""A model for whole frames, on those of a batch that it is for."""

from typing import Any

import numpy as np

from camloom.config import CropModel, Settings
from camloom.config.crop_models import blamed
from camloom.pipeline.execution.selection import only
from camloom.pipeline.model.catalogue import ModelClasses
from camloom.pipeline.model.runner import Candidates, Detector, Model
from camloom.pipeline.model.tiling import Tiler
from camloom.pipeline.results.table import Table, empty_table
from camloom.pipeline.tracking import LOWEST_SCORE, Tracker
from camloom.pipeline.tracking.tracker import MEMORY_S
from camloom.timing import Timer


class FrameModel:
    """The pipeline's own, or with `options` a further one."""

    def __init__(self, model: Model, settings: Settings, options: CropModel | None, look_length: int = 0) -> None:
        self.model, self.name, self.timer = model, options.name if options else "", Timer()
        self.classes = ModelClasses(model.labels, model.head.class_count, self.name)
        self.every_s, self.is_everywhere = (options and options.every) or 0.0, False
        self.tiler: Tiler | None = None  # until a camera has tiles
        self.tracker: Tracker | None = None
        # A pipeline's classifier answers whatever its score.
        self._floor = model.classes.scores if options or model.gives == "objects" else np.array([-np.inf])
        self._has_own_score, self._class_ids = bool(options and "score" in options.settings), None
        if options and options.classes:
            with blamed(self.name, "model"):
                named = (model.labels.ids_of(name, model.head.class_count, "classes") for name in options.classes)
                self._class_ids = {class_id for ids in named for class_id in ids}
        if settings.track and model.gives == "objects":
            memory_s = settings.track_memory
            if 3 * self.every_s > (memory_s or MEMORY_S):
                memory_s = 3 * self.every_s
            self.tracker = Tracker(model.max_detections, settings.track_score, memory_s, look_length)
            model.lower(LOWEST_SCORE)

    def scores_for(self, score: float | None, class_ids: list[int] | None) -> Any:
        """By class, on a camera with this score and these classes."""
        scores = self._floor if score is None else self.model.classes.scores_for(score)
        scores = np.maximum(scores, self._floor) if self._has_own_score else scores
        if self._class_ids:
            class_ids = list(self._class_ids.intersection(self._class_ids if class_ids is None else class_ids))
        return only(scores, class_ids)

    def find(self, detector: Detector, pictures: Any, tiles: Any, chosen: Any) -> Candidates | None:
        """`chosen` are the places of the pictures that it is for, or None for all. None if the user's head raised."""
        if chosen is not None:
            pictures, tiles = pictures[chosen], None if tiles is None else tiles[chosen]
        if not len(pictures):
            return Candidates(
                None, empty_table(np.empty((0, 2), np.int64), self.model.classes.names), np.empty(0, bool)
            )
        if self.tiler and tiles is not None and tiles.any():
            return self.tiler.detect(detector, pictures, tiles)
        return detector.find(len(pictures), pictures.__getitem__)

    def wanted(self, found: Candidates) -> Table:
        is_filtered = self.model.gives == "objects" and found.placed is not None
        return self.model.classes.wanted(found.placed, found.table) if is_filtered else found.table
