"""The user's Python in a pipeline."""
