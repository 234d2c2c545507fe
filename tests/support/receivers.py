"""A webhook receiver and a PACS on the loopback interface."""

import subprocess
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import ThreadingTCPServer

import pydicom
import pypdfium2
import standardwebhooks

from retina_screening.services.pacs import PacsConfiguration, set_pacs
from tests.support.api_calls import assert_success
from tests.support.servers import TIMEOUT_SECONDS, find_free_port, find_program, wait_until

LOOPBACK_NETWORK = "127.0.0.1"


@dataclass(frozen=True)
class ReceivedRequest:
    path: str
    headers: dict[str, str]
    body: bytes


class WebhookReceiver:
    """Records POST requests. It withholds its responses while `can_respond` is cleared."""

    def __init__(self, tls_context=None):
        self._tls_context = tls_context
        self._server = None
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}/events"
        self.requests = []
        self.status_code = 204
        self.response_headers = {}
        self.can_respond = threading.Event()
        self.can_respond.set()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        receiver = self

        class RequestHandler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status_code = receiver.status_code
                receiver.record_request(ReceivedRequest(self.path, dict(self.headers), body))
                receiver.can_respond.wait(TIMEOUT_SECONDS)
                self.send_response(status_code)
                for name, value in receiver.response_headers.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), RequestHandler)
        if self._tls_context:
            self._server.socket = self._tls_context.wrap_socket(self._server.socket, server_side=True)
        _start_server_thread(self._server)

    def stop(self):
        self.can_respond.set()
        _stop_server(self._server)

    def record_request(self, request):
        self.requests.append(request)

    def register(self, admin_client):
        """Create a webhook for this receiver, and return its id."""
        webhook = assert_success(admin_client.post("/v1/webhooks", json={"url": self.url}))
        self.secret = webhook["secret"]
        return webhook["id"]

    def list_payloads(self):
        """Return the body of each request, after the reference library has verified its signature."""
        verifier = standardwebhooks.Webhook(self.secret)
        return [verifier.verify(request.body, request.headers) for request in list(self.requests)]


class PacsServer:
    """DCMTK's `storescp`, which writes one file for each SOP instance to `directory`.

    It runs in inetd mode, once for each connection, because it cannot bind to the loopback interface alone.
    """

    AE_TITLE = "ARCHIVE"

    def __init__(self, directory):
        self._server = None
        self.directory = directory
        self.port = find_free_port()
        self.options = []
        directory.mkdir()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        # pynetdicom also installs a storescp.
        program = Path(find_program("dcmdump")).with_name("storescp")

        def handle_connection(connection, *_):
            command = [program, "--inetd", "--output-directory", self.directory, *self.options]
            subprocess.run(command, stdin=connection, stdout=connection, timeout=TIMEOUT_SECONDS)

        self._server = ThreadingTCPServer(
            ("127.0.0.1", self.port), handle_connection, bind_and_activate=False
        )
        self._server.allow_reuse_address = True
        self._server.server_bind()
        self._server.server_activate()
        _start_server_thread(self._server)

    def stop(self):
        _stop_server(self._server)

    def build_configuration(self, **overrides):
        defaults = {
            "host": "127.0.0.1",
            "port": self.port,
            "called_ae_title": self.AE_TITLE,
            "calling_ae_title": "RETINA",
            "paper": "a4",
            "automatic_delay_seconds": 0,
        }
        return PacsConfiguration(**defaults | overrides)

    def register(self, database, clinic_name, **overrides):
        return set_pacs(database, clinic_name, self.build_configuration(**overrides))

    def read_instances(self):
        """Return the stored instances by instance number. `dciodvfy` must find no error in them."""
        for path in self.directory.iterdir():
            validation = subprocess.run([find_program("dciodvfy"), path], capture_output=True, text=True)
            assert validation.returncode == 0 and "Error" not in validation.stderr, validation.stderr
        instances = map(pydicom.dcmread, self.directory.iterdir())
        return sorted(instances, key=lambda instance: instance.InstanceNumber)


def _start_server_thread(server):
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()


def _stop_server(server):
    server.shutdown()
    server.server_close()


def extract_pdf_text(instance):
    pdf = instance.EncapsulatedDocument[: instance.EncapsulatedDocumentLength]
    return " ".join(page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(pdf))


def list_deliveries(admin_client, **filters):
    return assert_success(admin_client.get("/v1/deliveries", params=filters))["items"]


def wait_for_deliveries(admin_client):
    """Wait until the clinic has no pending delivery."""
    wait_until(lambda: not list_deliveries(admin_client, status="pending"), "the deliveries")


def read_feed(client, cursor=None, limit=100):
    """Return the events after `cursor`, and the next cursor."""
    events = []
    while True:
        parameters = {"limit": limit} | ({"cursor": cursor} if cursor else {})
        page = assert_success(client.get("/v1/events", params=parameters))
        events, cursor = events + page["items"], page["next_cursor"]
        if not page["has_more"]:
            return events, cursor
