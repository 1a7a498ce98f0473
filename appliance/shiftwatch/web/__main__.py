"""Entry point of the daemon's web process. Arguments: socket descriptor, data directory."""

import socket
import sys
from pathlib import Path

from shiftwatch.ipc.child_process import initialize_child_process

NICENESS = 5


def main() -> None:
    config_json = initialize_child_process(NICENESS)

    from shiftwatch.config.web import WebConfig
    from shiftwatch.core.errors import UserError
    from shiftwatch.web.server import create_server

    file_descriptor, data_directory = sys.argv[1:]
    listener = socket.socket(fileno=int(file_descriptor))
    try:
        web_config = WebConfig.model_validate_json(config_json)
        create_server(Path(data_directory), web_config, listener, is_daemon_child=True).run(
            [listener]
        )
    except (UserError, OSError) as error:
        sys.exit(f"error: the review page: {error}")


if __name__ == "__main__":
    main()
