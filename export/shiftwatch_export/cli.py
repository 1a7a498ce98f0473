"""`shiftwatch export` and `shiftwatch build`."""

from functools import partial
from pathlib import Path

import click

from shiftwatch.cli.options import PATH_TYPE, data_option, models_option, require_train_extra


@click.command()
@click.option("--tar", type=PATH_TYPE, metavar="DIR", help="TAR's checkpoint.  [default: shipped]")
@click.option(
    "--predictor",
    type=PATH_TYPE,
    metavar="DIR",
    help="The predictor's checkpoint.  [default: shipped]",
)
@click.option(
    "--objects",
    type=PATH_TYPE,
    metavar="DIR",
    help="The object classifier's checkpoint.  [default: shipped]",
)
@click.option(
    "--out", type=PATH_TYPE, metavar="BUNDLE", required=True, help="The output directory."
)
def export(tar: Path | None, predictor: Path | None, objects: Path | None, out: Path) -> None:
    """Export checkpoints to a bundle that the device can run."""
    with require_train_extra():
        from shiftwatch_export.bundling import export_bundle
        from shiftwatch_models.checkpoints import load_object_classifier, load_predictor, load_tar

    export_bundle(load_tar(tar), load_predictor(predictor), out, load_object_classifier(objects))
    click.echo(f"Exported, and checked against PyTorch. Use it with: --models {out}")


@click.command()
@click.option("--force", is_flag=True, help="Rebuild, even if the engines are up to date.")
@models_option
@data_option
def build(force: bool, models: Path | None, data: Path) -> None:
    """Build TensorRT engines for this GPU, and keep the fastest correct ones."""
    from shiftwatch.inference.bundle import load_bundle
    from shiftwatch_export.building import build_engines

    manifest = build_engines(load_bundle(models), data, force, partial(click.echo, err=True))
    click.echo("\n".join(manifest.format_lines()))
