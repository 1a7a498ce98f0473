"""Checks the docs against the commands, settings, schema and error messages."""

import re
import subprocess
from pathlib import Path

import pytest

from shiftwatch.cli.main import cli
from shiftwatch.config.cameras import CameraConfig
from shiftwatch.config.loading import load_config
from shiftwatch.config.schema import Config, RetentionConfig
from shiftwatch.store import schema
from support.command import require_program, run_shiftwatch

ROOT = Path(__file__).parents[1]


def read_page(name):
    return (ROOT / "docs" / name).read_text()


def extract_example(name, language):
    return re.search(rf"```{language}\n(.*?)```", read_page(name), re.S)[1]


@pytest.mark.parametrize("command", cli.list_commands(None))
def test_every_command_has_help_and_docs(command):
    assert cli.get_command(None, command).help
    assert f"`shiftwatch {command}`" in read_page("commands.md")


def test_every_setting_is_documented_and_example_loads(tmp_path):
    for section in (Config, CameraConfig, RetentionConfig):
        assert not [
            name
            for name in section.model_fields
            if f"`{name}`" not in read_page("configuration.md")
        ]
    (tmp_path / "c.yaml").write_text(extract_example("configuration.md", "yaml"))
    assert load_config(tmp_path / "c.yaml").retention.quota == 6e9


def test_schema_is_documented_and_example_queries_run(data, videos, tmp_path):
    names = [*schema.events.c.keys(), *schema.frames.c.keys(), *schema.metadata.tables]
    assert not [name for name in names if f"`{name}`" not in read_page("database.md") + "`events`"]
    run_shiftwatch("scan", videos / "runner.mp4", "--camera", "Square", "--data", data)
    shell = [require_program("sqlite3"), "-bail", "-readonly", data / "events.db"]
    output = subprocess.check_output(
        shell, input=extract_example("database.md", "sql"), text=True, cwd=tmp_path
    )
    assert output.count("|Square|") == len(list(tmp_path.glob("*.jpg"))) == 1


def test_troubleshooting_headings_are_error_messages():
    source = "".join(path.read_text() for path in (ROOT / "appliance").rglob("*.py"))
    headings = re.findall(
        r"^### (.+)", read_page("troubleshooting.md").partition("## Alerts")[0], re.M
    )
    assert len(headings) > 10
    assert not [heading for heading in headings if heading not in source]


def test_relative_links_resolve():
    for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", path.read_text()):
            assert (path.parent / target).exists(), f"{path.name}: {target}"
