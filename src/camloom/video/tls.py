"""How a camera's certificate is verified."""

import msgspec


class Tls(msgspec.Struct, frozen=True):
    """With nothing set, the certificate must come from one of the system's authorities, and name the host."""

    ca_file: str | None = None
    fingerprint: str | None = None  # SHA-256 of the certificate, as 64 hexadecimal digits in lower case
    verify: bool = True
    authorities: str | None = None  # the certificates in `ca_file`, which a Ray worker's machine may not have

    def __repr__(self) -> str:
        return f"Tls(ca_file={self.ca_file!r}, fingerprint={self.fingerprint!r}, verify={self.verify})"
