"""Freeing a model from the batch size it was exported with. `convert` is the place to start reading."""

from camloom.graph.dynamic.convert import make_dynamic

__all__ = ["make_dynamic"]
