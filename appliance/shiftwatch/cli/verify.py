"""`shiftwatch verify`."""

from pathlib import Path

import click

from shiftwatch.cli.options import PATH_TYPE, data_option
from shiftwatch.core.errors import UserError


@click.command("verify")
@click.argument("archive_path", metavar="FILE.zip", type=PATH_TYPE)
@click.option("--fingerprint", metavar="HEX", help="Require this key. The account page shows it.")
@data_option
def verify_evidence(archive_path: Path, fingerprint: str | None, data: Path) -> None:
    """Check an evidence archive's signature and hashes."""
    from shiftwatch.evidence import signature

    file_count, signer = signature.verify_archive(archive_path)
    if fingerprint is not None and fingerprint.replace(":", "").strip().lower() != signer:
        raise UserError(f"{archive_path} is signed by another key: {signer}")
    print(f"{archive_path}: {file_count} files are intact, and signed by the key {signer}")
    has_key = (data / signature.KEY_FILE).exists()
    if (
        has_key
        and signature.compute_fingerprint(signature.load_device_key(data).public_key()) == signer
    ):
        print("That is this device's key.")
    elif not fingerprint:
        print("That is not this device's key. Compare it with the exporting device's account page.")
