"""The dashboard, metrics and camera API."""

from camloom.web.key import account_key
from camloom.web.server import Server

__all__ = ["Server", "account_key"]
