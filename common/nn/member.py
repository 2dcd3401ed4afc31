"""One trainable network: an encoder, a classifier and an imputer."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..config.model_config import ModelConfig
from ..errors import NewerFormatError
from .backbones import BACKBONES, Backbone
from .graph.encoder import GraphEncoder
from .graph.interpreter import Interpreter
from .graph.validation import validate_graph

_MAX_IMPUTER_WIDTH = 64  # of the state, where the vendor chose the width of the sequence


class Imputer(nn.Module):
    """Restores a whole window's feature sequence from a masked one's, recurring over time."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.lstm = nn.LSTM(width, width)

    def forward(self, sequence: Tensor) -> Tensor:
        return self.lstm(sequence)[0]

    def compute_error(self, masked: Tensor, whole: Tensor) -> Tensor:
        return F.mse_loss(self(masked), whole)


class ScaledImputer(Imputer):
    """For a sequence of any width and scale. Its error is relative to the features' variance."""

    mean: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(min(width, _MAX_IMPUTER_WIDTH))
        self.inward, self.outward = nn.Linear(width, self.width), nn.Linear(self.width, width)
        self.width = width
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(1))

    def forward(self, sequence: Tensor) -> Tensor:
        states = self.lstm(self.inward((sequence - self.mean) / self.std))[0]
        return sequence + self.outward(states) * self.std

    def compute_error(self, masked: Tensor, whole: Tensor) -> Tensor:
        return super().compute_error(masked, whole) / self.std[0].square()

    def fit_scale(self, sequence: Tensor) -> None:
        self.mean.copy_(sequence.mean((0, 1)))
        self.std.copy_((sequence - self.mean).square().mean().sqrt().clamp_min(1e-12))


def average_pool(sequence: Tensor, pooled_steps: int) -> Tensor:
    """Adaptive average pooling, flattened. Torch's own has no repeatable gradient on CUDA."""
    if pooled_steps == 1:
        return sequence.mean(0)
    steps = len(sequence)
    edges = torch.arange(pooled_steps + 1, device=sequence.device)[:, None] * steps
    time = torch.arange(steps, device=sequence.device) * pooled_steps
    inside = ((time + pooled_steps > edges[:-1]) & (time < edges[1:])).to(sequence.dtype)
    pooled = torch.tensordot(inside / inside.sum(1, keepdim=True), sequence, 1)
    return pooled.permute(1, 2, 0).flatten(1)


class Output(NamedTuple):
    features: Tensor  # (batch, features)
    logits: Tensor  # (batch, classes)


class Member(nn.Module):
    """An encoder with its classifier and imputer. It takes scaled windows."""

    encoder: Backbone
    classifier: nn.Module
    imputer: Imputer

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.pooling: nn.Module | None = None  # by default, the mean over time
        if graph := config.graph:
            validate_graph(graph, config.window_shape, config.source_class_count)
            self.encoder, self.pooling = GraphEncoder(config), Interpreter(graph.pooling, 1)
            self.classifier, self.imputer = (
                Interpreter(graph.classifier),
                ScaledImputer(graph.width),
            )
            self.feature_count = graph.feature_count
            return
        architecture = config.architecture
        width = architecture.filters[-1]
        self.pooled_steps = architecture.pooled_steps
        name = architecture.backbone or ("image_cnn" if config.image_height else "series_cnn")
        if name not in BACKBONES:
            raise NewerFormatError(f"The model needs the backbone {name!r}")
        self.encoder = BACKBONES[name](len(config.channels), architecture)
        self.feature_count = width * architecture.pooled_steps
        self.classifier = nn.Linear(self.feature_count, config.source_class_count)
        self.imputer = Imputer(width)

    def classify(self, sequence: Tensor) -> Output:
        features = (
            self.pooling(sequence) if self.pooling else average_pool(sequence, self.pooled_steps)
        )
        return Output(features, self.classifier(features))

    def forward(self, samples: Tensor) -> Output:
        return self.classify(self.encoder(samples))

    def list_predictor_parameters(self) -> list[nn.Parameter]:
        parts = self.encoder, self.pooling, self.classifier
        return [parameter for part in parts if part for parameter in part.parameters()]
