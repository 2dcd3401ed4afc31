"""SHOT (Liang et al., ICML 2020).

loss = entropy · mean H(p) − diversity · H(mean p) + pseudo_labels · CE(p, nearest centroid)
"""

from torch import Tensor
from torch.nn import functional as F

from ...data.loader import WindowLoader
from ...nn.member import Output
from ...training.objective import Batch
from .base import Method, compute_entropy


def assign_nearest_centroids(features: Tensor, probabilities: Tensor) -> Tensor:
    """Each window's nearest class centroid by cosine: softly weighted first, then refined once."""
    features = F.normalize(F.pad(features, (0, 1), value=1.0))

    def assign(membership: Tensor) -> Tensor:
        return (features @ F.normalize(membership.T @ features).T).argmax(1)

    first = assign(probabilities)
    return assign(probabilities.new_zeros(probabilities.shape).scatter_(1, first[:, None], 1.0))


class Shot(Method):
    capturable = True
    pseudo_labels: Tensor | None = None

    def begin_epoch(self, loader: WindowLoader) -> None:
        if self.settings.shot.pseudo_labels:
            features, logits = self.survey(loader)
            labels = assign_nearest_centroids(features, logits.softmax(1))
            if self.pseudo_labels is None:
                self.pseudo_labels = labels
            else:
                self.pseudo_labels.copy_(labels)

    def loss(self, output: Output, batch: Batch) -> Tensor:
        weights, probabilities = self.settings.shot, output.logits.softmax(1)
        loss = weights.entropy * compute_entropy(probabilities).mean()
        loss = loss - weights.diversity * compute_entropy(probabilities.mean(0))
        if self.pseudo_labels is None:
            return loss
        labels = self.pseudo_labels[batch.rows]
        return loss + weights.pseudo_labels * F.cross_entropy(output.logits, labels)
