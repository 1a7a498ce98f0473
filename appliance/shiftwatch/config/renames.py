"""Makes stored settings follow a stream when its camera is renamed."""

from collections.abc import Mapping

from shiftwatch.config.camera_url import CameraUrl
from shiftwatch.config.stored import Overrides, StoredCamera, StoredSettings, merge_overrides


def _find_stream_names(stored: StoredSettings, url: CameraUrl) -> list[str]:
    """Returns the names under which `stored` holds settings for the stream at `url`."""
    names = [name for name, camera in stored.cameras.items() if camera.stream_id == url.stream_id]
    return names or [
        name
        for name, camera in stored.cameras.items()
        if camera.stream_id is None and url.matches_legacy_name(name)
    ]


def _find_previous_names(stored: StoredSettings, name: str, url: CameraUrl) -> list[str]:
    camera = stored.get_camera(name)
    if camera.is_configured and camera.stream_id is None:  # Last run by version 0.1.0.
        return []
    stream_names = _find_stream_names(stored, url)
    return [] if name in stream_names else stream_names


def _has_privacy_masks(stored: StoredSettings, name: str) -> bool:
    return bool(stored.get_overrides(name).get("privacy")) or stored.is_withheld(name)


def _inherit_settings(camera: StoredCamera, sources: list[StoredCamera]) -> None:
    """Replaces the settings of `camera`, but keeps masks that belong to no other stream."""
    if camera.stream_id is None:
        sources = [*sources, camera]
    overrides: Overrides = {}
    for source in sources:
        overrides = merge_overrides(overrides, source.overrides or {})
    confirmations = [source.are_masks_confirmed for source in sources]
    camera.overrides = overrides
    camera.are_masks_confirmed = False if False in confirmations else confirmations[0]


def follow_renames(stored: StoredSettings, urls: Mapping[str, CameraUrl]) -> dict[str, str]:
    """Updates `stored` in place for the configured cameras, whose URLs are `urls`, by name.

    Returns the previous name of each renamed camera, by its new name. The previous name keeps a
    copy of its settings, because its stored events still carry that name.
    """
    previous = stored.model_copy(deep=True)
    previous_names = {name: _find_previous_names(previous, name, url) for name, url in urls.items()}
    claimed_names = {name for names in previous_names.values() for name in names}
    removed_names = [
        name
        for name, camera in previous.cameras.items()
        if camera.is_configured and name not in urls and name not in claimed_names
    ]
    added_names = [
        name
        for name, url in urls.items()
        if not previous_names[name]
        and not previous.get_camera(name).is_configured
        and previous.get_camera(name).stream_id != url.stream_id
        and url.stream_id not in previous.detached_streams
    ]
    # Version 0.1.0 stored no stream ids, so its renames can only be inferred.
    is_one_replacement = len(removed_names) == len(added_names) == 1
    if is_one_replacement and previous.cameras[removed_names[0]].stream_id is None:
        previous_names[added_names[0]] = removed_names

    for name, url in urls.items():
        camera = stored.cameras.setdefault(name, StoredCamera())
        sources = [previous.cameras[source_name] for source_name in previous_names[name]]
        if not sources and url.stream_id in previous.detached_streams:
            sources = [previous.detached_streams[url.stream_id]]
        if camera.stream_id and camera.stream_id != url.stream_id and camera.overrides:
            stored.detached_streams[camera.stream_id] = previous.cameras[name]
        if sources:
            _inherit_settings(camera, sources)
        if any(
            other in urls and urls[other].stream_id == url.stream_id
            for other in previous_names[name]
        ):
            # This is a second camera on one stream, whose rules would repeat every alert.
            (camera.overrides or {}).pop("rules", None)
        for source_name in previous_names[name]:
            names = [*camera.previous_names, *previous.cameras[source_name].previous_names]
            camera.previous_names = sorted({source_name, *names})
        camera.stream_id = url.stream_id

    # An added camera may be a removed one whose name and URL both changed.
    if any(_has_privacy_masks(previous, name) for name in removed_names):
        for name in added_names:
            stored.cameras[name].are_masks_confirmed = False

    stream_ids = {url.stream_id for url in urls.values()}
    for stream_id in stream_ids:
        stored.detached_streams.pop(stream_id, None)
    for name, camera in stored.cameras.items():
        camera.is_configured = name in urls
        if not camera.is_configured and camera.stream_id in stream_ids:
            camera.stream_id = None
    return {name: names[0] for name, names in previous_names.items() if names}
