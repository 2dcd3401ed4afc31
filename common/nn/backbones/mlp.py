"""A multilayer perceptron for the rows of a feature table."""

from itertools import pairwise

from torch import Tensor, nn

from ...config.model_config import Architecture
from ..feature_extractors import FeatureVector
from .base import Backbone, create_norm


class Mlp(Backbone):
    """Takes windows of one step, and returns a feature sequence of one step."""

    def __init__(self, channel_count: int, architecture: Architecture) -> None:
        super().__init__(channel_count, architecture)
        self.front = FeatureVector(channel_count)
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((channel_count, *architecture.filters)):
            norm = create_norm(outputs, architecture, nn.BatchNorm1d)
            layers += [nn.Linear(inputs, outputs), norm, nn.ReLU()]
        self.layers = nn.Sequential(nn.Dropout(architecture.dropout), *layers)

    def forward(self, samples: Tensor) -> Tensor:
        return self.layers(self.front(samples))[None]
