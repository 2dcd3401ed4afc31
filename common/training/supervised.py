"""Training on labelled windows: the vendor's own, or those that a client has carried forward."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ..config.recipes import SourceSettings
from ..config.schedule import Schedule
from ..data.loader import WindowLoader
from ..data.windows import Labelled
from ..nn.member import Member, ScaledImputer
from ..nn.network import Network
from .augmentation import Augmenter
from .checkpoints import Checkpoint
from .loop import Learner, Sampler, fit
from .masking import mask_blocks
from .objective import Batch, Objective
from .optimiser import create_adam

_MIN_CLASS_SIZE = 10  # windows; a smaller class, such as a misspelt label, is drawn less often


class SourceObjective(Objective):
    """Cross-entropy + |imputer(encoder(masked)) − encoder(whole)|², or either term alone.

    With labels, the second term reaches the encoder through `whole`, as in the code of MAPU's
    authors. Without them, only the imputer trains.
    """

    capturable = True

    def __init__(
        self, member: Member, settings: SourceSettings, labels: Tensor | None, impute: bool
    ) -> None:
        self.member = member
        self.settings = settings
        self.labels = labels
        self.impute = impute

    def __call__(self, batch: Batch) -> Tensor:
        with torch.set_grad_enabled(self.labels is not None):
            whole = self.member.encoder(batch.samples)
        loss = whole.new_zeros(())
        if self.labels is not None:
            logits, smoothing = self.member.classify(whole).logits, self.settings.label_smoothing
            loss = F.cross_entropy(logits, self.labels[batch.rows], label_smoothing=smoothing)
        if self.impute:
            with torch.no_grad():
                masked = self.member.encoder(mask_blocks(batch.samples, self.settings.mask_ratio))
            loss = loss + self.member.imputer.compute_error(masked, whole)
        return loss


def train_network(
    network: Network,
    data: Labelled,
    settings: SourceSettings,
    device: torch.device,
    vectors: Sequence[Sequence[int]] = (),
    checkpoint: Checkpoint | None = None,
) -> None:
    """`data` is already preprocessed, and the standardisation fitted."""
    loader = varied = WindowLoader(data.windows, device, network.standardization)
    if settings.augmentation:
        triples = torch.tensor(vectors, dtype=torch.long).to(device)
        augment = Augmenter(settings.augmentation, triples, network.standardization.std)
        varied = loader.with_transform(lambda samples: network.standardization(augment(samples)))
    codes, schedule, imputer = torch.from_numpy(data.targets), settings.schedule, settings.imputer
    sampler = (
        _create_balanced_sampler(codes, schedule.batch_size, loader.store)
        if settings.balanced
        else None
    )
    labels, learners = codes.to(device), []
    for member in network.train().list_members():
        groups = [(member.list_predictor_parameters(), schedule.rate)]
        if not isinstance(imputer, Schedule):
            groups.append((list(member.imputer.parameters()), imputer))
        objective = SourceObjective(member, settings, labels, impute=len(groups) > 1)
        learners.append(Learner(objective, create_adam(schedule, *groups)))
    fit(learners, varied, schedule, sampler=sampler, checkpoint=checkpoint)
    if isinstance(imputer, Schedule):
        train_imputers(network.list_members(), loader, settings, imputer, checkpoint)


def train_imputers(
    members: Sequence[Member],
    loader: WindowLoader,
    settings: SourceSettings,
    schedule: Schedule,
    checkpoint: Checkpoint | None = None,
) -> None:
    learners = []
    for member in members:
        member.encoder.eval()
        if isinstance(member.imputer, ScaledImputer):
            rows = torch.linspace(0, len(loader) - 1, 64, device=loader.store).long()
            with torch.no_grad():
                member.imputer.fit_scale(member.encoder(loader.take(rows)[0]))
        optimiser = create_adam(schedule, (member.imputer.parameters(), schedule.rate))
        learners.append(Learner(SourceObjective(member, settings, None, impute=True), optimiser))
    fit(learners, loader, schedule, checkpoint=checkpoint)


def _create_balanced_sampler(codes: Tensor, size: int, device: torch.device) -> Sampler:
    """Full batches, in which each class is as likely as any other, unless it is tiny."""
    weights = (1 / codes.bincount().clamp_min(_MIN_CLASS_SIZE))[codes].to(device)
    return lambda: weights.multinomial(math.ceil(len(codes) / size) * size, True).split(size)
