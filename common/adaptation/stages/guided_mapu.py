"""MAPU toward pseudo-labels and class shares that an earlier stage proposed.

loss = SHOT − diversity · mean p · log shares, which turns SHOT's pull toward even classes into one
toward `shares`. The pseudo-labels are fixed, so a long run cannot drift away from them.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ...config.recipes import TargetSettings
from ...data.loader import WindowLoader
from ...nn.member import Member, Output
from ...training.objective import Batch, Objective
from ..methods.auxiliary_tasks import Imputation
from ..methods.shot import Shot
from ..policy import ALREADY_FITS, NO_PSEUDO_LABELS, Candidate, PseudoLabels, Target


class GuidedShot(Shot):
    def __init__(self, member: Member, settings: TargetSettings, guide: PseudoLabels) -> None:
        super().__init__(member, settings)
        # A rare class may have no window.
        self.pseudo_labels, self.log_shares = guide.labels, guide.shares.clamp_min(1e-3).log()

    def begin_epoch(self, loader: WindowLoader) -> None:
        pass

    def loss(self, output: Output, batch: Batch) -> Tensor:
        cost = output.logits.softmax(1).mean(0) @ self.log_shares
        return super().loss(output, batch) - self.settings.shot.diversity * cost


def train_on_pseudo_labels(current: Candidate, target: Target) -> Candidate:
    if (guide := current.pseudo_labels) is None:
        return replace(current, reason=NO_PSEUDO_LABELS)
    if torch.equal(guide.labels, target.get_evidence(current.network).log_probabilities.argmax(1)):
        return replace(current, reason=ALREADY_FITS)

    def create_objective(member: Member, settings: TargetSettings) -> Objective:
        method = GuidedShot(member, settings, guide)
        return Imputation(method) if settings.alpha else method

    trained = target.train_encoders(current, create_objective)
    return replace(trained, reason="the network was trained toward the pseudo-labels")
