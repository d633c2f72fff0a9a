"""The project's exceptions. Each message is one line: the thing, its value, what is allowed, the next step."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

_SECRET = r"password|passwd|pwd|secret|token"
_SECRET_IN_URL = re.compile(rf"(?i)((?:{_SECRET}|pass|pw|auth|key|sig|signature)=)[^\s\"']+")
_SECRET_ANYWHERE = re.compile(
    rf"(?i)((?:{_SECRET}|(?<![a-z])(?:pass|pw|auth)|(?:api|access|model|pass|private|secret)[-_]?key)=)[^\s\"']+"
)
_CAMERA_URL = re.compile(r"(?i)((?:rtsps?|rtmps?|https?)://)(.*[^'\"\]})])")


class CamloomError(Exception):
    """The root of every error that camloom raises on purpose."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(" ".join(message.splitlines())))


class ArgumentError(CamloomError, ValueError):
    """An argument, flag or config value is wrong."""


class ModelError(CamloomError):
    """A model cannot be read, converted or run."""


class BatchError(ModelError):
    """A model cannot run at batch sizes other than the one it was exported with."""


class EngineFileError(ModelError):
    """A .loom file is missing, damaged, altered, oversized or of a newer format."""


class LayerError(ModelError):
    """A custom layer is missing, is defined wrongly, or fails."""


class DeviceError(CamloomError):
    """A device or back end that was asked for cannot be had."""


class SourceError(CamloomError):
    """A video, picture or camera cannot be read."""


class OutputError(CamloomError):
    """Results cannot be written."""


class ClusterError(CamloomError):
    """Ray cannot be reached, or cannot give the workers that were asked for."""


def one_line(error: BaseException, limit: int = 300) -> str:
    """Another library's error, short enough to quote inside one of ours."""
    text = " ".join(str(getattr(error, "strerror", None) or error).split()) or type(error).__name__
    return text if len(text) <= limit else text[: limit - 3] + "..."


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or else all of them."""
    choices = list(known)
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f'did you mean "{nearest[0]}"?' if nearest else f"use one of {', '.join(choices)}"


def unknown_key(key: object, known: Iterable[str]) -> str:
    """The message for it. A key in capitals, or written as a flag, still finds its own."""
    return f"the key {quoted(key)} is unknown; {suggest(str(key)[:60].lower().replace('-', '_'), known)}"


def without_secrets(text: str) -> str:
    """Text in which a camera's URL may have landed by mistake, with its password masked.

    Outside a URL, a name has to be a credential's beyond doubt, so that monkey=1 and key=value stay.
    """
    text = re.sub(r"(:/{1,2}[^\s:/]{0,256}:)(\S+)", _without_password, text)
    text = re.sub(r"(?::/|[?&])\S+", lambda url: _SECRET_IN_URL.sub(r"\1***", url[0]), text)
    return _SECRET_ANYWHERE.sub(r"\1***", text)


def _without_password(match: re.Match[str]) -> str:
    password, _, address = match[2].rpartition("@")
    return f"{match[1]}***@{address}" if password else match[0]


def _only_host(match: re.Match[str]) -> str:
    """A key may be anywhere in the path or query, and a password may hold any character, so all the rest goes."""
    login, _, address = match[2].rpartition("@")
    host = re.split(r"[/?#]", address)[0]
    if re.search(r"[/?#]", login) or not re.fullmatch(r"[\w.-]+(:[0-9]+)?\W*", host):  # that may be no host
        return f"{match[1]}***"
    return match[1] + "***@" * bool(login) + host + "/***" * (host != address)


def quoted(value: object, limit: int = 60) -> str:
    """A user's value for a message. It is masked before it is shortened, which could hide that it is a URL."""
    text = " ".join(line.strip() for line in repr(value).splitlines())
    text = without_secrets(_CAMERA_URL.sub(_only_host, text, count=1))
    return text if len(text) <= limit else text[: limit - 3] + "..."
