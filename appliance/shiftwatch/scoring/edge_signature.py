"""Identifies a view by its edge orientations, which lighting does not change, and sharpness."""

import math
from dataclasses import dataclass, replace
from typing import Literal, cast

import cv2
import numpy as np

from shiftwatch.core.arrays import BoolArray, Float32Array, UInt8Array

type TamperType = Literal["covered", "blurred", "moved"]

MIN_MATCH_FRACTION = 0.25
MIN_SHARPNESS_FRACTION = 0.5
MIN_CONTRAST = 8.0
MIN_DAY_NIGHT_SIMILARITY = 0.2
"""Infrared lights only the foreground, so a low cosine similarity is accepted across modes."""
MIN_EDGE_ENERGY = 0.02
"""A reference with less edge energy cannot identify its view."""
_NOISE_GRADIENT = 6.0


@dataclass(frozen=True)
class EdgeSignature:
    edges: Float32Array
    """(48, 80, 2): each gradient's doubled angle, as a vector of length 0 to 1; 0 if masked."""
    sharpness: float
    contrast: float
    """The standard deviation of the unmasked luma."""
    is_night: bool
    visible_fraction: float
    """The fraction of the frame that is not masked."""

    def correlate_with(self, other: EdgeSignature) -> float:
        """Returns the mean dot product of the edge vectors, over the unmasked pixels."""
        visible_count = max(self.edges[..., 0].size * other.visible_fraction, 1)
        return float(np.vdot(self.edges, other.edges)) / visible_count

    def blend_with(self, other: EdgeSignature, weight: float) -> EdgeSignature:
        edges = self.edges + (other.edges - self.edges) * np.float32(weight)
        sharpness = self.sharpness + (other.sharpness - self.sharpness) * weight
        return replace(other, edges=edges, sharpness=sharpness)

    def apply_mask(self, is_masked: BoolArray) -> EdgeSignature:
        """If the masked area differs from this signature's, its sharpness no longer applies."""
        visible_fraction = 1 - float(is_masked.mean())
        return replace(
            self,
            edges=np.where(is_masked[..., None], np.float32(0), self.edges),
            sharpness=self.sharpness if visible_fraction == self.visible_fraction else 0.0,
            visible_fraction=visible_fraction,
        )


def compute_edge_signature(luma: UInt8Array, is_night: bool, is_masked: BoolArray) -> EdgeSignature:
    """`is_masked` has half the resolution of `luma`."""
    full_size = luma.astype(np.float32)
    half_size = cv2.pyrDown(full_size)
    is_visible = (~is_masked).astype(np.uint8)
    contrast = float(cv2.meanStdDev(half_size, mask=is_visible)[1][0, 0])
    # Without the high-pass filter, a lamp's fall-off would be an edge everywhere.
    high_pass = half_size - cv2.blur(half_size, (13, 13))
    dx, dy = cv2.Sobel(high_pass, -1, 1, 0), cv2.Sobel(high_pass, -1, 0, 1)
    # The noise term scales with contrast, so that a dim view keeps its edges.
    power = dx * dx + dy * dy + (_NOISE_GRADIENT * min(1.0, contrast / 20) + 1.5) ** 2
    edges = cast(Float32Array, cv2.merge([(dx * dx - dy * dy) / power, 2 * dx * dy / power]))
    edges[is_masked] = 0
    fine_detail = cv2.absdiff(full_size, cv2.pyrUp(half_size))
    mean_detail = cv2.mean(fine_detail, is_visible.repeat(2, axis=0).repeat(2, axis=1))[0]
    mean_gradient = max(cv2.mean(np.sqrt(power), is_visible)[0], 1e-6)
    visible_fraction = 1 - float(is_masked.mean())
    return EdgeSignature(edges, mean_detail / mean_gradient, contrast, is_night, visible_fraction)


def classify_tampering(reference: EdgeSignature, current: EdgeSignature) -> TamperType | None:
    reference_energy = reference.correlate_with(reference)
    if reference_energy < MIN_EDGE_ENERGY:
        return None
    current_energy = current.correlate_with(current)
    correlation = reference.correlate_with(current)
    if (
        reference.is_night != current.is_night
        and current.contrast >= MIN_CONTRAST
        and current_energy >= reference_energy / 10
        and correlation > MIN_DAY_NIGHT_SIMILARITY * math.sqrt(reference_energy * current_energy)
    ):
        return None
    if correlation < MIN_MATCH_FRACTION * reference_energy:
        is_featureless = current_energy < reference_energy / 2 or current.contrast < MIN_CONTRAST
        return "covered" if is_featureless else "moved"
    return "blurred" if current.sharpness < MIN_SHARPNESS_FRACTION * reference.sharpness else None
