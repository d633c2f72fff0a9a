"""HTTP cameras on loopback, with or without TLS, and the certificates for them."""

import contextlib
import hashlib
import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

from camloom.config import named_sources
from camloom.errors import SourceError
from camloom.video.ipc.messages import Packet
from camloom.video.reader.demux import demux
from camloom.video.reader.watch import Watch
from tests import needs


class Certificate:
    """Signed by `issuer`, or by itself."""

    def __init__(self, folder, name, address="127.0.0.1", issuer=None):
        self.file, self.key = folder / f"{name}.pem", folder / f"{name}.key"
        command = [shutil.which("openssl") or needs.lacking("openssl"), "req", "-x509", "-nodes", "-days", "2"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={name}"]
        command += ["-keyout", self.key, "-out", self.file]
        command += ["-addext", f"subjectAltName=IP:{address}"] if address else []
        command += ["-CA", issuer.file, "-CAkey", issuer.key] if issuer else []
        subprocess.run(command, check=True, capture_output=True)
        self.fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(self.file.read_text())).hexdigest()
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(self.file, self.key)


class Site(ThreadingHTTPServer):
    """`pages` maps a path to a body, or to a function from the request to (status, headers, body).

    Each connection takes the next of the `certificates`, and the last one stays.
    """

    def __init__(self, pages, *certificates):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pages, self.requests, self._certificates = pages, [], list(certificates)
        self.url = f"http{'s' * bool(certificates)}://127.0.0.1:{self.server_port}"
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,))

    def finish_request(self, client, address):
        with contextlib.suppress(OSError):
            if left := self._certificates:
                client = (left.pop(0) if len(left) > 1 else left[0]).context.wrap_socket(client, server_side=True)
            with client:
                super().finish_request(client, address)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self._thread.join()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        page = self.server.pages.get(self.path, lambda _: (404, {}, b""))
        status, headers, body = page(self) if callable(page) else (200, {"Content-Length": len(page)}, page)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def moved(url):
    return lambda _: (302, {"Location": url}, b"")


def playlist(*segments, head=""):
    listed = "".join(f"#EXTINF:1,\n{segment}\n" for segment in segments)
    return f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:0\n{head}{listed}#EXT-X-ENDLIST\n".encode()


def attempt(url, most=1000, **options):
    """One connection, as a reader makes it: the data of its packets, and the problem that ended it."""
    (source,) = named_sources([{"source": url, "timeout": 30, **options}]).values()
    watch, packets, problem = Watch(), [], None
    try:
        with watch, contextlib.closing(demux(0, source, watch)) as reports:
            packets.extend(islice((x.data for x in reports if isinstance(x, Packet)), most))
    except SourceError as error:
        problem = str(error)
    return packets, watch.reason or problem
