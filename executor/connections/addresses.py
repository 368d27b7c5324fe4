"""Which network addresses a connection may reach."""

import ipaddress
import re
from ipaddress import IPv4Address, IPv6Address
from urllib.parse import urlsplit

# Cloud metadata services that lie outside the link-local ranges.
_METADATA = {ipaddress.ip_address(text) for text in ("100.100.100.200", "fd00:ec2::254", "fd20:ce::254")}
_NOT_IPV4 = (IPv6Address("::"), IPv6Address("::1"))  # These lie in ::/96, yet stand for no IPv4 address.
# An address in these networks ends in an IPv4 address.
_CARRIES_IPV4 = [ipaddress.ip_network(text) for text in ("64:ff9b::/96", "::/96")]


def _embedded_ipv4(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """Returns the IPv4 address that an IPv6 address stands for, or else the address itself."""
    if isinstance(address, IPv4Address) or address in _NOT_IPV4:
        return address
    if any(address in network for network in _CARRIES_IPV4):
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def reason_to_refuse(text: str, allow_private: bool) -> str | None:
    """Returns why this IP address may not be connected to, or None if it may."""
    address = _embedded_ipv4(ipaddress.ip_address(text.partition("%")[0]))
    if address.is_link_local or address in _METADATA:
        return "it leads to a link-local or cloud metadata address, which is never allowed."
    if address.is_multicast:
        return "it leads to a multicast address."
    site_local = isinstance(address, IPv6Address) and address.is_site_local
    if (site_local or not address.is_global) and not allow_private:
        return "it leads to a private or loopback address. Set allow_private on it if that is intended."
    return None


def http_url_problem(url: str) -> str | None:
    """Returns why this URL may not be saved as the address of an HTTP service, or None if it may."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch(r"[\x21-\x7e]+", url):
        return "Must be an address in ASCII, such as https://api.example.com/v1."
    if "@" in parts.netloc or "?" in url or "#" in url:
        return "Must hold no user, password or query. Put credentials in secret_headers or secret_query."
    try:
        reason = reason_to_refuse(parts.hostname or "", allow_private=True)
    except ValueError:  # The host is a name, which is checked each time it is resolved.
        return None
    return f"Cannot be used: {reason}" if reason else None
