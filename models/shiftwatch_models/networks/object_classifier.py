"""Classifies the crop of a tracked object, and embeds it.

The ImageNet backbone stays frozen, so it keeps what it knows of objects that the training footage
lacks. Two heads are trained: one on its pooled features, and one on the layout of an earlier map.
"""

from typing import Any

import timm
import torch
from torch import Tensor, nn

from shiftwatch.features.tracks import OBJECT_CLASSES

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
EMBEDDING_SIZE = 64
_BACKBONE_WIDTH, _BRANCH_WIDTH, _PRIOR_WIDTH = 960, 192, 192
# ImageNet's dogs, wild canids, cats, bears, rodents, ungulates and small carnivores, and its birds.
_IMAGENET_ANIMALS = [*range(151, 300), *range(330, 364), *range(7, 25)]
# The prior votes for "animal" above this quantile of its scores for other objects.
_PRIOR_QUANTILE, _PRIOR_SHARPNESS, _PRIOR_WEIGHT = 0.995, 4.0, 4.0


class ObjectClassifier(nn.Module):
    """Maps (batch, 3, CROP_SIZE, CROP_SIZE) to class weights followed by the embedding."""

    prior_weights: Tensor

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        self.options: dict[str, Any] = {}
        backbone: Any = timm.create_model(BACKBONE, pretrained=pretrained)
        self.stem = nn.Sequential(backbone.conv_stem, backbone.bn1, *backbone.blocks[:3])
        self.trunk = nn.Sequential(*backbone.blocks[3:])
        self.branch = nn.Sequential(
            nn.Dropout2d(0.1),
            nn.Conv2d(96, _BRANCH_WIDTH, 1, bias=False),
            nn.BatchNorm2d(_BRANCH_WIDTH),
            nn.ReLU(),
            # A depthwise kernel as large as the feature map pools with learnt spatial weights.
            nn.Conv2d(_BRANCH_WIDTH, _BRANCH_WIDTH, 6, groups=_BRANCH_WIDTH, bias=False),
            nn.BatchNorm2d(_BRANCH_WIDTH),
            nn.ReLU(),
            nn.Flatten(),
        )
        self.branch_head = nn.Linear(_BRANCH_WIDTH, len(OBJECT_CLASSES))
        self.trunk_head = nn.Sequential(
            nn.Dropout(0.3), nn.Linear(_BACKBONE_WIDTH, len(OBJECT_CLASSES))
        )
        self.animal_prior = _prune_imagenet_head(backbone)
        self.projection = nn.Linear(_BACKBONE_WIDTH, EMBEDDING_SIZE)
        weights = [_PRIOR_WEIGHT * (name == "animal") for name in OBJECT_CLASSES]
        self.register_buffer("prior_weights", torch.tensor([weights]))
        for module in (self.stem, self.trunk, self.animal_prior, self.projection):
            module.requires_grad_(False)

    def train(self, mode: bool = True) -> ObjectClassifier:
        super().train(mode)
        self.stem.eval()
        self.trunk.eval()
        return self

    def extract_features(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """The backbone's (batch, 96, 6, 6) feature map and (batch, 960) pooled features."""
        feature_map = self.stem(crops)
        return feature_map, nn.functional.adaptive_avg_pool2d(self.trunk(feature_map), 1).flatten(1)

    def compute_logits(self, feature_map: Tensor, features: Tensor) -> Tensor:
        logits: Tensor = self.branch_head(self.branch(feature_map)) + self.trunk_head(features)
        return logits

    def forward(self, crops: Tensor) -> Tensor:
        """(batch, class count + EMBEDDING_SIZE). Neither part is normalised."""
        feature_map, features = self.extract_features(crops)
        logits = self.compute_logits(feature_map, features)
        prior = self.animal_prior(features).sigmoid() * self.prior_weights
        return torch.cat([logits.softmax(dim=1) + prior, self.projection(features)], dim=1)

    @torch.no_grad()
    def calibrate_outputs(self, features: Tensor) -> None:
        """Fits the embedding (by PCA) and the animal prior's threshold to non-animal features."""
        mean = features.mean(dim=0)
        _, values, axes = torch.linalg.svd(features - mean, full_matrices=False)
        scale = len(features) ** 0.5 / values[0]
        self.projection.weight.copy_(axes[:EMBEDDING_SIZE] * scale)
        self.projection.bias.copy_(-self.projection.weight @ mean)
        scores = self.animal_prior(features)
        output_layer: Any = self.animal_prior[-1]
        output_layer.bias -= scores.quantile(_PRIOR_QUANTILE)
        for parameter in output_layer.parameters():
            parameter *= _PRIOR_SHARPNESS / scores.std()


@torch.no_grad()
def _prune_imagenet_head(backbone: Any) -> nn.Sequential:
    """The mean logit of ImageNet's animals less that of all classes, on its strongest units."""
    norm, classes = backbone.norm_head, backbone.classifier.weight
    direction = classes[_IMAGENET_ANIMALS].mean(dim=0) - classes.mean(dim=0)
    units = (direction * norm.weight).abs().topk(_PRIOR_WIDTH).indices
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    hidden, output = nn.Linear(_BACKBONE_WIDTH, _PRIOR_WIDTH), nn.Linear(_PRIOR_WIDTH, 1)
    hidden.weight.copy_((backbone.conv_head.weight.flatten(1) * scale[:, None])[units])
    hidden.bias.copy_((norm.bias - norm.running_mean * scale)[units])
    output.weight.copy_(direction[None, units])
    return nn.Sequential(hidden, nn.ReLU(), output)
