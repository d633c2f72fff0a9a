"""An MQTT URL, taken apart. No message quotes it: a mistyped one may hold its password anywhere."""

import re
import secrets
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, unquote_to_bytes

from camloom.errors import ArgumentError, one_line, quoted, suggest
from camloom.pipeline.sinks.names import CAMERA

_FORM = "use mqtt[s]://[USER:PASSWORD@]HOST[:PORT]/TOPIC"
_CHOICES = {"qos": ("1", "0"), "retain": ("false", "true"), "version": ("3.1.1", "5")}  # the default first
_FILES = ("cafile", "certfile", "keyfile")
_OPTIONS = (*_CHOICES, "client_id", *_FILES)
_MAX_LENGTH = 4096


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    topic: str
    user: str | None
    password: bytes | None = field(repr=False)
    qos: int
    retain: bool
    version5: bool
    client_id: str
    tls: ssl.SSLContext | None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse(url: str) -> Address:
    scheme, _, rest = url.strip().partition("://")
    if (scheme := scheme.lower()) not in ("mqtt", "mqtts") or len(url) > _MAX_LENGTH or not rest.isprintable():
        raise ArgumentError(f"mqtt is not an MQTT URL; {_FORM}")
    login, _, rest = rest.rpartition("@")
    if "/" in login:
        raise ArgumentError("mqtt has a / before an @; write a / in the password as %2F, and an @ in the topic as %40")
    rest, _, query = rest.partition("?")
    place, _, topic = rest.partition("/")
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?", place)
    port = int(match[3] or (8883 if scheme == "mqtts" else 1883)) if match else 0
    if not match or not 0 < port < 65536:
        raise ArgumentError(f"mqtt has no host, or a port that is not from 1 to 65535; {_FORM}")
    user, colon, password = login.partition(":")
    options = _options(query)
    return Address(
        host=match[1] or match[2],
        port=port,
        topic=_topic(unquote(topic)),
        user=unquote(user) if login else None,
        password=unquote_to_bytes(password) if colon else None,
        qos=int(options["qos"]),
        retain=options["retain"] == "true",
        version5=options["version"] == "5",
        client_id=options.get("client_id") or f"camloom{secrets.token_hex(8)}",
        tls=_tls(scheme == "mqtts", options),
    )


def with_absolute_files(url: str) -> str:
    """The same URL for a process in another folder."""
    login, at, rest = url.rpartition("@")
    pattern = f"([?&](?:{'|'.join(_FILES)})=)([^&]+)"
    return login + at + re.sub(pattern, lambda match: match[1] + quote(str(Path(unquote(match[2])).absolute())), rest)


def _topic(topic: str) -> str:
    if not topic:
        raise ArgumentError(f"mqtt has no topic; end it with one, such as /camloom/{CAMERA}")
    if set(topic.replace(CAMERA, "")) & set("+#{}") or not topic.isprintable() or topic.count(CAMERA) > 8:
        raise ArgumentError(f"mqtt's topic is {quoted(topic)}; use no + or #, and no braces but those of {CAMERA}")
    return topic


def _options(query: str) -> dict[str, str]:
    options = {name: choices[0] for name, choices in _CHOICES.items()}
    for pair in filter(None, query.split("&")):
        name, _, value = map(unquote, pair.partition("="))
        if name not in _OPTIONS:
            raise ArgumentError(f"mqtt's option {quoted(name)} is unknown; {suggest(name[:60], _OPTIONS)}")
        if name in _CHOICES and (value := value.lower()) not in _CHOICES[name]:
            raise ArgumentError(f"mqtt's {name} is {quoted(value)}; use {' or '.join(sorted(_CHOICES[name]))}")
        options[name] = value
    return options


def _tls(wanted: bool, options: dict[str, str]) -> ssl.SSLContext | None:
    files = {name: options[name] for name in _FILES if name in options}
    for name, path in files.items():
        if not wanted:
            raise ArgumentError(f"mqtt has a {name}, but no TLS; start it with mqtts://")
        if not Path(path).is_file():
            raise ArgumentError(f'mqtt\'s {name} "{path}" does not exist; check the path')
    if "keyfile" in files and "certfile" not in files:
        raise ArgumentError("mqtt has a keyfile, but no certfile; add the certificate that goes with the key")
    if not wanted:
        return None
    try:
        context = ssl.create_default_context(cafile=files.get("cafile"))
        if "certfile" in files:  # with a password, so that OpenSSL never asks for one on the terminal
            context.load_cert_chain(files["certfile"], files.get("keyfile"), password="")
    except OSError as error:
        raise ArgumentError(
            f"mqtt's {' or '.join(files)} cannot be loaded: {one_line(error)}; use PEM files with no passphrase"
        ) from None
    return context
