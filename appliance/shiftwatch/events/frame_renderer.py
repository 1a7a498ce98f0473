"""The only path from a decoded frame to an image that is stored or shown."""

import cv2
from av import VideoFrame

from shiftwatch.core.arrays import UInt8Array
from shiftwatch.features.masks import Polygon, apply_masks
from shiftwatch.video.geometry import Orientation
from shiftwatch.video.sampling import Scaler, fit_size

MAX_SIDE = 1280
JPEG_QUALITY = 80


class FrameRenderer:
    """Downscales frames and blacks out a camera's privacy masks. Not thread-safe."""

    def __init__(self, privacy_masks: tuple[Polygon, ...]) -> None:
        self.privacy_masks = privacy_masks
        self._scaler = Scaler()
        self._jpeg_image: VideoFrame | None = None
        self._jpeg = b""

    def render_pixels(self, image: VideoFrame, size: tuple[int, int] | None = None) -> UInt8Array:
        """(height, width, 3), BGR. `size` is (width, height), by default within MAX_SIDE."""
        width, height = size or fit_size(image, MAX_SIDE)
        pixels = self._scaler.render_colour(image, width, height, "bgr24")
        masks = self.privacy_masks
        # Version 0.1.0 showed live streams as coded, and a mask does not record its version.
        if isinstance(orientation := image.opaque, Orientation):
            masks += tuple(map(orientation.transform_polygon, masks))
        return apply_masks(pixels, masks)

    def render_jpeg(self, image: VideoFrame) -> bytes:
        if image is not self._jpeg_image:  # overlapping events share frames
            options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
            self._jpeg = cv2.imencode(".jpg", self.render_pixels(image), options)[1].tobytes()
            self._jpeg_image = image
        return self._jpeg
