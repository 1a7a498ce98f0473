"""The stored frame that the pages show for a camera that has no live image."""

from collections.abc import Mapping, Sequence
from typing import Any

from shiftwatch.config.cameras import Polygon
from shiftwatch.store import queries
from shiftwatch.store.search import EventFilter
from shiftwatch.web.context import AppContext


def _mask_jpeg(jpeg: bytes, privacy_masks: Sequence[Polygon]) -> bytes | None:
    from shiftwatch.features.jpeg_masks import mask_jpeg  # OpenCV is loaded only if it is used

    return mask_jpeg(jpeg, tuple(tuple((x, y) for x, y in polygon) for polygon in privacy_masks))


def render_last_frame(context: AppContext, camera: Mapping[str, Any]) -> bytes | None:
    """Return the best frame of the latest anomaly, or None if there is none that may be shown.

    `camera` is an element of `/api/cameras`. The frame may predate a privacy mask, so the
    current masks are applied to it.
    """
    name = camera["name"]
    # Only a running daemon reports the masks of the configuration file that it was given.
    are_file_masks_unknown = context.is_daemon_child and "privacy" not in camera
    if camera["images_withheld"] or are_file_masks_unknown:
        return None
    with context.open_connection() as connection:
        events = queries.find_page(
            connection, EventFilter(cameras=(name,), kinds=("anomaly", "rule")), 1
        )
        if not events or events[0].best_frame is None:
            return None
        jpeg = queries.get_jpeg(connection, events[0].id, events[0].best_frame)
    privacy_masks = [*camera.get("privacy", []), *camera["settings"].get("privacy", [])]
    if name in context.file_cameras:
        privacy_masks += context.file_cameras[name].privacy
    return _mask_jpeg(jpeg, privacy_masks) if jpeg and privacy_masks else jpeg
