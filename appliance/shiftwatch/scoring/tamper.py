"""Detects that a camera is covered, blurred or turned, and keeps one baseline per view."""

import math
from collections.abc import Callable
from dataclasses import replace

from shiftwatch.cues.interface import Reason
from shiftwatch.cues.triggers import Explanation, Trigger
from shiftwatch.features.grid import FULL_FRAME
from shiftwatch.features.masks import Polygon, rasterize_polygons
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.day_night import DayNightDetector
from shiftwatch.scoring.edge_signature import (
    EdgeSignature,
    TamperType,
    classify_tampering,
    compute_edge_signature,
)
from shiftwatch.scoring.serialization import deserialize_baseline, serialize_baseline
from shiftwatch.video.sampling import LUMA_HEIGHT, LUMA_WIDTH, Frame

CHECK_INTERVAL_S = 0.45
CONFIRMATION_S = 4.0
"""How long a change must last, in either direction. A lorry or a coat hides a view for less."""
NEW_VIEW_S = 60.0
"""A moved or blurred view that is stable for this long is analysed again."""
REFERENCE_TIME_CONSTANT_S = 30.0
MAX_DARK_LUMA = 50
MAX_BLANK_CONTRAST = 2.0

TAMPER_REASONS: dict[TamperType, Reason] = {
    "covered": Reason("covered", "the view is covered or has gone dark"),
    "blurred": Reason("blurred", "the view is blurred"),
    "moved": Reason("moved", "the camera shows another view"),
}


