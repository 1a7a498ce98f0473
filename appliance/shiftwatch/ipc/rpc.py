"""Calls in both directions between the daemon and a worker. Values are pickled."""

import logging
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Connection
from typing import Any

from shiftwatch.core.errors import UserError

log = logging.getLogger(__name__)

MAX_HANDLER_THREADS = 8
_REPLY, _ERROR = "<reply>", "<error>"


class PeerLostError(UserError):
    pass


class RpcPeer:
    """Thread-safe. Only a UserError crosses with its message."""

    def __init__(
        self, channel: socket.socket, handlers: Mapping[str, Callable[..., object]]
    ) -> None:
        self._socket, self._handlers = channel, handlers
        self._connection = Connection(channel.dup().detach())
        self._send_lock = threading.Lock()
        self._call_ids = count()
        self._pending: dict[int, Future[Any]] = {}

    def send_notification(self, name: str, *arguments: object) -> None:
        """Does not wait. The peer handles notifications in order, and before later replies."""
        self._send_message(None, name, arguments)

    def call_method(self, name: str, *arguments: object, timeout_s: float) -> Any:
        """A peer that does not reply within `timeout_s` is disconnected."""
        call_id = next(self._call_ids)
        future = self._pending[call_id] = Future[Any]()
        try:
            self._send_message(call_id, name, arguments)
            return future.result(timeout_s)
        except TimeoutError:
            self.close()
            raise PeerLostError(
                f"a worker process did not answer within {timeout_s:.0f} s"
            ) from None
        finally:
            del self._pending[call_id]

    def serve_messages(self) -> None:
        """Returns when the connection has ended."""
        executor = ThreadPoolExecutor(MAX_HANDLER_THREADS, "rpc")
        with suppress(EOFError, OSError):
            while True:
                call_id, name, value = self._connection.recv()
                if call_id is None:
                    self._handlers[name](*value)
                elif name not in (_REPLY, _ERROR):
                    executor.submit(self._answer_call, call_id, name, value)
                elif future := self._pending.get(call_id):
                    if name == _REPLY:
                        future.set_result(value)
                    else:
                        future.set_exception(UserError(value))
        self.close()
        executor.shutdown(wait=False)
        for future in self._pending.copy().values():
            if not future.done():
                future.set_exception(PeerLostError("a worker process has stopped"))

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _send_message(self, *message: object) -> None:
        try:
            with self._send_lock:
                self._connection.send(message)
        except OSError:
            raise PeerLostError("a worker process has stopped") from None

    def _answer_call(self, call_id: int, name: str, arguments: tuple[object, ...]) -> None:
        try:
            reply = _REPLY, self._handlers[name](*arguments)
        except UserError as error:
            reply = _ERROR, str(error)
        except Exception:  # the caller must get an answer
            log.exception("%s failed", name)
            reply = _ERROR, f"{name} failed; the log has the details"
        with suppress(PeerLostError):
            self._send_message(call_id, *reply)
