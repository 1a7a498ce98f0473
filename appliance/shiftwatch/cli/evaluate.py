"""`shiftwatch evaluate`."""

import json
import logging
from pathlib import Path

import click

from shiftwatch.cli.options import (
    PATH_TYPE,
    SHIPPED_MODEL_NAME,
    config_option,
    data_option,
    models_option,
    parse_model_path,
    require_extra,
)

log = logging.getLogger(__name__)


@click.command("evaluate")
@click.argument("labels_path", metavar="LABELS", type=PATH_TYPE)
@click.option(
    "--learn",
    "normal_paths",
    type=PATH_TYPE,
    multiple=True,
    metavar="VIDEO",
    help="Normal footage.",
)
@click.option("--camera", metavar="NAME", help="Use this camera's baseline and settings.")
@click.option(
    "--out",
    "output_directory",
    type=PATH_TYPE,
    metavar="DIR",
    help="For the plots and metrics.",
    default="evaluation",
)
@click.option(
    "--against", metavar="BUNDLE", help=f"Compare with this bundle, or with '{SHIPPED_MODEL_NAME}'."
)
@click.option("--format", "output_format", type=click.Choice(["table", "json"]), default="table")
@config_option
@data_option
@models_option
def evaluate_accuracy(
    labels_path: Path,
    normal_paths: tuple[Path, ...],
    camera: str | None,
    output_directory: Path,
    against: str | None,
    output_format: str,
    config: Path | None,
    data: Path,
    models: Path | None,
) -> None:
    """Measure accuracy on labelled footage. No event is stored.

    LABELS is a CSV file, a directory with a labels.csv, or the directory of UCSD Ped1 or Ped2,
    Avenue or UCF-Crime. With no normal footage to learn from, each video is its own baseline.
    """
    with require_extra("evaluate"):
        from shiftwatch.evaluation.job import EvaluationJob
        from shiftwatch.evaluation.layouts import read_labelled_set
    from shiftwatch.config.loading import load_config
    from shiftwatch.evaluation.report import format_comparison, format_report
    from shiftwatch.inference.bundle import load_bundle
    from shiftwatch.video.files import find_videos

    app_config = load_config(config)
    job = EvaluationJob(
        read_labelled_set(labels_path), find_videos(normal_paths), camera, app_config, data
    )
    bundle = load_bundle(models or app_config.get_bundle_directory(camera or ""))
    if against is None:
        metrics = job.evaluate_bundle(bundle, job.load_baseline(bundle), output_directory)
        print(json.dumps(metrics, indent=2) if output_format == "json" else format_report(metrics))
    else:
        bundles = {"models": bundle, "against": load_bundle(parse_model_path(against))}
        baselines = {name: job.load_baseline(bundle) for name, bundle in bundles.items()}
        metrics_by_bundle = {
            name: job.evaluate_bundle(bundle, baselines[name], output_directory / name)
            for name, bundle in bundles.items()
        }
        print(
            json.dumps(metrics_by_bundle, indent=2)
            if output_format == "json"
            else format_comparison(metrics_by_bundle)
        )
    log.info("The score timeline and the ROC curve are in %s", output_directory)
