"""Finds ONVIF cameras with a WS-Discovery probe."""

import socket
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

from shiftwatch.core.errors import UserError

MULTICAST_ADDRESS = ("239.255.255.250", 3702)
TIMEOUT_S, PROBE_COUNT, MAX_DEVICE_COUNT = 3.0, 3, 1024
_PROBE = """<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope"
 xmlns:a="http://schemas.xmlsoap.org/ws/2004/08/addressing"
 xmlns:d="http://schemas.xmlsoap.org/ws/2005/04/discovery"
 xmlns:dn="http://www.onvif.org/ver10/network/wsdl"><s:Header>
<a:Action>http://schemas.xmlsoap.org/ws/2005/04/discovery/Probe</a:Action>
<a:MessageID>{message_id}</a:MessageID>
<a:To>urn:schemas-xmlsoap-org:ws:2005:04:discovery</a:To></s:Header>
<s:Body><d:Probe><d:Types>dn:NetworkVideoTransmitter</d:Types></d:Probe></s:Body></s:Envelope>"""


@dataclass(frozen=True, order=True)
class Device:
    host: str
    name: str
    model: str
    service_url: str


def replace_host(url: str, host: str) -> str:
    """An advertised host may be stale or behind NAT, and a login must not go to another one."""
    parts = urlsplit(url.strip())
    return parts._replace(netloc=f"{host}:{parts.port}" if parts.port else host).geturl()


def _parse_matches(datagram: bytes, sender_host: str) -> list[Device]:
    devices = []
    for match in ElementTree.fromstring(datagram).iterfind(".//{*}ProbeMatch"):
        scopes = dict(
            scope.rsplit("/", 2)[-2:]
            for scope in match.findtext("{*}Scopes", "").split()
            if "/" in scope
        )
        name, model = (unquote(scopes.get(key, ""))[:100] for key in ("name", "hardware"))
        for url in match.findtext("{*}XAddrs", "").split()[:1]:
            devices.append(Device(sender_host, name, model, replace_host(url, sender_host)))
    return devices


def discover_devices(address: tuple[str, int] = MULTICAST_ADDRESS) -> list[Device]:
    """Multicast reaches the network of the default route. Takes TIMEOUT_S."""
    probe = _PROBE.format(message_id=uuid.uuid4().urn).encode()
    devices: set[Device] = set()
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
        for _ in range(PROBE_COUNT):  # datagrams can be lost
            try:
                client.sendto(probe, address)
            except OSError as error:
                raise UserError(f"cannot search for cameras: {error.strerror}") from None
            deadline_s = time.monotonic() + TIMEOUT_S / PROBE_COUNT
            while len(devices) < MAX_DEVICE_COUNT:
                if (remaining_s := deadline_s - time.monotonic()) <= 0:
                    break
                client.settimeout(remaining_s)
                with suppress(TimeoutError, ElementTree.ParseError, ValueError, LookupError):
                    datagram, (host, _) = client.recvfrom(65_535)
                    devices.update(_parse_matches(datagram, host))
    return sorted(devices)
