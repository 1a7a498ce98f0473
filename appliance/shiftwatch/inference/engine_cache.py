"""The engine cache: one directory per combination of bundle, GPU and software versions."""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel, ValidationError

from shiftwatch.inference.bundle import Bundle, FileName, ModelName, compute_sha256

ENGINES_DIRECTORY, ENGINE_MANIFEST_FILE, PLUGIN_LIBRARY = "engines", "engines.json", "plugin.so"


class EngineCandidate(BaseModel):
    """One build configuration of one model, with its golden error and step time, or its failure."""

    model: ModelName
    fused: bool = False
    half: bool = True
    error: float | None = None
    step_ms: float | None = None
    problem: str | None = None

    @property
    def kind(self) -> str:
        return f"{'fused' if self.fused else 'plain'} FP{16 if self.half else 32}"

    @property
    def file(self) -> str:
        return f"{self.model}-{self.kind.replace(' ', '-').lower()}.engine"

    def __str__(self) -> str:
        outcome = self.problem or f"{self.step_ms:.2f} ms a frame, error {self.error:.2%}"
        return f"{self.model}, {self.kind}: {outcome}"


class EngineManifest(BaseModel):
    kept: list[EngineCandidate]
    rejected: list[EngineCandidate]
    sha256: dict[FileName, str]

    def format_lines(self) -> list[str]:
        return [
            *(f"kept {candidate}" for candidate in self.kept),
            *(f"dropped {candidate}" for candidate in self.rejected),
        ]


def get_engine_directory(data_directory: Path, bundle: Bundle, device_info: dict[str, str]) -> Path:
    """`device_info` comes from the TensorRT server."""
    key = [device_info[field] for field in ("gpu", "architecture", "tensorrt")]
    key.append(version("shiftwatch"))  # identifies the plugin's source
    name = f"{bundle.digest}-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:12]}"
    return data_directory.resolve() / ENGINES_DIRECTORY / name


def read_engine_manifest(directory: Path) -> EngineManifest | None:
    """Returns None if the manifest or any engine file is missing or corrupt."""
    try:
        manifest = EngineManifest.model_validate_json(
            (directory / ENGINE_MANIFEST_FILE).read_bytes()
        )
        is_intact = all(
            compute_sha256(directory / name) == digest for name, digest in manifest.sha256.items()
        )
    except FileNotFoundError, ValidationError:
        return None
    return manifest if is_intact else None
