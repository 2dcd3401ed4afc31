"""What a network and a neighbour graph say about unlabelled windows."""

import copy
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _NormBase

from ..data.loader import WindowLoader
from ..device import use_deterministic_cudnn
from ..nn.graph.interpreter import Interpreter
from ..nn.network import Network
from .embedding import Embedding, fit_embedding
from .knn_graph import KnnGraph, combine_signature, compute_signature

_RARE_SHARE = 0.15  # of an even share, in the source data
_NOVELTY_SPREAD = 2.5
_MAX_SHIFT_NOVELTY = 3


class Evidence:
    """It ignores the network's residual head. `declared_classes` is a mask, if the user knows."""

    def __init__(
        self, network: Network, loader: WindowLoader, declared_classes: Tensor | None = None
    ) -> None:
        if network.residual_head:
            network = copy.deepcopy(network)
            network.set_residual_head(None)
        self.network, self.loader, self.declared_classes = network, loader, declared_classes
        self.class_prior = network.class_prior

        def describe_batch(samples: Tensor) -> tuple[Tensor, ...]:
            output = network.compute_output(samples)
            return output.features, output.scores, output.probabilities, output.novelty

        outputs = loader.map(describe_batch)
        self.features, self.log_probabilities, self.probabilities, self.novelty = outputs

    @cached_property
    def novelty_limit(self) -> float:
        """The novelty up to which a window is usual for this client. It is 1 or more.

        A shift raises the novelty of all windows alike, unless it is too large to be one.
        """
        median = float(self.novelty.median())
        return max(_NOVELTY_SPREAD * median, 1) if median < _MAX_SHIFT_NOVELTY else 1

    @cached_property
    def embedding(self) -> Embedding:
        return fit_embedding(self.features, self.network.feature_widths)

    @cached_property
    def graph(self) -> KnnGraph:
        if self.network.fixed_members:
            points = self.embedding.points
        else:
            means, bands = self.loader.map(lambda x: compute_signature(self.network.standardize(x)))
            points = combine_signature(means, bands, self.features)
        return KnnGraph(points, len(self.class_prior))

    @cached_property
    def renormalized(self) -> Tensor:
        """The networks' log-probabilities under the target's own norm statistics."""
        network = _reestimate_norms(self.network, self.loader)
        return self.loader.map(lambda x: [network.compute_network_scores(x)])[0]

    @cached_property
    def is_required(self) -> Tensor:
        """A mask without the classes that the vendor barely saw, such as a misspelt label."""
        if self.declared_classes is not None:
            return self.declared_classes
        is_common = self.class_prior * len(self.class_prior) >= _RARE_SHARE
        return is_common | (is_common.sum() < 2)

    @cached_property
    def expected_shares(self) -> Tensor:
        """The class mix halfway from the vendor's to an even one."""
        mask = 1 if self.declared_classes is None else self.declared_classes
        return F.normalize(self.class_prior.sqrt() * mask, p=1, dim=0)

    @cached_property
    def blended_scores(self) -> Tensor:
        return (self.log_probabilities + self.renormalized) / 2

    @cached_property
    def gentle_labels(self) -> Tensor:
        return self.propagate_labels(self.blended_scores, reach=0.7, pull=0.75, bond=1)

    def propagate_labels(self, scores: Tensor, reach: float, pull: float, bond: float) -> Tensor:
        """Relabel among the required classes. A window of a rare predicted class keeps it."""
        required, predicted = self.is_required.nonzero()[:, 0], self.log_probabilities.argmax(1)
        shares = F.normalize(self.expected_shares[required], p=1, dim=0)
        labels = self.graph.propagate_labels(scores[:, required], shares, reach, pull, bond)
        if self.declared_classes is not None:
            return required[labels]
        return torch.where(self.is_required[predicted], required[labels], predicted)


@torch.no_grad()
def _reestimate_norms(network: Network, loader: WindowLoader) -> Network:
    """Return a copy with the target's norm statistics. torch's `update_bn` would apply dropout."""
    network = copy.deepcopy(network)
    for layer in network.modules():
        if isinstance(layer, _NormBase) and layer.track_running_stats:
            layer.reset_running_stats()
            layer.train().momentum = None
        elif isinstance(layer, Interpreter):
            layer.reset_norms()
    with use_deterministic_cudnn():
        for rows in torch.randperm(len(loader), device=loader.store)[:512].chunk(4):
            network.compute_network_scores(loader.take(rows)[0])
    return network.eval()
