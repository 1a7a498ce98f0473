"""Reports that repeated alarms are being learnt, and undoes that after a review or on request."""

import logging
import math
from contextlib import suppress

from shiftwatch.core.errors import UserError
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.scorer import Scorer
from shiftwatch.worker.context import WorkerContext
from shiftwatch.worker.status_event import StatusEvent

log = logging.getLogger(__name__)

UNDO_PERIOD_S = 7 * 86_400.0
"""An adaptation that is not undone within this time becomes permanent."""
SUSPENSION_S = 86_400.0
"""No adaptation starts for this long after an undo, or after an anomaly that is marked real."""
REVIEW_POLL_INTERVAL_S = 3.0
REASON = (
    "alarms were so frequent that they are being learnt as usual, and may stop. "
    "If they were real, mark one as real or undo the adaptation"
)


class AdaptationMonitor:
    def __init__(self, camera: str, context: WorkerContext) -> None:
        self.event = StatusEvent(camera, "adapted", context.sink)
        self._camera, self._context = camera, context
        self._polled_s = self._latest_real_at = -math.inf

    def update(self, scorer: Scorer) -> bool:
        """Returns whether the baseline has changed in a way that should be saved at once."""
        baseline, clock = scorer.baseline, self._context.clock
        now_s, now = clock.get_uptime_s(), clock.get_unix_time()
        adaptation = baseline.adaptation
        if adaptation or scorer.updater.alarm_load:
            self._poll_reviews(now_s)
        is_new = adaptation is not None and adaptation.started_at is None
        if adaptation:
            started_at = adaptation.started_at = adaptation.started_at or now
            if self._latest_real_at >= started_at - SUSPENSION_S:
                self.undo_adaptation(baseline)
            elif now - started_at >= UNDO_PERIOD_S:
                baseline.merge_adaptation()
        suspended_at = max(baseline.adaptation_undone_at, self._latest_real_at)
        scorer.updater.may_adapt = abs(now - suspended_at) >= SUSPENSION_S

        if not baseline.adaptation:
            self.event.close(now_s)
        elif not self.event.is_open:
            log.warning("%s: %s", self._camera, REASON)
            self.event.open(REASON, now_s, now_s)
        return is_new or baseline.adaptation is not adaptation

    def undo_adaptation(self, baseline: Baseline) -> None:
        log.info("%s: what was learnt from repeated alarms is discarded", self._camera)
        baseline.adaptation = None
        baseline.adaptation_undone_at = self._context.clock.get_unix_time()

    def _poll_reviews(self, now_s: float) -> None:
        """Any process can store a verdict, so the database is polled."""
        if now_s - self._polled_s >= REVIEW_POLL_INTERVAL_S:
            self._polled_s = now_s
            with suppress(UserError):  # the store writer reports an unreadable database
                ended_at = self._context.reader.find_latest_real_event(self._camera, "anomaly")
                self._latest_real_at = ended_at or -math.inf
