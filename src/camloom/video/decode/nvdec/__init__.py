"""Decoding on the GPU's video engines, through the driver's own library."""
