"""A server on loopback that speaks enough of HTTP and of S3, and fails as a test tells it to."""

import http.server
import re
import threading
import urllib.parse
import zlib

KEY, SECRET, SIGNATURE = "dummy-key", "dummy-secret", "dummy-signature"
STALL = "stall"


class Server(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = {}
        """By their paths in the bucket `data`."""
        self.fault = lambda request: None
        """From a request to a status, to `STALL`, or to `None` for the right answer."""
        self.error_headers = {}
        self.has_ranges = True
        self.stalled, self.stopping = threading.Event(), threading.Event()
        self.address = f"127.0.0.1:{self.server_address[1]}"

    def http(self, name):
        return f"http://{KEY}:{SECRET}@{self.address}/data/{name}?signature={SIGNATURE}"

    def s3(self, name):
        options = f"endpoint_override={self.address}&scheme=http&region=us-east-1"
        return f"s3://{KEY}:{SECRET}@data/{name}?{options}"

    def fail(self, status, times=float("inf"), when=lambda request: True):
        def fault(request):
            nonlocal times
            return status if when(request) and (times := times - 1) >= 0 else None

        self.fault = fault

    def handle_error(self, request, client_address):
        """A client may hang up at any time."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        parts = urllib.parse.urlsplit(self.path)
        name = urllib.parse.unquote(parts.path).removeprefix("/data").removeprefix("/")
        query = dict(urllib.parse.parse_qsl(parts.query))
        self.prefix = query.get("prefix", "") if "list-type" in query else None
        found = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        self.start = found and int(found[1])
        if (fault := self.server.fault(self)) == STALL:
            self.server.stalled.set()
            self.server.stopping.wait()
        elif fault is not None:
            code = {403: "AccessDenied", 503: "SlowDown"}.get(fault, "Failed")
            body = f"<Error><Code>{code}</Code><Message>{self.path.split('&')[0]}</Message></Error>"
            self._send(fault, body.encode(), self.server.error_headers)
        elif self.prefix is not None:
            self._send(200, self._listing(self.prefix).encode())
        elif (data := self.server.files.get(name)) is None:
            self._send(404, b"")
        elif found and self.server.has_ranges:
            piece = data[self.start : int(found[2]) + 1]
            place = f"bytes {self.start}-{self.start + len(piece) - 1}/{len(data)}"
            self._send(206, piece, {"ETag": f'"{zlib.crc32(data)}"', "Content-Range": place})
        else:
            self._send(200, data, {"ETag": f'"{zlib.crc32(data)}"'})

    do_HEAD = do_GET

    def log_message(self, *_):
        pass

    def _listing(self, prefix):
        rests = (x.removeprefix(prefix) for x in self.server.files if x.startswith(prefix))
        entries = (
            f"<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>"
            if slash
            else f"<Contents><Key>{prefix}{name}</Key><Size>1</Size></Contents>"
            for name, slash in sorted({rest.partition("/")[:2] for rest in rests})
        )
        return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>"

    def _send(self, status, body, headers=()):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
