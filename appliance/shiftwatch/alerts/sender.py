"""One sender thread per receiver, so that a failing receiver delays only its own messages."""

import json
import logging
import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sqlalchemy.exc import DBAPIError

from shiftwatch.alerts.channel import (
    Channel,
    DeliveryError,
    MessageRejectedError,
    ReceiverGoneError,
)
from shiftwatch.core.retry import Backoff
from shiftwatch.store import outbox
from shiftwatch.store.writer import StoreWriter

log = logging.getLogger(__name__)

MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S = 1.0, 30.0
POLL_INTERVAL_S = 60.0
"""Messages salvaged from a damaged database appear without a call to `notify_pending`."""

type ImageLoader = Callable[[dict[str, Any]], bytes | None]
"""Returns the JPEG to attach, given the `data` of a message."""


class AlertSender:
    def __init__(
        self,
        name: str,
        open_channel: Callable[[], Channel],
        writer: StoreWriter,
        load_image: ImageLoader,
    ) -> None:
        """`open_channel` runs on the sender's thread, and is retried if it fails."""
        self.is_gone = False
        """Whether the receiver asked for no further messages."""
        self._name = name
        self._open_channel = open_channel
        self._writer = writer
        self._load_image = load_image
        self._channel: Channel | None = None
        self._channel_lock = threading.Lock()
        self._pending = threading.Event()
        self._stopped = threading.Event()
        self._failure: str | None = None
        self._uncommitted_bodies: deque[str] = deque(maxlen=outbox.MAX_PENDING_MESSAGES)
        self._delivered_ids: OrderedDict[str, None] = OrderedDict()
        self._undeleted_numbers: set[int] = set()
        """Outbox rows that were delivered, and whose deletion is not yet committed."""
        threading.Thread(
            target=self._supervise_delivery, name=f"alerts {name}", daemon=True
        ).start()

    @property
    def channel(self) -> Channel | None:
        return self._channel

    def notify_pending(self) -> None:
        self._pending.set()

    def send_uncommitted(self, body: str) -> None:
        """Sends `body` from memory. If it reaches the outbox later, it is not sent again."""
        self._uncommitted_bodies.append(body)
        self.notify_pending()

    def stop(self) -> None:
        """A message in flight stays in the outbox, and is sent again."""
        self._stopped.set()
        self.notify_pending()
        with self._channel_lock:
            if self._channel:
                self._channel.close()

    def _supervise_delivery(self) -> None:
        backoff = Backoff(MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S)
        while not self._stopped.is_set():
            try:
                self._deliver_next()
                backoff.reset()
            except ReceiverGoneError as error:
                log.error("alerts for %s are stopped until a reload: %s", self._name, error)
                self.is_gone = True
                return
            except Exception as error:  # The supervisor retries after any failure.
                if str(error) != self._failure and not self._stopped.is_set():
                    is_unexpected = not isinstance(error, DeliveryError)
                    log.warning("alerts for %s wait: %s", self._name, error, exc_info=is_unexpected)
                self._failure = str(error)
                retry_after_s = error.retry_after_s if isinstance(error, DeliveryError) else 0
                self._stopped.wait(retry_after_s + backoff.next_delay_s())

    def _deliver_next(self) -> None:
        with self._channel_lock:
            if self._stopped.is_set():
                return
            channel = self._channel = self._channel or self._open_channel()
        self._pending.clear()
        row = None
        # The store writer reports database errors. Uncommitted messages must still be sent.
        with suppress(DBAPIError), self._writer.database.open_connection() as connection:
            row = outbox.get_next_message(connection, self._name, list(self._undeleted_numbers))
        if row:
            number, body = row
            self._send_once(channel, body)
            self._delete_from_outbox(number)
        elif self._uncommitted_bodies:
            self._send_once(channel, self._uncommitted_bodies[0])
            self._uncommitted_bodies.popleft()
        else:
            self._pending.wait(POLL_INTERVAL_S)

    def _send_once(self, channel: Channel, body: str) -> None:
        message = json.loads(body)
        if message["id"] in self._delivered_ids:
            return
        try:
            has_frame = message["data"].get("best_frame") is not None
            channel.send_message(body, self._load_image(message["data"]) if has_frame else None)
        except MessageRejectedError as error:
            event_id = message["data"]["id"]
            log.error("%s: the alert for event %s is dropped: %s", self._name, event_id, error)
        if self._failure:
            log.info("alerts reach %s again", self._name)
            self._failure = None
        self._delivered_ids[message["id"]] = None
        if len(self._delivered_ids) > outbox.MAX_PENDING_MESSAGES:
            self._delivered_ids.popitem(last=False)

    def _delete_from_outbox(self, number: int) -> None:
        """Does not wait for the commit, which another client's write lock may block."""

        def finish_deletion(_: object) -> None:
            self._undeleted_numbers.discard(number)
            self.notify_pending()  # A new row may have reused the number.

        self._undeleted_numbers.add(number)
        self._writer.submit_operation(
            lambda connection: outbox.delete_message(connection, self._name, number)
        )
        self._writer.submit_operation(finish_deletion)
