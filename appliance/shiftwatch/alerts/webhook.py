"""Posts signed messages according to the Standard Webhooks specification."""

import base64
import hmac
import json
import time
from email.utils import parsedate_to_datetime
from http import HTTPStatus

import httpx

from shiftwatch.alerts.channel import (
    DeliveryError,
    MessageRejectedError,
    ReceiverGoneError,
    create_tls_context,
)
from shiftwatch.config.alerts import WebhookConfig, decode_signing_key

TIMEOUT_S = 20.0
MAX_RETRY_AFTER_S = 3600.0
# Any other status, including 401 and 404, can be fixed at the receiver and is retried.
_REJECTION_STATUSES = (400, 413, 422)


def parse_retry_after(header: str) -> float:
    """Returns the delay in seconds, given as a number or an HTTP date; 0 if it is malformed."""
    try:
        if header.isdecimal():
            delay_s = float(header)
        else:
            delay_s = parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError, OverflowError:
        return 0.0
    return min(max(delay_s, 0.0), MAX_RETRY_AFTER_S)


def _raise_for_status(response: httpx.Response) -> None:
    if response.is_success:
        return
    status = response.status_code
    message = f"it answered {status} {httpx.codes.get_reason_phrase(status)}"
    if response.is_redirect:
        message += ". Redirects are not followed: give the final URL"
    if status == HTTPStatus.GONE:
        raise ReceiverGoneError(message)
    if status in _REJECTION_STATUSES:
        raise MessageRejectedError(message)
    raise DeliveryError(message, parse_retry_after(response.headers.get("retry-after", "")))


class WebhookChannel:
    def __init__(self, config: WebhookConfig) -> None:
        self._config = config
        self._signing_key = decode_signing_key(config.secret)
        self._client = httpx.Client(
            timeout=TIMEOUT_S, verify=create_tls_context(config.ca_file), trust_env=False
        )

    def send_message(self, body: str, jpeg: bytes | None) -> None:
        message = json.loads(body)
        message_id = message["id"]
        if self._config.picture:
            body = json.dumps(message | {"picture": jpeg and base64.b64encode(jpeg).decode()})
        timestamp = str(int(time.time()))
        signed_content = f"{message_id}.{timestamp}.{body}".encode()
        signature = hmac.digest(self._signing_key, signed_content, "sha256")
        headers = {
            "content-type": "application/json",
            "user-agent": "Shiftwatch",
            **self._config.headers,
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            # The response body is never read, because its size is unbounded.
            with self._client.stream(
                "POST", self._config.url, content=body, headers=headers
            ) as response:
                _raise_for_status(response)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise DeliveryError(f"it cannot be reached: {error}") from None

    def close(self) -> None:
        self._client.close()
