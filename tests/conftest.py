import os
import shutil
import time
from pathlib import Path

import pytest
from hypothesis import settings

from shiftwatch.demo.scene import SquareScene, create_runner, create_walkers
from shiftwatch.demo.video import encode_video
from shiftwatch.inference.bundle import load_bundle
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend
from support.camera import encode_recording
from support.command import require_dependency, run_shiftwatch

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolate_environment(tmp_path, monkeypatch):
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    for name in ("SHIFTWATCH_DATA", "SHIFTWATCH_CONFIG", "SHIFTWATCH_DATABASE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def backend():
    return OnnxRuntimeBackend(load_bundle())


@pytest.fixture(scope="session")
def footage():
    """The public data sets, laid out as docs/evaluation.md says."""
    directory = os.environ.get("SHIFTWATCH_FOOTAGE")
    require_dependency(
        directory and Path(directory).is_dir(), "the footage; set SHIFTWATCH_FOOTAGE"
    )
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """ordinary.mp4 (30 s), and runner.mp4 (12 s), in which someone runs from 4 s to 8.5 s."""
    directory = tmp_path_factory.mktemp("videos")
    encode_video(
        directory / "ordinary.mp4", SquareScene(create_walkers(30, seed=1)).render_image, 30
    )
    encode_video(
        directory / "runner.mp4",
        SquareScene([*create_walkers(12, seed=2), create_runner(4)]).render_image,
        12,
    )
    return directory


@pytest.fixture(scope="session")
def _learnt_directory(videos, tmp_path_factory):
    data = tmp_path_factory.mktemp("learnt")
    run_shiftwatch("learn", videos / "ordinary.mp4", "--camera", "Square", "--data", data)
    return data


@pytest.fixture
def data(_learnt_directory, tmp_path):
    """A data directory in which the camera "Square" has learnt ordinary.mp4."""
    return Path(shutil.copytree(_learnt_directory, tmp_path / "data"))


@pytest.fixture(scope="session")
def normal_recording():
    """For a FakeCamera: 8 s of the square."""
    return encode_recording(SquareScene(create_walkers(8, seed=1)).render_image, 8)


@pytest.fixture(scope="session")
def anomaly_recording():
    """For a FakeCamera: 12 s of the square, in which someone runs from 2 s to 6.5 s."""
    return encode_recording(
        SquareScene([*create_walkers(12, seed=2), create_runner(2)]).render_image, 12
    )


@pytest.fixture(scope="session")
def postgres():
    from support.postgres import start_cluster  # most tests need no psycopg

    with start_cluster() as server:
        yield server


@pytest.fixture
def berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()
