"""Colour conversion, resizing, padding, normalising and casting, in one pass over the output."""
