"""Entry point: resolves subcommands and reports user errors as one message with exit code 2."""

import io
import logging
import os
import pkgutil
import sys
from importlib.metadata import entry_points

import click

from shiftwatch.core.errors import UserError
from shiftwatch.core.redaction import RedactingFormatter, redact_secrets

_COMMANDS = {
    "demo": "shiftwatch.cli.demo:demo",
    "run": "shiftwatch.cli.run:run",
    "learn": "shiftwatch.cli.offline:learn",
    "scan": "shiftwatch.cli.offline:scan",
    "events": "shiftwatch.cli.events:events",
    "status": "shiftwatch.cli.status:show_status",
    "serve": "shiftwatch.cli.serve:run_web_server",
    "users": "shiftwatch.cli.access:users",
    "tokens": "shiftwatch.cli.access:tokens",
    "alerts": "shiftwatch.cli.alerts:alerts",
    "cameras": "shiftwatch.cli.cameras:cameras",
    "arm": "shiftwatch.cli.arming:arm_cameras",
    "disarm": "shiftwatch.cli.arming:disarm_cameras",
    "snooze": "shiftwatch.cli.arming:snooze_cameras",
    "audit": "shiftwatch.cli.audit:print_audit_log",
    "verify": "shiftwatch.cli.verify:verify_evidence",
    "discover": "shiftwatch.cli.discover:discover_cameras",
    "hub": "shiftwatch.cli.hub:hub",
    "probe": "shiftwatch.cli.probe:probe",
    "check": "shiftwatch.cli.maintenance:check",
    "backup": "shiftwatch.cli.maintenance:backup",
    "restore": "shiftwatch.cli.maintenance:restore",
    "doctor": "shiftwatch.cli.doctor:run_doctor",
    "bench": "shiftwatch.cli.bench:bench",
    "record": "shiftwatch.cli.datasets:record_footage",
    "collect": "shiftwatch.cli.datasets:collect_training_data",
    "evaluate": "shiftwatch.cli.evaluate:evaluate_accuracy",
}


class _LazyCommandGroup(click.Group):
    """Imports a subcommand's module only when that subcommand is requested."""

    @staticmethod
    def _list_plugin_commands() -> dict[str, str]:
        return {
            entry_point.name: entry_point.value
            for entry_point in entry_points(group="shiftwatch.commands")
        }

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_COMMANDS, *self._list_plugin_commands()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        target = _COMMANDS.get(cmd_name) or self._list_plugin_commands().get(cmd_name)
        return pkgutil.resolve_name(target) if target else None


@click.group(
    cls=_LazyCommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="shiftwatch")
def cli() -> None:
    """Learn what is usual for each camera, and keep the moments that are not."""


def main() -> None:
    # The arrays are too small for OpenBLAS threads, which cost memory and start-up time.
    if "train" not in sys.argv:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    # journald adds timestamps to the daemon's log; a plain file does not.
    include_timestamps = sys.argv[1:2] == ["run"] and "JOURNAL_STREAM" not in os.environ
    handler.setFormatter(RedactingFormatter(include_timestamps))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("shiftwatch", "shiftwatch_models", "shiftwatch_export"):
        logging.getLogger(package).setLevel(logging.INFO)
    sys.excepthook = lambda *error: logging.critical("internal error in Shiftwatch", exc_info=error)
    try:
        sys.exit(cli(prog_name="shiftwatch", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.Abort:
        sys.exit(130)
    except click.ClickException as error:
        message = error.format_message()
    except UserError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    click.echo(f"Error: {redact_secrets(message)}", err=True)
    sys.exit(2)
