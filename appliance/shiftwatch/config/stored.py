"""Camera settings that are stored in the data directory, and their merge with the YAML file."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, TypeAdapter, field_validator

from shiftwatch.config.cameras import AnalysisConfig, Polygon, ViewConfig
from shiftwatch.config.page_sections import PageSections, add_page_sections
from shiftwatch.config.rules import RuleSetFields
from shiftwatch.config.schema import Config

_POLYGON_LIST = TypeAdapter(tuple[Polygon, ...])
"""Does not limit the number of polygons, because a merge may exceed the usual limit."""

type Overrides = dict[str, Any]
"""The fields of ViewConfig that were set on the review page, as JSON values."""


class StoredCamera(BaseModel):
    overrides: Overrides | None = None
    """None if they were never set."""
    stream_id: str | None = None
    """The stream that a daemon last read under this name."""
    is_configured: bool = False
    file_privacy: tuple[Polygon, ...] = ()
    """The configuration file's privacy masks, for commands that run without that file."""
    previous_names: list[str] = []
    are_masks_confirmed: bool | None = None
    """False if the masks may have been lost. None defers to `StoredSettings.were_masks_lost`."""

    @field_validator("overrides")
    @classmethod
    def _validate_overrides(cls, overrides: Overrides | None) -> Overrides | None:
        apply_overrides(ViewConfig(), overrides or {})
        return overrides


class StoredSettings(BaseModel):
    cameras: dict[str, StoredCamera] = {}
    detached_streams: dict[str, StoredCamera] = {}
    """By stream id: the settings of streams whose name now refers to another stream."""
    were_masks_lost: bool = False
    sections: PageSections = {}

    @field_validator("sections")
    @classmethod
    def _validate_sections(cls, sections: PageSections) -> PageSections:
        add_page_sections(Config(), sections)  # also registers the secrets for redaction
        return sections

    def get_camera(self, name: str) -> StoredCamera:
        return self.cameras.get(name, StoredCamera())

    def get_overrides(self, name: str) -> Overrides:
        return self.get_camera(name).overrides or {}

    def get_version(self, name: str) -> str:
        """Returns an opaque string that changes whenever the camera's overrides do."""
        serialized = json.dumps(self.get_overrides(name), sort_keys=True)
        return hashlib.sha256(serialized.encode()).hexdigest()[:16]

    def list_privacy_masks(self, name: str) -> tuple[Polygon, ...]:
        """Returns the drawn masks, and the file's as a daemon last saw them."""
        drawn_masks = _POLYGON_LIST.validate_python(self.get_overrides(name).get("privacy", []))
        return self.get_camera(name).file_privacy + drawn_masks

    def is_withheld(self, name: str) -> bool:
        """Returns whether the camera's images are withheld until an admin confirms its masks."""
        is_confirmed = self.get_camera(name).are_masks_confirmed
        return self.were_masks_lost if is_confirmed is None else not is_confirmed


def merge_overrides(preferred: Overrides, other: Overrides) -> Overrides:
    """Returns the values of both, `preferred` first, with the union of their privacy masks."""
    merged = other | preferred
    if "privacy" in merged:
        polygons = preferred.get("privacy", [])
        merged["privacy"] = polygons + [
            polygon for polygon in other.get("privacy", []) if polygon not in polygons
        ]
    return merged


def apply_overrides[T: ViewConfig](config: T, overrides: Mapping[str, Any]) -> T:
    """Stored masks, zones, lines and rules are added to those of `config`, whose names win.

    A stored `alerts_per_day` replaces its own. A rule whose zone or line is gone is left out.
    """
    alerts_per_day = overrides.get("alerts_per_day", config.alerts_per_day)
    stored = RuleSetFields(**{key: overrides.get(key, {}) for key in RuleSetFields.model_fields})
    config = config.model_copy(
        update={
            "alerts_per_day": AnalysisConfig(alerts_per_day=alerts_per_day).alerts_per_day,
            "ignore": config.ignore + _POLYGON_LIST.validate_python(overrides.get("ignore", [])),
            "privacy": config.privacy + _POLYGON_LIST.validate_python(overrides.get("privacy", [])),
            "zones": stored.zones | config.zones,
            "lines": stored.lines | config.lines,
        }
    )
    rules = {
        name: rule for name, rule in stored.rules.items() if not any(config.find_rule_errors(rule))
    }
    return config.model_copy(update={"rules": rules | config.rules})


def resolve_config(file_config: Config, stored: StoredSettings) -> Config:
    """Returns the effective configuration: `file_config` with the page's settings."""
    file_config = add_page_sections(file_config, stored.sections)
    cameras = {
        name: apply_overrides(camera, stored.get_overrides(name))
        for name, camera in file_config.cameras.items()
    }
    return file_config.model_copy(update={"cameras": cameras})
