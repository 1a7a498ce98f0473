"""Asks an ONVIF camera for its streams, and chooses one for analysis and one for clips."""

import base64
import hashlib
import secrets
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from urllib.parse import urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import httpx

from shiftwatch.core.errors import UserError
from shiftwatch.discovery.probing import replace_host

TIMEOUT_S, MAX_RESPONSE_BYTES = 8.0, 2_000_000
MIN_ANALYSIS_HEIGHT = 288
_DEVICE, _MEDIA = "http://www.onvif.org/ver10/device/wsdl", "http://www.onvif.org/ver10/media/wsdl"
_SCHEMA = "http://www.onvif.org/ver10/schema"
_WSS = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss"


class _Client:
    def __init__(self, http: httpx.Client, username: str, password: str) -> None:
        self._http, self._username, self._password = http, username, password
        self._clock_offset = timedelta()

    def synchronize_clock(self, url: str) -> None:
        """A camera rejects a token whose time differs from its own, which is often wrong."""
        with suppress(UserError, ValueError):
            response = self.call_operation(url, _DEVICE, "GetSystemDateAndTime", is_signed=False)
            year, month, day, hour, minute, second = (
                int(response.findtext(f".//{{*}}UTCDateTime//{{*}}{name}", ""))
                for name in ("Year", "Month", "Day", "Hour", "Minute", "Second")
            )
            camera_time = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
            self._clock_offset = camera_time - datetime.now(UTC)

    def call_operation(
        self, url: str, namespace: str, name: str, arguments: str = "", is_signed: bool = True
    ) -> ElementTree.Element:
        envelope = (
            '<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope">'
            f"<s:Header>{self._build_token() if is_signed and self._username else ''}</s:Header>"
            f'<s:Body><{name} xmlns="{namespace}">{arguments}</{name}></s:Body></s:Envelope>'
        )
        headers = {
            "content-type": f'application/soap+xml; charset=utf-8; action="{namespace}/{name}"'
        }
        content = b""
        try:
            with self._http.stream("POST", url, content=envelope, headers=headers) as response:
                for chunk in response.iter_bytes():
                    if len(content := content + chunk) > MAX_RESPONSE_BYTES:
                        break
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UserError(f"the camera's ONVIF service cannot be reached: {error}") from None
        if response.status_code == HTTPStatus.UNAUTHORIZED or b"NotAuthorized" in content:
            raise UserError(
                "the camera refused the login. Some cameras have separate users for ONVIF"
            )
        with suppress(ElementTree.ParseError):
            if response.is_success:
                return ElementTree.fromstring(content)
        raise UserError(
            f"the camera answered {name} with {response.status_code}. Paste its RTSP URL"
        )

    def _build_token(self) -> str:
        nonce = secrets.token_bytes(16)
        created = f"{datetime.now(UTC) + self._clock_offset:%Y-%m-%dT%H:%M:%SZ}"
        digest = hashlib.sha1(nonce + (created + self._password).encode()).digest()
        return (
            f'<Security xmlns="{_WSS}-wssecurity-secext-1.0.xsd"><UsernameToken>'
            f"<Username>{escape(self._username)}</Username>"
            f'<Password Type="{_WSS}-username-token-profile-1.0#PasswordDigest">'
            f"{base64.b64encode(digest).decode()}</Password>"
            f"<Nonce>{base64.b64encode(nonce).decode()}</Nonce>"
            f'<Created xmlns="{_WSS}-wssecurity-utility-1.0.xsd">{created}</Created>'
            "</UsernameToken></Security>"
        )


def _list_profiles(response: ElementTree.Element) -> list[tuple[int, str]]:
    """Returns each video profile's height and token, smallest first. JPEG is a last resort."""
    profiles: dict[bool, list[tuple[int, str]]] = {False: [], True: []}
    for profile in response.iterfind(".//{*}Profiles"):
        height = profile.findtext("{*}VideoEncoderConfiguration/{*}Resolution/{*}Height", "")
        is_jpeg = profile.findtext("{*}VideoEncoderConfiguration/{*}Encoding") == "JPEG"
        if height.strip().isdecimal():
            profiles[is_jpeg].append((int(height), profile.get("token", "")))
    return sorted(profiles[False] or profiles[True])


def choose_streams(service_url: str, username: str, password: str) -> dict[str, str]:
    """Returns `url`, the smallest stream that is large enough, and `clip_url`, the largest."""
    with httpx.Client(
        timeout=TIMEOUT_S, trust_env=False, auth=httpx.DigestAuth(username, password)
    ) as http:
        client = _Client(http, username, password)
        client.synchronize_clock(service_url)
        capabilities = client.call_operation(
            service_url, _DEVICE, "GetCapabilities", "<Category>Media</Category>"
        )
        host = urlsplit(service_url).hostname or ""
        media_url = capabilities.findtext(".//{*}Media/{*}XAddr") or service_url
        media_url = replace_host(media_url, host)
        if not (
            profiles := _list_profiles(client.call_operation(media_url, _MEDIA, "GetProfiles"))
        ):
            raise UserError("the camera lists no video stream. Paste its RTSP URL")

        def get_stream_url(token: str) -> str:
            arguments = (
                f'<StreamSetup><Stream xmlns="{_SCHEMA}">RTP-Unicast</Stream>'
                f'<Transport xmlns="{_SCHEMA}"><Protocol>RTSP</Protocol></Transport></StreamSetup>'
                f"<ProfileToken>{escape(token)}</ProfileToken>"
            )
            response = client.call_operation(media_url, _MEDIA, "GetStreamUri", arguments)
            return replace_host(response.findtext(".//{*}Uri", ""), host)

        largest = profiles[-1]
        analysed = next(
            (profile for profile in profiles if profile[0] >= MIN_ANALYSIS_HEIGHT), largest
        )
        clip_url = get_stream_url(largest[1]) if largest[0] > analysed[0] else ""
        return {"url": get_stream_url(analysed[1]), "clip_url": clip_url}
