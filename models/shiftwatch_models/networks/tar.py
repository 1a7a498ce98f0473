"""TAR, the temporal anomaly recognizer of Saleem et al. (2022)."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from torch import Tensor, nn

from shiftwatch.features.model_inputs import TarInputType

BACKBONES = {"mobilenetv2": "mobilenetv2_100.ra_in1k", "resnet50": "resnet50.a1_in1k"}
SHIFT_DIVISOR = 8


def apply_variance_filter(features: Tensor) -> Tensor:
    """(clips, frames, features) -> (clips, 2 * features).

    The paper does not define its variance-based filter. This one concatenates each feature's mean
    and standard deviation over time.
    """
    mean = features.mean(dim=1, keepdim=True)
    deviation = features - mean
    standard_deviation = ((deviation * deviation).mean(dim=1, keepdim=True) + 1e-4).sqrt()
    return torch.cat([mean, standard_deviation], 2).flatten(1)


class ShiftedBlock(nn.Module):
    """A residual block whose branch sees the neighbouring frames."""

    def __init__(self, block: nn.Module, shift: bool) -> None:
        super().__init__()
        layers = dict(block.named_children())
        is_inverted = "conv_pw" in layers
        expand, project = (
            ("conv_pw bn1", "conv_dw bn2 conv_pwl bn3")
            if is_inverted
            else ("conv1 bn1 act1", "conv2 bn2 act2 conv3 bn3")
        )
        self.expand = nn.Sequential(*(layers[name] for name in expand.split()))
        self.project = nn.Sequential(*(layers[name] for name in project.split()))
        self.finish = nn.Identity() if is_inverted else nn.ReLU()
        self.fold: int = shift * self.expand[0].in_channels // SHIFT_DIVISOR  # type: ignore[assignment,operator]

    def apply_shift(self, x: Tensor, frame_count: int) -> Tensor:
        """`x` is (clips * frames, channels, height, width). Clips are padded by replication."""
        clips, fold = x.unflatten(0, (-1, frame_count)), self.fold
        # Eq. 2 to 4: an eighth of the channels from the next frame, and an eighth from the last.
        shifted = x.clone()
        shifted_clips = shifted.unflatten(0, (-1, frame_count))
        shifted_clips[:, :-1, :fold] = clips[:, 1:, :fold]
        shifted_clips[:, 1:, fold : 2 * fold] = clips[:, :-1, fold : 2 * fold]
        return shifted

    def apply_residual(self, x: Tensor, shifted: Tensor) -> Tensor:
        return self.finish(x + self.project(self.expand(shifted)))  # type: ignore[no-any-return]

    def forward(self, x: Tensor, frame_count: int) -> Tensor:
        return self.apply_residual(x, self.apply_shift(x, frame_count))


def run_block(block: nn.Module, x: Tensor, frame_count: int) -> Tensor:
    return block(x, frame_count) if isinstance(block, ShiftedBlock) else block(x)  # type: ignore[no-any-return]


def list_weighted_layers(block: nn.Module) -> list[Any]:
    """An inverted block's expansion, depthwise and projection layers, with their batch norms."""
    return [layer for layer in block.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]


def _select_output_channels(layers: Sequence[nn.Module], indices: Sequence[int]) -> None:
    for layer in layers:
        for tensor in (*layer.parameters(), *(buffer for buffer in layer.buffers() if buffer.ndim)):
            tensor.data = tensor.data[list(indices)]


def prune_block(block: nn.Module, indices: Sequence[int]) -> None:
    """Keeps only the expanded channels at `indices` in an inverted block."""
    *expanded_layers, projection, _ = list_weighted_layers(block)
    _select_output_channels(expanded_layers, indices)
    expanded_layers[2].groups = len(indices)
    projection.weight.data = projection.weight.data[:, list(indices)]


