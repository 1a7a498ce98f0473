"""`shiftwatch train`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from shiftwatch.cli.options import (
    PATH_TYPE,
    SHIPPED_MODEL_NAME,
    parse_model_path,
    require_train_extra,
)
from shiftwatch.core.errors import UserError

if TYPE_CHECKING:
    from shiftwatch_models.training.loop import TrainingJob

_JOB_OPTIONS = (
    click.option(
        "--out", type=PATH_TYPE, required=True, help="Checkpoint directory. Resumes its run."
    ),
    click.option("--max-steps", "steps", type=click.IntRange(1), help="Number of steps."),
    click.option("--batch", type=click.IntRange(1, 256), help="Examples per step and process."),
    click.option("--seed", type=click.IntRange(0), default=0, help="Random seed."),
    click.option(
        "--cache", type=PATH_TYPE, help="Cache of preprocessed frames.  [default: OUT/cache]"
    ),
    click.option(
        "--from",
        "initial_checkpoint",
        metavar="DIR",
        help=f"Start from this checkpoint, or from '{SHIPPED_MODEL_NAME}'.",
    ),
)


def _add_job_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_JOB_OPTIONS):
        command = option(command)
    return command


def _pop_job(options: dict[str, Any]) -> TrainingJob:
    """Removes the options of every training command from `options`, and returns them."""
    from shiftwatch_models.training.loop import TrainingJob

    output_directory = options.pop("out")
    return TrainingJob(
        output_directory,
        cache_directory=options.pop("cache") or output_directory / "cache",
        step_count=options.pop("steps"),
        batch_size=options.pop("batch"),
        seed=options.pop("seed"),
    )


def _get_network_options(options: dict[str, Any], initial_checkpoint: str | None) -> dict[str, Any]:
    specified = {name: value for name, value in options.items() if value is not None}
    if specified and initial_checkpoint:
        raise UserError("--from keeps the checkpoint's architecture; omit the options that set one")
    return specified


def _finish_training(model: str, job: TrainingJob) -> None:
    from shiftwatch_models.training.loop import get_accelerator, shut_down_distributed

    shut_down_distributed()
    if get_accelerator().is_main_process:
        click.echo(
            f"Trained. Next: shiftwatch export --{model} {job.output_directory} --out BUNDLE"
        )


@click.group()
def train() -> None:
    """Train a network on your own footage."""


@train.command()
@click.argument("dataset_path", metavar="FOLDER", type=PATH_TYPE)
@_add_job_options
@click.option("--test", type=PATH_TYPE, metavar="FOLDER", help="Other videos, to test on.")
@click.option(
    "--hold-out",
    type=click.FloatRange(0, 0.5),
    default=0.2,
    help="With no test videos, the fraction of sources to test on.",
)
@click.option("--two-class", is_flag=True, help="Call every incident 'anomaly'.")
@click.option("--recipe", type=click.Choice(["ours", "paper"]), default="ours")
@click.option("--frozen", is_flag=True, help="Train only the head.")
@click.option("--backbone", type=click.Choice(["mobilenetv2", "resnet50"]))
@click.option(
    "--input", "form", type=click.Choice(["crop", "motion", "colour"]), help="Input type."
)
@click.option("--shift/--no-shift", default=None, help="The temporal shift.")
@click.option("--variance-filter/--no-variance-filter", "variance", default=None)
def tar(
    dataset_path: Path,
    initial_checkpoint: str | None,
    test: Path | None,
    hold_out: float,
    two_class: bool,
    recipe: str,
    frozen: bool,
    **options: Any,
) -> None:
    """Train the classifier on FOLDER, which has a directory of videos per class.

    FOLDER may also be a CSV file of labelled ranges, or the directory or split file of UCF-Crime
    or UCFCrime2Local.
    """
    with require_train_extra():
        from shiftwatch.cli.output import print_table
        from shiftwatch_models.checkpoints import load_tar
        from shiftwatch_models.data.datasets import (
            merge_incident_classes,
            read_dataset,
            split_by_source,
        )
        from shiftwatch_models.training.tar import TarPlan, train_tar

    job, network_options = _pop_job(options), _get_network_options(options, initial_checkpoint)
    if not initial_checkpoint:
        network_options = {"form": "colour" if recipe == "paper" else "crop"} | network_options
    clips, test_clips = read_dataset(dataset_path)
    if test:
        test_clips = read_dataset(test)[0]
    if not test_clips:
        clips, test_clips = split_by_source(clips, hold_out, job.seed)
    if two_class:
        clips, test_clips = merge_incident_classes(clips), merge_incident_classes(test_clips)
    checkpoint = load_tar(parse_model_path(initial_checkpoint)) if initial_checkpoint else None
    plan = TarPlan(
        network_options, checkpoint, use_paper_recipe=recipe == "paper", freeze_backbone=frozen
    )
    if result := train_tar(clips, test_clips, dataset_path.resolve().name, plan, job):
        result.write_confusion_matrix(job.output_directory)
        header, *rows = result.format_rows()
        print_table(header, rows)
        click.echo(result.summary)
    _finish_training("tar", job)


@train.command()
@click.argument("videos", nargs=-1, required=True, type=PATH_TYPE)
@_add_job_options
@click.option(
    "--arch", type=click.Choice(["ae", "bi", "seq2seq", "2d"]), help="One of the paper's."
)
@click.option("--cell", type=click.Choice(["rnn", "lstm", "gru"]), help="The paper's cell.")
@click.option("--recurrent-layers", type=click.IntRange(1, 4), help="Its L_R.  [default: 2]")
@click.option("--plain-decoder", is_flag=True, default=None, help="Its DUT = Y.")
def predictor(videos: tuple[Path, ...], initial_checkpoint: str | None, **options: Any) -> None:
    """Train the regularity model on VIDEOS (files or directories) of normal footage.

    --arch or --cell selects one of Ravi and Karray's networks (default: seq2seq, gru).
    """
    with require_train_extra():
        from shiftwatch_models.checkpoints import load_predictor
        from shiftwatch_models.training.predictor import train_predictor

    job, network_options = _pop_job(options), _get_network_options(options, initial_checkpoint)
    if network_options.get("arch") == "2d" and len(network_options) > 1:
        raise UserError("--arch 2d has no recurrent layers; omit the options for them")
    checkpoint = None
    if initial_checkpoint:
        checkpoint = load_predictor(parse_model_path(initial_checkpoint))
    train_predictor(videos, network_options, checkpoint, job)
    _finish_training("predictor", job)


@train.command()
@click.argument("dataset_path", metavar="FOLDER", type=PATH_TYPE)
@_add_job_options
def slim(dataset_path: Path, initial_checkpoint: str | None, **options: Any) -> None:
    """Prune the TAR in --from to a third of its width, using its training FOLDER."""
    with require_train_extra():
        from shiftwatch_models.checkpoints import load_tar
        from shiftwatch_models.data.datasets import read_dataset
        from shiftwatch_models.training.pruning import prune_tar

    job, checkpoint = (
        _pop_job(options),
        load_tar(parse_model_path(initial_checkpoint or SHIPPED_MODEL_NAME)),
    )
    prune_tar(checkpoint, read_dataset(dataset_path)[0], job)
    _finish_training("tar", job)


@train.command()
@click.argument("videos", nargs=-1, required=True, type=PATH_TYPE)
@_add_job_options
@click.option(
    "--frame-stride",
    type=click.IntRange(1),
    default=10,
    help="Label one in this many analysed frames.",
)
def objects(
    videos: tuple[Path, ...], initial_checkpoint: str | None, frame_stride: int, **options: Any
) -> None:
    """Train the object classifier on VIDEOS (files or directories), which a detector labels."""
    with require_train_extra():
        from shiftwatch_models.checkpoints import load_object_classifier
        from shiftwatch_models.training.objects import train_objects

    job, checkpoint = _pop_job(options), None
    if initial_checkpoint:
        checkpoint = load_object_classifier(parse_model_path(initial_checkpoint))
    train_objects(videos, frame_stride, checkpoint, job)
    _finish_training("objects", job)
