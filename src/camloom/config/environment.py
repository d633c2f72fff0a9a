"""${NAME} and ${NAME:-default} in a config file's values."""

import os
import re
from urllib.parse import quote

from camloom.errors import ArgumentError

_MAX_VARIABLES = 32  # in one value
_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>[^{}]*))?\})?")
_SCHEME = r"\s*[A-Za-z][A-Za-z0-9+.-]*://"


def variables(text: str) -> list[str]:
    return [match["name"] for match in _REFERENCE.finditer(text) if match["name"]]


def expand(text: str) -> str | None:
    """The text with its variables filled in, once. None for a lone ${NAME:-} that has no value."""
    if (count := text.count("${")) > _MAX_VARIABLES:
        raise ArgumentError(f"a value has {count} variables, over the limit of {_MAX_VARIABLES}; use fewer")
    filled, at = "", 0
    for match in _REFERENCE.finditer(text):
        filled, at = filled + text[at : match.start()], match.end()
        filled += "${" if match[0] == "$${" else _escaped(_value(match), filled, _REFERENCE.sub("x", text[at:]))
    filled += text[at:]
    return None if not filled and text.endswith(":-}") else filled


def _value(match: re.Match[str]) -> str:
    name, default = match["name"], match["default"]
    if name is None:  # the text is not shown: it may be part of a password
        raise ArgumentError("a value has a ${ that names no variable; write ${NAME}, ${NAME:-default}, or $${ for ${")
    if default is not None:
        return os.environ.get(name) or default
    if name not in os.environ:
        raise ArgumentError(f"the variable {name} is not set; export it, or write ${{{name}:-default}}")
    return os.environ[name]


def _escaped(value: str, before: str, after: str) -> str:
    """Percent-encoded where it is a URL's user, password or query value, in which @ : / & would mean something."""
    if re.fullmatch(_SCHEME + r"[^/?]*", before) and re.match(r"[^/?]*@", after):
        both = before.endswith("://") and after.startswith("@")  # one variable holds USER:PASSWORD
        return ":".join(quote(os.fsencode(part), safe="") for part in value.split(":", int(both)))
    if re.match(_SCHEME, before) and "=" in before.partition("?")[2].rpartition("&")[2]:
        return quote(os.fsencode(value), safe="")
    return value
