"""Frames that have zone or line events, POSTed as JSON lists: at least once, and in order.

The headers are those of the Standard Webhooks specification, so that its libraries can check them.
"""

import base64
import binascii
import hashlib
import hmac
import logging
import math
import os
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from urllib import request
from urllib.parse import quote, unquote_to_bytes, urlsplit, urlunsplit

from camloom.config import Settings
from camloom.errors import ArgumentError, one_line
from camloom.pipeline.sinks.delivery import Delivery
from camloom.pipeline.sinks.lines import as_list, with_events
from camloom.pipeline.sinks.spool import Spool, Spooled
from camloom.version import __version__

log = logging.getLogger("camloom")

REFUSALS = (400, 413, 415, 422)  # these are about the body, which would be refused again
FIRST_PAUSE_S, _LAST_PAUSE_S, _MOST_ASKED_S = 0.25, 8.0, 300.0
_TIMEOUT_S = 10.0
_FULL_BYTES = 64 << 10  # a POST takes further batches until it has this much; Express refuses over 100 kB by default
_LOG_EVERY_S = 60.0


class WebhookSink:
    """Only its own thread touches the network."""

    def __init__(self, settings: Settings, may_wait: Callable[[], bool]) -> None:
        self._url, self._headers, host = _parse(settings.webhook or "")
        self._key = _key_of(settings.webhook_secret or os.environ.get("CAMLOOM_WEBHOOK_SECRET"))
        self._title, self._may_wait = f"the webhook at {host}", may_wait  # many have their secret in the path
        self.spool = Spool(self._title)
        self.identity = self._url.partition("?")[0]
        self.folder_name = f"webhook-{_digest(self.identity.encode())[:12]}"
        # With no handler for redirects, which would send the signed events to another host.
        self._opener = request.OpenerDirector()
        for handler in (request.ProxyHandler(), request.HTTPHandler(), request.HTTPSHandler()):
            self._opener.add_handler(handler)
        self._thread = threading.Thread(target=self._run, name="camloom-webhook", daemon=True)
        self._hurry, self._taken_s, self._logged_s = threading.Event(), -math.inf, -math.inf

    def start(self) -> None:
        self._thread.start()

    def write(self, lines: bytes) -> None:
        self.spool.put(with_events(lines))

    def _run(self) -> None:
        while first := self.spool.take(None):
            batches = self._gather(first)
            status = self._deliver(lines := b"".join(batch.lines for batch in batches))
            for batch in batches:
                if status in REFUSALS:  # one frame must not cost the others
                    for line in batch.lines.splitlines(keepends=True):
                        own = status if line == lines else self._deliver(line)
                        self.spool.settle(batch, 1, f"it answered {own}" if own in REFUSALS else None)
                else:
                    self.spool.settle(batch, batch.unsettled)

    def _gather(self, first: Spooled) -> list[Spooled]:
        """What has piled up goes in one POST. Which batches did is noted, so that a restart repeats it, id and all."""
        assert self.spool.folder
        note, mark, batches, most = self.spool.folder / "posting", _digest(first.lines), [first], math.inf
        with suppress(OSError, ValueError):
            noted, count = note.read_text().split()
            most = int(count) if noted == mark else most
        size = len(first.lines)
        while len(batches) < most and size < _FULL_BYTES and (batch := self.spool.take()):
            batches.append(batch)
            size += len(batch.lines)
        with suppress(OSError):
            note.write_text(f"{mark} {len(batches)}")
        return batches

    def _deliver(self, lines: bytes) -> int:
        """Until it is taken or refused, or the run is over."""
        body, pause_s = as_list(lines), FIRST_PAUSE_S
        while not self.spool.closed.is_set():
            asked_s = 0.0
            try:
                status, asked_s = self._post(body)
                if 200 <= status < 300 or status in REFUSALS:
                    self._working()
                    return status
                self._failed(f"it answered {status}" + ", a redirect, which is not followed" * (300 <= status < 400))
            except (OSError, HTTPException, ValueError) as error:
                self._failed(one_line(error.__context__ or error))  # urllib wraps the socket's
            if self._hurry.wait(max(pause_s * random.uniform(0.75, 1), asked_s)):
                self.spool.closed.wait(max(2 * FIRST_PAUSE_S, asked_s))
            pause_s = min(2 * pause_s, _LAST_PAUSE_S)
        return 0

    def _post(self, body: bytes) -> tuple[int, float]:
        """The status, and the seconds that its Retry-After asks for."""
        name, now = f"msg_{_digest(body)[:32]}", str(int(time.time()))
        headers = self._headers | {"webhook-id": name, "webhook-timestamp": now}
        if self._key:
            signature = hmac.digest(self._key, f"{name}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        with self._opener.open(request.Request(self._url, body, headers), timeout=_TIMEOUT_S) as reply:
            asked = reply.headers.get("Retry-After", "")
            return reply.status, min(float(asked), _MOST_ASKED_S) if asked.isdecimal() else 0.0

    def _failed(self, problem: str) -> None:
        if not self.spool.closed.is_set():
            self.spool.problem = problem
            if (now := time.monotonic()) - self._logged_s >= _LOG_EVERY_S:
                self._logged_s = now
                log.warning("%s is down: %s; its events are kept, and the run goes on", self._title, problem)

    def _working(self) -> None:
        if self.spool.problem and self._logged_s > self._taken_s:
            log.info("%s is back", self._title)
        self.spool.problem, self._taken_s = None, time.monotonic()

    def delivery(self) -> Delivery:
        return self.spool.read()

    def close(self) -> None:
        self._hurry.set()
        self.spool.close(self._may_wait(), lambda: time.monotonic() - self._taken_s < 1 and self._may_wait())
        if self._thread.ident:
            self._thread.join(0.5)  # a request cannot be interrupted; the thread ends after it


def _parse(url: str) -> tuple[str, dict[str, str], str]:
    """The URL without its login, the headers, and the host."""
    headers = {"Content-Type": "application/json", "User-Agent": f"camloom/{__version__}"}
    try:
        parts = urlsplit(url.strip())
        login, _, host = parts.netloc.rpartition("@")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise ArgumentError("webhook is no http or https URL; write one such as https://HOST/PATH") from None
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote_to_bytes(login)).decode()}"
    path, query = (quote(part, "%/:@!$&'()*+,;=?") for part in (parts.path, parts.query))
    return urlunsplit((parts.scheme, host, path, query, "")), headers, host


def _key_of(secret: str | None) -> bytes | None:
    if not secret or not secret.startswith("whsec_"):
        return os.fsencode(secret) if secret else None
    try:
        return base64.b64decode(secret[6:] + "==")
    except (binascii.Error, ValueError):
        raise ArgumentError(
            "the webhook's secret begins with whsec_, but the rest is no Base64; copy it again"
        ) from None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
