"""Resolves a command's camera argument to its URL and its effective settings."""

import logging
from pathlib import Path

from shiftwatch.config.camera_url import CameraUrl, parse_camera_url
from shiftwatch.config.cameras import AnalysisConfig, Polygon, ViewConfig
from shiftwatch.config.renames import follow_renames
from shiftwatch.config.schema import Config
from shiftwatch.config.stored import StoredSettings, apply_overrides, resolve_config
from shiftwatch.core.errors import UserError
from shiftwatch.store.settings import load_settings

log = logging.getLogger(__name__)


def find_camera(config: Config, name_or_url: str) -> tuple[list[str], CameraUrl]:
    """Returns the stream's configured names, or else its default name, and its URL."""
    cameras = config.cameras
    if name_or_url in cameras:
        return [name_or_url], cameras[name_or_url].parsed_url
    if cameras and "://" not in name_or_url:
        raise UserError(f"there is no camera with that name. There are: {', '.join(cameras)}")
    try:
        url = parse_camera_url(name_or_url)
    except ValueError as error:
        raise UserError(str(error)) from None
    names = [
        name for name, camera in cameras.items() if camera.parsed_url.stream_id == url.stream_id
    ]
    return names or [url.default_name], url


def require_confirmed_masks(stored: StoredSettings, camera: str) -> None:
    if stored.is_withheld(camera):
        raise UserError(
            f"the privacy masks of '{camera}' may have been lost, so its images are withheld. "
            f"Check them on the review page, then run: shiftwatch cameras confirm-masks '{camera}'"
        )


def _resolve_camera(stored: StoredSettings, config: Config, camera: str) -> AnalysisConfig:
    if camera in config.cameras:
        return resolve_config(config, stored).cameras[camera]
    analysis_config = apply_overrides(ViewConfig(), stored.get_overrides(camera))
    return analysis_config.model_copy(update={"privacy": stored.list_privacy_masks(camera)})


def load_analysis_config(data_directory: Path, config: Config, camera: str) -> AnalysisConfig:
    """Returns the camera's masks and sensitivity. Raises UserError if its images are withheld.

    Renames in `config` are followed as the daemon would follow them, but are not saved.
    """
    stored = load_settings(data_directory)
    follow_renames(stored, config.camera_urls)
    require_confirmed_masks(stored, camera)
    if config.cameras and camera not in config.cameras | stored.sections.get("cameras", {}):
        log.warning(
            "'%s' is not in the configuration, so only its stored settings apply. "
            "--camera takes: %s",
            camera,
            ", ".join(config.cameras),
        )
    analysis_config = _resolve_camera(stored, config, camera)
    if stored.get_camera(camera).is_configured:
        return analysis_config
    # A script may still use a previous name, while new masks are drawn under the current one.
    return analysis_config.model_copy(update={"privacy": get_export_masks(stored, camera)})


def load_stream_masks(
    data_directory: Path, config: Config, names: list[str], url: CameraUrl
) -> tuple[Polygon, ...]:
    """Returns the privacy masks of `names` and of every other name of the stream at `url`.

    Raises UserError if its images are withheld.
    """
    stored = load_settings(data_directory)
    other_names = [
        name
        for name, camera in stored.cameras.items()
        if camera.stream_id == url.stream_id and name not in names
    ]
    # Unlisted cameras are not removed ones: this command may run without the daemon's file.
    for camera in stored.cameras.values():
        camera.is_configured &= bool(config.cameras)
    follow_renames(stored, dict.fromkeys([*names, *other_names], url) | config.camera_urls)
    polygons: list[Polygon] = []
    for name in (*other_names, *names):
        require_confirmed_masks(stored, name)
        polygons += _resolve_camera(stored, config, name).privacy
    return tuple(dict.fromkeys(polygons))


def load_event_masks(
    data_directory: Path, config: Config, camera: str
) -> tuple[list[str], tuple[Polygon, ...]]:
    """Returns the names under which the camera's events are stored, and its privacy masks.

    A previous name is omitted if another camera now has it.
    """
    stored = load_settings(data_directory)
    if config.cameras:
        follow_renames(stored, config.camera_urls)
    previous_names = [
        name
        for name in stored.get_camera(camera).previous_names
        if not stored.get_camera(name).is_configured
    ]
    return [camera, *previous_names], _resolve_camera(stored, config, camera).privacy


def get_export_masks(stored: StoredSettings, event_camera: str) -> tuple[Polygon, ...]:
    """Returns the privacy masks of every camera that has or had the name `event_camera`.

    Raises UserError if the images of one of them are withheld.
    """
    later_names = [
        name for name, camera in stored.cameras.items() if event_camera in camera.previous_names
    ]
    polygons: list[Polygon] = []
    for name in (event_camera, *later_names):
        require_confirmed_masks(stored, name)
        polygons += stored.list_privacy_masks(name)
    return tuple(dict.fromkeys(polygons))
