"""An in-memory S3 server with injectable faults."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class FakeS3Server(ThreadingHTTPServer):
    """Serves one bucket. Like several S3-compatible servers, it rejects the optional checksum headers.

    A PUT is denied if its key starts with `denied_prefix`. `downloaded_keys` records each GET of an object.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _S3RequestHandler)
        self.objects, self.downloaded_keys, self.denied_prefix = {}, [], None
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}",
            "AWS_ACCESS_KEY_ID": "test-access-key",
            "AWS_SECRET_ACCESS_KEY": "test-secret-key",
            "AWS_DEFAULT_REGION": "us-east-1",
            "no_proxy": "127.0.0.1",
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _S3RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_request(self):
        status, body = self._build_response(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_DELETE = handle_request

    def _build_response(self, request_body):
        server, url = self.server, urlsplit(self.path)
        key = url.path.lstrip("/").partition("/")[2]
        if any("checksum" in name.lower() for name in self.headers):
            return _build_error(501, "NotImplemented")
        if not key:
            [prefix] = parse_qs(url.query)["prefix"]
            keys = [name for name in list(server.objects) if name.startswith(prefix)]
            entries = "".join(f"<Contents><Key>{name}</Key></Contents>" for name in keys)
            return 200, f"<ListBucketResult>{entries}</ListBucketResult>".encode()
        if self.command == "PUT":
            if server.denied_prefix is not None and key.startswith(server.denied_prefix):
                return _build_error(403, "AccessDenied")
            server.objects[key] = request_body
            return 200, b""
        if self.command == "DELETE":
            server.objects.pop(key, None)
            return 204, b""
        if self.command == "GET":
            server.downloaded_keys.append(key)
        return (200, server.objects[key]) if key in server.objects else _build_error(404, "NoSuchKey")

    def log_message(self, *_):
        """Suppress the access log."""


def _build_error(status, code):
    return status, f"<Error><Code>{code}</Code></Error>".encode()
