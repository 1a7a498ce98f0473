"""Compares a blob of foreground with the background behind it."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from shiftwatch.core.arrays import Float32Array, UInt8Array

_KERNEL_3X3 = np.ones((3, 3), np.uint8)


@dataclass
class BlobAppearance:
    """The images are views of the blob's box, valid until the next frame.

    Most blobs are rejected by one measure, so each is computed on first use.
    """

    image: UInt8Array
    previous_image: UInt8Array
    background: UInt8Array
    difference: UInt8Array
    threshold: UInt8Array
    deviation: Float32Array
    mask: UInt8Array
    contour: NDArray[np.int32]
    """(point count, 1, 2), in the coordinates of the whole frame."""
    origin: tuple[int, int]
    """The x and y of the views in the frame."""

    @cached_property
    def edge_ratio(self) -> float:
        """Of the contrast along the contour, the fraction that is in the frame and not in the
        background. It is above 0.5 for an object, and below for uncovered background."""
        points = self.contour[:, 0, 1] - self.origin[1], self.contour[:, 0, 0] - self.origin[0]
        image_edges, background_edges = (
            sum(cv2.morphologyEx(crop, cv2.MORPH_GRADIENT, _KERNEL_3X3)[points].tobytes())
            + len(self.contour)
            for crop in (self.image, self.background)
        )
        return image_edges / (image_edges + background_edges)

    @cached_property
    def texture_correlation(self) -> float:
        """Between frame and background in the blob, from -1 to 1. Lighting preserves texture."""
        is_foreground = self.mask > 0
        image, background = (
            cv2.Laplacian(crop, cv2.CV_32F, ksize=3)[is_foreground]
            for crop in (self.image, self.background)
        )
        energy = float(image.dot(image)) * float(background.dot(background))
        return float(image.dot(background) / (energy**0.5 + 1))

    @property
    def brightness_change(self) -> float:
        """Mean of frame minus background, in grey levels."""
        return self._compute_mean(self.image) - self._compute_mean(self.background)

    @property
    def contrast(self) -> float:
        """Mean absolute difference, as a multiple of the threshold."""
        return self._mean_difference / max(self._compute_mean(self.threshold), 1)

    @property
    def clutter(self) -> float:
        """The usual deviation around the blob, as a fraction of its mean absolute difference."""
        return cv2.mean(self.deviation)[0] / max(self._mean_difference, 1)

    @property
    def change(self) -> float:
        """The mean change since the previous frame, as a fraction of the same."""
        change = cv2.absdiff(self.image, self.previous_image)
        return self._compute_mean(change) / max(self._mean_difference, 1)

    @cached_property
    def _mean_difference(self) -> float:
        return self._compute_mean(self.difference)

    def _compute_mean(self, image: cv2.typing.MatLike) -> float:
        return cv2.mean(image, self.mask)[0]
