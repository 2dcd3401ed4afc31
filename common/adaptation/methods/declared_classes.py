"""Any method, for data that holds only some of the classes.

loss = the method's loss among those classes − mean log P(any of them)
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ...data.loader import WindowLoader
from ...nn.member import Member
from ...training.objective import Batch, Objective

_PENALTY = 30.0  # on the logit of any other class


class DeclaredClasses(Objective):
    def __init__(self, objective: Objective, member: Member, mask: Tensor) -> None:
        self.objective, self.member, self.capturable = objective, member, objective.capturable
        self.penalties = torch.where(mask, 0, _PENALTY)

    @contextmanager
    def _mask_logits(self) -> Iterator[list[Tensor]]:
        """Yield a list that receives the unmasked logits of each call of the classifier."""
        unmasked: list[Tensor] = []

        def hook(_module: object, _inputs: object, logits: Tensor) -> Tensor:
            unmasked.append(logits)
            return logits - self.penalties

        with self.member.classifier.register_forward_hook(hook):
            yield unmasked

    def begin_epoch(self, loader: WindowLoader) -> None:
        with self._mask_logits():
            self.objective.begin_epoch(loader)

    def parameters(self) -> Iterable[Tensor]:
        return self.objective.parameters()

    def __call__(self, batch: Batch) -> Tensor:
        with self._mask_logits() as unmasked:
            loss = self.objective(batch)
        logits = unmasked[0]
        return loss + (logits.logsumexp(1) - (logits - self.penalties).logsumexp(1)).mean()
