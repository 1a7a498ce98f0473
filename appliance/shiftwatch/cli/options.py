"""Options and import guards shared by several commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click
from platformdirs import user_data_path

from shiftwatch.core.errors import UserError

SHIPPED_MODEL_NAME = "default"


class _ExpandedPath(click.Path):
    """Expands `~`, which no shell does in `--data=~/x` or in a service's environment."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value).startswith("~") and not Path(value).exists():
            from shiftwatch.config.base import expand_home

            try:
                value = expand_home(Path(value))
            except ValueError as error:
                self.fail(str(error), param, ctx)
        return super().convert(value, param, ctx)


PATH_TYPE = _ExpandedPath(path_type=Path)


def parse_model_path(name: str) -> Path | None:
    """Return the directory of a bundle or checkpoint, or None for the shipped one."""
    return None if name == SHIPPED_MODEL_NAME else Path(name)


def get_default_data_directory() -> Path:
    return user_data_path("shiftwatch")


data_option = click.option(
    "--data",
    type=PATH_TYPE,
    envvar="SHIFTWATCH_DATA",
    default=get_default_data_directory,
    show_default="$SHIFTWATCH_DATA, else ~/.local/share/shiftwatch",
    metavar="DIR",
    help="The data directory.",
)
database_option = partial(
    click.option,
    "--database",
    envvar="SHIFTWATCH_DATABASE",
    show_envvar=True,
    metavar="URL",
    help="A hub: postgresql://USER@HOST/NAME. Keep its password off the command line.",
)
config_option = click.option(
    "--config",
    type=PATH_TYPE,
    envvar="SHIFTWATCH_CONFIG",
    metavar="FILE",
    help="YAML configuration.",
)
format_option = click.option(
    "--format", "output_format", type=click.Choice(["table", "json", "csv"]), default="table"
)
models_option = click.option(
    "--models", type=PATH_TYPE, metavar="BUNDLE", help="A model bundle other than the shipped one."
)


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Wrap imports that need the optional dependency group `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"this command needs {error.name}. "
            f"In Shiftwatch's source directory, run: pip install '.[{extra}]'"
        ) from None


require_train_extra = partial(require_extra, "train")