class Tar(nn.Module):
    """A 2D network with a two-way temporal shift in each block that has an identity skip."""

    def __init__(
        self,
        classes: Sequence[str],
        backbone: str = "mobilenetv2",
        form: TarInputType = "motion",
        shift: bool = True,
        variance: bool = True,
        widths: Sequence[int] = (),
        imagenet: bool = False,
    ) -> None:
        """`form` is the input type. A pruned network has `widths`: the expanded channel count of
        each inverted block, and then the feature count.
        """
        super().__init__()
        self.classes, self.form, self.variance = list(classes), form, variance
        self.backbone, self.shift, self.widths = backbone, shift, list(widths)
        model = timm.create_model(BACKBONES[backbone], pretrained=imagenet)
        trunk = dict(model.named_children())
        if backbone == "mobilenetv2":
            first, second, *blocks = (
                block for stage in trunk["blocks"].children() for block in stage.children()
            )
            self.stem = nn.Sequential(trunk["conv_stem"], trunk["bn1"], first, second)
            self.top = nn.Sequential(trunk["conv_head"], trunk["bn2"])
            skips = [bool(block.has_skip) for block in blocks]
        else:
            blocks = [block for name in "1234" for block in trunk[f"layer{name}"].children()]
            self.stem = nn.Sequential(
                *(trunk[name] for name in ("conv1", "bn1", "act1", "maxpool"))
            )
            self.top = nn.Sequential()
            skips = [block.downsample is None for block in blocks]
        self.blocks = nn.ModuleList(
            ShiftedBlock(block, shift) if skip else block
            for block, skip in zip(blocks, skips, strict=True)
        )
        self.dropout = nn.Dropout(0.5)
        self._reset_head(int(model.num_features))  # type: ignore[arg-type]
        if widths:
            for block, width in zip(self.inverted_blocks, widths[:-1], strict=True):
                prune_block(block, range(width))
            self.prune_features(range(widths[-1]))

    def _reset_head(self, feature_count: int) -> None:
        statistic_count = (1 + self.variance) * feature_count
        self.centre = nn.Buffer(torch.zeros(statistic_count))
        self.gain = nn.Buffer(torch.ones(statistic_count))
        self.classifier = nn.Linear(statistic_count, len(self.classes))

    def prune_features(self, indices: Sequence[int]) -> None:
        """Keeps only the features at `indices`, and resets the head."""
        _select_output_channels(list_weighted_layers(self.top), indices)
        self._reset_head(len(indices))

    @property
    def options(self) -> dict[str, Any]:
        names = ("classes", "backbone", "form", "shift", "variance", "widths")
        return {name: getattr(self, name) for name in names}

    @property
    def inverted_blocks(self) -> list[nn.Module]:
        """The stem's first convolution counts as the first block's expansion."""
        return [self.stem[:-1], self.stem[-1], *self.blocks]

    def extract_frame_features(self, x: Tensor) -> Tensor:
        """The last block's output -> (frames, features), by global max pooling."""
        features: Tensor = self.top(x).amax(dim=(2, 3))
        return features

    def extract_features(self, clips: Tensor) -> Tensor:
        """(clips, frames, 3, height, width) -> (clips, frames, features)."""
        frame_count = clips.shape[1]
        x = self.stem(clips.flatten(0, 1).contiguous(memory_format=torch.channels_last))
        for block in self.blocks:
            x = run_block(block, x, frame_count)
        return self.extract_frame_features(x).unflatten(0, (-1, frame_count))  # type: ignore[no-any-return]

    def pool_features(self, features: Tensor) -> Tensor:
        """(clips, frames, features) -> (clips, statistics)."""
        return apply_variance_filter(features) if self.variance else features.mean(dim=1)

    def compute_logits(self, statistics: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.dropout((statistics - self.centre) * self.gain))
        return logits

    def classify_features(self, features: Tensor) -> Tensor:
        """(clips, frames, features) -> logits (clips, classes)."""
        return self.compute_logits(self.pool_features(features))
