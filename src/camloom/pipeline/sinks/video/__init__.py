"""Annotated video: one mosaic, or a file for each camera."""
