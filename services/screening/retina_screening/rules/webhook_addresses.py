"""The URLs and IP addresses to which a webhook may be sent."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

import httpx2

from retina_core.exceptions import InputError

type IpAddress = IPv4Address | IPv6Address
type IpNetwork = IPv4Network | IPv6Network

MAX_URL_LENGTH = 2000
FORBIDDEN_ADDRESS_MESSAGE = (
    "The host has a private, loopback or reserved address that RETINA_WEBHOOK_NETWORKS does not include."
)

_NAT64_NETWORK = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST_NETWORK = IPv6Network("2000::/3")
# Azure serves its platform endpoints to each virtual machine at this address of the public range.
_AZURE_PLATFORM_ADDRESS = IPv4Address("168.63.129.16")


def is_allowed_address(address: IpAddress, allowed_networks: Sequence[IpNetwork]) -> bool:
    """Return whether `address` is a public unicast address, or is in one of `allowed_networks`."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64_NETWORK):
        address = IPv4Address(address.packed[-4:])
    if any(address in network for network in allowed_networks):
        return True
    if isinstance(address, IPv6Address):
        return address.is_global and address in _GLOBAL_UNICAST_NETWORK
    return address.is_global and not address.is_multicast and address != _AZURE_PLATFORM_ADDRESS


def parse_webhook_url(text: str, allowed_networks: Sequence[IpNetwork]) -> httpx2.URL:
    """Return the URL, or raise `InputError`. A host name is checked later, each time that it is resolved."""
    if len(text) > MAX_URL_LENGTH:
        raise InputError(f"url: must have at most {MAX_URL_LENGTH:,} characters.")
    try:
        url = httpx2.URL(text.strip())
        host = url.host
        url.raw_host.decode("ascii").encode("idna")  # rejects empty and overlong labels
    except httpx2.InvalidURL, ValueError:
        raise InputError("url: is not a valid URL.") from None
    is_valid_port = url.port is None or 0 < url.port < 2**16
    if url.scheme not in ("http", "https") or not host or "%" in host or not is_valid_port:
        raise InputError("url: must have the form https://HOST[:PORT]/PATH, or the same with http.")
    if url.userinfo:
        raise InputError("url: must not contain a user name or a password. Verify the signature instead.")
    address = _parse_address_literal(host)
    if address and not is_allowed_address(address, allowed_networks):
        raise InputError(f"url: {FORBIDDEN_ADDRESS_MESSAGE}")
    return url


def _parse_address_literal(host: str) -> IpAddress | None:
    # RFC 6761 reserves these names for the loopback interface.
    if host.rstrip(".").rpartition(".")[2] == "localhost":
        return IPv4Address("127.0.0.1")
    try:
        return ip_address(host)
    except ValueError:
        return None
