"""Sends sd_notify messages. Does nothing if NOTIFY_SOCKET is unset."""

import os
import socket
from contextlib import suppress


def notify_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        if address.startswith("@"):  # The abstract socket namespace.
            address = f"\0{address[1:]}"
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.setblocking(False)
            sender.sendto(message.encode(), address)
