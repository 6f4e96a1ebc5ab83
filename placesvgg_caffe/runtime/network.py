"""The network interface over which ranks on several machines can reach this one."""

import fcntl
import socket
import struct
from collections.abc import Iterable
from contextlib import suppress

_GET_ADDRESS = 0x8915  # Linux's SIOCGIFADDR


def _outside_address(host: str) -> str | None:
    try:
        address = socket.gethostbyname(host)
    except OSError:
        return None
    return None if address.startswith("127.") else address


def own_name_leads_here() -> bool:
    """Gloo announces the address of the machine's name, which Debian makes 127.0.1.1."""
    return _outside_address(socket.gethostname()) is not None


def _interfaces() -> dict[str, str]:
    """Those other than loopback, by their IPv4 address."""
    found = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with suppress(OSError):  # it has no address
                reply = fcntl.ioctl(probe, _GET_ADDRESS, struct.pack("256s", name.encode()))
                found[socket.inet_ntoa(reply[20:24])] = name
    return {address: name for address, name in found.items() if not address.startswith("127.")}


def interface_towards(hosts: Iterable[str]) -> str | None:
    """The one that leads to the first host with a route, or else the only one that there is."""
    interfaces = _interfaces()
    for address in filter(None, map(_outside_address, hosts)):
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe, suppress(OSError, KeyError):
            probe.connect((address, 1))  # which picks a route, and sends nothing
            return interfaces[probe.getsockname()[0]]
    names = list(interfaces.values())
    return names[0] if len(names) == 1 else None
