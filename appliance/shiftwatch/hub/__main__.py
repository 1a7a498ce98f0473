"""The replicator process. `daemon.hub_process` starts it with the data directory as argument."""

import json
import logging
import sys
from pathlib import Path
from typing import Any

from shiftwatch.ipc.child_process import initialize_child_process

NICENESS = 19


def main() -> None:
    data_directory = Path(sys.argv[1])
    settings = json.loads(initialize_child_process(NICENESS))

    from shiftwatch.config.hub import parse_hub_url
    from shiftwatch.hub.replicator import HubReplicator
    from shiftwatch.ipc.control import send_command

    def get_status() -> dict[str, Any]:
        status = send_command(data_directory, "status")
        stall_problem = None if status["healthy"] else "its analysis or its store is stalled"
        return {**status, "problem": status["problem"] or stall_problem, "page": settings["page"]}

    logging.getLogger("psycopg").setLevel(logging.ERROR)  # it warns of every dropped connection
    HubReplicator(data_directory, parse_hub_url(settings["url"]), get_status).run()


if __name__ == "__main__":
    main()
