"""`/healthz` and Prometheus metrics."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from shiftwatch.store import aggregates, outbox, sites
from shiftwatch.store.gaps import CAUSES, WATCHING
from shiftwatch.web.context import AppContext, AppContextDependency
from shiftwatch.web.scope import ALL_CAMERAS_ONLY

router = APIRouter(tags=["monitoring"])

_CAMERA_METRICS = (
    (CounterMetricFamily, "frames_analysed", "frames_analysed", "Frames that were scored."),
    (CounterMetricFamily, "frames_dropped", "frames_dropped", "Frames skipped in overload."),
    (CounterMetricFamily, "frames_damaged", "frames_damaged", "Frames that arrived damaged."),
    (CounterMetricFamily, "connections", "connections", "Connections made to the camera."),
    (GaugeMetricFamily, "score", "score", "The newest score; 1 is the alarm level."),
    (GaugeMetricFamily, "learnt_seconds", "learnt_s", "Seconds of video in the baseline."),
    (GaugeMetricFamily, "view_changed", "view_changed", "1 while a new view awaits acceptance."),
    (GaugeMetricFamily, "images_withheld", "images_withheld", "1 until the masks are confirmed."),
)


@router.get("/healthz", name="health")
@router.head("/healthz", include_in_schema=False)
def check_health(context: AppContextDependency) -> Response:
    """Needs no authentication. 503 if the daemon is unhealthy or does not respond."""
    is_healthy = context.get_status().get("healthy", not context.is_daemon_child)
    return JSONResponse({"status": "ok" if is_healthy else "stuck"}, 200 if is_healthy else 503)


@dataclass
class _Collector:
    context: AppContext

    def collect(self) -> Iterator[Metric]:
        return self._collect_hub_metrics() if self.context.hub else self._collect_device_metrics()

    def _collect_hub_metrics(self) -> Iterator[Metric]:
        with self.context.open_connection() as connection:
            status = sites.get_hub_status(connection)
        gateway_states = GaugeMetricFamily(
            "shiftwatch_gateway_state", "1 for the current state.", labels=["site", "state"]
        )
        for gateway in status["sites"]:
            gateway_states.add_metric([gateway["name"], gateway["state"]], 1)
        camera_states = GaugeMetricFamily(
            "shiftwatch_camera_state",
            "1 for the current state.",
            labels=["site", "camera", "state"],
        )
        for camera in status["cameras"]:
            camera_states.add_metric([camera["site"], camera["name"], camera["state"]], 1)
        yield from (gateway_states, camera_states)

    def _collect_device_metrics(self) -> Iterator[Metric]:
        status = self.context.get_status()
        for key, description in (
            ("running", "Whether a daemon runs on the data directory."),
            ("healthy", "Whether all its threads make progress."),
            ("problem", "Whether its store reports a problem, such as a full disk."),
        ):
            yield GaugeMetricFamily(f"shiftwatch_{key}", description, int(bool(status.get(key))))
        for family, name, key, description in _CAMERA_METRICS:
            metric = family(f"shiftwatch_{name}", description, labels=["camera"])
            for camera in status["cameras"]:
                metric.add_metric([camera["name"]], camera.get(key, 0))
            yield metric
        adaptation_times = GaugeMetricFamily(
            "shiftwatch_adapted_at_seconds",
            "Unix time since which repeated alarms are learnt as normal; 0 if they are not.",
            labels=["camera"],
        )
        for camera in status["cameras"]:
            adapted_at = camera.get("adapted_at")
            unix_time = datetime.fromisoformat(adapted_at).timestamp() if adapted_at else 0
            adaptation_times.add_metric([camera["name"]], unix_time)
        yield adaptation_times
        camera_states = GaugeMetricFamily(
            "shiftwatch_camera_state", "1 for the current state.", labels=["camera", "state"]
        )
        for camera in status["cameras"]:
            for state in dict.fromkeys((WATCHING, *CAUSES, camera["state"])):
                camera_states.add_metric([camera["name"], state], int(camera["state"] == state))
        yield camera_states
        armed = GaugeMetricFamily(
            "shiftwatch_armed", "0 while disarmed or snoozed.", labels=["camera"]
        )
        for camera in status["cameras"]:
            armed.add_metric([camera["name"]], int(camera["arming"] == "armed"))
        yield armed
        with self.context.open_connection() as connection:
            event_counts = aggregates.count_events_by_camera(connection)
            pending_counts = outbox.count_pending_messages(connection)
        for name, description, label, counts in (
            ("events_stored", "Events in the database.", "camera", event_counts),
            ("alerts_waiting", "Alerts not yet delivered.", "receiver", pending_counts),
        ):
            gauge = GaugeMetricFamily(f"shiftwatch_{name}", description, labels=[label])
            for value, count in counts.items():
                gauge.add_metric([value], count)
            yield gauge


@router.get("/metrics", response_class=Response, name="metrics", dependencies=ALL_CAMERAS_ONLY)
def get_metrics(context: AppContextDependency) -> Response:
    """Metrics in the Prometheus text format. Needs an API token."""
    return Response(generate_latest(_Collector(context)), media_type="text/plain; version=0.0.4")
