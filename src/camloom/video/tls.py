"""How a camera's certificate is verified."""

import msgspec


class Tls(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    ca_file: str | None = None
    fingerprint: str | None = None
    verify: bool = True
