"""Query parameters for event filters and pagination, shared by the pages and the API."""

import base64
import math
from datetime import date, datetime, time, timedelta
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from shiftwatch.api import build_event_filter
from shiftwatch.core.errors import UserError
from shiftwatch.core.records import EventKind, ObjectClass
from shiftwatch.store.queries import Event
from shiftwatch.store.search import EventFilter, Order, SortKey, Verdict


class FilterQuery(BaseModel):
    # Unknown parameters are rejected: a misspelt filter would otherwise match every event.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    site: list[str] = Field([], description="At a hub.")
    camera: list[str] = []
    kind: list[EventKind] = []
    label: list[str] = []
    object: list[ObjectClass] = []
    zone: list[str] = []
    rule: list[str] = []
    verdict: list[Verdict] = Field([], description="`none` is unreviewed.")
    verdict_label: list[str] = Field([], description="A class that a review gave.")
    suppressed: bool | None = None
    day: date | None = Field(None, description="A local date, in place of `since` and `until`.")
    since: str | None = Field(None, description="RFC 3339, or such as `2h` or `yesterday 22:00`.")
    until: str | None = None
    min_score: float | None = Field(None, description="1 is the alarm level.")
    pinned: bool | None = None
    order: Order = Field("newest", description="`rarest` is by score.")

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_values(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        """HTML forms submit empty fields as empty strings."""
        return {name: value for name, value in parameters.items() if value not in ("", [""])}

    def get_active_filters(self) -> dict[str, Any]:
        return self.model_dump(include=set(FilterQuery.model_fields), exclude_defaults=True)

    def to_event_filter(self) -> EventFilter:
        filters = self.get_active_filters()
        if day := filters.pop("day", None):
            if not 1970 <= day.year < 9000:
                raise UserError("give a day from 1970 on")
            start = datetime.combine(day, time())
            filters |= {"since": start, "until": start + timedelta(days=1)}
        return build_event_filter(**filters)


class PagedFilterQuery(FilterQuery):
    cursor: str | None = Field(None, description="The `next_cursor` of the previous page.")

    def decode_cursor(self) -> SortKey | None:
        if not self.cursor:
            return None
        try:
            order, value, event_id = base64.urlsafe_b64decode(self.cursor + "==").decode().split()
            if order == self.order and math.isfinite(float(value)) and event_id.isprintable():
                return float(value), event_id
        except ValueError:
            pass
        raise UserError("this cursor is not from a page in this order. Start from the first page")


def encode_cursor(event: Event, event_filter: EventFilter) -> str:
    value, event_id = event.get_sort_key(event_filter)
    text = f"{event_filter.order} {value!r} {event_id}"
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")
