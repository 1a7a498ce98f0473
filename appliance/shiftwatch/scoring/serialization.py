"""The stored form of a baseline: a compressed NumPy archive.

Each cue's counts are stored under its name and version. A cue without stored counts starts empty.
"""

import io
import math
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from shiftwatch.core.errors import UserError
from shiftwatch.scoring.baseline import Adaptation, Baseline, Profiles
from shiftwatch.scoring.day_night import LIGHTING_MODES
from shiftwatch.scoring.edge_signature import EdgeSignature

FORMAT_VERSION = 2


def serialize_baseline(baseline: Baseline) -> bytes:
    arrays = _dump_profiles(baseline.profiles, "")
    arrays["adaptation_undone_at"] = baseline.adaptation_undone_at
    arrays["dark_periods"] = np.reshape(baseline.darkness.periods, (-1, 2))
    if adaptation := baseline.adaptation:
        arrays |= _dump_profiles(adaptation.profiles, "adapted.")
        arrays["adaptation_started_at"] = adaptation.started_at or math.nan
    if signature := baseline.edge_signature:
        arrays["edges"] = signature.edges.round(2)  # rounding cuts the compressed size to a third
        arrays["traits"] = np.array([signature.sharpness, signature.contrast, signature.is_night])
        arrays["visible_fraction"] = signature.visible_fraction
    if baseline.previous:
        arrays["previous"] = np.frombuffer(serialize_baseline(baseline.previous), np.uint8)
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, format=FORMAT_VERSION, **arrays)
    return buffer.getvalue()


def deserialize_baseline(data: bytes) -> Baseline:
    """Raises UserError if `data` is damaged or has a newer format."""
    try:
        with np.load(io.BytesIO(data)) as archive:
            arrays = dict(archive)
        if arrays["format"] > FORMAT_VERSION:
            raise UserError("its baseline is from a newer Shiftwatch; upgrade this one")
        return _load_baseline(_migrate_version_1(arrays) if arrays["format"] == 1 else arrays)
    except ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error:
        raise UserError("its baseline is damaged; run `shiftwatch learn --reset`") from None


def _load_baseline(arrays: Mapping[str, Any]) -> Baseline:
    baseline = Baseline(adaptation_undone_at=float(arrays["adaptation_undone_at"]))
    _load_profiles(baseline.profiles, arrays, "")
    baseline.darkness.periods = [(start, end) for start, end in arrays["dark_periods"].tolist()]
    if "adaptation_started_at" in arrays:
        started_at = float(arrays["adaptation_started_at"])
        baseline.adaptation = Adaptation(started_at=None if math.isnan(started_at) else started_at)
        _load_profiles(baseline.adaptation.profiles, arrays, "adapted.")
    if "edges" in arrays:
        sharpness, contrast, is_night = arrays["traits"].tolist()
        baseline.edge_signature = EdgeSignature(
            arrays["edges"], sharpness, contrast, bool(is_night), float(arrays["visible_fraction"])
        )
    if "previous" in arrays:
        baseline.previous = deserialize_baseline(arrays["previous"].tobytes())
    return baseline


def _dump_profiles(profiles: Profiles, prefix: str) -> dict[str, Any]:
    return {
        f"{prefix}{lighting}.{key}": counts.astype(np.float32)
        for lighting, profile in profiles.items()
        for key, counts in profile.counts.items()
    }


def _load_profiles(profiles: Profiles, arrays: Mapping[str, Any], prefix: str) -> None:
    for lighting, profile in profiles.items():
        for key, counts in profile.counts.items():
            counts[:] = arrays.get(f"{prefix}{lighting}.{key}", 0)


def _migrate_version_1(arrays: dict[str, Any]) -> dict[str, Any]:
    """Version 1 stacked the histograms of the speed, predictor and TAR cues, in that order."""
    arrays |= {"adaptation_undone_at": 0, "dark_periods": np.empty((0, 2)), "visible_fraction": 1}
    for lighting in LIGHTING_MODES:
        arrays[f"{lighting}.threshold"] = arrays[f"{lighting}_peaks"]
        cell_counts = np.split(arrays[f"{lighting}_places"], 2)
        for name, counts in zip(("speed", "predictor"), cell_counts, strict=True):
            arrays[f"{lighting}.{name}.v1.cells"] = counts
        peak_counts = arrays[f"{lighting}_view"]
        for name, counts in zip(("speed", "predictor", "tar"), peak_counts, strict=True):
            arrays[f"{lighting}.{name}.v1.peaks"] = counts
    return arrays
