"""Classification of addresses and URLs. These tests open no connection and resolve no name."""

from contextlib import suppress
from ipaddress import IPv6Address, ip_address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retina_core.exceptions import InputError
from retina_screening.rules.webhook_addresses import is_allowed_address, parse_webhook_url

FORBIDDEN_ADDRESSES = (
    "0.0.0.0 127.0.0.1 127.8.8.8 10.0.0.1 172.31.255.255 192.168.1.1 100.64.0.1 169.254.169.254 "
    "168.63.129.16 192.0.2.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::7f00:1 "
    "::ffff:10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1::1 2001::1 2001:db8::1 fd00::1 fe80::1 "
    "fec0::1 ff0e::1"
)


def test_only_public_unicast_addresses_are_allowed_by_default():
    assert not [text for text in FORBIDDEN_ADDRESSES.split() if is_allowed_address(ip_address(text), [])]
    assert all(is_allowed_address(ip_address(text), []) for text in ("172.32.0.1", "2a00::1"))


def test_configured_network_allows_only_its_addresses():
    networks = [ip_network("10.1.0.0/16"), ip_network("fd00::/64")]
    addresses = ["10.1.2.3", "::ffff:10.1.2.3", "fd00::5", "10.2.0.1", "127.0.0.1", "fd01::5"]
    assert [text for text in addresses if is_allowed_address(ip_address(text), networks)] == addresses[:3]


@given(st.ip_addresses(v=4), st.sampled_from(["::ffff:", "64:ff9b::"]))
def test_embedded_ipv4_address_is_classified_as_itself(address, prefix):
    assert is_allowed_address(IPv6Address(f"{prefix}{address}"), []) == is_allowed_address(address, [])


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("", "form"),
        ("ehr.example/events", "form"),
        ("ftp://ehr.example/", "form"),
        ("https://ehr.example:70000/", "form"),
        ("https://ehr example/", "form"),
        ("https://ehr..example/", "valid URL"),
        ("https://ehr.example/\0", "valid URL"),
        ("https://ehr.example/" + "a" * 2000, "at most"),
        ("https://user:password@ehr.example/", "password"),
        ("http://10.0.0.1/", "RETINA_WEBHOOK_NETWORKS"),
        ("http://[::1]:8000/", "RETINA_WEBHOOK_NETWORKS"),
        ("http://LOCALHOST.:8000/", "RETINA_WEBHOOK_NETWORKS"),
    ],
    ids=lambda value: repr(value[:40]),
)
def test_invalid_url_is_refused_with_its_cause(url, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_webhook_url(url, [])


@given(st.sampled_from(["https://", "https://xn--", "https://ehr.example/", "http://["]), st.text())
def test_url_is_refused_or_normalized_to_stable_ascii(prefix, text):
    with suppress(InputError):
        url = str(parse_webhook_url(prefix + text, []))
        assert url.isascii() and url.isprintable()
