"""Points, lines and polygons, in fractions of the image from its top left corner."""

from typing import Annotated

from pydantic import AfterValidator, Field

UnitFraction = Annotated[float, Field(ge=0, le=1)]
Point = tuple[UnitFraction, UnitFraction]
Polygon = Annotated[tuple[Point, ...], Field(min_length=3, max_length=200)]


def _validate_line(line: tuple[Point, Point]) -> tuple[Point, Point]:
    if line[0] == line[1]:
        raise ValueError("the two ends of a line must differ")
    return line


def _validate_zone(polygon: Polygon) -> Polygon:
    """A self-intersecting polygon is allowed, so this tests for collinearity and not for area."""
    origin_x, origin_y = polygon[0]
    offsets = [(x - origin_x, y - origin_y) for x, y in polygon]
    far_x, far_y = max(offsets, key=lambda offset: abs(offset[0]) + abs(offset[1]))
    if all(abs(far_x * y - far_y * x) < 1e-6 for x, y in offsets):
        raise ValueError("the zone's corners lie on one line, so nothing can be inside it")
    return polygon


Line = Annotated[tuple[Point, Point], AfterValidator(_validate_line)]
Zone = Annotated[Polygon, AfterValidator(_validate_zone)]
