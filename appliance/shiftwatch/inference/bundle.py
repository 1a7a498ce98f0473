"""Model bundles: directories of step graphs, exported from training for the device.

A step graph maps `frame, state0..stateN` to `output, next0..nextN`, all float32 with a batch size
of one. States start as zeros, and each step's `next` is the following step's `state`.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from shiftwatch.core.arrays import Float32Array
from shiftwatch.core.errors import UserError

DEFAULT_BUNDLE = Path(__file__).parent / "default_bundle"
MANIFEST, WEIGHTS, GOLDEN = "manifest.json", "weights.bin", "golden.npz"
GOLDEN_FRAMES = 40

ModelName = Literal["tar", "predictor", "objects"]
MODEL_NAMES: tuple[ModelName, ...] = get_args(ModelName)
InputType = Literal["crop", "motion", "grey", "colour"]
Shape = tuple[int, ...]
FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]

_EQUIVALENT_WEIGHTS = {"b82a2813dd3875ae": "48ef0f7ee63100b0"}
"""The default bundle continues version 0.1.0's baselines. It has the same predictor, and its TAR
has the same classes, whose odds have one scale."""


class Graph(BaseModel):
    model_config = ConfigDict(frozen=True)

    file: FileName
    plugin_file: FileName | None = None
    """The same step with its temporal shifts fused, which only TensorRT can run."""
    normalisation: InputType
    """Selects the preprocessing in `features.model_inputs`. "grey" takes a window of images."""
    frame: Shape
    output: Shape
    states: tuple[Shape, ...]
    delay_frames: int
    """The output describes the frame this many steps back."""
    trained_on: str


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: Literal[1]
    rate_hz: Literal[10]
    classes: tuple[str, ...]
    """The class name of each of TAR's logits. The first is "normal"."""
    tar: Graph
    predictor: Graph
    objects: Graph | None = None
    """The object classifier. Its graph holds its own weights, so baselines do not depend on it."""
    sha256: dict[FileName, str]


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def generate_golden_inputs(shape: Shape) -> Iterator[Float32Array]:
    """Yields the seeded inputs of the golden outputs: sparse random patches, float32 of `shape`."""
    rng = np.random.RandomState(0)  # unlike Generator, it is stable across NumPy versions
    *planes, height, width = shape
    for _ in range(GOLDEN_FRAMES):
        patches = rng.standard_normal((*planes, 8, 8)) * (rng.random_sample((8, 8)) < 0.2)
        rows, columns = np.arange(height) * 8 // height, np.arange(width) * 8 // width
        yield np.ascontiguousarray(patches[..., rows[:, None], columns], np.float32)


@dataclass(frozen=True)
class Bundle:
    """A bundle whose files match its manifest."""

    directory: Path
    manifest: Manifest

    @property
    def digest(self) -> str:
        """Changes whenever any of the bundle's files does."""
        excluded = None if self.manifest.objects else {"objects"}  # keeps older bundles' digests
        text = self.manifest.model_dump_json(exclude=excluded)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def weights_digest(self) -> str:
        """Identifies TAR's and the predictor's weights. Baselines are stored under this key."""
        digest = self.manifest.sha256[WEIGHTS][:16]
        return _EQUIVALENT_WEIGHTS.get(digest, digest)

    @property
    def model_names(self) -> tuple[ModelName, ...]:
        return tuple(model for model in MODEL_NAMES if getattr(self.manifest, model))

    def get_graph(self, model: ModelName) -> Graph:
        """`model` must be in `model_names`."""
        graph: Graph = getattr(self.manifest, model)
        return graph

    def load_golden_outputs(self, model: ModelName) -> Float32Array:
        """(GOLDEN_FRAMES, *output): PyTorch's outputs for the golden inputs, from zero states."""
        with np.load(self.directory / GOLDEN) as outputs:
            return np.asarray(outputs[model], np.float32)


def load_bundle(directory: Path | None = None) -> Bundle:
    directory = directory or DEFAULT_BUNDLE
    if not (directory / MANIFEST).is_file():
        raise UserError(
            f"{directory} is not a model bundle: it has no {MANIFEST}. "
            "Name a directory written by `shiftwatch export`"
        )

    def build_damage_error(cause: str) -> UserError:
        return UserError(
            f"the model bundle {directory} is damaged: {cause}. Copy or export it again"
        )

    try:
        manifest = Manifest.model_validate_json((directory / MANIFEST).read_text("utf-8-sig"))
    except ValidationError as error:
        first_error = error.errors()[0]
        if first_error["loc"] == ("format_version",) and isinstance(first_error["input"], int):
            raise UserError(
                f"the model bundle {directory} has format {first_error['input']}, which this "
                "version cannot read. Upgrade Shiftwatch, or export the bundle with this version"
            ) from None
        raise build_damage_error(
            " ".join([MANIFEST, *map(str, first_error["loc"]), first_error["msg"]])
        ) from None
    except UnicodeDecodeError:
        raise build_damage_error(f"{MANIFEST} is not UTF-8 text") from None
    graph_files = [manifest.tar.file, manifest.tar.plugin_file, manifest.predictor.file]
    if manifest.objects:
        graph_files.append(manifest.objects.file)
    for name in filter(None, dict.fromkeys([*graph_files, WEIGHTS, GOLDEN, *manifest.sha256])):
        if not (directory / name).is_file():
            raise build_damage_error(f"{name} is missing")
        if compute_sha256(directory / name) != manifest.sha256.get(name):
            raise build_damage_error(f"{name} does not match its checksum")
    return Bundle(directory, manifest)
