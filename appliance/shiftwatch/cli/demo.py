"""`shiftwatch demo`."""

import logging
import shlex
import sys
from pathlib import Path

import click
from platformdirs import user_cache_path

from shiftwatch.cli.options import PATH_TYPE

log = logging.getLogger(__name__)

CAMERA = "Demo square"
NORMAL_DURATION_S, ANOMALY_DURATION_S, RUNNER_ENTERS_S = 40, 30, 9
BAG_OWNER_ENTERS_S, BAG_DROPPED_S = 4, 8


@click.command()
@click.option(
    "--data",
    type=PATH_TYPE,
    envvar="SHIFTWATCH_DATA",
    default=lambda: user_cache_path("shiftwatch") / "demo",
    show_default="$SHIFTWATCH_DATA, else ~/.cache/shiftwatch/demo",
    metavar="DIR",
    help="Where the demo's videos and events go.",
)
def demo(data: Path) -> None:
    """Try Shiftwatch on a generated scene. On a terminal, it ends by serving the review page."""
    from shiftwatch.cli.event_tables import print_events
    from shiftwatch.core.data_directory import prepare_data_directory
    from shiftwatch.demo.scene import SquareScene, create_bag_owner, create_runner, create_walkers
    from shiftwatch.demo.video import encode_video
    from shiftwatch.offline.jobs import open_file_job

    prepare_data_directory(data)
    normal_path, anomaly_path = data / "demo-ordinary.mp4", data / "demo-eventful.mp4"
    log.info("1/3 Filming a town square, where people stroll")
    encode_video(
        normal_path,
        SquareScene(create_walkers(NORMAL_DURATION_S, seed=1)).render_image,
        NORMAL_DURATION_S,
    )
    people = [
        *create_walkers(ANOMALY_DURATION_S, seed=2),
        create_runner(RUNNER_ENTERS_S),
        create_bag_owner(BAG_OWNER_ENTERS_S, BAG_DROPPED_S),
    ]
    encode_video(anomaly_path, SquareScene(people).render_image, ANOMALY_DURATION_S)
    log.info("2/3 Learning what is usual there")
    with open_file_job([normal_path], CAMERA, None, data, None) as job:
        job.learn_baseline(reset=True)
    log.info("3/3 Watching %d s more, in which someone runs and a bag is left", ANOMALY_DURATION_S)
    with open_file_job([anomaly_path], CAMERA, None, data, None) as job:
        print_events(job.scan_videos(None, {}))
    print(
        f"\nSee its frames: shiftwatch events show ID --save frames --data {shlex.quote(str(data))}"
    )
    if sys.stdout.isatty():
        from shiftwatch.cli.serve import serve_directory
        from shiftwatch.config.web import WebConfig

        serve_directory(data, WebConfig(), guest_name="demo")