class TamperDetector:
    """Compares frames with `baseline.edge_signature`, and updates it and `baseline.darkness`.

    When a changed view lasts, `baseline` is replaced by one whose `previous` is the old one, and
    the trigger stays active until the old view returns or `previous` is cleared.
    """

    def __init__(
        self,
        baseline: Baseline,
        masks: tuple[Polygon, ...],
        to_unix_time: Callable[[float], float],
        accepts_new_views: bool = False,
    ) -> None:
        """`to_unix_time` converts a frame's `arrival_s`."""
        self.baseline = baseline
        self.day_night = DayNightDetector()
        self.is_dark = False
        """Whether the image is too dark to show anything, and that is not tampering."""
        self._to_unix_time, self._accepts_new_views = to_unix_time, accepts_new_views
        self._suspected: TamperType | None = None
        self._confirmed: TamperType | None = None
        self._view_change: TamperType = "moved"
        self._checked_s = -math.inf
        self._unconfirmed_s = self._candidate_age_s = self._previous_view_s = 0.0
        self._candidate: EdgeSignature | None = None
        self._dark_since: float | None = None
        self.set_masks(masks)

    @property
    def is_view_usable(self) -> bool:
        return not (self._suspected or self._confirmed)

    @property
    def is_obstructed(self) -> bool:
        return self._confirmed is not None

    @property
    def has_new_view(self) -> bool:
        return self.baseline.previous is not None or self._confirmed in ("moved", "blurred")

    @property
    def trigger(self) -> Trigger | None:
        tamper_type = self._confirmed or (self._view_change if self.baseline.previous else None)
        if not tamper_type:
            return None
        explanation = Explanation(TAMPER_REASONS[tamper_type], FULL_FRAME)
        # Results lag the checks by about 1 s, which is already part of the confirmation time.
        return Trigger("tamper", "tamper", explanation, onset_offset_s=CONFIRMATION_S - 1)

    def set_masks(self, masks: tuple[Polygon, ...]) -> None:
        self._is_masked = rasterize_polygons(masks, LUMA_WIDTH // 2, LUMA_HEIGHT // 2)
        self._candidate = None
        for baseline in (self.baseline, self.baseline.previous):
            if baseline and baseline.edge_signature:
                baseline.edge_signature = baseline.edge_signature.apply_mask(self._is_masked)

    def check_frame(self, frame: Frame) -> None:
        if frame.time_s - self._checked_s < CHECK_INTERVAL_S:
            return
        elapsed_s = 0.0 if self._checked_s < 0 else min(frame.time_s - self._checked_s, 1.0)
        self._checked_s = frame.time_s
        is_night = self.day_night.classify_frame(frame) == "night"
        signature = compute_edge_signature(frame.luma, is_night, self._is_masked)
        self._update_reference(signature, elapsed_s)
        self._update_darkness(frame, signature)

        observed = None if self.is_dark else self._suspected
        has_changed = bool(observed) != bool(self._confirmed)
        self._unconfirmed_s = self._unconfirmed_s + elapsed_s if has_changed else 0.0
        if self._unconfirmed_s >= CONFIRMATION_S:
            self._confirmed, self._unconfirmed_s = observed, 0.0
        self._detect_previous_view(signature, elapsed_s)
        self._detect_new_view(signature, elapsed_s)

    def accept_view(self) -> bool:
        """Makes the current view the accepted one. Returns False if the view has not changed."""
        if not self.has_new_view:
            return False
        if self._candidate and self._confirmed in ("moved", "blurred"):
            self._switch_to_new_view(self._candidate, self._confirmed)
        self.baseline.previous = None
        return True

    def end_stream(self) -> None:
        self.day_night.end_stream()
        self._checked_s = -math.inf

    def _update_reference(self, signature: EdgeSignature, elapsed_s: float) -> None:
        reference = self.baseline.edge_signature or signature
        self._suspected = classify_tampering(reference, signature)
        if self._suspected:
            return
        if reference.is_night == signature.is_night:
            signature = reference.blend_with(signature, elapsed_s / REFERENCE_TIME_CONSTANT_S)
        self.baseline.edge_signature = signature

    def _update_darkness(self, frame: Frame, signature: EdgeSignature) -> None:
        unix_time = self._to_unix_time(frame.arrival_s)
        is_covered = self._suspected == "covered"
        is_blank = signature.visible_fraction > 0 and signature.contrast < MAX_BLANK_CONTRAST
        self.is_dark = False
        if (is_covered or is_blank) and frame.luma.mean() < MAX_DARK_LUMA:
            self._dark_since = self._dark_since or unix_time
            # After a slow dusk the reference is blank too, so nothing is suspected.
            is_expected = not is_covered or self.baseline.darkness.is_usually_dark(unix_time)
            self.is_dark = is_expected and not self._confirmed
        elif self._dark_since is not None and not self._suspected:
            self.baseline.darkness.add_period(self._dark_since, unix_time)
            self._dark_since = None

    def _detect_previous_view(self, signature: EdgeSignature, elapsed_s: float) -> None:
        previous = self.baseline.previous
        reference = previous and previous.edge_signature
        is_match = reference and not classify_tampering(reference, signature)
        self._previous_view_s = self._previous_view_s + elapsed_s if is_match else 0.0
        if previous and self._previous_view_s >= CONFIRMATION_S:
            self._switch_baseline(previous)

    def _detect_new_view(self, signature: EdgeSignature, elapsed_s: float) -> None:
        """A covered view shows nothing, so it never becomes a new view."""
        if (
            self._suspected in (None, "covered")
            or not self._candidate
            or classify_tampering(self._candidate, signature)
        ):
            self._candidate, self._candidate_age_s = signature, 0.0
        self._candidate_age_s += elapsed_s
        if self._suspected and self._candidate_age_s >= NEW_VIEW_S:
            self._switch_to_new_view(signature, self._suspected)

    def _switch_to_new_view(self, signature: EdgeSignature, view_change: TamperType) -> None:
        current, self._view_change = self.baseline, view_change
        if view_change == "moved":
            successor = Baseline()
        else:  # a blurred view keeps its geometry, so it starts from a copy
            successor = deserialize_baseline(serialize_baseline(current))
        previous = None if self._accepts_new_views else current.previous or current
        self._switch_baseline(replace(successor, edge_signature=signature, previous=previous))

    def _switch_baseline(self, baseline: Baseline) -> None:
        self.baseline = baseline
        self._suspected = self._confirmed = self._candidate = None
        self._unconfirmed_s = self._previous_view_s = 0.0
