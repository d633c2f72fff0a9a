"""The project's exceptions. Each message is one line: the thing, its value, what is allowed, the next step."""

import difflib
import re
from collections.abc import Iterable


class CamloomError(Exception):
    """The root of every error that camloom raises on purpose."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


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
    """The message for it. A key in capitals, or spelt as a flag, still finds its own."""
    return f"the key {quoted(key)} is unknown; {suggest(str(key)[:60].lower().replace('-', '_'), known)}"


def without_secrets(text: str) -> str:
    """Text in which a camera's URL may have landed by mistake, with its password masked."""
    text = re.sub(r"(:/{1,2}[^\s:/]{0,256}:)\S+@", r"\1***@", text)
    return re.sub(r"(?i)((?:pass(?:word|wd)?|pw|pwd|token|key|secret|auth)=)[^\s\"']+", r"\1***", text)


def quoted(value: object, limit: int = 60) -> str:
    """A user's value for a message. It is masked before it is shortened, which could hide that it is a URL."""
    text = without_secrets(re.sub(r"\s*\n\s*", " ", repr(value)))
    return text if len(text) <= limit else text[: limit - 3] + "..."
