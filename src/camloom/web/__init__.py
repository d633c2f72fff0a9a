"""The dashboard, metrics and camera API."""

from camloom.web.server import Server

__all__ = ["Server"]
