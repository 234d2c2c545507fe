"""One attempt to send a webhook. A stub replaces DNS, and only loopback receivers are ever connected to."""

import socket
import ssl
import subprocess
from ipaddress import ip_network
from uuid import uuid4

import anyio
import httpx2
import pytest

from retina_api.delivery import webhook_sender
from retina_api.delivery.errors import DeliveryError
from retina_screening.db.models import Event, Webhook, utc_now
from tests.support.receivers import LOOPBACK_NETWORK, WebhookReceiver

HOST_NAME = "ehr.example"


@pytest.fixture
def resolved_addresses(monkeypatch):
    """Return the list of addresses with which the stub resolver answers every query."""
    addresses = []

    async def resolve_host(*_, **__):
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, 0)) for address in addresses]

    monkeypatch.setattr(webhook_sender.anyio, "getaddrinfo", resolve_host)
    return addresses


def send_event(url, *networks):
    event = Event(id=uuid4(), created_at=utc_now(), type="visit.deleted", visit_id="1")
    webhook = Webhook(url=url, secret="whsec_" + "A" * 44)
    anyio.run(webhook_sender.send_event, webhook, event, list(map(ip_network, networks)))


def test_sender_tries_only_allowed_addresses_of_host_name(resolved_addresses, monkeypatch):
    requests = []

    async def refuse_connection(request):
        requests.append(request)
        raise httpx2.ConnectError("mocked")

    monkeypatch.setattr(webhook_sender, "_fetch_status_code", refuse_connection)
    resolved_addresses += ["10.0.0.1", "::1", "192.0.2.1", "2001:db8::1"]
    with pytest.raises(DeliveryError, match="RETINA_WEBHOOK_NETWORKS"):
        send_event(f"https://{HOST_NAME}/events")
    assert requests == []
    with pytest.raises(DeliveryError, match="cannot be established"):
        send_event(f"https://{HOST_NAME}:8443/events?a=1", "192.0.2.0/24", "2001:db8::/32")
    assert [(str(request.url), request.headers["Host"]) for request in requests] == [
        ("https://192.0.2.1:8443/events?a=1", f"{HOST_NAME}:8443"),
        ("https://[2001:db8::1]:8443/events?a=1", f"{HOST_NAME}:8443"),
    ]


def test_tls_verifies_host_name_although_connection_uses_address(resolved_addresses, monkeypatch, tmp_path):
    certificate_path, key_path = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = f"-x509 -newkey ed25519 -noenc -subj /CN=test -addext subjectAltName=DNS:{HOST_NAME}".split()
    command = ["openssl", "req", *options, "-out", certificate_path, "-keyout", key_path]
    subprocess.run(command, check=True, capture_output=True)
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_context.load_cert_chain(certificate_path, key_path)
    resolved_addresses.append("127.0.0.1")
    with WebhookReceiver(server_context) as receiver:
        url = f"https://{HOST_NAME}:{receiver.port}/events"
        with pytest.raises(DeliveryError, match="self-signed"):
            send_event(url, LOOPBACK_NETWORK)
        client_context = ssl.create_default_context(cafile=certificate_path)
        monkeypatch.setattr(webhook_sender, "_create_tls_context", lambda: client_context)
        with pytest.raises(DeliveryError, match="Hostname mismatch"):
            send_event(url.replace("ehr", "other"), LOOPBACK_NETWORK)
        with pytest.raises(DeliveryError, match="RETINA_WEBHOOK_NETWORKS"):
            send_event(url)
        send_event(url, LOOPBACK_NETWORK)
    assert [request.headers["Host"] for request in receiver.requests] == [f"{HOST_NAME}:{receiver.port}"]
