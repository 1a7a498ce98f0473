"""`shiftwatch learn` and `shiftwatch scan`."""

import time
from pathlib import Path

import click

from shiftwatch.cli.options import PATH_TYPE, config_option, data_option, models_option
from shiftwatch.core.errors import UserError

videos_argument = click.argument(
    "videos", metavar="VIDEO...", nargs=-1, required=True, type=PATH_TYPE
)


def _validate_rate(
    _context: click.Context, _option: click.Parameter, rate_hz: float | None
) -> float | None:
    if rate_hz is not None and not 0.01 <= rate_hz <= 240:  # click.FloatRange accepts NaN
        raise click.BadParameter("give a frame rate from 0.01 to 240")
    return rate_hz


fps_option = click.option(
    "--fps",
    type=float,
    callback=_validate_rate,
    metavar="N",
    help="The frame rate of raw streams (.h264, .hevc, .mjpeg).",
)


@click.command()
@videos_argument
@click.option("--camera", required=True, metavar="NAME", help="The camera that recorded them.")
@click.option("--reset", is_flag=True, help="Replace its baseline, instead of adding to it.")
@fps_option
@config_option
@data_option
@models_option
def learn(
    videos: tuple[Path, ...],
    camera: str,
    reset: bool,
    fps: float | None,
    config: Path | None,
    data: Path,
    models: Path | None,
) -> None:
    """Teach a camera what is usual, from videos (or directories) of an ordinary day."""
    from shiftwatch.offline.jobs import open_file_job

    with open_file_job(videos, camera, config, data, models, fps) as job:
        job.learn_baseline(reset)


@click.command()
@videos_argument
@click.option(
    "--camera", default="files", metavar="NAME", help="The camera whose baseline is used."
)
@click.option(
    "--scores", type=PATH_TYPE, metavar="FILE.csv", help="Also write every frame's scores."
)
@click.option(
    "--tracks", type=PATH_TYPE, metavar="FILE.csv", help="Also write every object's boxes."
)
@click.option("--start", metavar="TIME", help="When the first video starts; the rest follow on.")
@fps_option
@config_option
@data_option
@models_option
def scan(
    videos: tuple[Path, ...],
    camera: str,
    scores: Path | None,
    tracks: Path | None,
    start: str | None,
    fps: float | None,
    config: Path | None,
    data: Path,
    models: Path | None,
) -> None:
    """Analyse videos (or directories) as fast as possible, and store their events."""
    from shiftwatch.cli.event_tables import print_events
    from shiftwatch.core.time_text import parse_time
    from shiftwatch.offline.jobs import open_file_job
    from shiftwatch.offline.scan_tables import SCORE_TABLE, TRACK_TABLE, ScanTable

    started_at = None if start is None else parse_time(start, time.time())
    tables: dict[Path, ScanTable] = {}
    for option, path, table in (
        ("--scores", scores, SCORE_TABLE),
        ("--tracks", tracks, TRACK_TABLE),
    ):
        if not path:
            continue
        if path.is_file() and path.stat().st_size and path.suffix.lower() != ".csv":
            raise UserError(f"{option} would overwrite {path}. Name a .csv file")
        if path.resolve() in tables:
            raise UserError(f"--scores and --tracks both name {path}. Give each its own file")
        tables[path.resolve()] = table
    with open_file_job(videos, camera, config, data, models, fps) as job:
        print_events(job.scan_videos(started_at, tables))
