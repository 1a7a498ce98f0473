"""The mutable state of one track: a constant-velocity filter and its motion history."""

import math

from shiftwatch.core.arrays import Float32Array
from shiftwatch.features.boxes import (
    PixelBox,
    compute_centre,
    compute_rigid_shift,
    touches_border,
    translate_box,
)
from shiftwatch.features.foreground import Blob
from shiftwatch.features.tracks import Box, ObjectClass, Track

VELOCITY_TIME_CONSTANT_S = 0.4
SIZE_TIME_CONSTANT_S = 0.5
# A track has moved when it is this far from its anchor, in box heights and at least in pixels.
ANCHOR_RADIUS, MIN_ANCHOR_RADIUS_PIXELS = 0.15, 2.0
# A track that has not left its anchor for this long is reported as stationary.
MIN_STATIONARY_S = 1.0
MIN_MOVING_SPEED_PIXELS_PER_S = 4.0


class TrackState:
    """Positions are in pixels of the tracker's image, and velocities in pixels per second."""

    def __init__(self, blob: Blob, time_s: float, image_size: tuple[int, int]) -> None:
        self.track_id = 0
        """0 until the track is confirmed."""
        self.parent_id: int | None = None
        self.blob = blob
        """The largest blob of the last observation."""
        self.box: PixelBox = blob.box
        self.first_box = self._previous_box = self._anchor_box = self.box
        self.width, self.height = self.box[2] - self.box[0], self.box[3] - self.box[1]
        self.velocity_x = self.velocity_y = 0.0
        self.started_s = self.observed_s = self.anchored_s = self.verified_s = time_s
        self.separate_s = time_s
        """When the track last had a blob of its own."""
        self.unobserved_s = 0.0
        """Time from the last observation to the current prediction."""
        self.observation_count, self.miss_count = 1, 0
        self.distance = 0.0
        self.path_length = 0.0
        """Sum of the centre's movements between frames, jitter included."""
        self.shape_change = 0.0
        """Moving average of the relative change in size between frames."""
        self.flow_x = self.flow_y = self.flow_path = 0.0
        """Translation and path length according to the optical flow, summed until confirmation."""
        self.failed_check_count = 0
        self.is_merged = self.is_coasting = False
        self.object_class: ObjectClass = "other"
        self.class_confidence = 0.0
        self.embedding: Float32Array | None = None
        self._image_size = image_size

    def predict_box(self, elapsed_s: float) -> None:
        self._previous_box = self.box
        self.unobserved_s += elapsed_s
        self.box = translate_box(self.box, self.velocity_x * elapsed_s, self.velocity_y * elapsed_s)

    def observe_box(self, box: PixelBox, time_s: float, elapsed_s: float) -> None:
        """Corrects the prediction with a box that belongs to this track alone."""
        previous = self._previous_box
        width, height = box[2] - box[0], box[3] - box[1]
        width_change = width - (previous[2] - previous[0])
        height_change = height - (previous[3] - previous[1])
        shift_x = box[0] - previous[0] + width_change / 2
        shift_y = box[1] - previous[1] + height_change / 2
        self.path_length += math.hypot(shift_x, shift_y)
        change = (abs(width_change) + abs(height_change)) / (width + height + 4)
        self.observation_count += 1
        self.shape_change += (change - self.shape_change) / min(self.observation_count - 1, 5)
        if self.unobserved_s > 1.5 * elapsed_s:
            # The error of a long prediction is spread over its duration.
            weight = elapsed_s / self.unobserved_s
            shift_x = weight * shift_x + (1 - weight) * self.velocity_x * elapsed_s
            shift_y = weight * shift_y + (1 - weight) * self.velocity_y * elapsed_s
        elif change > 0.2:
            # A part was gained or lost, which moves the centre although the object did not.
            shift_x, shift_y = compute_rigid_shift(previous, box, self._image_size)
        weight = max(
            elapsed_s / (elapsed_s + VELOCITY_TIME_CONSTANT_S), 1 / (self.observation_count - 1)
        )
        self.velocity_x += weight * (shift_x / elapsed_s - self.velocity_x)
        self.velocity_y += weight * (shift_y / elapsed_s - self.velocity_y)
        weight = max(elapsed_s / (elapsed_s + SIZE_TIME_CONSTANT_S), 1 / self.observation_count)
        self.width += weight * (width - self.width)
        self.height += weight * (height - self.height)
        self.box, self.is_merged = box, False
        self.observed_s = self.separate_s = time_s
        self.unobserved_s, self.is_coasting = 0.0, False
        self._update_anchor(time_s)

    def observe_merged_box(self, box: PixelBox, time_s: float, elapsed_s: float) -> None:
        """Corrects the prediction with an estimated position inside a shared blob."""
        previous = self._previous_box
        shift_x = (box[0] + box[2] - previous[0] - previous[2]) / 2
        shift_y = (box[1] + box[3] - previous[1] - previous[3]) / 2
        weight = elapsed_s / (elapsed_s + 2 * VELOCITY_TIME_CONSTANT_S)
        self.velocity_x += weight * (shift_x / elapsed_s - self.velocity_x)
        self.velocity_y += weight * (shift_y / elapsed_s - self.velocity_y)
        self.box, self.is_merged, self.observed_s = box, True, time_s
        self.unobserved_s, self.is_coasting = 0.0, False
        self._update_anchor(time_s)

    def add_flow(self, x: float, y: float) -> None:
        self.flow_x += x
        self.flow_y += y
        self.flow_path += math.hypot(x, y)

    def compute_displacement(self) -> tuple[float, float]:
        """Net translation since the first observation."""
        return compute_rigid_shift(self.first_box, self.box, self._image_size)

    def build_track(self, time_s: float) -> Track:
        image_width, image_height = self._image_size
        stationary_s = time_s - self.anchored_s
        return Track(
            self.track_id,
            self.compute_relative_box(),
            (self.box[3] - self.box[1]) / (self.box[2] - self.box[0]),
            (self.velocity_x / image_width, self.velocity_y / image_height),
            math.hypot(self.velocity_x, self.velocity_y) / self.height,
            time_s - self.started_s,
            stationary_s if stationary_s >= MIN_STATIONARY_S else 0.0,
            self.distance / image_height,
            (
                (self.first_box[0] + self.first_box[2]) / 2 / image_width,
                self.first_box[3] / image_height,
            ),
            not self.is_coasting,
            self.touches_border(),
            self.is_merged,
            self.parent_id,
            self.object_class,
            self.class_confidence,
            self.embedding,
        )

    def compute_relative_box(self) -> Box:
        left, top, right, bottom = self.box
        width, height = self._image_size
        return Box(
            left / width if left > 0 else 0.0,
            top / height if top > 0 else 0.0,
            right / width if right < width else 1.0,
            bottom / height if bottom < height else 1.0,
        )

    def is_moving(self) -> bool:
        return math.hypot(self.velocity_x, self.velocity_y) > MIN_MOVING_SPEED_PIXELS_PER_S

    def touches_border(self) -> bool:
        return touches_border(self.box, self._image_size)

    def _update_anchor(self, time_s: float) -> None:
        shift = math.hypot(*compute_rigid_shift(self._anchor_box, self.box, self._image_size))
        radius = max(ANCHOR_RADIUS * self.height, MIN_ANCHOR_RADIUS_PIXELS)
        anchor_height = self._anchor_box[3] - self._anchor_box[1]
        # An object that approaches the camera grows on all sides, with no rigid shift.
        has_scaled = not 0.6 < self.height / anchor_height < 1 / 0.6
        if shift > radius or has_scaled:
            self.distance += math.dist(compute_centre(self._anchor_box), compute_centre(self.box))
            self._anchor_box, self.anchored_s = self.box, time_s
