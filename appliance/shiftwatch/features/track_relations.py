"""Relations between tracks: how far apart they are, and which attends another."""

from shiftwatch.features.tracks import Track

MIN_UPRIGHT_ASPECT_RATIO = 1.9
"""Height over width of one standing person. A bag, or two people side by side, has less."""
ATTENDANCE_RADIUS = 0.5
"""In heights of the attendant's box."""


def compute_height(track: Track) -> float:
    return track.box.bottom - track.box.top


def compute_gap(first: Track, second: Track) -> float:
    """Returns the gap between the boxes as a fraction of the frame; negative if they overlap."""
    gap_x = max(first.box.left - second.box.right, second.box.left - first.box.right)
    gap_y = max(first.box.top - second.box.bottom, second.box.top - first.box.bottom)
    return max(gap_x, gap_y)


def was_put_down(track: Track) -> bool:
    """Whether it split from another track, has not travelled, and is not a person standing."""
    is_person = track.object_class == "person" and track.aspect_ratio >= MIN_UPRIGHT_ASPECT_RATIO
    return track.parent_id is not None and track.distance <= compute_height(track) and not is_person


def find_attendants(track: Track, tracks: tuple[Track, ...]) -> list[Track]:
    """Returns the owner of `track`, and any person, if they are beside it."""
    return [
        other
        for other in tracks
        if other is not track
        and (other.track_id == track.parent_id or other.object_class == "person")
        and not was_put_down(other)
        and compute_gap(track, other) < ATTENDANCE_RADIUS * compute_height(other)
    ]
