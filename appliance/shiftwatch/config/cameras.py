"""The settings of one camera."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from shiftwatch.config.base import ConfigSection, ExpandedPath, Secret
from shiftwatch.config.camera_url import CameraUrl, parse_camera_url
from shiftwatch.config.geometry import Polygon as Polygon
from shiftwatch.config.rules import RuleSetConfig
from shiftwatch.config.schedule import Schedule

Polygons = Annotated[tuple[Polygon, ...], Field(max_length=32)]


class AnalysisConfig(ConfigSection):
    """The settings that apply both to a camera's live stream and to its video files."""

    alerts_per_day: float = Field(
        10, ge=0.01, le=500, description="False alarms to expect on an ordinary day. Not a cap."
    )
    ignore: Polygons = Field((), description="Polygons in which nothing is analysed.")
    privacy: Polygons = Field(
        (), description="Polygons that are also blacked out in all that is stored or shown."
    )


class ViewConfig(AnalysisConfig, RuleSetConfig):
    """Everything that concerns the picture, and not its source."""


class CameraConfig(ViewConfig):
    url: str = Field(repr=False, description="The stream to analyse; 640x360 is sufficient.")
    username: str = Field("", description="The camera's login.")
    password: Secret = Field("", repr=False, description="Verbatim, with no URL encoding.")
    clip_url: str = Field(
        "", repr=False, description="A full-resolution stream for clips. It is not decoded."
    )
    models: ExpandedPath | None = Field(None, description="A model bundle for this camera alone.")
    schedule: Schedule = Field(
        ("mon-sun",), description="When to learn and raise anomalies, in local time."
    )

    @property
    def parsed_url(self) -> CameraUrl:
        return parse_camera_url(self.url, self.username, self.password)

    @property
    def parsed_clip_url(self) -> CameraUrl | None:
        if not self.clip_url or self.privacy:
            return None
        return parse_camera_url(self.clip_url, self.username, self.password)

    @model_validator(mode="after")
    def _validate_urls(self) -> Self:
        _ = self.parsed_url, self.parsed_clip_url
        if self.clip_url and self.privacy:
            raise ValueError(
                "clip_url cannot be used with a privacy mask, because its clips would show "
                "what the mask hides. Remove one of them"
            )
        return self
