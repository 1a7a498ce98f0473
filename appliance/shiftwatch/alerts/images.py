"""Prepares a stored frame for a message."""

from sqlalchemy import Connection

from shiftwatch.config.geometry import Polygon
from shiftwatch.store.aggregates import query_best_regions
from shiftwatch.store.queries import get_jpeg


def load_event_image(
    connection: Connection,
    event_id: str,
    frame_number: int,
    masks: tuple[Polygon, ...],
    draws_region: bool,
) -> bytes | None:
    """Applies `masks`, because the frame may have been stored before one of them existed."""
    jpeg = get_jpeg(connection, event_id, frame_number)
    if not jpeg or not (masks or draws_region):
        return jpeg
    from shiftwatch.features.jpeg_masks import mask_jpeg  # OpenCV is loaded only if it is used

    regions = query_best_regions(connection, [(event_id, frame_number)]) if draws_region else {}
    return mask_jpeg(jpeg, masks, regions.get(event_id))
