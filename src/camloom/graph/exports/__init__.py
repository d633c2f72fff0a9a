"""Rewrites for what exporters put around a network: further inputs, quantisation, NMS and outputs without a batch."""
