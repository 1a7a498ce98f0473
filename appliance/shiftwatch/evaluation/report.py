"""Formats metrics as text tables."""

from typing import Any

_ROW_TITLES = {
    "score": "Score",
    "regularity": "  regularity alone",
    "error": "  whole-picture error",
    "p_anomaly": "  p_anomaly alone",
    "without_speed": "  without speed",
    "without_predictor": "  without the predictor",
    "without_tar": "  without TAR",
}


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def format_report(metrics: dict[str, Any]) -> str:
    lines = [
        "{clips} clips, {frames} frames, {anomalous_frames} of them in incidents".format(**metrics),
        "",
        f"{'':24}{'live AUC':>10}{'live EER':>10}{'paper AUC':>11}{'paper EER':>11}",
    ]
    for key, name in _ROW_TITLES.items():
        row = f"{name:24}"
        for protocol, width in (("live", 10), ("paper", 11)):
            for metric in ("auc", "eer"):
                row += format_percent(metrics["scores"][key][protocol][metric]).rjust(width)
        lines.append(row)
    precision, recall, f1, normal_flagged = (
        format_percent(metrics[key]) for key in ("precision", "recall", "f1", "normal_time_flagged")
    )
    frame_line = (
        f"Frames: precision {precision}, recall {recall}, F1 {f1}; "
        f"{normal_flagged}% of normal ones flagged"
    )
    incident_line = f"Incidents caught: {metrics['caught']} of {metrics['incidents']}"
    if (delay_s := metrics["median_delay_s"]) is not None:
        incident_line += f", committed {delay_s:.1f} s after their start (median)"
    false_alarm_line = (
        f"False alarms: {metrics['false_alarms']} in {metrics['normal_hours']:.3f} hours "
        "of normal video"
    )
    if (rate_per_hour := metrics["false_alarms_per_hour"]) is not None:
        false_alarm_line += f" ({rate_per_hour:.1f} an hour)"
    lines += ["", frame_line, incident_line, false_alarm_line]
    if metrics["region_hit_rate"] is not None:
        lines.append(
            f"Marked region on the labelled one: {format_percent(metrics['region_hit_rate'])}%"
        )
    return "\n".join(lines)


def format_comparison(metrics_by_bundle: dict[str, dict[str, Any]]) -> str:
    """Format one column per bundle. All metrics must come from the same footage."""

    def format_column(metrics: dict[str, Any]) -> dict[str, str]:
        scores = metrics["scores"]
        return {
            "Live AUC": format_percent(scores["score"]["live"]["auc"]),
            **{
                _ROW_TITLES[key]: format_percent(scores[key]["live"]["auc"])
                for key in ("regularity", "p_anomaly")
            },
            "Paper AUC": format_percent(scores["score"]["paper"]["auc"]),
            "Incidents caught": "{caught} of {incidents}".format_map(metrics),
            "False alarms": str(metrics["false_alarms"]),
            "Normal time flagged, %": format_percent(metrics["normal_time_flagged"]),
        }

    columns = [
        {"": f"--{name}"} | format_column(metrics) for name, metrics in metrics_by_bundle.items()
    ]
    return "\n".join(
        f"{row:24}" + "".join(f"{cells[row]:>12}" for cells in columns) for row in columns[0]
    )
