"""Drawn scenes for the object tracker, and a helper that runs it as the pipeline does."""

import av
import cv2
import numpy as np

from shiftwatch.features.object_tracker import ObjectTracker
from shiftwatch.features.optical_flow import FlowEstimator
from shiftwatch.video.sampling import RATE_HZ, FrameSampler


def create_background(size=(384, 256), seed=0):
    """(height, width, 3): blocks with sharp edges and fine texture, with a mean near 130."""
    rng = np.random.default_rng(seed)
    blocks = cv2.resize(rng.uniform(105, 160, (6, 9)), size, interpolation=cv2.INTER_NEAREST)
    texture = cv2.resize(rng.normal(0, 7, (size[1] // 4, size[0] // 4)), size)
    return np.repeat((blocks + texture).astype(np.uint8)[..., None], 3, axis=2)


def draw_person(image, x, bottom, height, level=40):
    """`x`, `bottom` and `height` are fractions of the image. The legs swing as `x` changes."""
    height_pixels = height * image.shape[0]
    centre_x, bottom_y = x * image.shape[1], bottom * image.shape[0]
    stride = 0.14 * np.sin(7 * centre_x / height_pixels)
    limbs = [
        ((0, 0.93), (0, 0.9), 0.14, level + 20),
        ((0, 0.72), (0, 0.52), 0.26, level),
        ((-0.04, 0.45), (stride, 0.05), 0.12, level + 15),
        ((0.04, 0.45), (-stride, 0.05), 0.12, level - 10),
    ]
    for start, end, thickness, limb_level in limbs:
        points = [
            (
                round(16 * (centre_x + dx * height_pixels)),
                round(16 * (bottom_y - up * height_pixels)),
            )
            for dx, up in (start, end)
        ]
        thickness_pixels = max(round(thickness * height_pixels) - 1, 1)
        cv2.line(image, *points, (limb_level,) * 3, thickness_pixels, cv2.LINE_AA, 4)
    return image


def generate_frames(render_image, duration_s, start_s=0.0):
    """Yields each frame with its flow. `render_image` maps a time in seconds to an RGB image."""
    sampler, estimator = FrameSampler(), FlowEstimator()
    for index in range(round(duration_s * RATE_HZ)):
        time_s = start_s + index / RATE_HZ
        image = av.VideoFrame.from_ndarray(render_image(time_s), "rgb24").reformat(format="yuv420p")
        frame = sampler.sample_frame(image, time_s, time_s)
        yield frame, estimator.estimate_flow(frame.luma, time_s)


def track_scene(render_image, duration_s, tracker=None, start_s=0.0):
    """Returns each frame's tracks."""
    tracker = tracker or ObjectTracker()
    frames = generate_frames(render_image, duration_s, start_s)
    return [tracker.update_tracks(frame, flow) for frame, flow in frames]


def list_track_ids(tracks_by_frame):
    return sorted({track.track_id for tracks in tracks_by_frame for track in tracks})
