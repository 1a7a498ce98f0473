"""`python3 -m tensorrt_server SOCKET MEMORY`, where both are open file descriptors.

Each request is one line of JSON, `[method of GpuService, {arguments}]`, and each reply is
`{"result": ...}`. After `{"error": text}` the server exits, since CUDA errors are not recoverable.
Frames and outputs are exchanged at offset 0 of the shared memory.
"""

import json
import mmap
import os
import select
import signal
import socket
import sys
import threading
from typing import Any, Dict


def _exit_on_disconnect(channel: socket.socket) -> None:
    """Exits when the parent closes `channel`, even during an engine build."""
    poller = select.poll()
    poller.register(channel, select.POLLHUP)
    poller.poll()
    os._exit(0)


def main() -> None:
    # Ctrl-C and systemd signal the whole process group, but the parent must drain its frames.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, fileno=int(sys.argv[1]))
    threading.Thread(target=_exit_on_disconnect, args=(channel,), daemon=True).start()

    def send_reply(reply: Dict[str, Any]) -> None:
        channel.sendall(json.dumps(reply).encode() + b"\n")

    try:
        from .gpu import GpuService

        service = GpuService(mmap.mmap(int(sys.argv[2]), 0))
        send_reply({"result": service.get_device_info()})
        for line in channel.makefile("rb"):
            method, arguments = json.loads(line)
            send_reply({"result": getattr(service, method)(**arguments)})
    except Exception as error:  # noqa: BLE001 - the parent reports it and restarts the server
        send_reply({"error": str(error) or type(error).__name__})
    finally:
        os._exit(0)  # pycuda aborts if the interpreter exits while a context is current


if __name__ == "__main__":
    main()
