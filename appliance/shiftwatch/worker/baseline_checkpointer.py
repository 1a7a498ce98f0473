"""Loads a live camera's baseline, and saves it at intervals that limit wear on an SD card."""

import logging

from shiftwatch.core.commands import SaveBaseline
from shiftwatch.core.errors import UserError
from shiftwatch.core.records import generate_id
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.serialization import deserialize_baseline, serialize_baseline
from shiftwatch.worker.context import WorkerContext

log = logging.getLogger(__name__)

MIN_SAVE_INTERVAL_S, MAX_SAVE_INTERVAL_S = 15.0, 3600.0


class BaselineCheckpointer:
    def __init__(self, camera: str, weights_digest: str, context: WorkerContext) -> None:
        self._camera, self._weights_digest, self._context = camera, weights_digest, context
        self._revision = generate_id()
        self._started_s = self._saved_s = context.clock.get_uptime_s()

    def load_if_changed(self) -> Baseline | None:
        """Returns the stored baseline, unless it is the revision that this object saves."""
        try:
            stored = self._context.reader.load_baseline(self._camera, self._weights_digest)
            if not stored or stored[1] == self._revision:
                return None
            data, self._revision = stored
            return deserialize_baseline(data)
        except UserError:
            log.warning("%s: its baseline cannot be read, so it is learnt again", self._camera)
            return None

    def save_baseline(self, baseline: Baseline) -> None:
        self._saved_s = self._context.clock.get_uptime_s()
        data = serialize_baseline(baseline)
        self._context.sink.submit_commands(
            SaveBaseline(self._camera, self._weights_digest, self._revision, data)
        )

    def save_if_due(self, baseline: Baseline, now_s: float) -> None:
        """A power cut loses at most a third of the observed time, and at most an hour."""
        age_s = max(baseline.observed_s, now_s - self._started_s)
        interval_s = min(max(age_s / 3, MIN_SAVE_INTERVAL_S), MAX_SAVE_INTERVAL_S)
        if now_s - self._saved_s >= interval_s:
            self.save_baseline(baseline)
