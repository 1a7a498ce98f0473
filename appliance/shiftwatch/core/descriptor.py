"""What an event's object looks like, and where and how it moves. `events.embedding` stores it."""

import struct
from typing import NamedTuple

MOTION_VALUE_COUNT = 10


class Descriptor(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float
    """The area that the object covered, as fractions of the frame."""
    log_width: float
    log_height: float
    """The base 2 logarithms of its lower-quartile size, as fractions of the frame."""
    log_speed: float
    """The same of its median speed, in the unit of the optical flow."""
    heading_x: float
    heading_y: float
    """Its mean direction, of length 1 for a straight path."""
    class_index: float
    """Of its class, or -1 if it has none."""
    appearance: tuple[float, ...]
    """Of unit length. Empty if the object was not tracked or not classified."""

    def pack_values(self) -> bytes:
        values = (*self[:MOTION_VALUE_COUNT], *self.appearance)
        return struct.pack(f"<{len(values)}e", *values)


def unpack_descriptor(data: bytes) -> Descriptor:
    values = struct.unpack(f"<{len(data) // 2}e", data)
    return Descriptor._make((*values[:MOTION_VALUE_COUNT], values[MOTION_VALUE_COUNT:]))
