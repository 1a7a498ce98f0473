"""`shiftwatch bench`."""

import json
import os
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from shiftwatch.cli.options import PATH_TYPE, config_option, data_option, models_option

# The rest is for receiving the streams, for the review page and for bursts.
USABLE_CPU_FRACTION = 0.8


@click.command()
@click.argument("video", type=PATH_TYPE, required=False)
@click.option("--format", "output_format", type=click.Choice(["table", "json"]), default="table")
@config_option
@data_option
@models_option
def bench(
    video: Path | None, output_format: str, config: Path | None, data: Path, models: Path | None
) -> None:
    """Estimate how many cameras this device can watch, and where the time goes.

    Give a VIDEO from one of your cameras; without one, a busy 640x360 scene is generated.
    """
    from shiftwatch.cli.output import print_table
    from shiftwatch.config.loading import load_config
    from shiftwatch.demo.scene import SquareScene, create_walkers
    from shiftwatch.demo.video import encode_video
    from shiftwatch.diagnostics.stage_timing import time_stages
    from shiftwatch.inference.bundle import load_bundle
    from shiftwatch.inference.selection import open_backend
    from shiftwatch.video.files import find_videos

    settings = load_config(config)
    bundle = load_bundle(models or settings.models)
    with (
        TemporaryDirectory() as temporary_directory,
        closing(open_backend(bundle, settings.backend, data)) as backend,
    ):
        path = find_videos([video])[0] if video else Path(temporary_directory) / "busy.mp4"
        if not video:
            walkers = [walker for seed in range(3) for walker in create_walkers(40, seed)]
            encode_video(path, SquareScene(walkers).render_image, 40, rate_hz=25)
        # A GPU's work shows in no CPU clock, and one GPU serves every core.
        description = backend.description
        on_cpu = "on the CPU" in description
        stage_ms, rate_hz = time_stages(
            backend, path, time.process_time if on_cpu else time.perf_counter
        )
    core_count = len(os.sched_getaffinity(0))
    networks_ms = 0 if on_cpu else stage_ms["tar"] + stage_ms["predictor"]
    bottleneck_ms = max((sum(stage_ms.values()) - networks_ms) / core_count, networks_ms)
    camera_count = int(USABLE_CPU_FRACTION * 1000 / (bottleneck_ms * rate_hz))
    if output_format == "json":
        print(
            json.dumps(
                {
                    "backend": description,
                    "cores": core_count,
                    "cameras": camera_count,
                    "ms_per_frame": stage_ms,
                }
            )
        )
        return
    rows = [*stage_ms.items(), ("total", sum(stage_ms.values()))]
    print_table(("STAGE", "MS PER FRAME"), ((stage, f"{ms:6.2f}") for stage, ms in rows))
    print(
        f"\nWith {description} and {core_count} cores: about {camera_count} cameras like this one."
    )
