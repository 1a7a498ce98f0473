"""The schema of the configuration file."""

import socket
from collections.abc import Callable
from pathlib import Path
from typing import Literal, Self

from pydantic import ByteSize, Field

from shiftwatch.config.alerts import AlertsConfig
from shiftwatch.config.base import ConfigSection, ExpandedPath, Name, Size
from shiftwatch.config.camera_url import CameraUrl
from shiftwatch.config.cameras import CameraConfig
from shiftwatch.config.hub import HubUrl
from shiftwatch.config.web import WebConfig

MAX_CAMERAS = 128


class RetentionConfig(ConfigSection):
    """Unpinned events are deleted when any of these limits is exceeded."""

    days: float = Field(30, gt=0, le=36_500, description="How long events are kept.")
    quota: Size = Field(
        ByteSize(8 * 10**9), ge=10**6, description="The maximum size of the database and clips."
    )
    min_free: Size = Field(
        ByteSize(10**9), description="Space to leave free, capped at a tenth of the disk."
    )


class Config(ConfigSection):
    site: Name = Field(
        default_factory=socket.gethostname, description="Stored with each event. The host name."
    )
    models: ExpandedPath | None = Field(
        None, description="A model bundle other than the shipped one."
    )
    backend: Literal["auto", "tensorrt", "cuda", "cpu"] = Field(
        "auto", description="The inference backend. `auto` selects the first that works."
    )
    cameras: dict[Name, CameraConfig] = Field({}, max_length=MAX_CAMERAS, description="By name.")
    retention: RetentionConfig = Field(RetentionConfig(), description="The storage limits.")
    web: WebConfig = Field(WebConfig(), description="The review page and the API.")
    alerts: AlertsConfig = Field(AlertsConfig(), description="The alert receivers.")
    hub: HubUrl | None = Field(None, repr=False, description="The hub that events are copied to.")

    @property
    def camera_urls(self) -> dict[str, CameraUrl]:
        return {name: camera.parsed_url for name, camera in self.cameras.items()}

    def get_bundle_directory(self, camera: str) -> Path | None:
        """Returns None for the shipped bundle."""
        camera_directory = self.cameras[camera].models if camera in self.cameras else None
        return camera_directory or self.models

    @property
    def bundle_directories(self) -> list[Path | None]:
        """The distinct bundles in use."""
        directories = [self.get_bundle_directory(name) for name in self.cameras]
        return list(dict.fromkeys(directories)) or [self.models]

    def map_bundle_directories(self, transform: Callable[[Path | None], Path | None]) -> Self:
        """Returns a copy with `transform` applied to every `models` setting."""
        cameras = {
            name: camera.model_copy(update={"models": transform(camera.models)})
            for name, camera in self.cameras.items()
        }
        return self.model_copy(update={"models": transform(self.models), "cameras": cameras})
