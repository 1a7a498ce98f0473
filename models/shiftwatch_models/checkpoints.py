"""Checkpoints: directories with one safetensors file, so that loading executes no code."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from shiftwatch.core.errors import UserError
from shiftwatch_models.networks.autoencoder import Autoencoder
from shiftwatch_models.networks.object_classifier import ObjectClassifier
from shiftwatch_models.networks.predictor import Predictor
from shiftwatch_models.networks.tar import Tar

SHIPPED_DIRECTORY = Path(__file__).parent / "shipped"
CHECKPOINT_FILE = "model.safetensors"
RegularityNetwork = Predictor | Autoencoder


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, object]) -> None:
    """Replaces `path` atomically, so that an interrupted run leaves the previous file intact."""
    temporary_path = path.with_suffix(".partial")
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    save_file(cpu_tensors, temporary_path, metadata={"about": json.dumps(metadata)})
    temporary_path.replace(path)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            return load_file(path), json.loads(file.metadata()["about"])
    except FileNotFoundError:
        raise UserError(
            f"{path.parent} has no {path.name}; name the --out of a completed `shiftwatch train`"
        ) from None
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged, or is not Shiftwatch's: {error}") from None


@dataclass(frozen=True)
class Checkpoint[Network: Tar | RegularityNetwork | ObjectClassifier]:
    network: Network
    trained_on: str

    def save(self, directory: Path) -> None:
        metadata: dict[str, object] = {
            "network": type(self.network).__name__,
            "options": self.network.options,
            "trained_on": self.trained_on,
        }
        write_tensors(directory / CHECKPOINT_FILE, self.network.state_dict(), metadata)


def _load_checkpoint(directory: Path, *network_types: type[Any]) -> Checkpoint[Any]:
    tensors, metadata = read_tensors(directory / CHECKPOINT_FILE)
    network_type = {cls.__name__: cls for cls in network_types}.get(metadata.get("network", ""))
    if not network_type:
        raise UserError(
            f"{directory} holds a {metadata.get('network')} model, "
            f"not a {network_types[0].__name__} one"
        )
    network = network_type(**metadata["options"])
    network.load_state_dict(tensors)
    return Checkpoint(network.eval(), metadata["trained_on"])


def load_tar(directory: Path | None) -> Checkpoint[Tar]:
    """Loads the checkpoint in `directory`, or the default bundle's if it is None."""
    return _load_checkpoint(directory or SHIPPED_DIRECTORY / "tar", Tar)


def load_predictor(directory: Path | None) -> Checkpoint[RegularityNetwork]:
    return _load_checkpoint(directory or SHIPPED_DIRECTORY / "predictor", Predictor, Autoencoder)


def load_object_classifier(directory: Path | None) -> Checkpoint[ObjectClassifier]:
    return _load_checkpoint(directory or SHIPPED_DIRECTORY / "objects", ObjectClassifier)
