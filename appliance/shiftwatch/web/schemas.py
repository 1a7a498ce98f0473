"""Request and response models. The class names are the published OpenAPI schema names."""

from dataclasses import fields
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.config.rules import RuleSetFields
from shiftwatch.store import queries, reviews


def _create_json_model(record_type: Any) -> type[BaseModel]:
    columns: dict[str, Any] = {
        field.name: (datetime if field.name.endswith("_at") else field.type, ...)
        for field in fields(record_type)
    }
    return create_model(record_type.__name__, **columns)


Event: Any = _create_json_model(queries.Event)
StoredFrame: Any = _create_json_model(queries.StoredFrame)
EventWithFrames = create_model(
    "EventWithFrames",
    __base__=Event,
    stored_frames=(list[StoredFrame], ...),
    tracks=(list[dict[str, Any]], ...),
    media_deleted_at=(datetime | None, ...),
)


class Gap(BaseModel):
    site: str | None = Field(description="At a hub.")
    camera: str
    started_at: datetime
    ended_at: datetime
    state: str
    cause: str


class Unwatched(BaseModel):
    site: str | None
    camera: str
    gaps: int
    unwatched_s: float
    longest: Gap


class EventPage(BaseModel):
    events: list[Event]
    next_cursor: str | None
    unwatched: list[Unwatched] = Field(description="Each camera that has gaps in the period.")


class Review(BaseModel):
    """Omitted fields are unchanged, except that `verdict` also replaces `verdict_label`."""

    model_config = ConfigDict(extra="forbid")

    verdict: Literal["real", "false"] | None = None
    verdict_label: str | None = Field(None, max_length=reviews.MAX_CLASS_LENGTH)
    pinned: bool = False


class BulkReview(BaseModel):
    ids: list[str] = Field(min_length=1, max_length=1000)
    review: Review


class Scene(AnalysisConfig, RuleSetFields):
    """A camera's analysis settings."""


class Level(BaseModel):
    alerts_per_day: float
    alerts: int


class Sensitivity(BaseModel):
    minutes: int = Field(description="How many minutes of the past week were scored.")
    levels: list[Level]
