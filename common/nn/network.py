"""A model as one `torch.nn.Module` with named children."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..config.model_config import ModelConfig
from ..data.loader import WindowLoader
from ..data.windows import Windows
from .calibration_head import CalibrationHead
from .fixed.members import FixedMembers, Voting
from .generator import Generator
from .graph.encoder import GraphEncoder
from .member import Member
from .ood import Baseline, OodDetector, compute_logit_novelty, compute_status
from .preprocessing import Alignment, Filter
from .residual_head import ResidualHead
from .standardization import Standardization

_MAX_NOVELTY = 1e6
_FALLBACK_SHARPNESS = 2  # a model's vote falls with this power of its novelty


class NetworkOutput(NamedTuple):
    features: Tensor  # (batch, the features of all members)
    logits: Tensor  # (members, batch, classes), with the networks first
    scores: Tensor  # log-probabilities of the members' vote, before any temperature
    probabilities: Tensor
    novelty: Tensor
    status: Tensor  # indices into STATUSES


class Network(nn.Module):
    """Maps windows as they were read to class probabilities, by a vote of its members.

    Its `state_dict` is the content of a model file. An optional child is None where it is absent.
    """

    class_prior: Tensor  # each class's share of the source data

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, class_count = config, config.source_class_count
        self.filter = Filter(config) if config.band or config.notch else None
        self.alignment = Alignment(config) if config.alignment else None
        self.standardization = Standardization(len(config.channels))
        self.register_buffer("class_prior", torch.full((class_count,), 1 / class_count))
        self.members = nn.ModuleList(Member(config) for _ in range(config.architecture.members))
        self.generator = Generator(config) if config.generator else None
        architecture = config.architecture
        self.fixed_members = FixedMembers(config) if architecture.fixed_members else None
        self.voting = Voting(class_count) if architecture.fixed_members else None
        self.ood_detector = OodDetector() if architecture.fixed_members else None
        self.baseline = Baseline(config, config.baseline) if config.baseline else None
        # Of the blocks that make up the features.
        self.feature_widths = [sum(member.feature_count for member in self.list_members())]
        if fixed := self.fixed_members:
            self.feature_widths += [fixed.kernels.width, fixed.summary.width]
        self.residual_head: ResidualHead | None = None
        if sizes := config.residual_head:
            self.residual_head = ResidualHead(sum(self.feature_widths), class_count, *sizes)
        self.calibration_head: CalibrationHead | None = None
        if sizes := config.calibration_head:
            class_counts = class_count, len(config.classes)
            self.calibration_head = CalibrationHead(sum(self.feature_widths), class_counts, sizes)
        self.fallback = Network(config.fallback) if config.fallback else None

    def update_config(self, **changes: object) -> None:
        """Declare a part that a client has added or removed."""
        self.config = self.config.model_copy(update=changes)

    def set_alignment(self, alignment: Alignment | None) -> None:
        self.alignment = alignment
        self.update_config(alignment=alignment is not None)
        self.set_residual_head(None)

    def set_residual_head(self, head: ResidualHead | None) -> None:
        """Remove the head with None whenever the features that it was fitted on change."""
        self.residual_head, sizes = head, tuple(head.anchors.shape) if head else None
        self.update_config(residual_head=sizes)

    def set_fallback(self, network: Network | None) -> None:
        self.fallback = network
        self.update_config(fallback=network and network.config)

    def select_networks(self) -> None:
        """Let the trainable members alone decide, as a method that trains only them expects."""
        self.set_fallback(None)
        self.set_residual_head(None)
        if self.voting:
            self.voting.select_network()

    def list_members(self) -> list[Member]:
        return [member for member in self.members if isinstance(member, Member)]

    def generate(self, labels: Tensor) -> Tensor:
        """Return a window in the source's units for each class index."""
        assert self.generator is not None
        return self.standardization.invert(self.generator(labels))

    def preprocess(self, samples: Tensor) -> Tensor:
        """Filter and align windows. They are then in the source's units."""
        for module in filter(None, (self.filter, self.alignment)):
            samples = module(samples)
        return samples

    def preprocess_windows(self, windows: Windows) -> Windows:
        if not (self.filter or self.alignment):
            return windows
        loader = WindowLoader(windows, self.class_prior.device)
        (samples,) = loader.map(lambda batch: [self.preprocess(batch)])
        return replace(windows, samples=samples.cpu().numpy())

    def standardize(self, samples: Tensor) -> Tensor:
        """Return windows as the members take them."""
        return self.standardization(self.preprocess(samples))

    def compute_network_scores(self, samples: Tensor) -> Tensor:
        """Return the mean log-probabilities of the trainable members alone."""
        standardized = self.standardize(samples)
        logits = torch.stack([member(standardized).logits for member in self.members])
        return logits.log_softmax(2).mean(0)

    def compute_output(self, samples: Tensor, *, calibrated: bool = True) -> NetworkOutput:
        """Without `calibrated`, whatever `calibrate` added is left out."""
        standardized = self.standardization(unscaled := self.preprocess(samples))
        outputs = (
            member.classify(member.encoder.encode_unscaled(unscaled, self.standardization))
            if isinstance(member.encoder, GraphEncoder)
            else member(standardized)
            for member in self.list_members()
        )
        blocks, logits = zip(*outputs, strict=True)
        logits = torch.stack(logits)
        novelty = compute_logit_novelty(logits)
        if self.fixed_members and self.voting and self.ood_detector:
            fixed_blocks, fixed_logits, misfits = self.fixed_members(standardized)
            blocks, scores = (*blocks, *fixed_blocks), self.voting(logits, fixed_logits)
            logits = torch.cat([logits, fixed_logits])
            probabilities = (scores / self.voting.temperature).softmax(1)
            if self.config.graph:  # alone, the vendor's network gives just its own probabilities
                is_alone = self.voting.weights[1:].sum() == 0
                probabilities = torch.where(is_alone, logits[0].softmax(1), probabilities)
            has_densities = self.fixed_members.densities.typical_distance > 0
            novelty = torch.where(has_densities, self.ood_detector(misfits, scores), novelty)
        else:
            scores, probabilities = logits.log_softmax(2).mean(0), logits.softmax(2).mean(0)
        features = torch.cat(blocks, 1)
        if self.residual_head:
            probabilities = self.residual_head(features, probabilities)
        if self.fallback:
            other = self.fallback.compute_output(samples)
            log_ratio = (novelty.clamp(1e-3, _MAX_NOVELTY) / other.novelty.clamp_min(1e-3)).log()
            share = (_FALLBACK_SHARPNESS * log_ratio).sigmoid()[:, None]
            probabilities = probabilities.lerp(other.probabilities, share)
            novelty = torch.minimum(novelty, other.novelty)
        if calibrated and self.config.added_class_count:
            probabilities = F.pad(probabilities, (0, self.config.added_class_count))
        if calibrated and (head := self.calibration_head):
            probabilities, novelty = head.correct_outputs(features, probabilities, novelty)
        if calibrated and self.baseline:
            probabilities, novelty = self.baseline(standardized, probabilities)
        novelty = novelty.clamp_max(_MAX_NOVELTY)
        has_distances = bool(self.fixed_members or self.baseline)
        status = compute_status(samples, self.standardization.std, novelty, has_distances)
        return NetworkOutput(features, logits, scores, probabilities, novelty, status)

    def forward(self, samples: Tensor) -> Tensor:
        return self.compute_output(samples).probabilities

    def predict_indices(self, loader: WindowLoader) -> np.ndarray:
        """Return the index of each window's likeliest class."""
        return loader.map(lambda samples: [self(samples).argmax(1)])[0].cpu().numpy()
