"""The dashboard, metrics and camera API."""
