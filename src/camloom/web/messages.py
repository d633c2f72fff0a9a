"""Reading a request, and making a reply. aiohttp is an extra, so the functions that need it import it."""

from __future__ import annotations

import asyncio
import re
from typing import TYPE_CHECKING, Any

import msgspec

from camloom.errors import quoted
from camloom.web.kept import EXAMPLE
from camloom.web.replies import RequestError

if TYPE_CHECKING:
    from aiohttp import web

MAX_BODY_BYTES = 128 << 10  # a camera with all its zones and lines
_BODY_S = 10.0


def camera_name(request: web.Request) -> str:
    return parameter(request, "name", ".+", "?name= and a camera's name, percent-encoded", "")


def parameter(request: web.Request, key: str, pattern: str, allowed: str, default: str) -> str:
    if not re.fullmatch(pattern, value := request.query.get(key, default)):
        raise RequestError(400, f"{key} is {quoted(value)}; use {allowed}")
    return value


def response(**parts: Any) -> web.Response:
    from aiohttp import web

    return web.Response(**parts)


def json_response(content: Any, status: int = 200) -> web.Response:
    """Bytes are taken as JSON that is already encoded."""
    body = content if isinstance(content, bytes) else msgspec.json.encode(content)
    return response(body=body, status=status, content_type="application/json")


async def read_object(request: web.Request) -> dict[str, Any]:
    from aiohttp import web

    if request.content_type != "application/json":  # which no other site's form can send
        raise RequestError(415, f"Content-Type is {quoted(request.content_type)}; use application/json")
    try:
        return msgspec.json.decode(await asyncio.wait_for(request.read(), _BODY_S), type=dict[str, Any])
    except web.HTTPRequestEntityTooLarge:
        raise RequestError(413, f"the body is over {MAX_BODY_BYTES:,} bytes, the limit; send one camera") from None
    except (asyncio.TimeoutError, ConnectionError, web.RequestPayloadError):
        raise RequestError(408, f"the body had not arrived whole after {_BODY_S:g} s; send it again") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise RequestError(400, f"the body is not a JSON object; {EXAMPLE}") from None
