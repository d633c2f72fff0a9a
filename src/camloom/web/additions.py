"""A request to add a camera, which may name only a network stream."""

import asyncio
import re
from typing import Any

import msgspec
from aiohttp import web

from camloom.config.settings import convert
from camloom.errors import quoted, suggest
from camloom.settings import API, keys_for
from camloom.web.replies import Refusal

MAX_BODY_BYTES = 16 << 10
_BODY_S = 10.0
# Not the readers' own list: a scheme that is added there must not become reachable from here by accident.
_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "http", "https", "udp", "tcp")
_URL = re.compile(rf"(?:{'|'.join(_SCHEMES)})://[^\s/?#]\S*", re.IGNORECASE | re.ASCII)
_OPTIONS = keys_for(API)
_KEYS = ("name", "source", *_OPTIONS)
_EXAMPLE = 'send an object such as {"name": "gate", "source": URL}'


def parse_addition(fields: dict[str, Any]) -> tuple[str, str, dict[str, Any]]:
    """The name, the source and the options. No message repeats a value that could be the source."""
    for key in fields:
        if key not in _KEYS:
            raise Refusal(400, f"the key {quoted(key)} is unknown; {suggest(key[:60], _KEYS)}")
    name, source = fields.get("name"), fields.get("source")
    if not isinstance(name, str) or not isinstance(source, str):
        raise Refusal(400, f"name or source is missing, or is not text; {_EXAMPLE}")
    if not _URL.fullmatch(source) or not source.isprintable():
        raise Refusal(400, f"source is not a network URL; use one with no spaces, of {', '.join(_SCHEMES)}")
    if "${" in source:
        raise Refusal(400, "source holds ${...}, which is not expanded over HTTP; write the value out")
    options = {key: convert(key, fields[key]) for key in _OPTIONS if fields.get(key) is not None}
    if "tls" in options and options["tls"].ca_file:
        raise Refusal(400, "tls has a ca_file, but a request names no file; give a fingerprint, or set the pipeline's")
    return name, source, options


async def read_object(request: web.Request) -> dict[str, Any]:
    if request.content_type != "application/json":  # which no other site's form can send
        raise Refusal(415, f"Content-Type is {quoted(request.content_type)}; use application/json")
    try:
        return msgspec.json.decode(await asyncio.wait_for(request.read(), _BODY_S), type=dict[str, Any])
    except web.HTTPRequestEntityTooLarge:
        raise Refusal(413, f"the body is over {MAX_BODY_BYTES:,} bytes, the limit; send one camera") from None
    except (asyncio.TimeoutError, ConnectionError, web.RequestPayloadError):
        raise Refusal(408, f"the body had not arrived whole after {_BODY_S:g} s; send it again") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise Refusal(400, f"the body is not a JSON object; {_EXAMPLE}") from None
