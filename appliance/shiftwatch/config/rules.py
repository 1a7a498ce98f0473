"""A camera's zones, lines and rules."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, model_validator
from pydantic_core import InitErrorDetails

from shiftwatch.config.base import ConfigSection, Name, OneOrMany
from shiftwatch.config.geometry import Line, Zone
from shiftwatch.config.schedule import Schedule
from shiftwatch.core.records import ObjectClass

RuleType = Literal["intrusion", "line_crossing", "loitering", "abandoned_object", "fall"]
Direction = Literal["left", "right", "up", "down", "any"]
MAX_ITEM_COUNT = 64
DEFAULT_OBJECTS: tuple[ObjectClass, ...] = ("person", "vehicle", "bicycle")

_KEYS_BY_TYPE: dict[RuleType, set[str]] = {
    "intrusion": {"objects"},
    "line_crossing": {"objects", "line", "direction"},
    "loitering": {"objects", "duration_s"},
    "abandoned_object": {"duration_s"},
    "fall": {"duration_s"},
}
_COMMON_KEYS = {"type", "zone", "schedule"}


class RuleConfig(ConfigSection):
    type: RuleType = Field(description="What the rule detects.")
    zone: Name | None = Field(None, description="By default, the whole picture.")
    line: Name | None = Field(None, description="The line of a `line_crossing` rule.")
    direction: Direction = Field("any", description="Of the crossing, as seen on screen.")
    objects: Annotated[tuple[ObjectClass, ...], OneOrMany] = Field(
        DEFAULT_OBJECTS, min_length=1, description="The classes that it applies to."
    )
    duration_s: float | None = Field(
        None, gt=0, le=3000, description="How long the condition must last."
    )
    schedule: Schedule = Field(("mon-sun",), description="When it is active, in local time.")


class RuleSetFields(ConfigSection):
    """A rule here may refer to a zone or a line that is defined elsewhere."""

    zones: dict[Name, Zone] = Field({}, max_length=MAX_ITEM_COUNT, description="Polygons by name.")
    lines: dict[Name, Line] = Field({}, max_length=MAX_ITEM_COUNT, description="Lines by name.")
    rules: dict[Name, RuleConfig] = Field({}, max_length=MAX_ITEM_COUNT, description="By name.")


class RuleSetConfig(RuleSetFields):
    @model_validator(mode="after")
    def _validate_rules(self) -> Self:
        """Raises a ValidationError, so that each error is located at its own key."""
        errors = [
            InitErrorDetails(
                type="value_error", loc=("rules", name, key), input=None, ctx={"error": message}
            )
            for name, rule in self.rules.items()
            for key, message in self.find_rule_errors(rule)
        ]
        if errors:
            raise ValidationError.from_exception_data(type(self).__name__, errors)
        return self

    def find_rule_errors(self, rule: RuleConfig) -> Iterator[tuple[str, str]]:
        for key in sorted(rule.model_fields_set - _COMMON_KEYS - _KEYS_BY_TYPE[rule.type]):
            yield key, f"this does not apply to a rule of type {rule.type}"
        for key, name, names in (("zone", rule.zone, self.zones), ("line", rule.line, self.lines)):
            if name is not None and name not in names:
                yield (
                    key,
                    f"this camera has no such {key}. Its {key}s: {', '.join(names) or 'none'}",
                )
        if rule.type == "line_crossing" and rule.line is None:
            yield "type", "a line_crossing rule needs a `line`"
        if rule.line in self.lines and rule.direction != "any":
            (start_x, start_y), (end_x, end_y) = self.lines[rule.line]
            width, height = abs(end_x - start_x), abs(end_y - start_y)
            if rule.direction in ("left", "right") and height < width / 10:
                yield "direction", "the line is horizontal, so it is crossed up or down"
            if rule.direction in ("up", "down") and width < height / 10:
                yield "direction", "the line is vertical, so it is crossed left or right"
