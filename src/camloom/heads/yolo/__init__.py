"""The YOLO families: raw outputs with a row for each anchor, and records whose class is already picked."""

from camloom.heads.yolo import raw, records  # noqa: F401  # importing a module registers its heads
