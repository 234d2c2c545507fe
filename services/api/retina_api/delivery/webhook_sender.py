"""One signed POST request to a webhook, at an address that has been checked."""

import ssl
from collections.abc import Sequence
from functools import cache
from ipaddress import ip_address
from socket import SOCK_STREAM

import anyio
import httpx2
import standardwebhooks

from retina_api.delivery.errors import DeliveryError
from retina_api.schemas.events import WebhookPayload
from retina_screening.db.models import Event, Webhook, utc_now
from retina_screening.rules.webhook_addresses import (
    FORBIDDEN_ADDRESS_MESSAGE,
    IpAddress,
    IpNetwork,
    is_allowed_address,
)

CONNECT_TIMEOUT_SECONDS = 10


async def send_event(webhook: Webhook, event: Event, allowed_networks: Sequence[IpNetwork]) -> None:
    """Send `event`, and raise `DeliveryError` unless the status is 2xx. The caller limits the duration."""
    url = httpx2.URL(webhook.url)
    body = WebhookPayload.from_event(event).model_dump_json().encode()
    timestamp = utc_now()
    headers = {
        "Host": url.netloc.decode("ascii"),
        "Content-Type": "application/json",
        "User-Agent": "retina-screening",
        "webhook-id": str(event.id),
        "webhook-timestamp": str(int(timestamp.timestamp())),
        "webhook-signature": standardwebhooks.Webhook(webhook.secret).sign(str(event.id), timestamp, body),
    }
    host_name = url.raw_host.decode("ascii")
    for address in await _resolve_allowed_addresses(host_name, allowed_networks):
        # The URL has the checked address, so no second DNS query can substitute another one.
        # TLS still verifies the certificate against `sni_hostname`.
        request = httpx2.Request(
            "POST",
            url.copy_with(host=str(address)),
            headers=headers,
            content=body,
            extensions={"sni_hostname": host_name, "timeout": {"connect": CONNECT_TIMEOUT_SECONDS}},
        )
        try:
            status_code = await _fetch_status_code(request)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            message = _format_connection_error(error)
            continue
        except httpx2.TransportError:
            raise DeliveryError("The connection ended without a valid HTTP response.") from None
        if httpx2.codes.is_success(status_code):
            return
        hint = " Redirects are not followed." if httpx2.codes.is_redirect(status_code) else ""
        raise DeliveryError(f"The response has status {status_code}.{hint}")
    raise DeliveryError(message)


async def _resolve_allowed_addresses(
    host_name: str, allowed_networks: Sequence[IpNetwork]
) -> list[IpAddress]:
    try:
        records = await anyio.getaddrinfo(host_name, None, type=SOCK_STREAM)
    except OSError, UnicodeError:
        raise DeliveryError("The host name cannot be resolved.") from None
    addresses = dict.fromkeys(ip_address(record[4][0]) for record in records)
    allowed_addresses = [address for address in addresses if is_allowed_address(address, allowed_networks)]
    if not allowed_addresses:
        raise DeliveryError(FORBIDDEN_ADDRESS_MESSAGE)
    return allowed_addresses


async def _fetch_status_code(request: httpx2.Request) -> int:
    """Send `request` without reading the response body. A bare transport uses no proxy and no redirects."""
    async with httpx2.AsyncHTTPTransport(verify=_create_tls_context()) as transport:
        response = await transport.handle_async_request(request)
        await response.aclose()
        return response.status_code


@cache
def _create_tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()


def _format_connection_error(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"The TLS certificate was rejected: {cause.verify_message.rstrip('.')}."
        cause = cause.__cause__ or cause.__context__
    return "The connection cannot be established."
