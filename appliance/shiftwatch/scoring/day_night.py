"""Detects day and night from the image, because the clock may be wrong."""

from typing import Literal

import cv2

from shiftwatch.video.sampling import Frame, Scaler

type Lighting = Literal["day", "night"]
LIGHTING_MODES: tuple[Lighting, ...] = ("day", "night")

MAX_NIGHT_LUMA = 40
MAX_MONOCHROME_CHROMA_STD = 1.0
SWITCH_DELAY_S = 5.0
"""Shorter changes, such as headlights and passing shadows, are ignored."""


class DayNightDetector:
    """Night is a dark image, or the monochrome image of an infrared mode."""

    def __init__(self) -> None:
        self.lighting: Lighting = "day"
        self._confirmed_s: float | None = None
        self._scaler = Scaler()

    def classify_frame(self, frame: Frame) -> Lighting:
        """Returns this frame's lighting. `lighting` follows it after SWITCH_DELAY_S."""
        _, *chroma_planes = self._scaler.resize_frame(frame.image, 32, 18, "yuv444p").to_ndarray()
        # Infrared images are often tinted, so the test is on the spread of chroma, not its mean.
        is_monochrome = (
            max(cv2.meanStdDev(plane)[1].item() for plane in chroma_planes)
            < MAX_MONOCHROME_CHROMA_STD
        )
        is_night = is_monochrome or cv2.mean(frame.luma)[0] < MAX_NIGHT_LUMA
        lighting: Lighting = "night" if is_night else "day"
        if (
            self._confirmed_s is None
            or lighting == self.lighting
            or frame.time_s - self._confirmed_s > SWITCH_DELAY_S
        ):
            self.lighting, self._confirmed_s = lighting, frame.time_s
        return lighting

    def end_stream(self) -> None:
        self._confirmed_s = None
