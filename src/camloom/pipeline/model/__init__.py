"""A model in a pipeline: loading it, feeding it, and reading its outputs."""
