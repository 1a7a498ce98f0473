"""The child processes and threads that `shiftwatch run` starts."""

from functools import partial

from shiftwatch.daemon.heartbeat import run_heartbeat
from shiftwatch.daemon.hub_process import run_hub_replicator
from shiftwatch.daemon.service import Extension
from shiftwatch.daemon.web_process import run_web_process


def list_extensions(listen_address: str | None) -> list[Extension]:
    """`listen_address` is the value of --listen."""
    return [
        partial(run_web_process, listen_address=listen_address),
        run_hub_replicator,
        run_heartbeat,
    ]
